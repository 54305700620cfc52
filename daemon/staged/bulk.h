/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Bulk data goes straight to its file in CephFS, and the log only names it. That is safe ahead of
 * the applier because it lies past the file's frontier, where no other state has data.
 */
#ifndef STAGED_BULK_H
#define STAGED_BULK_H

#include "staged/record.h"
#include "staged/state.h"

#define BULK_MAX_WRITE (1U << 20)

/* The files that one round of shipping writes to. It starts with only its store. */
struct bulk {
	struct staged *store;
	struct bulk_file *files;
	size_t count;
	char *buffer;
};

/* These need no lock. @item is an ITEM_BULK that has not been shipped. */
int bulk_write(struct bulk *bulk, const struct item *item);
int bulk_sync(struct bulk *bulk);
void bulk_close(struct bulk *bulk);

#endif
