# SPDX-License-Identifier: Apache-2.0
"""The workloads of three papers. docs/internals/benchmarks.md describes each."""
