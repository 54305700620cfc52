# SPDX-License-Identifier: Apache-2.0

client_objects := $(call objects_in,tools/client)

$(client_objects): INCLUDES = $(DAEMON_INCLUDES)
