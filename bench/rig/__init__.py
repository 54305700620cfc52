# SPDX-License-Identifier: Apache-2.0
"""What the benchmarks and the demo share: the filesystems under test, their layers and reports."""
