/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One mount's tree: an image, with an optional upper layer over it.
 *
 * Callers name objects by node id. As the kernel does, they have checked permissions and types,
 * and they keep other changes and listings out of a directory while they change it. Functions
 * return a negative errno value on failure, and have then changed nothing that users can see.
 */
#ifndef UNION_UNION_H
#define UNION_UNION_H

#include "base/progress.h"
#include "failover/journal.h"
#include "fusebpf.h"
#include "image/image.h"
#include "staged/staged.h"
#include "tree/kernel.h"
#include "tree/tree.h"

struct unionfs;

enum union_purpose {
	UNION_MOUNT,
	UNION_CHECK, /* for union_check() alone, which then changes nothing */
	UNION_CHECK_ALONE, /* the same, but it owns the upper layer as a mount would */
	UNION_REPAIR,
	UNION_TRUST, /* a repair that also takes each matching origin for the right one */
};

/* By which a successor proves that the layers are still the mount's. */
struct union_tokens {
	uint64_t upper, work;
};

/* Of an upper layer, or a limit on that. See usage.h. */
struct union_usage {
	uint64_t bytes, inodes;
};

struct union_setup {
	enum union_purpose purpose;
	struct image *image;
	const char *image_id; /* the digest of an imported image, or NULL */
	struct store_obj *upper, *work; /* both NULL for a read-only tree */
	bool whole_copies;
	bool is_volatile; /* only union_sync() need wait for the store */
	struct union_usage limit; /* either may be 0, for none */
	const char *holder;
	struct timespec deadline;
	struct ledger_section *section; /* NULL if there will be no successor */
	struct journal_room *room; /* needed with a section */
	struct staged_room *staged_room; /* needed with an upper layer in CephFS */
	const struct union_tokens *resumes; /* a predecessor's, or NULL */
	/* Either may be NULL. Whether to stop waiting for the backlog; see staged_drain(). */
	bool (*gives_way)(void *context);
	void (*closing)(void *context); /* the result of union_staged() is about to end */
	void *context;
	bool blames_work; /* out: an error is about @work, and not @upper */
};

/* Claim the upper layer. For a mount, roll back what a crash left half done. */
int union_new(struct union_setup *setup, struct unionfs **out, struct error *error);
struct union_tokens union_tokens(const struct unionfs *fs);
/* The store between the union and an upper layer in CephFS, or NULL. */
struct staged *union_staged(struct unionfs *fs);
/*
 * Read what the upper layer already holds, and take up a predecessor's nodes and journal.
 * Afterwards the fast path may be enabled.
 */
int union_start(struct unionfs *fs, const struct tree_kernel *kernel);
/* It syncs the upper layer, and says whether that worked. A backlog is applied, time allowing. */
int union_free(struct unionfs *fs);

/* Pass @fb each id from the kernel's open_backing() that is in use. No request is in progress. */
void union_visit_backings(struct unionfs *fs, void (*visit)(struct fusebpf *fb, int32_t id),
			  struct fusebpf *fb);
/* Have the kernel drop the pages that it has of untouched files, which the tenant has as well. */
void union_drop_duplicates(struct unionfs *fs);
/*
 * Unless it has had a request since the last call, join scattered blocks that have slowed reads.
 * What it copies is taken from @budget, and it stops once that is spent or a request comes.
 */
void union_join(struct unionfs *fs, int64_t *budget);
/* False if it is not being counted. No I/O. */
bool union_usage(struct unionfs *fs, struct union_usage *used);
/* Give every copy all of its bytes, durably. */
int union_flatten(struct unionfs *fs, struct progress *progress, struct error *error);

enum damage_kind {
	DAMAGE_UNFINISHED,
	DAMAGE_RECORD,
	DAMAGE_MARKER,
	DAMAGE_MAP,
	DAMAGE_ORIGIN,
	DAMAGE_SHOWN_TWICE,
	DAMAGE_STRAY_MAP,
	DAMAGE_UNREADABLE,
	DAMAGE_UNPROVEN,
	DAMAGE_LOG,
	DAMAGE_LOST_LOG,
};

struct union_damage {
	enum damage_kind kind;
	const char *path; /* in the upper layer, or NULL for the work area */
	int err; /* of DAMAGE_UNREADABLE */
	const char *remedy; /* NULL if it remains */
};

struct union_check {
	int (*found)(struct union_check *check, const struct union_damage *damage);
	bool (*is_cancelled)(struct union_check *check);
	uint64_t objects; /* out */
	int repair_err; /* out: why repairing ended early, or 0 */
};

/* Damage is no error. */
int union_check(struct unionfs *fs, struct union_check *check, struct error *error);
/* After UNION_CHECK: whether it may have been mounted meanwhile, which CephFS does not prevent. */
bool union_upper_was_taken(struct unionfs *fs);

/*
 * The rest are the operations of struct tree_ops, whose table is in idmap/tree.c. That wraps these
 * first ones, which take and give owners and modes as the layers store them.
 */
int union_lookup(struct unionfs *fs, struct tree_name name, struct tree_entry *entry);
int union_list(struct unionfs *fs, uint64_t dir, uint64_t offset, tree_visit_t *visit,
	       void *context);
int union_create(struct unionfs *fs, const struct tree_caller *caller, struct tree_name name,
		 const struct tree_object *object, struct tree_entry *entry);
int union_link(struct unionfs *fs, uint64_t id, struct tree_name name, struct tree_entry *entry);
int union_getattr(struct unionfs *fs, uint64_t id, struct attr *attr);
int union_setattr(struct unionfs *fs, uint64_t id, struct attr *attr, unsigned int what);
ssize_t union_getxattr(struct unionfs *fs, uint64_t id, const char *name, char **value);
ssize_t union_listxattr(struct unionfs *fs, uint64_t id, char **names);
int union_setxattr(struct unionfs *fs, uint64_t id, const char *name, const void *value,
		   size_t size, int flags);
int union_removexattr(struct unionfs *fs, uint64_t id, const char *name);

/* These have nothing to do with owners. The table only paces those that make changes. */
void union_retire(struct tree *tree);
int union_sync(struct tree *tree);
int union_syncfs(struct tree *tree);
/* It also saves the maps of the partial files that are being written. */
int union_checkpoint(struct tree *tree);
int union_statfs(struct tree *tree, struct statvfs *st);
void union_forget(struct tree *tree, uint64_t id, uint64_t lookups);
bool union_forgets_at_once(struct tree *tree, uint64_t id);
int union_remove(struct tree *tree, struct tree_name name, bool is_dir);
int union_rename(struct tree *tree, struct tree_name from, struct tree_name to, unsigned int flags,
		 uint64_t rehomed[2]);
/* Whether its attributes may change through a mapping of its backing file. */
bool union_changes_unseen(struct tree *tree, uint64_t id);
int union_readlink(struct tree *tree, uint64_t id, char target[PATH_MAX]);
/*
 * Readers need not open a file. A writer gets -ETXTBSY while the mount has the file open for
 * passthrough, and so does a change of its size.
 */
int union_open(struct tree *tree, uint64_t id, int flags, struct tree_opened *opened);
/* Report a write that has been lost, without waiting for others. */
int union_flush(struct tree *tree, struct tree_file file, uint64_t owner);
void union_close(struct tree *tree, struct tree_file file, uint64_t flock_owner);
bool union_closes_at_once(uint64_t handle);
int union_map(struct tree *tree, uint64_t id, bool is_shared);
ssize_t union_read(struct tree *tree, struct tree_file file, void *buffer, size_t size,
		   uint64_t offset);
ssize_t union_write(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		    const struct tree_write *write);
int union_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
		   uint64_t length);
int64_t union_seek(struct tree *tree, struct tree_file file, uint64_t offset, int whence);
int union_fsync(struct tree *tree, struct tree_file file, bool data_only);

#endif
