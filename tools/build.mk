# SPDX-License-Identifier: Apache-2.0

# In this order: the programs use client/, and packaging/ installs the programs.
include $(patsubst %,tools/%/build.mk,client tenantfs tenantctl images kubernetes/snapshotter packaging)

.PHONY: demo lint format

# The script builds for itself, once it has installed what the build needs.
demo:
	@TENANTFS_BUILD=$(BUILD) tools/dev/demo

lint:
	+TENANTFS_BUILD=$(BUILD) tools/dev/lint

format:
	tools/dev/lint --format
