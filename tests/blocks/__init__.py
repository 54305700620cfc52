# SPDX-License-Identifier: Apache-2.0
"""Partial files: copies that hold only the blocks that were written."""
