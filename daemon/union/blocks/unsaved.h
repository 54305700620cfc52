/* SPDX-License-Identifier: Apache-2.0 */
/* Partial files whose map in memory is ahead of the stored one, and saving those maps. */
#ifndef UNION_BLOCKS_UNSAVED_H
#define UNION_BLOCKS_UNSAVED_H

#include "union/file_cache.h"

/* These two under copy_lock. Call this one after each change to the file behind @ref. */
int unsaved_note(const struct file_ref *ref);
/* A file that has come to have all its bytes stops borrowing. */
int unsaved_save(struct node *node);

/* With no lock held. Nobody may be waiting for the result, so a failure is logged too. */
int unsaved_flush(struct node *node);
int unsaved_flush_all(struct unionfs *fs);
/* Under copy_lock. Only a successor has a use for the map of a deleted file. */
void unsaved_save_deleted(struct node *node);

#endif
