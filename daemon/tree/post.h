/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a tree adds to its operations so that BPF may take its changes and post them. The tree alone
 * says what is simple enough for that, and each post goes through the same operations as a request.
 */
#ifndef TREE_POST_H
#define TREE_POST_H

#include "fusebpf_outbox.h"
#include "tree/tree.h"

struct tree_room {
	struct fusebpf_room granted;
	bool is_limited; /* the room is exact, so any other change may take what it has */
};

/* For objects that are still to be made, as fusebpf_grant_ids() takes them. */
struct tree_ids {
	uint64_t first_id, first_ino, ino_step;
};

struct tree_grant {
	struct fusebpf_grant granted;
	uint64_t names; /* about how many a listing would have to read, or UINT64_MAX */
};

/* A change that its caller has been promised. */
struct tree_post {
	struct timespec time, atime;
	uint64_t id, ino; /* from reserve_ids(), if it makes an object */
};

struct tree_post_ops {
	/* It is all 0 while a change might be refused, or should wait. */
	void (*get_room)(struct tree *tree, struct tree_room *room);
	int (*reserve_ids)(struct tree *tree, uint64_t count, struct tree_ids *ids);
	/* False if the node's changes must not be posted. */
	bool (*get_grant)(struct tree *tree, uint64_t id, struct tree_grant *grant);
	/* Whether no post can have to do with the node. No I/O. */
	bool (*is_untouched)(struct tree *tree, uint64_t id);

	/*
	 * This thread's operations now belong to @post, or with NULL to none. They pass the limits
	 * that the room has allowed for, and an object that they make or find gets its id.
	 */
	void (*set_post)(struct tree *tree, const struct tree_post *post);
	/*
	 * Give a node the post's time as its ctime, and the times of CHANGE_TIMES in @what. The post's
	 * new object gets its inode number too. It may be repeated.
	 */
	int (*stamp)(struct tree *tree, uint64_t id, unsigned int what);
	/* A post about this node cannot be applied. Its next fsync, and the next sync, must fail. */
	void (*note_loss)(struct tree *tree, uint64_t id, int err);
};

#endif
