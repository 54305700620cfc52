/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A staged store's state. Three positions divide its stream of records:
 *
 *     start              shipped                end
 *       |  in the log too   |  only on this host  |
 *
 * The tree has everything before the start. Records are grouped in batches, and the start moves a
 * batch at a time. Lock order: inode.write_lock > staged.lock > spool.lock. The union may hold its
 * own locks during a call, and takes unionfs.lock under ctimes_lock.
 */
#ifndef STAGED_STATE_H
#define STAGED_STATE_H

#include <sys/queue.h>

#include "base/table.h"
#include "base/throttle.h"
#include "staged/logfile.h"
#include "staged/spool.h"
#include "staged/staged.h"

#define NS_PER_MS 1000000ULL

/* What a successor needs besides the spools. Each position only grows. */
struct staged_cell {
	uint64_t log_id;
	uint64_t number_key; /* see numbering.c */
	_Atomic uint64_t next_number;
	_Atomic uint64_t start, shipped, end;
	uint64_t full_since; /* lock; 0 unless the pool is full: see discard_note_space() */
};

/* A thread that runs only while it has work, so that an idle mount costs none. */
struct worker {
	void (*run)(struct staged *store); /* under staged.lock */
	struct staged *store;
	bool is_running; /* lock */
	pthread_cond_t wake;
	struct error obstacle; /* lock; why its last attempt failed, or empty */
	int err; /* lock; likewise, or 0 */
};

/* All that a store's records have taken and freed. Both only grow. */
struct turnover {
	double taken[STORE_RESOURCES], freed[STORE_RESOURCES];
};

/* See allowance.c. All under staged.lock. */
struct allowance {
	double left[STORE_RESOURCES]; /* within the quotas, with all records in effect */
	uint64_t file_size;
	uint64_t read_at;
	/* Each is an earlier value of the one before it. CephFS's totals have all of the last. */
	struct turnover counted, applied, settling, settled;
	uint64_t applied_at, settling_since;
	size_t xattrs_fitting, xattrs_refused, xattrs_wanted; /* bytes for one inode */
};

/* Whether the layer has FORMAT_WITH_LOG. */
enum log_state {
	LOG_OFF,
	LOG_UNSURE, /* it may have, and the log's files may not be open */
	LOG_ON
};

struct staged {
	const struct layer *upper;
	struct ledger_section *section;
	struct staged_room *room;
	bool cuts_damage;
	struct inode *root, *area;
	struct store_obj *root_obj, *area_obj;
	struct staged_cell *cell;
	struct spool records, bulk;
	struct logfile log;
	struct throttle_flow flow; /* of its own threads */

	pthread_mutex_t lock; /* never held across I/O */
	pthread_cond_t changed; /* a position has moved, or a worker has failed or ended */
	int broken; /* lock; the view lacks a record, for want of memory */
	atomic_bool is_closing; /* lock to change */
	_Atomic uint64_t progress;
	atomic_bool was_refused_layout;

	/* view.c */
	struct table inodes; /* lock */
	TAILQ_HEAD(, inode) idle; /* lock; least recently used first */
	uint64_t idle_bytes; /* lock */

	/* batch.c */
	TAILQ_HEAD(batch_list, batch) batches; /* lock; oldest first */
	size_t delta_count; /* lock */
	uint64_t retired; /* lock; how many batches have been */
	uint64_t moves; /* lock; see stored.c */
	uint64_t data_end; /* lock; of the last record that wrote to a file */
	uint64_t bulk_shipped, bulk_end; /* lock; positions in @bulk */

	/* ship.c */
	struct worker shipper;
	bool is_shipping; /* lock; one thread at a time writes the log and the layer's version */
	enum log_state log_state; /* lock */
	bool has_head; /* that thread's; this process has written the log's head */
	struct bulk *next_bulk; /* that thread's; the next round, if it has been begun */
	bool wants_log; /* lock; even with nothing to ship */
	uint64_t unshipped_since, shipping_since; /* lock */

	/* applier.c */
	struct worker applier;
	uint64_t urgent_end; /* lock; the records before it are to be applied without delay */
	uint64_t drain_end; /* lock; the end at the latest drain */
	uint64_t drains_asked, drains_done, failures; /* lock */
	unsigned int drainers; /* lock; threads that wait for a drain */

	/* allowance.c */
	struct worker asker;
	struct allowance allowance;

	/* ctimes.c */
	pthread_rwlock_t ctimes_lock; /* held for the calls */
	struct staged_ctimes ctimes; /* ctimes_lock */
	bool has_missed_ctimes; /* ctimes_lock; only the applier sets it */

	/* pace.c */
	uint64_t counted; /* lock; what room.used has of it */
	uint64_t paced_until; /* lock */
};

/* Under lock, as are the next four. Wake it, or start it. Without a thread, that is its error. */
void worker_wake(struct worker *worker);
/* Start it unless it runs. */
void worker_start(struct worker *worker);
/* The result of its attempt. A new cause of failure is logged. */
void worker_report(struct worker *worker, int err, const struct error *error);
/* Wait for @cond, but not beyond the time @until of monotonic_ns(). */
void staged_wait(struct staged *store, pthread_cond_t *cond, uint64_t until);
/* Whether the last attempt at shipping or applying met a full pool. */
bool staged_lacks_space(const struct staged *store);

/*
 * CephFS enforces a quota late, and counts the log too. What has been acknowledged must go through,
 * so @call is made again past the quotas. A rename between two of them gives EXDEV.
 */
#define PAST_QUOTAS(store, call)                                    \
	({                                                          \
		int result_ = (call);                               \
		if (result_ == -EDQUOT || result_ == -EXDEV) {      \
			store_suspend_quotas((store)->upper->root); \
			result_ = (call);                           \
			store_resume_quotas((store)->upper->root);  \
		}                                                   \
		result_;                                            \
	})

#endif
