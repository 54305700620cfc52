/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The names and xattrs that users of a volume cannot see. As with NFS's "silly rename", a file that
 * is deleted while it is open keeps a hidden name until its last close. Without a name, the store
 * would drop it along with a daemon that died.
 */
#ifndef VOLUME_NAMES_HIDDEN_H
#define VOLUME_NAMES_HIDDEN_H

#include "volume/node.h"

/* Whether it is a struct hidden_name. */
bool hidden_is_name(const char *name);
/* That, or one that means something to the store. */
bool hidden_is_reserved(const struct volume *volume, const char *name);
/*
 * How an xattr is stored, and back. One that is named like a record of tenantfs is escaped, so that
 * it can be copied in and out but has no effect. False: users do not see that one.
 */
int hidden_encode_xattr(const char *name, char stored[XATTR_NAME_MAX + 1]);
bool hidden_decode_xattr(const char *stored, char name[XATTR_NAME_MAX + 1]);

/* Under vnode.lock. Whether the file must outlast a name, when it has @nlink of them. */
bool hidden_is_needed(struct vnode *node, uint32_t nlink);
/* Remove the node's hidden name, if it has one. Unless @force, only if it cannot be open. */
void hidden_unlink(struct vnode *node, bool force);
/* If @dir holds only hidden files, clear them out of it. Those in use go to its @parent. */
int hidden_clear_dir(const struct vref *dir, const struct vref *parent);

#endif
