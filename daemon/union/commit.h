/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Changing names in the upper layer all at once. A commit is planned step by step, and then run,
 * all under the exclusive tree_lock. Planning does not fail: commit_run() reports its errors.
 */
#ifndef UNION_COMMIT_H
#define UNION_COMMIT_H

#include "layer/intent.h"
#include "union/lookup.h"

/* In the upper layer, a name in @dir or else a whole path. Without @stored, in the work area. */
struct place {
	const struct node *dir;
	const char *stored;
	work_name name;
};

/* Of a step: the directories that hold its two paths, or first the one whose time it notes. */
struct step_dirs {
	struct store_obj *from, *to;
};

struct commit {
	struct unionfs *fs;
	bool quiet; /* users see no change, so directories keep their times */
	struct intent intent;
	struct step_dirs dirs[INTENT_MAX_STEPS];
	struct stage *placed; /* see commit_place() */
	int err;
	bool needs_record; /* even for one object that replaces another */
	size_t moves;
	/* What is displaced. Afterwards @displaced is 0, unless that is still in the work area. */
	work_name displaced;
	bool keeps_displaced;
	bool sets_links;
	uint32_t links;
};

#define autocommit cleanup(commit_free)

static inline struct place place_of(const struct dentry *dentry)
{
	return (struct place){ dentry->dir, dentry->stored, 0 };
}

static inline struct place place_at(const char *path)
{
	return (struct place){ .stored = path };
}

static inline struct place place_in_work(work_name name)
{
	return (struct place){ .name = name };
}

/* Free the dentry's name, if it is occupied. What was there is parked or removed. First step. */
void commit_displace(struct commit *commit, const struct dentry *dentry);
void commit_move(struct commit *commit, struct place from, struct place to, uint64_t ino,
		 mode_t type);
/* The same for a staged object, which is taken if the commit succeeds. At most one. */
void commit_place(struct commit *commit, struct stage *stage, struct place to, mode_t type);
/* One name of the indexed @node is no longer a lower one. Last step. */
void commit_drop_lower_link(struct commit *commit, const struct node *node);
int commit_run(struct commit *commit);
void commit_free(struct commit *commit);

/* At mount: undo the commit that a crash interrupted. */
int commit_recover(struct unionfs *fs, struct error *error);
/* 1 if there is one to undo, or else 0. -EBADMSG: it is damaged. -EEXIST: it is another layer's. */
int commit_find_record(struct unionfs *fs);
/* Leave it half done, and move what the work area holds to @dir. */
int commit_abandon(struct unionfs *fs, struct store_obj *dir);
/* No crash keeps a later change, or a sync, and yet undoes an earlier commit. */
int commit_sync(struct unionfs *fs);

/* private_dir.c. Open the layer's own directory @name, which a commit makes if need be. */
int private_dir_open(struct unionfs *fs, const char *name, struct store_obj **out);

#endif
