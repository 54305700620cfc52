// SPDX-License-Identifier: Apache-2.0
/* Taking changes that their callers have been promised already, as BPF does for each post. */
#include "staged/promise.h"

#include <math.h>
#include <sys/param.h>

#include "staged/allowance.h"
#include "staged/ops.h"
#include "staged/pace.h"

static thread_local struct {
	bool is_made;
	uint64_t number;
} promise;

void staged_set_promise(bool is_made, uint64_t number)
{
	promise.is_made = is_made;
	promise.number = number;
}

bool promise_is_made(void)
{
	return promise.is_made;
}

uint64_t promise_take_number(void)
{
	uint64_t number = promise.number;

	promise.number = 0;
	return number;
}

uint64_t staged_reserve_numbers(struct staged *store, uint64_t count)
{
	guard(&store->lock);
	return atomic_fetch_add(&store->cell->next_number, count);
}

static uint64_t whole(double left)
{
	return isinf(left) ? UINT64_MAX : (uint64_t)MAX(left, 0);
}

struct store_room staged_get_room(struct staged *store)
{
	const double *left = store->allowance.left;

	guard(&store->lock);
	if (store->broken || store->shipper.err || store->applier.err)
		return (struct store_room){ 0 };
	allowance_refresh(store);
	return (struct store_room){
		.bytes = MIN(whole(left[STORE_BYTES]), pace_room(store)),
		.inodes = whole(left[STORE_INODES]),
		.file_size = store->allowance.file_size,
		.block_size = S_BLKSIZE,
		.is_limited = !isinf(left[STORE_BYTES]) || !isinf(left[STORE_INODES]),
	};
}

bool staged_count_names(struct store_obj *obj, uint64_t *count)
{
	struct inode *dir = inode_of(obj);

	guard(&dir->store->lock);
	*count = dir->entries.count;
	return dir->entries.is_complete;
}
