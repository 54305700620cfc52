/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Root's podman 4.3 passes a container's id map twice: as options, and as id-mapped mounts of the
 * lower layers. It commits the upper layer as if there were only the options.
 */
#ifndef CLIENT_UNMAP_H
#define CLIENT_UNMAP_H

#include <stdint.h>

/* What has been found out about the last layer's mount. Start from UNMAP_INIT. */
struct unmap {
	uint64_t mount_id;
	int plain_fd; /* a mount of the same filesystem with no id map, if that one has a map */
};

#define UNMAP_INIT { UINT64_MAX, -1 }

/* If the directory @fd is on an id-mapped mount, reopen it with its stored ids. That takes root. */
int unmap_dir(struct unmap *unmap, int fd);
void unmap_free(struct unmap *unmap);

#endif
