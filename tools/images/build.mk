# SPDX-License-Identifier: Apache-2.0

PROGRAMS += $(BUILD)/bin/tenantfs-images

images_objects := $(call objects_in,tools/images)
images_archive := $(BUILD)/lib/libimages.a

$(images_objects): INCLUDES = $(DAEMON_INCLUDES)

# The only parts of the daemon that the program may use, besides $(LIBBASE).
$(images_archive): $(call objects_in,daemon/image_store daemon/layer daemon/store)
	$(archive)

$(BUILD)/bin/tenantfs-images: $(images_objects) $(client_objects) $(images_archive) $(LIBBASE) \
	$(LIBFUSEBPF)
$(BUILD)/bin/tenantfs-images: LIBS = -Wl,--as-needed $(LIBFUSEBPF_LIBS) -lcephfs -larchive -lcrypto \
	-ljansson -lxxhash
