# SPDX-License-Identifier: Apache-2.0
"""Volumes. The second client is the store's own path: ceph-fuse, the kernel's client, or ext4."""
