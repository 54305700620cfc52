/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/*
 * The keys and values of the fast path's maps, for the program and for libfusebpf.
 * docs/internals/pinned-maps.md specifies them; any change here needs a new LAYOUT_VERSION.
 *
 * Keys have no padding, and names in them are padded with zeros, since keys compare as bytes.
 */
#ifndef FUSEBPF_MAPS_H
#define FUSEBPF_MAPS_H

#include <linux/fuse.h>
#include <linux/types.h>

#define LAYOUT_VERSION 5

/*
 * The kernel allocates a hash element from a slab whose size is a power of two, and keeps this
 * much of it for itself. Values that hold bytes are sized to fill their slab.
 */
#define ELEMENT_OVERHEAD 56
#define VALUE_ROOM(slab, key) ((slab) - ELEMENT_OVERHEAD - sizeof(key))

struct layout {
	__u32 version;
};

#define OPCODE_COUNT 64

struct cpu {
	__u64 running[2]; /* programs that may hold a map element, by the phase they entered in */
	__u64 phase;
	__u64 read_bytes;
	__u64 answers[OPCODE_COUNT];
	__u64 padding[12]; /* to a multiple of 128 bytes, so that CPUs share no cache line */
};

/* Connections */

enum connection_state {
	CONNECTION_OFF,
	CONNECTION_ON,
	CONNECTION_WITHDRAWN,
};

enum aspect {
	ASPECT_ATTR,
	ASPECT_DATA,
	ASPECT_NAMES,
};

#define ASPECT_COUNT 3

struct connection {
	__u64 root;
	enum connection_state state;
	/* How many entries it has in the maps of withdrawals. Zero saves the program a lookup. */
	__u32 withdrawn_nodes[ASPECT_COUNT];
	__u32 withdrawn_names;
	__u32 windows; /* likewise */
	__u32 sharing; /* the kinds of mapping that get a content's backing file */
	__u32 account; /* the meter's mount that its answers are charged to, or 0 */
	__u32 outbox; /* its key in outbox_tables and outbox_rings, or 0 */
	__u32 padding;
};

#define SHARING_PRIVATE (1U << 0)
#define SHARING_SHARED (1U << 1)

/* Names. Sizes include the terminator. A short key is a prefix of the long one. */

#define SHORT_NAME_SIZE 40
#define LONG_NAME_SIZE 256

struct short_name_key {
	__u64 dir;
	char name[SHORT_NAME_SIZE];
};

struct long_name_key {
	__u64 dir;
	char name[LONG_NAME_SIZE];
};

struct name {
	__u64 node;
};

struct dir_key {
	__u64 dir;
};

struct complete_dir {
	__u32 names;
};

/* Listings: the name that comes after an offset. */

struct dirent_key {
	__u64 dir;
	__u64 offset;
};

#define DIRENT_NAME_SIZE \
	(VALUE_ROOM(256, struct dirent_key) - sizeof(__u64) - sizeof(struct fuse_dirent))

/* From @ino on it is a struct fuse_dirent. With no name, the listing ends here. */
struct dirent_value {
	__u64 node;
	__u64 ino;
	__u64 next;
	__u32 length;
	__u32 type;
	char name[DIRENT_NAME_SIZE];
};

/* Nodes */

struct node_key {
	__u64 node;
};

struct data_key {
	__u64 space;
	__u64 object;
};

#define NODE_OPEN (1U << 0) /* with the flags in entry.attr */
#define NODE_BTIME (1U << 2)

struct node {
	struct fuse_entry_out entry;
	struct data_key data;
	__u64 xattr_filter;
	__s64 btime;
	__u32 btimensec;
	__u32 flags;
};

/* Extended attributes */

#define XATTR_NAME_SIZE 48

struct xattr_key {
	__u64 node;
	char name[XATTR_NAME_SIZE];
};

#define XATTR_VALUE_SIZE (VALUE_ROOM(256, struct xattr_key) - sizeof(__u32))

struct xattr {
	__u32 size;
	__u8 value[XATTR_VALUE_SIZE];
};

/* A name's bit in a node's filter. A name that fills the key counts by that prefix. */
static inline __u64 xattr_key_bit(const struct xattr_key *key)
{
	const char *name = __builtin_assume_aligned(key->name, sizeof(__u64));
	__u64 hash = 0, word;

	for (unsigned int i = 0; i < XATTR_NAME_SIZE; i += sizeof(word)) {
		__builtin_memcpy(&word, name + i, sizeof(word));
		hash = (hash ^ (hash >> 32) ^ word) * 0x9e3779b97f4a7c15ULL;
	}
	return 1ULL << (hash >> 58);
}

/* Data */

enum data_kind {
	DATA_INLINE,
	DATA_FILE,
	DATA_PARTIAL_FILE,
};

#define DATA_SLAB 256
#define DATA_HEAD_SIZE (VALUE_ROOM(DATA_SLAB, struct data_key) - 3 * sizeof(__u32))

struct data {
	enum data_kind kind;
	__u32 backing_id;
	__u32 size; /* of inline bytes */
	__u8 head[DATA_HEAD_SIZE];
};

/* Inline bytes past the head are one element of the smallest map of tails that can hold them. */
#define TAIL_CLASSES 4
#define TAIL_SLAB(class) (512U << (class))
#define TAIL_SIZE(class) VALUE_ROOM(TAIL_SLAB(class), struct data_key)

struct tail_512 {
	__u8 bytes[TAIL_SIZE(0)];
};

struct tail_1k {
	__u8 bytes[TAIL_SIZE(1)];
};

struct tail_2k {
	__u8 bytes[TAIL_SIZE(2)];
};

struct tail_4k {
	__u8 bytes[TAIL_SIZE(3)];
};

#define BLOCK_SHIFT 17
#define GROUP_BLOCKS 64

/* By backing id and not by data id: the same data may come back in a file with other holes. */
struct group_key {
	__u64 backing_id;
	__u64 group;
};

struct group {
	__u64 filled;
};

/* The bits of @group that stand for the blocks from @first to @last, of which it has some. */
static inline __u64 group_mask(__u64 group, __u64 first, __u64 last)
{
	__u64 mask = ~0ULL;

	if (first / GROUP_BLOCKS == group)
		mask &= ~0ULL << (first % GROUP_BLOCKS);
	if (last / GROUP_BLOCKS == group)
		mask &= ~0ULL >> (GROUP_BLOCKS - 1 - last % GROUP_BLOCKS);
	return mask;
}

/* When a content was last read or mapped. Contents with the same index share the record. */

#define USE_BITS 14

struct use {
	__u64 jiffies;
};

static inline __u32 use_index(const struct data_key *key)
{
	return ((key->space * 0xff51afd7ed558ccdULL) ^ key->object) * 0x9e3779b97f4a7c15ULL >>
	       (64 - USE_BITS);
}

/* Windows: which blocks of a node, on one connection, are the same blocks of some content. */

#define WINDOW_BLOCK_SHIFT 12
#define WINDOW_WORDS 64
#define WINDOW_SOURCES 2
#define WINDOW_MAX_SPLITS 1024

struct window_key {
	__u64 connection;
	__u64 node;
	__u64 index;
};

struct window_source {
	struct data_key data;
	__u64 blocks[WINDOW_WORDS];
};

struct window {
	struct window_source sources[WINDOW_SOURCES];
	__u64 file_size; /* if the file is known to end in this window, or else 0 */
	__u64 splits; /* of reads. It stops at its maximum, so that readers then share the line. */
};

/*
 * Withdrawals. The key says everything, with an entry for each aspect, because a lookup that
 * races with the replacement of a value can miss both the old element and the new one.
 */

struct withdrawn_node_key {
	__u64 node;
	__u32 connection;
	enum aspect aspect;
};

struct withdrawn_short_key {
	__u64 connection;
	struct short_name_key entry;
};

struct withdrawn_long_key {
	__u64 connection;
	struct long_name_key entry;
};

struct withdrawal {
	__u8 unused;
};

#endif
