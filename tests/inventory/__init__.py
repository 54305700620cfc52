# SPDX-License-Identifier: Apache-2.0
"""The inventories of lower layers."""
