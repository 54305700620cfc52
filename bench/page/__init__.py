# SPDX-License-Identifier: Apache-2.0
"""What makes docs/internals/benchmarks.md and the README's table from the results of one run."""
