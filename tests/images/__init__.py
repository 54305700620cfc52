# SPDX-License-Identifier: Apache-2.0
"""tenantctl import, images and rmi, and mounts with image=."""
