# SPDX-License-Identifier: Apache-2.0

PROGRAMS += $(BUILD)/bin/tenantctl

tenantctl_objects := $(call objects_in,tools/tenantctl)

$(tenantctl_objects): INCLUDES = $(DAEMON_INCLUDES)

# With libfusebpf, since `tenantctl doctor` loads the BPF programs to see whether the kernel takes them.
$(BUILD)/bin/tenantctl: $(tenantctl_objects) $(client_objects) $(LIBBASE) $(LIBFUSEBPF)
$(BUILD)/bin/tenantctl: LIBS = -ljansson $(LIBFUSEBPF_LIBS)
