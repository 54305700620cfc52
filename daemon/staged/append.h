/* SPDX-License-Identifier: Apache-2.0 */
/* Adding records to the stream. The calls need staged.lock, and keep it. */
#ifndef STAGED_APPEND_H
#define STAGED_APPEND_H

#include "staged/batch.h"

/*
 * Before a record names @inode. A batch must make sense once the earlier ones have been dropped, so
 * it first describes each inode that it uses, and the directories that lead to it.
 */
int append_known(struct inode *inode);
/* A record that prepares for the next one, and stays in its batch. */
int append_prelude(struct staged *store, struct log_record *record);
/* The change has happened once this succeeds. */
int append_change(struct staged *store, struct log_record *record);
/* End the open batch, if there is one. */
int append_seal(struct staged *store);

static inline void record_add_attr(struct log_record *record, const struct attr *attr)
{
	record_add(record, (struct item){ ITEM_ATTR, attr->ino, .attr = *attr });
}

#endif
