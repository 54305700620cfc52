# SPDX-License-Identifier: Apache-2.0

export_objects := $(call objects_of,$(wildcard tools/tenantfs-export/*.c))

PROGRAMS += $(BUILD)/bin/tenantfs-export

$(export_objects): INCLUDES = $(DAEMON_INCLUDES)

$(BUILD)/bin/tenantfs-export: $(export_objects) $(request_objects) $(BUILD)/lib/libbase.a
$(BUILD)/bin/tenantfs-export: LIBS = -larchive
