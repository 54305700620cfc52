# SPDX-License-Identifier: Apache-2.0
"""Faults in the daemon's calls to its stores, injected from outside the product."""
