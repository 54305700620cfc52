# SPDX-License-Identifier: Apache-2.0
#
# The programs that test the kernel series. They share no code with the product.

HOOK_DIR := $(BUILD)/tests/kernel
TEST_PROGRAMS += $(HOOK_DIR)/server $(HOOK_DIR)/loader

$(HOOK_DIR)/programs.bpf.o: tests/kernel/programs.bpf.c | $(READY)
	@mkdir -p $(@D)
	$(CLANG) --target=bpf -mcpu=v3 -ffreestanding -O2 -g $(WARNINGS) -Wno-missing-prototypes \
		$(call lib_cflags,libbpf) -idirafter /usr/include/$(shell $(CC) -print-multiarch) \
		-c $< -o $@

$(HOOK_DIR)/programs.skel.h: $(HOOK_DIR)/programs.bpf.o
	bpftool gen skeleton $< name programs >$@

$(HOOK_DIR)/programs.bpf.o $(HOOK_DIR)/loader: tests/kernel/script.h

$(HOOK_DIR)/loader: tests/kernel/loader.c $(HOOK_DIR)/programs.skel.h
	$(CC) $(ALL_CFLAGS) -isystem $(HOOK_DIR) $(call lib_cflags,libbpf) $< -o $@ \
		$(ALL_LDFLAGS) $(call lib_libs,libbpf)

$(HOOK_DIR)/server: tests/kernel/server.c | $(READY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(call lib_cflags,fuse3) $< -o $@ $(ALL_LDFLAGS) $(call lib_libs,fuse3)
