# SPDX-License-Identifier: Apache-2.0
"""What the tests share. conftest.py turns it into fixtures, and its docstring is the guide."""
