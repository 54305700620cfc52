/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The records of a log, as docs/internals/log.md specifies them. A record is one change, and takes
 * effect whole. Its items say what the change has led to, and name inodes by number, not by path.
 */
#ifndef STAGED_RECORD_H
#define STAGED_RECORD_H

#include "store/store.h"

#define RECORD_ALIGNMENT 8
#define RECORD_HEAD_SIZE 32
#define RECORD_MAX_SIZE (4U << 20)
#define RECORD_MAX_ITEMS 8

/* The values are stored. */
enum item_kind {
	ITEM_KNOWN =
		1, /* an inode as the batch found it, at @name in @dir; @value is a link's target */
	ITEM_KNOWN_XATTRS, /* and its xattrs, packed as in xattrs.h */
	ITEM_NEW, /* an inode that has no name yet; @value as for ITEM_KNOWN */
	ITEM_ATTR,
	ITEM_NAME, /* @name in the directory @inode led to @old, and leads to @new; 0 is nothing */
	ITEM_SET_XATTR,
	ITEM_REMOVE_XATTR,
	ITEM_LAYOUT, /* a new file is to get the layout of @dir */
	ITEM_WRITE, /* @value at @offset */
	ITEM_STREAM, /* from @offset on, the file in CephFS may hold bytes that no record names */
	ITEM_BULK, /* @length bytes at @offset are in that file; @source is this host's copy */
	ITEM_HOLE, /* @length zeros at @offset */
	ITEM_CUT, /* zeros from @offset on */
	ITEM_SEAL, /* the end of a batch */
	ITEM_KINDS
};

struct item {
	enum item_kind kind;
	uint64_t inode;
	union {
		uint64_t dir, old, offset;
	};
	union {
		uint64_t new, length;
	};
	uint64_t source;
	struct attr attr; /* of ITEM_KNOWN, ITEM_NEW and ITEM_ATTR */
	const char *name; /* NULL or empty if it has none */
	const void *value;
	size_t value_size;
	size_t value_offset; /* in the record; set by encoding and by decoding */
};

struct log_record {
	size_t count;
	struct item items[RECORD_MAX_ITEMS];
};

static inline void record_add(struct log_record *record, struct item item)
{
	record->items[record->count++] = item;
}

size_t record_size(const struct log_record *record);
/* @emit gets the bytes in order, each piece with its offset in the record. */
typedef void record_emit_t(void *context, size_t offset, const void *bytes, size_t size);
void record_encode(struct log_record *record, record_emit_t *emit, void *context);
/* The size that a record's head gives, or 0 if no record can have it. */
size_t record_read_size(const void *head);
/* The items point into @bytes. -EBADMSG if they are malformed. */
int record_decode(const void *bytes, size_t size, struct log_record *record);

/* For the log in CephFS. @durable is how much of that was known to be stored beforehand. */
void record_sign(void *bytes, uint64_t log_id, uint64_t position, uint64_t durable);
/* A quick test of a head: whether it claims to lie at @position. */
bool record_is_at(const void *head, uint64_t position);
bool record_is_signed(const void *bytes, uint64_t log_id);
uint64_t record_read_durable(const void *head);

#endif
