# SPDX-License-Identifier: Apache-2.0
"""Mounts with the option io_uring."""
