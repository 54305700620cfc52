/* SPDX-License-Identifier: Apache-2.0 */
/* tenantfs mounts, as the caller's mount namespace shows them. */
#ifndef HOST_MOUNTS_H
#define HOST_MOUNTS_H

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

#define MOUNTS_TYPE "fuse.tenantfs"

/* The device number of what is mounted at @path. Sends no request to its daemon. */
int mounts_device_at(const char *path, dev_t *device);
/* Whether @path is inside a mount of any tenant. */
bool mounts_contain(const char *path);
/* If that mount has an id map, open one of the same filesystem that has none. Otherwise -1. */
int mounts_open_unmapped(uint64_t mount_id);
/* Call @visit with each place where the mount @device can be reached, the latest first. */
int mounts_visit(dev_t device, int (*visit)(const char *path));
/* Detach the mount at @path, through fusermount3 if need be. */
int mounts_detach(const char *path);

#endif
