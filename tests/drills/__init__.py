# SPDX-License-Identifier: Apache-2.0
"""Faults of the cluster and of other hosts, drilled on a cluster that no other test uses."""
