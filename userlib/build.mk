# SPDX-License-Identifier: Apache-2.0

LIBFUSEBPF := $(BUILD)/lib/libfusebpf.a
LIBFUSEBPF_LIBS = $(call lib_libs,libbpf)

LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
OBJCOPY ?= objcopy

fusebpf_version_part = $(shell sed -n 's/^.define FUSEBPF_VERSION_$1 //p' userlib/fusebpf.h)
FUSEBPF_MAJOR := $(call fusebpf_version_part,MAJOR)
FUSEBPF_VERSION := $(FUSEBPF_MAJOR).$(call fusebpf_version_part,MINOR).$(call fusebpf_version_part,PATCH)
FUSEBPF_SONAME := libfusebpf.so.$(FUSEBPF_MAJOR)
LIBFUSEBPF_SHARED := $(BUILD)/lib/libfusebpf.so.$(FUSEBPF_VERSION)
LIBFUSEBPF_STANDALONE := $(BUILD)/lib/standalone/libfusebpf.a

# Empty where libbpf is the system's.
private_libbpf = $(wildcard $(CACHE)/deps/lib/libbpf.a)
fusebpf_headers := $(wildcard userlib/fusebpf*.h)
fusebpf_objects := $(call objects_of,$(wildcard userlib/*.c))
fusebpf_skeletons := $(patsubst %.bpf.c,$(BUILD)/%.skel.h,$(wildcard bpf/*.bpf.c))

# The BPF target has no system headers of its own, so it borrows the host's <asm/*.h>.
BPF_CFLAGS = -target bpf -mcpu=v3 -std=gnu23 -O2 -g -ffreestanding \
	$(filter-out -Wmissing-prototypes,$(WARNINGS)) $(call lib_cflags,libbpf) \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | $(READY)
	$(call begin,BPF)
	$(CLANG) $(BPF_CFLAGS) -c $< -o $@.dwarf
	bpftool gen object $@ $@.dwarf

$(fusebpf_skeletons): $(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(call begin,SKEL)
	bpftool gen skeleton $< name $* >$@

$(call objects_of,$(addprefix userlib/,fusebpf.c meter.c probes.c program.c)): $(fusebpf_skeletons)
$(fusebpf_objects): userlib/build.mk
$(fusebpf_objects): INCLUDES = -fPIC -fvisibility=hidden -iquote . \
	-isystem $(BUILD)/bpf $(call lib_cflags,libbpf)

# One object in which only the API is global, so that inner names cannot clash with a user's.
$(LIBFUSEBPF): $(fusebpf_objects)
	$(call begin,AR)
	$(LD) -r $^ -o $(@:.a=.o)
	$(OBJCOPY) --localize-hidden $(@:.a=.o)
	$(AR) rcs $@ $(@:.a=.o)

# The archive that is installed holds a private libbpf too, since its users have no such copy.
$(LIBFUSEBPF_STANDALONE): $(LIBFUSEBPF)
	$(call begin,AR)
	$(LD) -r $(<:.a=.o) $(private_libbpf) -o $(@:.a=.o)
	$(OBJCOPY) --wildcard --keep-global-symbol='fusebpf_*' $(@:.a=.o)
	$(AR) rcs $@ $(@:.a=.o)

$(LIBFUSEBPF_SHARED): $(fusebpf_objects) userlib/libfusebpf.map
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(FUSEBPF_SONAME),-z,defs,--as-needed \
		-Wl,--version-script=userlib/libfusebpf.map,--no-undefined-version \
		$(fusebpf_objects) $(LIBFUSEBPF_LIBS) -o $@
	ln -sf $(@F) $(@D)/$(FUSEBPF_SONAME)

.PHONY: libfusebpf install-libfusebpf
all: libfusebpf
libfusebpf: $(LIBFUSEBPF_SHARED) $(LIBFUSEBPF_STANDALONE)

# Relative to the prefix where it can be, so that pkg-config can relocate the tree.
pc_path = $(patsubst $(PREFIX)/%,$${prefix}/%,$1)
pc_libs = $(filter-out $(if $(private_libbpf),-L$(CACHE)/% -lbpf),$(shell $(PKG_CONFIG) --static --libs libbpf))

install-libfusebpf: libfusebpf
	@$(call announce,INSTALL,libfusebpf)
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' $(fusebpf_headers)
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(LIBFUSEBPF_SHARED) $(LIBFUSEBPF_STANDALONE)
	ln -sf $(notdir $(LIBFUSEBPF_SHARED)) '$(DESTDIR)$(LIBDIR)/$(FUSEBPF_SONAME)'
	ln -sf $(FUSEBPF_SONAME) '$(DESTDIR)$(LIBDIR)/libfusebpf.so'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(FUSEBPF_VERSION)|' \
		-e 's|@LIBDIR@|$(call pc_path,$(LIBDIR))|' \
		-e 's|@INCLUDEDIR@|$(call pc_path,$(INCLUDEDIR))|' \
		-e 's|@LIBS@|$(pc_libs)|' userlib/fusebpf.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/fusebpf.pc'

# The example, without the fast path and with it.
EXAMPLES := $(BUILD)/example/memfs $(BUILD)/example/memfs-fast
example_objects := $(call objects_of,$(addprefix userlib/example/,memfs.c tree.c))
fast_example_objects := $(patsubst %.c,$(BUILD)/obj/%-fast.o,$(wildcard userlib/example/*.c))

$(example_objects): INCLUDES = $(call lib_cflags,fuse3)
$(fast_example_objects): $(BUILD)/obj/%-fast.o: %.c | $(READY)
	$(call begin,CC)
	$(CC) $(ALL_CFLAGS) -DFAST_PATH -Iuserlib $(call lib_cflags,fuse3) -MMD -MP -c $< -o $@

$(BUILD)/example/memfs: $(example_objects)
$(BUILD)/example/memfs-fast: $(fast_example_objects) $(LIBFUSEBPF_SHARED)
$(EXAMPLES):
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ -Wl,-rpath,'$$ORIGIN/../lib' $(call lib_libs,fuse3) -o $@

.PHONY: example
example bench-programs: $(EXAMPLES)
