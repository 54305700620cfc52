# SPDX-License-Identifier: Apache-2.0
#
# Each directory's rules are in its build.mk. docs/internals/development.md describes the targets.

BUILD ?= build
PREFIX ?= /usr/local
CLANG ?= clang-22
CFLAGS ?= -O2 -g
VERSION := $(or $(VERSION),$(shell tools/packaging/version))

CACHE := $(or $(TENANTFS_BUILD_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenantfs-build)
PKG_CONFIG := PKG_CONFIG_PATH=$(CACHE)/deps/lib/pkgconfig:$(PKG_CONFIG_PATH) pkg-config
export PATH := $(CACHE)/deps/bin:$(CACHE)/python/bin:$(PATH):/usr/sbin:/sbin
export TENANTFS_BUILD_CACHE := $(CACHE)

WARNINGS := -Wall -Wextra -Wshadow -Wmissing-prototypes -Wvla $(if $(CI),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CFLAGS = -std=gnu23 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -pthread $(WARNINGS) $(SANITIZER) \
	$(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread -Wl,--build-id $(SANITIZER) $(LDFLAGS)

# Flags of a library. A private copy is static, so it needs its own dependencies named.
lib_cflags = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $1))
lib_libs = $(shell $(PKG_CONFIG) --libs $(if $(wildcard $(CACHE)/deps/lib/pkgconfig/$1.pc),--static) $1)
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$1)
sources_in = $(sort $(shell find $1 -name '*.c'))
objects_in = $(call objects_of,$(call sources_in,$1))

# Print one line for each file, as in "  CC      build/obj/x.o". V=1 prints the commands instead,
# and -s nothing.
ifneq ($(V),1)
.SILENT:
ifeq ($(findstring s,$(firstword -$(MAKEFLAGS))),)
announce = printf '  %-7s %s\n' $1 '$2'
endif
endif

# A recipe that makes a file opens with $(call begin,VERB).
define begin
@mkdir -p $(@D)
@$(call announce,$1,$@)
endef

# Whole recipes. A target adds to them with INCLUDES = ... or LIBS = ...
define compile
$(call begin,CC)
$(CC) $(ALL_CFLAGS) $(INCLUDES) -MMD -MP -c $< -o $@
endef

define link
$(call begin,LD)
$(CC) $(ALL_LDFLAGS) $^ $(LIBS) -o $@
endef

define archive
$(call begin,AR)
$(RM) $@
$(AR) rcs $@ $^
endef

MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all setup clean
all:

# Everything that is compiled waits for this, which installs what the build lacks.
READY := $(BUILD)/ready
$(READY): tools/dev/setup tools/dev/deps-build
	$(CC) -std=gnu23 -E -x c /dev/null >/dev/null || \
		{ echo "$(CC) cannot compile C23: install GCC 16, or name it in CC" >&2; exit 1; }
	tools/dev/setup build
	@mkdir -p $(@D) && touch $@

setup:
	tools/dev/setup build test lint

# What holds the version depends on this file, which is written only when the version changes.
VERSION_FILE := $(BUILD)/version
ifneq ($(file <$(VERSION_FILE)),$(VERSION))
.PHONY: $(VERSION_FILE)
endif
$(VERSION_FILE):
	$(call begin,GEN)
	echo '$(VERSION)' >$@

$(BUILD)/obj/%.o: %.c | $(READY)
	$(compile)

include userlib/build.mk daemon/build.mk tools/build.mk tests/build.mk bench/build.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

all: $(PROGRAMS)
$(PROGRAMS):
	$(link)

clean:
	rm -rf $(BUILD)
