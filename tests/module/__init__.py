# SPDX-License-Identifier: Apache-2.0
"""The module fusebpf: its source, its package and its life in a kernel."""
