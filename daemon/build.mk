# SPDX-License-Identifier: Apache-2.0

PROGRAMS += $(BUILD)/bin/tenantfsd $(BUILD)/bin/tenantfs-keeper

DAEMON_INCLUDES = -iquote daemon -iquote tools -iquote userlib -iquote .
DAEMON_LIBS = $(call lib_libs,fuse3) $(LIBFUSEBPF_LIBS) -lcephfs -lrados -ljansson -lxxhash -luring
# What every program shares.
LIBBASE := $(BUILD)/lib/libbase.a

daemon_sources := $(call sources_in,daemon)
base_objects := $(call objects_in,daemon/base daemon/host daemon/proto)
keeper_objects := $(call objects_in,daemon/failover/keeper)
daemon_objects := $(filter-out $(base_objects) %/keeper/main.o,$(call objects_in,daemon))
version_object := $(call objects_of,daemon/base/version.c)

$(call objects_in,daemon): INCLUDES = $(DAEMON_INCLUDES)
$(call objects_in,daemon/fuse): INCLUDES += $(call lib_cflags,fuse3)
$(version_object): INCLUDES += -DTENANTFS_VERSION='"$(VERSION)"'
$(version_object): $(VERSION_FILE)

$(LIBBASE): $(base_objects)
	$(archive)

$(BUILD)/bin/tenantfsd: $(daemon_objects) $(LIBBASE) $(LIBFUSEBPF)
$(BUILD)/bin/tenantfsd: LIBS = $(DAEMON_LIBS)
$(BUILD)/bin/tenantfs-keeper: $(keeper_objects) $(LIBBASE)
