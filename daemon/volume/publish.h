/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What BPF knows of an exclusive volume: the attributes and xattrs of nodes that are not being
 * changed. Names, listings and bytes stay in the kernel's own caches, so the daemon sees every
 * lookup. Without the fast path these calls do nothing.
 */
#ifndef VOLUME_PUBLISH_H
#define VOLUME_PUBLISH_H

#include "volume/node.h"

/* Until the end of the scope, BPF does not answer for the node. @node may be NULL. */
#define guard_change(node)                                                                \
	cleanup(vpublish_resume_scoped) __attribute__((unused)) struct vnode *GUARD_NAME( \
		__LINE__) = vpublish_suspend(node)

/* With @opens, BPF answers its opens for reading from now on. */
void vpublish_node(const struct vref *ref, bool opens);
void vpublish_xattr(const struct vref *ref, const char *name, const char *stored);
/* Before a change, and after it. They nest. */
struct vnode *vpublish_suspend(struct vnode *node);
void vpublish_resume(struct vnode *node);
/* While it is suspended, for a change that may touch its xattrs. */
void vpublish_drop_xattrs(struct vnode *node);
/* The kernel has forgotten it. */
void vpublish_forget(struct vnode *node);

static inline void vpublish_resume_scoped(struct vnode **node)
{
	vpublish_resume(*node);
}

#endif
