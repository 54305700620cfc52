# SPDX-License-Identifier: Apache-2.0
"""Upper layers written as OCI layers."""
