# SPDX-License-Identifier: Apache-2.0

LIBFUSEBPF := $(BUILD)/lib/libfusebpf.a
LIBFUSEBPF_LIBS = $(call lib_libs,libbpf)

OBJCOPY ?= objcopy
fusebpf_objects := $(call objects_of,$(wildcard userlib/*.c))
fusebpf_skeletons := $(patsubst %.bpf.c,$(BUILD)/%.skel.h,$(wildcard bpf/*.bpf.c))

# The BPF target has no system headers of its own, so it borrows the host's <asm/*.h>.
BPF_CFLAGS = -target bpf -mcpu=v3 -std=gnu11 -O2 -g -ffreestanding \
	$(filter-out -Wmissing-prototypes,$(WARNINGS)) $(call lib_cflags,libbpf) \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | $(READY)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_CFLAGS) -c $< -o $@.dwarf
	bpftool gen object $@ $@.dwarf

$(fusebpf_skeletons): $(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/%.bpf.o
	bpftool gen skeleton $< name $* >$@

$(call objects_of,$(addprefix userlib/,fusebpf.c meter.c probes.c)): $(fusebpf_skeletons)
$(fusebpf_objects): INCLUDES = -fvisibility=hidden -iquote . \
	-isystem $(BUILD)/bpf $(call lib_cflags,libbpf)

# One object in which only the API is global, so that inner names cannot clash with a user's.
$(LIBFUSEBPF): $(fusebpf_objects)
	@mkdir -p $(@D)
	$(LD) -r $^ -o $(@:.a=.o)
	$(OBJCOPY) --localize-hidden $(@:.a=.o)
	$(AR) rcs $@ $(@:.a=.o)
