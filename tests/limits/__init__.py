# SPDX-License-Identifier: Apache-2.0
"""The options size= and inodes=, and the count behind them."""
