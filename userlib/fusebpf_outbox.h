/* SPDX-License-Identifier: Apache-2.0 */
/*
 * libfusebpf: take changes inside the kernel, and post them to the filesystem.
 *
 * An *outbox* belongs to one connection. It has *grants*, which say what BPF may change, and a ring
 * of the *posts* that describe those changes. Their callers have been told that they succeeded.
 * Every change of a granted node must come through this connection, and the filesystem must
 *
 * - apply all earlier posts before it serves a request that could depend on them, and
 * - revoke what a request is going to change, before it applies those posts.
 *
 * Node ids are the kernel's, so the root is FUSE_ROOT_ID. One thread at a time may read posts or
 * grant room. The other calls may come from any thread. The rules of use are in tenantfs's
 * docs/internals/libfusebpf.md.
 */
#ifndef FUSEBPF_OUTBOX_H
#define FUSEBPF_OUTBOX_H

#include "fusebpf.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An outbox has a slot for one node and one name for each so many bytes of its ring. */
#define FUSEBPF_BYTES_PER_SLOT 512

struct fusebpf_outbox;

/*
 * @size is that of its ring: a power of two, and at least a page. Its grants take half as much
 * again. It starts closed and with no room. -EBUSY: the connection has one.
 */
FUSEBPF_API int fusebpf_outbox_new(struct fusebpf_conn *conn, size_t size,
				   struct fusebpf_outbox **out);
/* Let BPF use it. That starts at once, but the call then waits for the kernel for some ticks. */
FUSEBPF_API int fusebpf_outbox_install(struct fusebpf_outbox *box);
/* BPF posts only while it is open. It answers from the grants either way. */
FUSEBPF_API void fusebpf_outbox_set_open(struct fusebpf_outbox *box, bool is_open);
/* Close it and apply its posts first, and free it before its connection. It waits some ticks. */
FUSEBPF_API void fusebpf_outbox_free(struct fusebpf_outbox *box);

/* It is readable for poll() while there are posts. A successor needs it; see the next call. */
FUSEBPF_API int fusebpf_outbox_get_fd(const struct fusebpf_outbox *box);
/*
 * A predecessor's posts, once its link has been adopted or ended. The first may have been applied
 * in part. They can only be read, and must be applied before fusebpf_enable(). @fb may be NULL.
 */
FUSEBPF_API int fusebpf_outbox_inherit(struct fusebpf *fb, int fd, struct fusebpf_outbox **out);

/* What is not named for an opcode is 0. The pointers are good until the post is dropped. */
struct fusebpf_post {
	size_t size; /* sizeof(struct fusebpf_post), set by the caller */
	/* FUSE_CREATE, MKDIR, SYMLINK, LINK, UNLINK, RMDIR, RENAME, WRITE, SETATTR, RELEASE or FORGET */
	uint32_t opcode;
	uint32_t flags; /* of open(2) for CREATE and WRITE, of renameat2(2), or FATTR_* */
	uint64_t node; /* the request's; for a change of names, the directory */
	struct timespec time; /* for each time of a node that the change moves */

	const char *name, *new_name, *target;
	uint64_t new_dir; /* of a RENAME */
	/* What @name leads or led to. A new name, but for that of a RENAME, counts as a lookup. */
	uint64_t child;
	uint64_t replaced; /* by a RENAME */
	/* A new child's number, mode and owners; what a SETATTR sets; or the atime at a WRITE */
	struct stat attr;

	uint64_t handle; /* of CREATE, WRITE and RELEASE */
	const void *data;
	size_t length;
	uint64_t offset;
	uint64_t lookups; /* of a FORGET */
	/* A later post before @end moves the mtime of @node, or of @child. This one need not set it. */
	bool is_stamped_later, child_is_stamped_later;
};

/* A position after all posts so far. */
FUSEBPF_API uint64_t fusebpf_outbox_end(const struct fusebpf_outbox *box);
/* Whether there may be a post before @end that has not been dropped. Any thread may ask. */
FUSEBPF_API bool fusebpf_outbox_has(const struct fusebpf_outbox *box, uint64_t end);
/* Read the oldest post, if that is before @end. -ENOENT: there is none. */
FUSEBPF_API int fusebpf_outbox_peek(struct fusebpf_outbox *box, uint64_t end,
				    struct fusebpf_post *post);
/* Drop that post. A successor does not get it. */
FUSEBPF_API void fusebpf_outbox_drop(struct fusebpf_outbox *box);

/* What the filesystem is sure to accept, on top of the posts that it has dropped. */
struct fusebpf_room {
	size_t size; /* sizeof(struct fusebpf_room) */
	/* 4 KiB for a new or moved name; for growth, its bytes or its new 4 KiB blocks */
	uint64_t bytes;
	uint64_t inodes; /* one for a new node, and for a rename, which may leave a marker */
	uint64_t max_file_size;
	uint64_t writer_handle; /* for each file that is created for writing; a reader's is 0 */
	uint32_t dir_size; /* of a new directory, whatever is put into it */
	uint32_t block_size; /* st_blocks counts whole blocks of this power of two; 0 means 512 */
	bool delays_unmount; /* umount(2) is to wait until the posts have been dropped */
	bool has_fine_clock; /* its times are from CLOCK_REALTIME, and not the kernel's for inodes */
};

FUSEBPF_API int fusebpf_grant_room(struct fusebpf_outbox *box, const struct fusebpf_room *room);
/*
 * For new nodes, in place of any that are left: @count ids from @first_id on, and inode numbers
 * @ino_step apart. BPF may skip some. They stay with the connection when the outbox is freed.
 */
FUSEBPF_API void fusebpf_grant_ids(struct fusebpf_outbox *box, uint64_t first_id,
				   uint64_t first_ino, uint64_t ino_step, uint64_t count);
FUSEBPF_API uint64_t fusebpf_get_ids_left(const struct fusebpf_outbox *box);

/* Flags of a grant. */
#define FUSEBPF_GRANT_LISTING (1U << 2) /* see fusebpf_name_offset() */
#define FUSEBPF_GRANT_NO_XATTRS (1U << 3) /* it has none, and nor will its new children */
#define FUSEBPF_GRANT_PUBLISHED (1U << 4) /* this directory has published names too */

/*
 * For a regular file with no holes, a directory or a symbolic link. It has no set-id bits, ACLs or
 * capabilities, and opening it for reading needs no state. If it is published, its FUSEBPF_ATTR
 * and FUSEBPF_DATA are withdrawn.
 */
struct fusebpf_grant {
	size_t size; /* sizeof(struct fusebpf_grant) */
	struct stat attr;
	uint64_t parent_ino; /* of a directory */
	uint32_t flags;
};

/*
 * Let BPF change a node, of which no post is waiting. It may lose the grant at any time. For a
 * directory whose names BPF lacks, it returns how often that has been granted without them.
 * Otherwise it returns 0. -ENOSPC: a published directory has its slot.
 */
FUSEBPF_API int fusebpf_grant_node(struct fusebpf_outbox *box, uint64_t id,
				   const struct fusebpf_grant *grant);
/* No more changes of it are posted. A directory's names stay known. */
FUSEBPF_API void fusebpf_revoke_node(struct fusebpf_outbox *box, uint64_t id);

/*
 * All names of a granted directory, without "." and "..". BPF changes a name only if its node is
 * given and has a grant. Offsets are ignored. -ENOSPC: see fusebpf_revoke_all(). With NULL for
 * @dirents, it only restarts the count of fusebpf_grant_node().
 */
FUSEBPF_API int fusebpf_grant_names(struct fusebpf_outbox *box, uint64_t dir,
				    const struct fusebpf_dirent *dirents, size_t count);
FUSEBPF_API bool fusebpf_has_names(struct fusebpf_outbox *box, uint64_t dir);
/*
 * One of these two must follow each change of a name that was not posted, before the reply. A
 * @dirent with the type 0 says that the name is gone. -ENOSPC: there is no slot for it, so BPF
 * has given up the directory's names.
 */
FUSEBPF_API int fusebpf_grant_name(struct fusebpf_outbox *box, uint64_t dir,
				   const struct fusebpf_dirent *dirent);
FUSEBPF_API int fusebpf_revoke_name(struct fusebpf_outbox *box, uint64_t dir, const char *name);
/* Free every slot, which nothing else does for names. Close the outbox and apply its posts first. */
FUSEBPF_API void fusebpf_revoke_all(struct fusebpf_outbox *box);

/*
 * BPF lists a directory that it has made, or that has FUSEBPF_GRANT_LISTING. The filesystem must
 * list those in the same way: "." and "..", which end at the offsets 1 and 2, and then each name in
 * the order of this number, which is the offset after it.
 */
FUSEBPF_API uint64_t fusebpf_name_offset(const char *name);

#ifdef __cplusplus
}
#endif

#endif
