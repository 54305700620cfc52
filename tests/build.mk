# SPDX-License-Identifier: Apache-2.0
#
# A directory below adds to TEST_PROGRAMS, which pytest needs, and to UNIT_TESTS, which run by
# themselves. docs/internals/testing.md describes the targets.

# The recipe of a library for LD_PRELOAD. It has no sanitizer, since it is also loaded into programs
# that have none.
$(BUILD)/tests/%.so: private SANITIZER =
define preload_library
$(call begin,CC)
$(CC) $(ALL_CFLAGS) -fPIC -shared $(ALL_LDFLAGS) $< -o $@
endef

include $(wildcard tests/*/build.mk)

TESTS ?= tests
# The guest's tests wait for their processors, and the host's mostly for Ceph: after each death of
# a daemon, its monitor takes up to a second to fence the old client.
HOST_WORKERS ?= 6
GUEST_WORKERS ?= 2
CEPH_VERSIONS ?= 18 20
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
PYTEST := $(CACHE)/python/bin/pytest
# With no groups, loadgroup hands out tests one by one, so no worker is left with all the slow ones.
SUITE = env TENANTFS_BUILD=$(BUILD) $(PYTEST) --require-ceph --dist=loadgroup $(PYTEST_ARGS) $(TESTS)

.PHONY: test test-unit test-host test-guest test-tsan test-debug-kernel test-ceph-versions
.PHONY: test-setup test-programs guest-kernel guest-qemu run-unit run-host

# The guest's module builds while the host's tests run. The guest's run even if those fail.
test: test-setup
	+status=0; \
	$(MAKE) --keep-going guest-kernel test-host || status=$$?; \
	$(MAKE) test-guest || status=$$?; \
	$(if $(filter tests tests/module%,$(TESTS)),$(MAKE) test-module || status=$$?;) \
	exit $$status

test-unit: test-setup
	$(MAKE) BUILD=$(BUILD)/asan SANITIZE=address,undefined run-fuzz-briefly run-unit

test-host: test-setup
	$(MAKE) BUILD=$(BUILD)/asan SANITIZE=address,undefined --keep-going \
		run-fuzz-briefly run-unit run-host

test-tsan: export TSAN_OPTIONS := suppressions=$(CURDIR)/tests/harness/tsan.supp
test-tsan: test-setup
	tools/dev/setup tsan
	$(MAKE) BUILD=$(BUILD)/tsan SANITIZE=thread --keep-going run-unit run-host

test-guest: test-programs
	$(MAKE) guest-kernel
	tools/with-ceph tools/vm-run $(SUITE) -n $(GUEST_WORKERS)

test-debug-kernel:
	TENANTFS_KERNEL=debug $(MAKE) test-guest PYTEST_ARGS='--timeout=900 $(subst ','\'',$(PYTEST_ARGS))'

# Each version runs even if an earlier one fails.
test-ceph-versions: test-programs
	@failed=; for version in $(CEPH_VERSIONS); do \
		TENANTFS_CEPH_VERSION=$$version tools/with-ceph $(SUITE) -m ceph -n $(HOST_WORKERS) || \
			failed="$$failed $$version"; \
	done; \
	[ -z "$$failed" ] || { echo "the tests failed on Ceph$$failed" >&2; exit 1; }

test-setup: $(READY)
	tools/dev/setup build test

# Collecting compiles the Python files: the guest would be slow at it, and root would own the result.
test-programs: $(PROGRAMS) $(TEST_PROGRAMS) test-setup
	PYTHONDONTWRITEBYTECODE= $(PYTEST) --collect-only -qq $(TESTS) >/dev/null || true

$(TEST_PROGRAMS) $(UNIT_TESTS) $(call objects_of,$(wildcard tests/*/*.c)): | test-setup

guest-kernel:
	nice tools/dev/kernel-provide >/dev/null

guest-qemu: $(READY)
	tools/dev/deps-build qemu

run-unit: $(UNIT_TESTS)
	@status=0; for program in $^; do $(AS_ROOT) $$program || status=1; done; exit $$status

run-host: test-programs
	tools/with-ceph $(SUITE) -n $(HOST_WORKERS)
