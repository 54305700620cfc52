/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How much an upper layer holds, and the limits on that.
 *
 * The total is the sum of what each object is charged, and a charge depends only on what the layer
 * stores. A node learns its charge before its first change. Whatever may alter the charge runs
 * between usage_begin() and usage_end(), and claims room before it takes any. If it fails, or its
 * daemon dies, the one object is measured again.
 *
 * Claims return -ENOSPC at a limit. Where nothing is being counted, all of these do nothing.
 */
#ifndef UNION_USAGE_H
#define UNION_USAGE_H

#include "base/cleanup.h"
#include "union/union.h"

struct dentry;
struct node;
struct node_list;

struct charge {
	uint64_t length, borrowed; /* of a regular file, in bytes */
	uint32_t extra; /* bytes of xattrs, a link's target and a directory's first block */
	uint32_t links; /* its names in the upper layer, but for the first */
	bool is_object; /* the upper layer has it, and it is not the root */
	bool is_known;
};

/* A node's, in the ledger. All under usage.lock. */
struct usage_account {
	struct charge charge;
	uint32_t changes; /* in progress */
	uint32_t begun; /* counts them, to tell that a measurement has crossed one */
	bool is_stale; /* the last change to end must measure it */
	bool is_dying; /* it is deleted, and still charged */
};

struct usage_cell {
	bool is_creation; /* false; see struct creation_cell */
	bool is_inexact; /* an object could not be measured, so the next mount counts afresh */
	struct union_usage total;
	struct usage_account root; /* whose node has no cell in the ledger */
	struct { /* what the next two fields are about to be, since they must change together */
		_Atomic uint64_t node; /* or 0 */
		struct charge charge;
		struct union_usage total;
	} booking;
};

/* A name that may exist before a node is charged for it. */
struct creation_cell {
	bool is_creation;
	uint64_t dir;
	char name[];
};

/* A mount's. Its lock follows all others, and is never held across I/O. */
struct usage {
	struct usage_cell *cell; /* lock, for what is in it; NULL if nothing is counted */
	struct union_usage limit; /* 0 for none */
	bool is_local;
	bool doubts_note; /* the layer has changed since the last owner counted it */
	pthread_mutex_t lock;
	pthread_cond_t refunded;
	struct union_usage reserved; /* lock; for objects that are being made */
	unsigned int dying; /* lock */
};

struct usage_change {
	struct node *node; /* borrowed */
	bool is_exact; /* for the caller to set: it took just what it claimed */
	bool drops_name, overdraws;
};

struct usage_creation {
	struct unionfs *fs;
	struct charge charge; /* what is reserved, if it is_object */
	struct creation_cell *cell;
	struct usage_change change; /* it holds this node */
};

#define autousage cleanup(usage_end)

/* These three not under tree_lock. @change starts zeroed, and may stay so. @node may be NULL. */
void usage_begin(struct usage_change *change, struct node *node);
/* @node is to lose a name. If it @overdraws, no claim of this thread is refused until the end. */
void usage_begin_removal(struct usage_change *change, struct node *node, bool overdraws);
void usage_end(struct usage_change *change);

/* These five within a change, and not under tree_lock. For a node's first copy, of @size bytes. */
int usage_claim_copy(struct node *node, uint64_t size, bool with_data);
int usage_claim_length(struct node *node, uint64_t length);
/* Under copy_lock, with the map loaded: for what the blocks of the range borrow. */
int usage_claim_blocks(struct node *node, uint64_t offset, uint64_t end);
/* Both. It may lower @size to what fits. */
int usage_claim_write(struct node *node, uint64_t offset, size_t *size);
/* For fallocate(), but not what is borrowed. It may lower @length, even to 0. */
int usage_claim_allocation(struct node *node, int mode, uint64_t offset, uint64_t *length);
/* It sets is_exact for the case that setting the xattr succeeds. */
int usage_claim_xattr(struct usage_change *change, const char *stored, size_t size);

/* Claims under tree_lock cannot wait for deleted files to go, so this does that beforehand. */
void usage_await_room(struct unionfs *fs, mode_t mode);
/* These three under tree_lock. The first within a change. */
int usage_claim_link(struct node *node);
/* @dentry is missing, or NULL for a temporary file. @acl_size is of the default ACL it gets. */
int usage_claim_new(struct usage_creation *creation, const struct dentry *dentry, mode_t mode,
		    const char *target, size_t acl_size);
void usage_charge_new(struct usage_creation *creation, struct node *node);
/* Not under tree_lock, whether or not the object was made. */
void usage_end_new(struct usage_creation *creation);

/* Before the node leaves the ledger. If it is deleted, its charge goes with it. */
void usage_release(struct node *node);
/* Only where there is a count. */
struct usage_account *usage_account_of(struct node *node);

/* usage_mount.c */

/* With the index loaded and the journal replayed: take up the last count, or make one. */
int usage_start(struct unionfs *fs, const struct node_list *inherited);
/* With no node left, and the layer still claimed. It leaves the count there if it @is_sound. */
int usage_stop(struct unionfs *fs, bool is_sound);
/* Lower the store's figures to the limits. */
void usage_adjust_statfs(struct unionfs *fs, struct statvfs *st);

#endif
