// SPDX-License-Identifier: Apache-2.0
#include "tree/kept_mtime.h"

#include "base/array.h"

#define IDS_PER_CHECKPOINT 256

void kept_mtime_set(struct kept_mtime *kept, const struct timespec *time)
{
	/* Cleared first, so that a successor never finds half of a time. */
	kept->is_set = false;
	if (!time)
		return;
	kept->time = *time;
	kept->is_set = true;
}

int kept_mtime_restore(const struct kept_mtime *kept, struct store_obj *obj)
{
	const struct attr attr = { .mtime = kept->time };

	return store_change(obj, &attr, CHANGE_MTIME) ?: store_barrier(obj);
}

int mtime_queue_push(struct mtime_queue *queue, uint64_t id)
{
	size_t count = queue->left;
	uint64_t *slot = array_push(&queue->ids, &count);

	if (!slot)
		return -ENOMEM;
	*slot = id;
	queue->left = count;
	return 0;
}

bool mtime_queue_drain(struct mtime_queue *queue, void (*use)(void *context, uint64_t id),
		       void *context)
{
	for (int taken = 0; taken < IDS_PER_CHECKPOINT;) {
		size_t left = queue->left;

		if (!left)
			return false;
		if (atomic_compare_exchange_weak(&queue->left, &left, left - 1)) {
			use(context, queue->ids[left - 1]);
			taken++;
		}
	}
	return true;
}

void mtime_queue_free(struct mtime_queue *queue)
{
	free(queue->ids);
}
