/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CephFS enforces a quota late, and in the client. So it may refuse a second time what it has already
 * accepted, and a replay has to go past it. A waiver holds for all users of the store's client.
 */
#ifndef STORE_WAIVER_H
#define STORE_WAIVER_H

#include <sys/queue.h>

#include "store/store.h"

struct waiver {
	LIST_ENTRY(waiver) link;
	struct cephfs *client; /* NULL for another kind of store */
	char setting[8]; /* to go back to */
};

/* @obj must outlast it. */
void waiver_begin(struct waiver *waiver, struct store_obj *obj);
void waiver_end(struct waiver *waiver);

#endif
