/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A mount's three items with the keeper. The connection comes last and goes first, so a successor
 * that finds a mount without one only has to finish taking it down.
 */
#ifndef TENANT_MOUNT_ITEMS_H
#define TENANT_MOUNT_ITEMS_H

#include "tenant/mount/mount.h"
#include "failover/keeper/protocol.h"
#include "volume/volume.h"

/* The fields and the local layers of its request, and then its catalog. */
#define ITEM_MOUNT "mount/"
#define ITEM_LINK "link/"
/* In place of the connection, for one over io_uring. A successor only aborts it. */
#define ITEM_RING ITEM_CONNECTION "ring/"

struct item_name {
	char text[56];
};

struct item_name item_name(const char *prefix, uint64_t section);
/* Before its requests are read. If this fails, the mount only lacks failover. */
void mount_items_put(struct mount *mount);
/* Before that item's descriptors are closed. */
void mount_item_drop(struct mount *mount, const char *prefix);
/* For the descriptors of a volume's files. They go with the mount's item, if not before. */
struct volume_keeper mount_items_for_files(struct mount *mount);

#endif
