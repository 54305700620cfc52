# SPDX-License-Identifier: Apache-2.0

PROGRAMS += $(BUILD)/bin/tenantfs

helper_objects := $(call objects_in,tools/tenantfs)

$(helper_objects): INCLUDES = $(DAEMON_INCLUDES) $(call lib_cflags,fuse3)

# Without libcephfs, which takes far longer to load than a mount takes to make.
$(BUILD)/bin/tenantfs: $(helper_objects) $(client_objects) $(LIBBASE)
$(BUILD)/bin/tenantfs: LIBS = $(call lib_libs,fuse3)
