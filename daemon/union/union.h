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
#include "fusebpf.h"
#include "image/image.h"
#include "failover/journal.h"
#include "tree/tree.h"
#include "tree/kernel.h"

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

struct union_setup {
	enum union_purpose purpose;
	struct image *image;
	const char *image_id; /* the digest of an imported image, or NULL */
	struct store_obj *upper, *work; /* both NULL for a read-only tree */
	bool whole_copies;
	bool is_volatile; /* only union_sync() need wait for the store */
	const char *holder;
	struct timespec deadline;
	struct ledger_section *section; /* NULL if there will be no successor */
	struct journal_room *room; /* needed with a section */
	const struct union_tokens *resumes; /* a predecessor's, or NULL */
	bool blames_work; /* out: an error is about @work, and not @upper */
};

struct caller {
	uid_t uid;
	gid_t gid;
	mode_t umask;
};

/* Claim the upper layer. For a mount, roll back what a crash left half done. */
int union_new(struct union_setup *setup, struct unionfs **out, struct error *error);
struct union_tokens union_tokens(const struct unionfs *fs);
/*
 * Read what the upper layer already holds, and take up a predecessor's nodes and journal. Afterwards
 * the fast path may be enabled.
 */
int union_start(struct unionfs *fs, const struct tree_kernel *kernel);
/* The mount is gone, so the next one should wait for union_free(). No I/O. */
void union_retire(struct unionfs *fs);
/* It syncs the upper layer, and says whether that worked. */
int union_free(struct unionfs *fs);
int union_statfs(struct unionfs *fs, struct statvfs *st);
int union_sync(struct unionfs *fs);
/* Store the maps of the partial files that are being written, and what the journal holds. */
int union_checkpoint(struct unionfs *fs);

/* Have the kernel drop the pages that it has of untouched files, which the tenant has as well. */
void union_drop_duplicates(struct unionfs *fs);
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

/* A missing name is no error: it has the id 0. */
int union_lookup(struct unionfs *fs, uint64_t dir, const char *name, struct tree_entry *entry);
void union_forget(struct unionfs *fs, uint64_t id, uint64_t lookups);

struct union_dirent {
	const char *name;
	uint64_t ino;
	mode_t type;
	uint64_t next; /* the offset that resumes after this name */
	/* What a lookup would find, if that is known for free. It need not be forgotten. */
	const struct image_entry *untouched;
};

/* A result of false ends the listing. */
typedef bool union_visit_t(void *context, const struct union_dirent *dirent);
int union_list(struct unionfs *fs, uint64_t dir, uint64_t offset, union_visit_t *visit,
	       void *context);

/* Without a @name the file is a temporary one. */
int union_create(struct unionfs *fs, const struct caller *caller, uint64_t dir, const char *name,
		 const struct tree_object *object, struct tree_entry *entry);
int union_link(struct unionfs *fs, uint64_t id, uint64_t dir, const char *name,
	       struct tree_entry *entry);
int union_remove(struct unionfs *fs, uint64_t dir, const char *name);

/* @flags are renameat2()'s. @rehomed gets the ids of directories whose ".." changed, or zeros. */
int union_rename(struct unionfs *fs, struct tree_name from, struct tree_name to, unsigned int flags,
		 uint64_t rehomed[2]);

int union_getattr(struct unionfs *fs, uint64_t id, struct attr *attr);
/* Whether its attributes may change through a mapping of its backing file. */
bool union_changes_unseen(struct unionfs *fs, uint64_t id);
int union_readlink(struct unionfs *fs, uint64_t id, char target[PATH_MAX]);

/* It allocates, unless the result is empty. */
ssize_t union_getxattr(struct unionfs *fs, uint64_t id, const char *name, char **value);
int union_removexattr(struct unionfs *fs, uint64_t id, const char *name);
bool union_has_writer(struct unionfs *fs, uint64_t id);

/* The handles of opens for writing, and of those of union_open_through(). */
#define UNION_WRITER 1
#define UNION_THROUGH 2
#define UNION_THROUGH_WRITER 3

/*
 * Open a file of a local upper layer for passthrough, and return the backing id. With 0 it must be
 * opened by the calls below. @flags are those of open().
 */
int union_open_through(struct unionfs *fs, uint64_t id, int flags);
void union_close_through(struct unionfs *fs, uint64_t id, uint64_t handle);
/* Pass @fb each id from tree_kernel.open_backing() that is in use. No request is in progress. */
void union_visit_backings(struct unionfs *fs, void (*visit)(struct fusebpf *fb, int32_t id),
			  struct fusebpf *fb);

struct union_reader {
	uint64_t handle; /* 0 if it has no state */
	int backing_id; /* for passthrough, or 0 */
	bool direct; /* reads should bypass the page cache */
};

/* Readers need not open a file. */
int union_open_reader(struct unionfs *fs, uint64_t id, struct union_reader *reader);
void union_close_reader(struct unionfs *fs, uint64_t id, uint64_t handle);
/* -ETXTBSY: the mount has it open as a shared file. Changing its size gives the same. */
int union_open_writer(struct unionfs *fs, uint64_t id);
/* Report a write that has been lost, without waiting for others. */
int union_flush(struct unionfs *fs, uint64_t id);
void union_close_writer(struct unionfs *fs, uint64_t id);
ssize_t union_read(struct unionfs *fs, uint64_t id, void *buffer, size_t size, uint64_t offset);
ssize_t union_write(struct unionfs *fs, uint64_t id, const void *buffer, size_t size,
		    uint64_t offset);
/* Of pages that were changed through a mapping. The file keeps its set-id bits and capabilities. */
ssize_t union_write_back(struct unionfs *fs, uint64_t id, const void *buffer, size_t size,
			 uint64_t offset);
int union_allocate(struct unionfs *fs, uint64_t id, int mode, uint64_t offset, uint64_t length);
/* SEEK_DATA or SEEK_HOLE. */
int64_t union_seek(struct unionfs *fs, uint64_t id, uint64_t offset, int whence);
/* Of a file or a directory. */
int union_fsync(struct unionfs *fs, uint64_t id, bool data_only);

#endif
