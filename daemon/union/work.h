/* SPDX-License-Identifier: Apache-2.0 */
/* The work area, where objects are prepared and where deleted ones wait for their last user. */
#ifndef UNION_WORK_H
#define UNION_WORK_H

#include <stdatomic.h>

#include "layer/layer.h"

#define WORK_RESERVE "reserve"

/* Never 0. */
typedef uint64_t work_name;

struct work_text {
	char text[20];
};

struct work {
	const struct layer *upper;
	struct store_obj *dir;
	_Atomic work_name last_name;
	pthread_mutex_t reserve_lock;
	atomic_uint reserve_missing; /* reserve_lock */
	atomic_bool was_refused_layout;
};

/* An object in the work area, which goes with its scope unless it is taken. */
struct stage {
	struct work *work;
	work_name name;
	struct store_obj *obj;
	uint64_t ino; /* its number in the upper layer */
};

#define autostage cleanup(stage_drop)

/* Remove all but the reserve, and the files that a repair has rescued from a log. */
int work_clear(struct work *work);
/* The same, but for those of which @keeps says so. */
typedef bool work_keep_t(void *context, work_name name, const struct attr *attr);
int work_clear_except(struct work *work, work_keep_t *keeps, void *context);
/* Move all but those and @except to @dir. */
int work_move_out(struct work *work, struct store_obj *dir, const char *except);

/* For an object that belongs to the daemon. */
struct attr work_own_attr(mode_t mode);
/* A directory of that kind, which is made if need be. */
int work_open_dir(struct store_obj *parent, const char *name, struct store_obj **out);
work_name work_new_name(struct work *work);
struct work_text work_text(work_name name);
int work_remove(struct work *work, work_name name);

/* Deleting takes inodes and blocks, so some are set aside. False once all have been spent. */
bool work_spend_reserve(struct work *work);
/* The same for other needs than deleting, which get only half. */
bool work_spend_spare_reserve(struct work *work);
void work_check_reserve(struct work *work);
void work_refill_reserve(struct work *work);

/* As store_create() and store_link(). A 0:0 device is stored as the user's own. */
int stage_create(struct stage *stage, struct work *work, const struct attr *attr,
		 const char *target);
int stage_link(struct stage *stage, struct work *work, struct store_obj *obj);
/* For a regular file that is still empty, and is bound for @dir. */
int stage_inherit_layout(struct stage *stage, struct store_obj *dir);
int stage_whiteout(struct stage *stage, struct work *work);
/* The object has moved, or stays as another's. */
work_name stage_take(struct stage *stage);
void stage_drop(struct stage *stage);

#endif
