# SPDX-License-Identifier: Apache-2.0
"""What a tenant is charged, what limits it, and what it cannot do to another."""
