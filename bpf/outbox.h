/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/*
 * A connection's outbox: the grants that let the program take a change, and the ring in which it
 * posts the change. docs/internals/pinned-maps.md specifies them; see LAYOUT_VERSION in maps.h.
 */
#ifndef FUSEBPF_OUTBOX_MAPS_H
#define FUSEBPF_OUTBOX_MAPS_H

#include <linux/fuse.h>
#include <linux/types.h>

#include "protocol.h"

/* What a new object or name is charged, and the unit in which growth is charged. */
#define POST_BLOCK 4096

/* One for each connection. @lock guards the outbox's table, and all of this but the room. */
struct credit {
	__u64 lock;
	__u32 is_open;
	__u32 delays_unmount;
	__u32 slots; /* of the table; a power of two */
	__u32 names_used; /* slot 0 has no name, so this starts at 1 */
	__u64 next_id, end_id;
	__u64 next_ino, ino_step;
	__u64 spent_bytes, max_bytes;
	__u64 spent_inodes, max_inodes;
	__u64 max_file_size;
	__u64 writer_handle; /* of a file that is created for writing */
	__u32 max_post; /* bytes of names or data */
	__u32 dir_size; /* of a new directory */
	__u32 block_size; /* a power of two, in which st_blocks is counted */
	__u32 has_fine_clock;
	__u32 padding[2];
};

#define GRANT_ATTRS (1U << 0) /* @attr is current, and the node's changes may be posted */
#define GRANT_NAMES (1U << 1) /* its tree has every name that it may have */
#define GRANT_LISTING (1U << 2) /* the filesystem lists it in the order of that tree */
#define GRANT_NO_XATTRS (1U << 3) /* nor will its new children have any */
#define GRANT_PUBLISHED (1U << 4) /* so its slot is not given to another node */

struct grant {
	__u64 id; /* as the kernel knows it, or 0 */
	struct fuse_attr attr;
	__u32 flags;
	/* The rest is for a directory. */
	__u32 first_name; /* the root of its tree, or 0 */
	__u32 name_count; /* of those that are not absent */
	__u32 renewals; /* since it last had names; for the library alone */
	__u64 parent_ino;
	__u64 padding;
};

enum name_state {
	NAME_ABSENT,
	NAME_PRESENT,
	NAME_UNKNOWN,
};

#define GRANTED_NAME_WORDS 11
#define GRANTED_NAME_SIZE (GRANTED_NAME_WORDS * sizeof(__u64))
/* Of a tree. Its keys are hashes, so it needs no balancing. */
#define NAME_MAX_DEPTH 64

/* In a directory's search tree, from which no name is ever taken out. */
struct granted_name {
	__u64 offset; /* the key */
	__u64 id; /* 0 if a change of this name has to be left to the daemon */
	__u64 ino;
	__u32 children[2]; /* with lower and with higher offsets, or 0 */
	enum name_state state;
	__u16 type;
	__u16 length; /* 0 if it equals no name: one was too long, or two have this offset */
	union {
		char text[GRANTED_NAME_SIZE];
		__u64 words[GRANTED_NAME_WORDS];
	};
};

/* The two halves are unrelated. Each further map would cost a grace period to install. */
struct outbox_slot {
	struct grant grant; /* at grant_index() */
	struct granted_name name; /* in the order of allocation */
};

/* Ids that count up share no slot until the table is full. Each range starts at its own. */
static inline __u32 grant_index(__u64 id, __u32 slots)
{
	return (id + ((id >> 24) * 0x9e3779b97f4a7c15ULL >> 40)) & (slots - 1);
}

/* A name is hashed a word at a time, padded with zeros, up to its last word that is not 0. */
static inline __u64 name_hash_add(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ (hash >> 32);
}

/* It is positive, and follows those of "." and "..". */
static inline __u64 name_offset_of(__u64 hash)
{
	return (hash * 0xff51afd7ed558ccdULL) >> 2 | 4;
}

/* A granted node has no ACL, and a reader of it has no state in the daemon. */
static inline __u32 granted_hints(__u32 mode)
{
	return ATTR_NO_ACL | ((mode & 0170000) == 0100000 ? ATTR_NO_OPEN : 0);
}

#define POST_ALIGN 32

/* Two arguments follow it in the ring, each padded to POST_ALIGN. A successor may read it. */
struct post {
	__u32 opcode;
	__u32 flags; /* of an open, a write or a rename; or FATTR_* */
	__u64 time; /* in nanoseconds, like the next two */
	__u64 atime, mtime;
	__u64 node;
	__u64 new_dir; /* of a rename */
	__u64 child; /* what a name is made for, taken from or moved with */
	__u64 replaced; /* by a rename, or 0 */
	__u64 ino; /* of a new child */
	__u64 handle;
	__u64 offset; /* of a write; or the lookups to forget */
	__u32 mode, uid, gid;
	__u32 cost; /* in bytes of credit */
	__u32 sizes[2];
};

/* A rename may have to leave a marker that hides the old name. */
static inline __u32 post_inode_cost(__u32 opcode)
{
	return opcode == FUSE_CREATE || opcode == FUSE_MKDIR || opcode == FUSE_SYMLINK ||
	       opcode == FUSE_RENAME || opcode == FUSE_RENAME2;
}

static inline __u32 post_align(__u32 size)
{
	return (size + POST_ALIGN - 1) & ~(POST_ALIGN - 1);
}

#endif
