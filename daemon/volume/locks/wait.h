/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Waiting for locks. A wait in the store would take a thread and could not be interrupted, so one
 * thread of the volume tries again for all who wait.
 */
#ifndef VOLUME_LOCKS_WAIT_H
#define VOLUME_LOCKS_WAIT_H

#include "volume/node.h"

int waiters_new(struct volume *volume, struct waiters **out);
/* It accepts NULL. */
void waiters_free(struct waiters *waiters);
/* A lock in this mount has been released. */
void waiters_wake(struct waiters *waiters);

void volume_set_lock(struct tree *tree, struct tree_file file, const struct tree_lock *lock,
		     const struct tree_waiter *waiter);
void volume_finish_interrupted(struct tree *tree);
void volume_finish_waiters(struct tree *tree);

#endif
