// SPDX-License-Identifier: Apache-2.0
#include "staged/ctimes.h"

bool staged_keep_ctimes(struct staged *store, const struct staged_ctimes *ctimes)
{
	guard_write(&store->ctimes_lock);
	store->ctimes = ctimes ? *ctimes : (struct staged_ctimes){ 0 };
	return !store->has_missed_ctimes;
}

void ctimes_keep(struct staged *store, const struct batch *batch)
{
	const struct delta *delta;

	guard_read(&store->ctimes_lock);
	if (!store->ctimes.keep) {
		store->has_missed_ctimes = true;
		return;
	}
	STAILQ_FOREACH(delta, &batch->deltas, link)
		store->ctimes.keep(store->ctimes.context, delta->attr.ino, delta->attr.ctime);
}

void ctimes_recall(struct staged *store, struct attr *attr)
{
	guard_read(&store->ctimes_lock);
	if (store->ctimes.recall)
		store->ctimes.recall(store->ctimes.context, attr->ino, &attr->ctime);
}
