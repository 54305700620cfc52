# SPDX-License-Identifier: Apache-2.0

include tools/snapshotter/build.mk

.PHONY: demo lint format

# The script builds for itself, once it has installed what the build needs.
demo:
	@TENANTFS_BUILD=$(BUILD) tools/demo

lint:
	+TENANTFS_BUILD=$(BUILD) tools/lint

format:
	tools/lint --format
