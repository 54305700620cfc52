# SPDX-License-Identifier: Apache-2.0
"""The package under a real systemd."""
