// SPDX-License-Identifier: Apache-2.0
/*
 * The totals that a quota is compared with lack the backlog, and lag behind what has been applied.
 * So the store keeps its own estimate of what is left, which follows each change at once. A reading
 * from CephFS corrects it only by as much as the store's recent changes cannot explain.
 */
#include "staged/allowance.h"

#include <math.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "staged/view.h"

#define READING_AGE_NS (3 * NS_PER_SECOND)
/* By then the MDS has added a change to the totals of the directories above it. */
#define TOTALS_LAG_NS (15 * NS_PER_SECOND)
#define PATIENCE_NS NS_PER_SECOND

/* No cluster is asked about less. */
#define SMALL_XATTR_BYTES 4096
/* mds_max_xattr_pairs_size, which a client cannot read */
#define DEFAULT_XATTR_BYTES 65536

void allowance_init(struct allowance *allowance)
{
	*allowance = (struct allowance){ .left = { INFINITY, INFINITY },
					 .xattrs_fitting = SMALL_XATTR_BYTES,
					 .xattrs_refused = SIZE_MAX };
}

static double charge_of(const struct attr *attr, enum store_resource resource)
{
	if (!attr->nlink)
		return 0;
	if (resource == STORE_INODES)
		return 1;
	return S_ISDIR(attr->mode) ? 0 : (double)attr->size;
}

void allowance_count(struct allowance *allowance, const struct attr *before,
		     const struct attr *after)
{
	for (enum store_resource resource = 0; resource < STORE_RESOURCES; resource++) {
		double growth = charge_of(after, resource) - charge_of(before, resource);

		allowance->counted.taken[resource] += MAX(growth, 0);
		allowance->counted.freed[resource] += MAX(-growth, 0);
		allowance->left[resource] -= growth;
	}
}

static void let_settle(struct allowance *allowance)
{
	uint64_t now = monotonic_ns();

	if (now - allowance->applied_at >= TOTALS_LAG_NS)
		allowance->settled = allowance->settling = allowance->applied;
	if (now - allowance->settling_since < TOTALS_LAG_NS)
		return;
	allowance->settled = allowance->settling;
	allowance->settling = allowance->applied;
	allowance->settling_since = now;
}

void allowance_note_applied(struct allowance *allowance, const struct turnover *turnover)
{
	let_settle(allowance);
	allowance->applied = *turnover;
	allowance->applied_at = monotonic_ns();
}

static void correct(struct allowance *allowance, enum store_resource resource, double reading)
{
	/* The reading may lack any part of these two. */
	double taken = allowance->counted.taken[resource] - allowance->settled.taken[resource];
	double freed = allowance->counted.freed[resource] - allowance->settled.freed[resource];
	double *left = &allowance->left[resource];

	if (isinf(*left))
		*left = reading;
	else
		*left = MIN(MAX(*left, reading - taken), reading + freed);
}

/* The log is not the user's, and goes again. */
static int ask(struct staged *store, struct store_allowance *reading)
{
	autoput struct store_obj *log_dir = NULL;
	int err = store_walk(store->area->stored, STAGED_LOG_DIR, &log_dir);

	return err && err != -ENOENT ? err : store_allowance(store->upper->root, log_dir, reading);
}

int allowance_read(struct staged *store)
{
	struct allowance *allowance = &store->allowance;
	struct store_allowance reading;
	int err;

	pthread_mutex_unlock(&store->lock);
	err = ask(store, &reading);
	pthread_mutex_lock(&store->lock);
	allowance->read_at = monotonic_ns();
	if (err)
		return err;
	let_settle(allowance);
	for (enum store_resource resource = 0; resource < STORE_RESOURCES; resource++)
		correct(allowance, resource, reading.left[resource]);
	allowance->file_size = reading.file_size;
	allowance->xattrs_refused = SIZE_MAX;
	return 0;
}

static void try_xattrs(struct staged *store, size_t size)
{
	struct allowance *allowance = &store->allowance;
	int err;

	/* On most clusters this one answers all later questions. */
	if (allowance->xattrs_refused > DEFAULT_XATTR_BYTES)
		size = MAX(size, DEFAULT_XATTR_BYTES);
	pthread_mutex_unlock(&store->lock);
	err = logfile_try_xattrs(store->area->stored, size);
	pthread_mutex_lock(&store->lock);
	if (!err)
		allowance->xattrs_fitting = MAX(allowance->xattrs_fitting, size);
	else if (store_is_no_room(err))
		allowance->xattrs_refused = MIN(allowance->xattrs_refused, size);
}

static bool is_stale(const struct allowance *allowance)
{
	return monotonic_ns() - allowance->read_at > READING_AGE_NS;
}

void allowance_run(struct staged *store)
{
	struct allowance *allowance = &store->allowance;
	size_t size = allowance->xattrs_wanted;

	allowance->xattrs_wanted = 0;
	if (is_stale(allowance))
		allowance_read(store);
	if (size)
		try_xattrs(store, size);
}

/* False once it is time to do without an answer. @until starts as 0. */
static bool await_answer(struct staged *store, uint64_t *until)
{
	if (!*until)
		*until = monotonic_ns() + PATIENCE_NS;
	worker_start(&store->asker);
	staged_wait(store, &store->changed, *until);
	return monotonic_ns() < *until;
}

void allowance_refresh(struct staged *store)
{
	if (is_stale(&store->allowance))
		worker_start(&store->asker);
}

bool allowance_has(struct staged *store, enum store_resource resource, uint64_t amount)
{
	struct allowance *allowance = &store->allowance;
	uint64_t until = 0;

	allowance_refresh(store);
	/* Somebody may have raised the quota since. */
	while ((double)amount > allowance->left[resource])
		if (!is_stale(allowance) || !await_answer(store, &until))
			return false;
	return true;
}

bool allowance_fits_xattrs(struct staged *store, size_t size)
{
	struct allowance *allowance = &store->allowance;
	uint64_t until = 0;

	while (size > allowance->xattrs_fitting) {
		if (size >= allowance->xattrs_refused && !is_stale(allowance))
			return false;
		allowance->xattrs_wanted = size;
		if (!await_answer(store, &until))
			return size <= DEFAULT_XATTR_BYTES && size < allowance->xattrs_refused;
	}
	return true;
}
