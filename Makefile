# SPDX-License-Identifier: Apache-2.0
#
# Each directory's rules are in its build.mk. docs/internals/development.md describes the targets.

BUILD ?= build
PREFIX ?= /usr/local
CLANG ?= clang-19
CFLAGS ?= -O2 -g

CACHE := $(or $(TENANTFS_BUILD_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenantfs-build)
PKG_CONFIG := PKG_CONFIG_PATH=$(CACHE)/deps/lib/pkgconfig:$(PKG_CONFIG_PATH) pkg-config
export PATH := $(CACHE)/deps/bin:$(PATH):/usr/sbin:/sbin
export TENANTFS_BUILD_CACHE := $(CACHE)

WARNINGS := -Wall -Wextra -Wshadow -Wmissing-prototypes -Wvla $(if $(CI),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CFLAGS = -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -pthread $(WARNINGS) $(SANITIZER) \
	$(CPPFLAGS) $(CFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZER) $(LDFLAGS)

# Flags of a library. A private copy is static, so it needs its own dependencies named.
lib_cflags = $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $1))
lib_libs = $(shell $(PKG_CONFIG) --libs $(if $(wildcard $(CACHE)/deps/lib/pkgconfig/$1.pc),--static) $1)
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$1)

MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all setup clean
all:

# Everything that is compiled waits for this, which installs what the build lacks.
READY := $(BUILD)/ready
$(READY): tools/dev/setup tools/dev/deps-build
	tools/dev/setup build
	@mkdir -p $(@D) && touch $@

setup:
	tools/dev/setup build test lint

# A directory adds its include paths with: $(objects): INCLUDES = ...
$(BUILD)/obj/%.o: %.c | $(READY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(INCLUDES) -MMD -MP -c $< -o $@

-include userlib/build.mk
-include daemon/build.mk
-include tools/packaging/build.mk
-include tests/build.mk
-include bench/build.mk
-include tools/build.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

all: $(PROGRAMS)

clean:
	rm -rf $(BUILD)
