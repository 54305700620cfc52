/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What BPF knows of an exclusive volume: the attributes and xattrs of nodes that are not being
 * changed. Names, listings and bytes stay in the kernel's own caches, so the daemon sees every lookup.
 * Without the fast path these calls do nothing.
 */
#ifndef VOLUME_OFFER_H
#define VOLUME_OFFER_H

#include "volume/node.h"

/* Until the end of the scope, BPF does not answer for the node. @node may be NULL. */
#define changing(node)                                                                            \
	cleanup(offer_resume_scoped) __attribute__((unused)) struct vnode *GUARD_NAME(__LINE__) = \
		offer_suspend(node)

/* With @opens, BPF answers its opens for reading from now on. */
void offer_node(const struct vref *ref, bool opens);
void offer_xattr(const struct vref *ref, const char *name, const char *stored);
/* Before a change, and after it. They nest. */
struct vnode *offer_suspend(struct vnode *node);
void offer_resume(struct vnode *node);
/* While it is suspended, for a change that may touch its xattrs. */
void offer_drop_xattrs(struct vnode *node);
/* The kernel has forgotten it. */
void offer_forget(struct vnode *node);

static inline void offer_resume_scoped(struct vnode **node)
{
	offer_resume(*node);
}

#endif
