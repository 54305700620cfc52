# SPDX-License-Identifier: Apache-2.0

include tools/kubernetes/snapshotter/build.mk

.PHONY: demo lint format

# The script builds for itself, once it has installed what the build needs.
demo:
	@TENANTFS_BUILD=$(BUILD) tools/dev/demo

lint:
	+TENANTFS_BUILD=$(BUILD) tools/dev/lint

format:
	tools/dev/lint --format
