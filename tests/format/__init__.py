# SPDX-License-Identifier: Apache-2.0
"""Upper layers that earlier releases wrote, which every later one must open."""
