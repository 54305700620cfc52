/* SPDX-License-Identifier: Apache-2.0 */
/* tenantfs mounts, as the caller's mount namespace shows them. */
#ifndef BASE_MOUNTS_H
#define BASE_MOUNTS_H

#include <stdbool.h>
#include <sys/types.h>

#define MOUNTS_TYPE "fuse.tenantfs"

/* The device number of what is mounted at @path. Sends no request to its daemon. */
int mounts_device_at(const char *path, dev_t *device);
/* Call @visit with each place where the mount @device can be reached, the latest first. */
int mounts_visit(dev_t device, int (*visit)(const char *path));
/* Detach the mount at @path, through fusermount3 if need be. */
int mounts_detach(const char *path);

#endif
