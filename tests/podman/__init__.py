# SPDX-License-Identifier: Apache-2.0
"""tenantfs as podman's mount program, and the options that podman passes to one."""
