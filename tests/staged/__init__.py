# SPDX-License-Identifier: Apache-2.0
"""The oracle: what a stack of layers, and operations on it, give in a plain directory."""
