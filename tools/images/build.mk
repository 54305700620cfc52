# SPDX-License-Identifier: Apache-2.0

images_objects := $(call objects_of,$(wildcard tools/images/*.c))
images_archive := $(BUILD)/lib/libimages.a

PROGRAMS += $(BUILD)/bin/tenantfs-images

$(images_objects): INCLUDES = $(DAEMON_INCLUDES)

# An archive, so that the program gets only the parts of the daemon that it uses.
$(images_archive): $(filter-out %/main.o,$(daemon_objects))
	@mkdir -p $(@D)
	$(RM) $@
	$(AR) rcs $@ $^

$(BUILD)/bin/tenantfs-images: $(images_objects) $(request_objects) $(images_archive) $(LIBBASE) \
	$(LIBFUSEBPF)
$(BUILD)/bin/tenantfs-images: LIBS = -Wl,--as-needed $(LIBFUSEBPF_LIBS) -lcephfs -larchive -lcrypto \
	-ljansson -lxxhash -luring
