# SPDX-License-Identifier: Apache-2.0

mirrorfs_objects := $(call objects_of,$(addprefix tests/userlib/,commands.c mirror.c \
	outbox_commands.c syscalls.c))
$(mirrorfs_objects): INCLUDES = -iquote . -iquote userlib $(call lib_cflags,fuse3)

$(BUILD)/tests/mirrorfs: $(mirrorfs_objects) $(LIBFUSEBPF)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) -Wl,--wrap=bpf_map_update_elem,--wrap=bpf_map_delete_elem,--wrap=ioctl \
		$^ $(LIBFUSEBPF_LIBS) $(call lib_libs,fuse3) -o $@

$(BUILD)/tests/mirror-reader: $(call objects_of,tests/userlib/reader.c)
	$(link)

$(call objects_of,tests/userlib/api.c): INCLUDES = -iquote userlib
$(BUILD)/tests/fusebpf-api: $(call objects_of,tests/userlib/api.c) $(LIBFUSEBPF_SHARED)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ -Wl,-rpath,'$$ORIGIN/../lib' -o $@

TEST_PROGRAMS += $(addprefix $(BUILD)/tests/,mirrorfs mirror-reader fusebpf-api)
# Not among those, or building the library would install what the tests need.
test-programs: libfusebpf example
