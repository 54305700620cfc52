/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A mount's items with the keeper. The connection comes last and goes first, so a successor
 * that finds a mount without one only has to finish taking it down.
 */
#ifndef TENANT_MOUNT_ITEMS_H
#define TENANT_MOUNT_ITEMS_H

#include "tenant/mount/mount.h"
#include "volume/volume.h"

/* The fields and the local layers of its request, and then its catalog. */
#define ITEM_MOUNT "mount/"
/* Before those come two descriptors of a local image store: its root, and the one with the pin. */
#define ITEM_IMAGE_STORE_FDS 2
#define ITEM_LINK "link/"
/* The ring of its outbox, while it has one. */
#define ITEM_OUTBOX "outbox/"
/* In place of the connection, for one over io_uring. A successor only aborts it. */
#define ITEM_RING ITEM_CONNECTION "ring/"

/* Before its requests are read. If this fails, the mount only lacks failover. */
void mount_items_put(struct mount *mount);
/* As keeper_get() and keeper_get_fd(), for its item with one of those prefixes. */
int mount_item_get(struct mount *mount, const char *prefix, struct message *copy);
int mount_item_get_fd(struct mount *mount, const char *prefix);
/* Before that item's descriptors are closed. */
void mount_item_drop(struct mount *mount, const char *prefix);
/* Drop the predecessor's link, if there is one, and see that it answers no more. */
void mount_item_end_link(struct mount *mount);
/* For a mount that has not taken its predecessor's outbox over, and so loses the posts in it. */
void mount_item_end_outbox(struct mount *mount);
/* As posting_setup.keep(), with the mount as the context. */
int mount_item_keep_outbox(void *context, int fd);
/* For the descriptors of a volume's files. They go with the mount's item, if not before. */
struct volume_keeper mount_items_for_files(struct mount *mount);

#endif
