# SPDX-License-Identifier: Apache-2.0
"""What clones of one image share: the tenant's cache, and the pages of mapped files."""
