/* SPDX-License-Identifier: Apache-2.0 */
/* Making the tree in CephFS what a batch says. No call needs a lock, and each can be repeated. */
#ifndef STAGED_APPLY_H
#define STAGED_APPLY_H

#include "staged/crew.h"

/* The oldest one, which is sealed and shipped. Success means that its effects are durable. */
int apply_batch(struct staged *store, struct batch *batch, struct error *error);

/* apply_names.c. Move an inode from its origin to the log's directory. */
int apply_hold(const struct task *task);
/* Remove the old inode from the task's name, or without one remove the held name. */
int apply_removal(const struct task *task);
/* Make the inode if it is new, and give it the names that it gains. */
int apply_placing(const struct task *task);

/* apply_inode.c. Whether its data, xattrs or attributes have to be set, and setting them. */
bool apply_needs_update(const struct delta *delta);
int apply_update(const struct task *task);
/* Set the mtime of a regular file that CephFS had before, and whose names have changed. */
int apply_mtime(const struct task *task);

#endif
