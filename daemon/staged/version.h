/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the layer's root says of its log. While the log may have records, the layer has a version
 * that programs which know no log refuse. These calls wait for Ceph, and need no lock.
 */
#ifndef STAGED_VERSION_H
#define STAGED_VERSION_H

#include "staged/state.h"

/* Fill the cell's ids and its next number. -ENODATA if the layer has none, or a damaged one. */
int version_read_mark(struct staged *store);
/* Make the log's files unless they are there, and then set FORMAT_WITH_LOG. */
int version_begin_log(struct staged *store);
/* The tree has all that was shipped. */
int version_end_log(struct staged *store);
/* The tree has the records before @start. */
int version_write_head(struct staged *store, uint64_t start);

#endif
