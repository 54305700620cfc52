# SPDX-License-Identifier: Apache-2.0
"""What writing costs, and passthrough to the upper layer."""
