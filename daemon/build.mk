# SPDX-License-Identifier: Apache-2.0

daemon_sources := $(wildcard daemon/*.c daemon/*/*.c daemon/*/*/*.c)
base_objects := $(call objects_of,$(wildcard daemon/base/*.c daemon/host/*.c daemon/proto/*.c))
request_objects := $(call objects_of,$(wildcard tools/client/*.c))
helper_objects := $(request_objects) $(call objects_of,$(wildcard tools/tenantfs/*.c))
tenantctl_objects := $(call objects_of,$(wildcard tools/tenantctl/*.c))
keeper_objects := $(call objects_of,$(wildcard daemon/failover/keeper/*.c))
daemon_objects := $(filter-out $(base_objects) %/keeper/main.o, \
	$(call objects_of,$(daemon_sources)))

DAEMON_INCLUDES = -iquote daemon -iquote tools -iquote userlib
DAEMON_LIBS = $(call lib_libs,fuse3) $(LIBFUSEBPF_LIBS) -lcephfs -lrados -ljansson -lxxhash -luring
LIBBASE := $(BUILD)/lib/libbase.a
PROGRAMS += $(addprefix $(BUILD)/bin/,tenantfs tenantfsd tenantfs-keeper tenantctl)

$(call objects_of,$(daemon_sources)) $(helper_objects) $(tenantctl_objects): INCLUDES = $(DAEMON_INCLUDES)
$(call objects_of,$(wildcard daemon/fuse/*.c tools/tenantfs/*.c)): INCLUDES += $(call lib_cflags,fuse3)

$(LIBBASE): $(base_objects)
	@mkdir -p $(@D)
	$(RM) $@
	$(AR) rcs $@ $^

# Only the daemon links libcephfs, which takes far longer to load than a mount takes to make.
$(BUILD)/bin/tenantfsd: $(daemon_objects) $(LIBBASE) $(LIBFUSEBPF)
$(BUILD)/bin/tenantfsd: LIBS = $(DAEMON_LIBS)
$(BUILD)/bin/tenantfs-keeper: $(keeper_objects) $(LIBBASE)
$(BUILD)/bin/tenantfs: $(helper_objects) $(LIBBASE)
$(BUILD)/bin/tenantfs: LIBS = $(call lib_libs,fuse3)
$(BUILD)/bin/tenantctl: $(tenantctl_objects) $(request_objects) $(LIBBASE)
$(BUILD)/bin/tenantctl: LIBS = -ljansson

# `tenantctl doctor` loads the BPF programs to see whether the kernel takes them.
$(BUILD)/bin/tenantctl: $(LIBFUSEBPF)
$(BUILD)/bin/tenantctl: LIBS += $(LIBFUSEBPF_LIBS)

include tools/images/build.mk

$(PROGRAMS):
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(LIBS) -o $@
