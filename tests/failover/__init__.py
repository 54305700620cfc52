# SPDX-License-Identifier: Apache-2.0
"""Mounts outlive their daemon."""
