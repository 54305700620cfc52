// SPDX-License-Identifier: Apache-2.0
#include "staged/record.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "base/deadline.h"

/* All numbers are little-endian. */
struct disk_head {
	uint64_t checksum; /* of the rest of the record */
	uint64_t position, durable, size;
};

/* Its attributes follow if it has any, then its name with a NUL, its value, and padding. */
struct disk_item {
	uint16_t kind, name_size;
	uint32_t value_size;
	uint64_t inode, first, second, source;
};

struct disk_attr {
	uint64_t size;
	uint32_t mode, nlink, uid, gid, major, minor;
	uint64_t seconds[4];
	uint32_t nanoseconds[4];
};

static_assert(sizeof(struct disk_head) == RECORD_HEAD_SIZE, "stored");
static_assert(sizeof(struct disk_item) == 40 && sizeof(struct disk_attr) == 80, "stored");

static size_t attr_size(enum item_kind kind)
{
	bool has_attr = kind == ITEM_KNOWN || kind == ITEM_NEW || kind == ITEM_ATTR;

	return has_attr ? sizeof(struct disk_attr) : 0;
}

static size_t name_size(const struct item *item)
{
	return item->name && *item->name ? strlen(item->name) + 1 : 0;
}

static size_t value_start(const struct item *item)
{
	return sizeof(struct disk_item) + attr_size(item->kind) + name_size(item);
}

static size_t item_size(const struct item *item)
{
	return roundup(value_start(item) + item->value_size, RECORD_ALIGNMENT);
}

size_t record_size(const struct log_record *record)
{
	size_t size = RECORD_HEAD_SIZE;

	for (size_t i = 0; i < record->count; i++)
		size += item_size(&record->items[i]);
	return size;
}

static struct disk_attr encode_attr(const struct attr *attr)
{
	const struct timespec times[] = { attr->atime, attr->mtime, attr->ctime, attr->btime };
	struct disk_attr disk = {
		.size = htole64(attr->size),
		.mode = htole32(attr->mode),
		.nlink = htole32(attr->nlink),
		.uid = htole32(attr->uid),
		.gid = htole32(attr->gid),
		.major = htole32(major(attr->rdev)),
		.minor = htole32(minor(attr->rdev)),
	};

	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		disk.seconds[i] = htole64(times[i].tv_sec);
		disk.nanoseconds[i] = htole32(times[i].tv_nsec);
	}
	return disk;
}

static bool decode_attr(const void *bytes, struct attr *attr)
{
	struct timespec *times[] = { &attr->atime, &attr->mtime, &attr->ctime, &attr->btime };
	struct disk_attr disk;

	memcpy(&disk, bytes, sizeof(disk));
	attr->size = le64toh(disk.size);
	attr->mode = le32toh(disk.mode);
	attr->nlink = le32toh(disk.nlink);
	attr->uid = le32toh(disk.uid);
	attr->gid = le32toh(disk.gid);
	attr->rdev = makedev(le32toh(disk.major), le32toh(disk.minor));
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		times[i]->tv_sec = (time_t)le64toh(disk.seconds[i]);
		times[i]->tv_nsec = le32toh(disk.nanoseconds[i]);
		if (le32toh(disk.nanoseconds[i]) >= NS_PER_SECOND)
			return false;
	}
	return attr->size <= INT64_MAX;
}

static void encode_item(struct item *item, size_t at, record_emit_t *emit, void *context)
{
	static const char padding[RECORD_ALIGNMENT];
	const struct disk_item disk = {
		.kind = htole16(item->kind),
		.name_size = htole16(name_size(item)),
		.value_size = htole32(item->value_size),
		.inode = htole64(item->inode),
		.first = htole64(item->offset),
		.second = htole64(item->length),
		.source = htole64(item->source),
	};
	const struct disk_attr attr = encode_attr(&item->attr);
	size_t value_end;

	item->value_offset = at + value_start(item);
	value_end = item->value_offset + item->value_size;
	emit(context, at, &disk, sizeof(disk));
	emit(context, at + sizeof(disk), &attr, attr_size(item->kind));
	emit(context, item->value_offset - name_size(item), item->name, name_size(item));
	emit(context, item->value_offset, item->value, item->value_size);
	emit(context, value_end, padding, at + item_size(item) - value_end);
}

void record_encode(struct log_record *record, record_emit_t *emit, void *context)
{
	const struct disk_head head = { .size = htole64(record_size(record)) };
	size_t at = sizeof(head);

	emit(context, 0, &head, sizeof(head));
	for (size_t i = 0; i < record->count; i++) {
		encode_item(&record->items[i], at, emit, context);
		at += item_size(&record->items[i]);
	}
}

static struct disk_head read_head(const void *bytes)
{
	struct disk_head head;

	memcpy(&head, bytes, sizeof(head));
	return (struct disk_head){ le64toh(head.checksum), le64toh(head.position),
				   le64toh(head.durable), le64toh(head.size) };
}

size_t record_read_size(const void *head)
{
	uint64_t size = read_head(head).size;

	if (size < RECORD_HEAD_SIZE || size > RECORD_MAX_SIZE || size % RECORD_ALIGNMENT)
		return 0;
	return size;
}

/* The item starts at @at, and the record has @size bytes. */
static bool decode_item(const char *bytes, size_t at, size_t size, struct item *item)
{
	struct disk_item disk;
	size_t name_bytes;

	if (size - at < sizeof(disk))
		return false;
	memcpy(&disk, bytes + at, sizeof(disk));
	*item = (struct item){ .kind = le16toh(disk.kind),
			       .inode = le64toh(disk.inode),
			       .offset = le64toh(disk.first),
			       .length = le64toh(disk.second),
			       .source = le64toh(disk.source),
			       .value_size = le32toh(disk.value_size) };
	name_bytes = le16toh(disk.name_size);
	item->value_offset = at + sizeof(disk) + attr_size(item->kind) + name_bytes;
	if (!item->kind || item->kind >= ITEM_KINDS || name_bytes > NAME_MAX + 1 ||
	    item->value_offset > size || item->value_size > size - item->value_offset)
		return false;
	item->value = bytes + item->value_offset;
	item->name = name_bytes ? bytes + item->value_offset - name_bytes : "";
	if (name_bytes && (name_bytes == 1 || strnlen(item->name, name_bytes) != name_bytes - 1))
		return false;
	return !attr_size(item->kind) || decode_attr(bytes + at + sizeof(disk), &item->attr);
}

int record_decode(const void *bytes, size_t size, struct log_record *record)
{
	record->count = 0;
	for (size_t at = RECORD_HEAD_SIZE; at < size; record->count++) {
		if (record->count == RECORD_MAX_ITEMS ||
		    !decode_item(bytes, at, size, &record->items[record->count]))
			return -EBADMSG;
		at += item_size(&record->items[record->count]);
	}
	return 0;
}

/* The id is the seed, so neither another log's records nor a file's contents pass for these. */
static uint64_t checksum_of(const char *bytes, uint64_t log_id)
{
	const size_t skipped = offsetof(struct disk_head, position);

	return XXH3_64bits_withSeed(bytes + skipped, record_read_size(bytes) - skipped, log_id);
}

void record_sign(void *bytes, uint64_t log_id, uint64_t position, uint64_t durable)
{
	struct disk_head head = { 0, htole64(position), htole64(durable),
				  htole64(record_read_size(bytes)) };

	memcpy(bytes, &head, sizeof(head));
	head.checksum = htole64(checksum_of(bytes, log_id));
	memcpy(bytes, &head, sizeof(head));
}

bool record_is_at(const void *head, uint64_t position)
{
	return read_head(head).position == position && record_read_size(head);
}

bool record_is_signed(const void *bytes, uint64_t log_id)
{
	return read_head(bytes).checksum == checksum_of(bytes, log_id);
}

uint64_t record_read_durable(const void *head)
{
	return read_head(head).durable;
}
