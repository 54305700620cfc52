# SPDX-License-Identifier: Apache-2.0
"""Where CephFS differs from a local filesystem, and the mount must not."""
