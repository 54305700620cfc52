# SPDX-License-Identifier: Apache-2.0
#
# These tests boot guests of their own, whose programs should have no sanitizer.

.PHONY: test-module test-dkms
module_tests = $(AS_ROOT) env TENANTFS_BUILD=$(BUILD) TENANTFS_BUILD_CACHE='$(CACHE)' \
	TENANTFS_MODULE_TESTS=1 $(PYTEST) $(PYTEST_ARGS)

test-module: test-programs
	tools/dev/module-build >/dev/null
	$(module_tests) tests/module/test_life.py

# It needs the mirror, which tools/with-ceph would take away.
test-dkms: test-programs
	$(module_tests) tests/module/test_dkms.py
