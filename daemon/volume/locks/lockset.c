// SPDX-License-Identifier: Apache-2.0
#include "volume/locks/lockset.h"

#include <sys/param.h>

#include "base/path.h"
#include "store/locker.h"
#include "volume/names/names.h"

struct lockset *lockset_find(struct vnode *node, uint64_t owner, bool is_flock)
{
	struct lockset *lockset;

	LIST_FOREACH(lockset, &node->locksets, link)
		if (lockset->owner == owner && lockset->is_flock == is_flock)
			break;
	return lockset;
}

/* Another client has renamed or deleted the file, so it gets a name for a moment. */
static int open_by_new_name(const struct vref *ref, struct store_locker **locker)
{
	struct volume *volume = ref->node->volume;
	struct hidden_name name = hidden_name_random();
	autofree char *path = path_join(volume->path, name.text);
	struct attr attr;
	int err = path ? store_stat(ref->obj, &attr) : -ENOMEM;

	if (err || !attr.nlink)
		return err;
	guard_temporary_name(volume->root, name.text);
	err = names_link(ref->obj, &(struct vref){ volume->root, volume->layer.root }, name.text);
	if (err)
		return err == -ENOENT ? 0 : -ENOLCK;
	err = store_locker_for_flock(ref->obj, path, locker);
	store_remove(volume->layer.root, name.text, false);
	return err ? -ENOLCK : 0;
}

static int open_locker(const struct vref *ref, bool is_flock, struct store_locker **locker)
{
	autofree char *path = NULL;
	int err;

	if (!is_flock)
		return store_locker_for_ranges(ref->obj, locker);
	if (!volume_traits(ref->node->volume).is_cephfs)
		return store_locker_for_flock(ref->obj, NULL, locker);
	path = vnode_path(ref->node);
	err = path ? store_locker_for_flock(ref->obj, path, locker) : -ESTALE;
	return err == -ESTALE ? open_by_new_name(ref, locker) : err;
}

static struct lockset *lockset_new(struct vnode *node, uint64_t owner, bool is_flock)
{
	struct lockset *lockset = malloc(sizeof(*lockset));

	if (!lockset)
		return NULL;
	*lockset = (struct lockset){ .node = node, .owner = owner, .is_flock = is_flock };
	LIST_INSERT_HEAD(&node->locksets, lockset, link);
	return lockset;
}

static int show_lockset(struct lockset *lockset, uint64_t kept_id, bool is_lost)
{
	lockset->cell = cell_new(lockset->node->volume->section, sizeof(*lockset->cell));
	if (!lockset->cell)
		return -ENOLCK;
	*lockset->cell = (struct lock_cell){ .node = lockset->node->cell->id,
					     .owner = lockset->owner,
					     .handle = lockset->handle,
					     .type = F_UNLCK,
					     .is_flock = lockset->is_flock,
					     .kept_id = kept_id,
					     .is_lost = is_lost };
	cell_show(lockset->cell, CELL_LOCK);
	return 0;
}

/* A local lock lasts as long as any copy of its descriptor, and so through a failover. */
static int keep_locker(struct lockset *lockset)
{
	struct volume *volume = lockset->node->volume;
	const struct volume_keeper *keeper = &volume->keeper;
	int err;

	if (!volume->section || !volume_traits(volume).has_fds)
		return 0;
	err = show_lockset(lockset, volume_new_id(volume), false);
	/* Without a keeper there is no failover. */
	if (!err)
		keeper->keep(keeper->context, lockset->cell->kept_id,
			     store_locker_fd(lockset->locker));
	return err;
}

int lockset_get(const struct vref *ref, const struct tree_lock *lock, uint64_t handle,
		struct lockset **out)
{
	struct lockset *lockset;
	int err;

	*out = lockset_find(ref->node, lock->owner, lock->is_flock);
	if (*out)
		return 0;
	lockset = lockset_new(ref->node, lock->owner, lock->is_flock);
	if (!lockset)
		return -ENOLCK;
	lockset->handle = handle;
	err = open_locker(ref, lock->is_flock, &lockset->locker) ?: keep_locker(lockset);
	if (err)
		lockset_free(lockset);
	else
		*out = lockset;
	return err;
}

static int adopt_locker(struct lockset *lockset)
{
	struct volume *volume = lockset->node->volume;
	int fd = volume->keeper.fetch(volume->keeper.context, lockset->cell->kept_id);

	if (fd < 0)
		return fd;
	return store_locker_adopt(volume->layer.root, lockset->is_flock, fd, &lockset->locker);
}

void lockset_restore(struct vnode *node, struct lock_cell *cell)
{
	struct lockset *lockset = lockset_new(node, cell->owner, cell->is_flock);

	if (!lockset) {
		lockset_cell_free(node->volume, cell);
		return;
	}
	lockset->handle = cell->handle;
	lockset->cell = cell;
	if (cell->is_lost)
		node->lost_flocks++;
	else if (adopt_locker(lockset))
		lockset_free(lockset);
}

void lockset_cell_free(struct volume *volume, struct lock_cell *cell)
{
	if (cell && cell->kept_id)
		volume->keeper.drop(volume->keeper.context, cell->kept_id);
	cell_free(volume->section, cell);
}

void lockset_mark_lost(struct vnode *node, uint64_t owner)
{
	struct lockset *lockset = lockset_new(node, owner, true);

	if (!lockset)
		return;
	if (show_lockset(lockset, 0, true))
		lockset_free(lockset);
	else
		node->lost_flocks++;
}

bool lockset_is_lost(const struct lockset *lockset)
{
	return lockset && lockset->cell && lockset->cell->is_lost;
}

static struct held_range *range_new(struct ledger_section *section)
{
	autofree struct held_range *range = calloc(1, sizeof(*range));

	if (!range)
		return NULL;
	range->cell = cell_new(section, sizeof(*range->cell));
	return range->cell ? take(&range) : NULL;
}

static void range_free(struct ledger_section *section, struct held_range *range)
{
	if (range)
		cell_free(section, range->cell);
	free(range);
}

static void range_add(struct lockset *lockset, struct held_range *range, struct lock_cell cell)
{
	*range->cell = cell;
	cell_show(range->cell, CELL_LOCK);
	LIST_INSERT_HEAD(&lockset->ranges, range, link);
}

static void range_remove(struct lockset *lockset, struct held_range *range)
{
	LIST_REMOVE(range, link);
	range_free(lockset->node->volume->section, range);
}

void lockset_free(struct lockset *lockset)
{
	for (struct held_range *range = LIST_FIRST(&lockset->ranges), *next; range; range = next) {
		next = LIST_NEXT(range, link);
		range_remove(lockset, range);
	}
	if (lockset_is_lost(lockset))
		lockset->node->lost_flocks--;
	lockset_cell_free(lockset->node->volume, lockset->cell);
	store_locker_free(lockset->locker);
	LIST_REMOVE(lockset, link);
	free(lockset);
}

static bool overlaps(const struct lock_cell *held, uint64_t start, uint64_t end)
{
	return held->start <= end && start <= held->end;
}

bool lockset_find_conflict(struct vnode *node, struct tree_lock *lock)
{
	const struct held_range *range;
	const struct lockset *lockset;

	LIST_FOREACH(lockset, &node->locksets, link) {
		if (lockset->owner == lock->owner || lockset->is_flock != lock->is_flock)
			continue;
		LIST_FOREACH(range, &lockset->ranges, link) {
			const struct lock_cell *held = range->cell;

			if (overlaps(held, lock->start, lock->end) &&
			    (held->type == F_WRLCK || lock->type == F_WRLCK)) {
				*lock = lockset_lock_of(held);
				return true;
			}
		}
	}
	return false;
}

struct tree_lock lockset_lock_of(const struct lock_cell *cell)
{
	return (struct tree_lock){ cell->owner, cell->start, cell->end,
				   cell->type,	cell->pid,   cell->is_flock };
}

/* Widen @lock over the lockset's ranges of the same type that it touches. */
static void merge_neighbours(const struct lockset *lockset, struct tree_lock *lock)
{
	const struct held_range *range;

	LIST_FOREACH(range, &lockset->ranges, link) {
		const struct lock_cell *held = range->cell;

		if (held->type == lock->type &&
		    overlaps(held, lock->start - !!lock->start, lock->end + 1)) {
			lock->start = MIN(lock->start, held->start);
			lock->end = MAX(lock->end, held->end);
		}
	}
}

/* It takes what it needs of @spares. New ranges come first, so that a successor misses none. */
static void record_lock(struct lockset *lockset, struct tree_lock lock,
			struct held_range *spares[2])
{
	struct held_range *range = LIST_FIRST(&lockset->ranges);

	merge_neighbours(lockset, &lock);
	if (lock.type != F_UNLCK)
		range_add(lockset, take(&spares[0]),
			  (struct lock_cell){ .node = lockset->node->cell->id,
					      .owner = lock.owner,
					      .handle = lockset->handle,
					      .start = lock.start,
					      .end = lock.end,
					      .type = lock.type,
					      .pid = lock.pid,
					      .is_flock = lock.is_flock,
					      .taken_at = volume_now() });
	for (struct held_range *next; range; range = next) {
		struct lock_cell *held = range->cell, rest = *held;

		next = LIST_NEXT(range, link);
		if (!overlaps(held, lock.start, lock.end))
			continue;
		rest.start = lock.end + 1;
		if (held->start < lock.start && held->end > lock.end && spares[1])
			range_add(lockset, take(&spares[1]), rest);
		if (held->start < lock.start)
			held->end = lock.start - 1;
		else if (held->end > lock.end)
			held->start = lock.end + 1;
		else
			range_remove(lockset, range);
	}
}

static struct flock flock_of(const struct tree_lock *lock)
{
	uint64_t length = lock->end == INT64_MAX ? 0 : lock->end - lock->start + 1;

	return (struct flock){ .l_type = (short)lock->type,
			       .l_whence = SEEK_SET,
			       .l_start = (off_t)lock->start,
			       .l_len = (off_t)length,
			       .l_pid = lock->pid };
}

static bool only_releases(const struct lockset *lockset, const struct tree_lock *lock)
{
	const struct held_range *range;

	LIST_FOREACH(range, &lockset->ranges, link)
		if (lock->type == F_RDLCK && range->cell->start <= lock->start &&
		    range->cell->end >= lock->end)
			return true;
	return lock->type == F_UNLCK;
}

/* The ledger never lists more than the store, or a successor might retake what was given up. */
int lockset_set(struct lockset *lockset, const struct tree_lock *lock)
{
	struct ledger_section *section = lockset->node->volume->section;
	struct held_range *spares[2] = { range_new(section), range_new(section) };
	struct flock request = flock_of(lock);
	bool records_first = only_releases(lockset, lock);
	int err = spares[0] && spares[1] ? 0 : -ENOLCK;

	if (!err && records_first)
		record_lock(lockset, *lock, spares);
	if (!err && lockset->locker)
		err = store_locker_set(lockset->locker, &request);
	if (!err && !records_first)
		record_lock(lockset, *lock, spares);
	range_free(section, spares[0]);
	range_free(section, spares[1]);
	return err;
}

int lockset_test(struct lockset *lockset, struct tree_lock *lock)
{
	struct flock found = flock_of(lock);
	int err = store_locker_test(lockset->locker, &found);

	if (err)
		return err;
	/* The pid would be another host's. */
	*lock = (struct tree_lock){ .start = found.l_start,
				    .end = INT64_MAX,
				    .type = found.l_type };
	if (found.l_len)
		lock->end = found.l_start + (found.l_len - 1);
	return 0;
}
