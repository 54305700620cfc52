// SPDX-License-Identifier: Apache-2.0
#include "layer/inventory_index.h"

#include <sys/param.h>

#include "layer/inventory_format.h"

#define SLOT sizeof(struct inventory_slot)

static bool decode_time(struct inventory_time stored, struct timespec *time)
{
	*time = (struct timespec){ (time_t)le64toh(stored.seconds), le32toh(stored.nanoseconds) };
	return time->tv_nsec < 1000000000;
}

static bool is_type(mode_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
	       S_ISFIFO(mode) || S_ISSOCK(mode);
}

static bool decode_attr(const struct inventory_record *record, struct attr *attr)
{
	*attr = (struct attr){
		.ino = le64toh(record->ino),
		.size = le64toh(record->size),
		.blocks = le64toh(record->blocks),
		.rdev = le64toh(record->rdev),
		.version = le64toh(record->version),
		.mode = le32toh(record->mode),
		.nlink = le32toh(record->nlink),
		.uid = le32toh(record->uid),
		.gid = le32toh(record->gid),
	};
	return is_type(attr->mode) && attr->size <= INT64_MAX &&
	       decode_time(record->atime, &attr->atime) &&
	       decode_time(record->mtime, &attr->mtime) &&
	       decode_time(record->ctime, &attr->ctime) && decode_time(record->btime, &attr->btime);
}

bool inventory_next_xattr(const struct inventory_entry *entry, struct inventory_xattr *xattr)
{
	const char *at = xattr->name ? xattr->value + xattr->size : entry->xattrs;
	size_t left = entry->xattrs + entry->xattrs_size - at, length = strnlen(at, left);
	uint32_t size;

	if (!length || length > XATTR_NAME_MAX || left - length < 1 + sizeof(size))
		return false;
	memcpy(&size, at + length + 1, sizeof(size));
	if (le32toh(size) > left - length - 1 - sizeof(size))
		return false;
	*xattr = (struct inventory_xattr){ at, at + length + 1 + sizeof(size), le32toh(size) };
	return true;
}

static bool has_sound_xattrs(const struct inventory_entry *entry)
{
	struct inventory_xattr xattr = { 0 };
	const char *end = entry->xattrs;

	while (inventory_next_xattr(entry, &xattr))
		end = xattr.value + xattr.size;
	return end == entry->xattrs + entry->xattrs_size;
}

/* A listing lies before the record of its directory, at @offset, so no directory holds itself. */
static bool has_sound_body(const struct inventory_entry *entry, uint64_t offset)
{
	if (S_ISDIR(entry->attr.mode))
		return entry->body <= offset && entry->body_size <= offset - entry->body &&
		       entry->count <= entry->body_size / (SLOT + sizeof(struct inventory_record));
	return !entry->body_size ||
	       (S_ISREG(entry->attr.mode) && entry->body_size == entry->attr.size &&
		entry->body_size <= INVENTORY_SMALL_FILE);
}

/* The record at @offset, which must not go past @end. */
static int read_entry(struct pages *index, uint64_t offset, uint64_t end,
		      struct inventory_entry **out)
{
	autofree struct inventory_entry *entry = NULL;
	size_t name_size, target_size, xattrs_size;
	struct inventory_record record;
	int err = pages_read(index, &record, sizeof(record), offset);

	if (err)
		return err;
	name_size = le16toh(record.name_size);
	target_size = le16toh(record.target_size);
	xattrs_size = le32toh(record.xattrs_size);
	if (name_size > NAME_MAX || xattrs_size > INVENTORY_MAX_XATTRS ||
	    offset + sizeof(record) + name_size + target_size + xattrs_size > end)
		return -EBADMSG;
	entry = malloc(sizeof(*entry) + name_size + 1 + target_size + xattrs_size);
	if (!entry)
		return -ENOMEM;
	*entry = (struct inventory_entry){
		.body = le64toh(record.body),
		.body_size = le64toh(record.body_size),
		.data = S_ISDIR(le32toh(record.mode)) ? le32toh(record.data.offset) : 0,
		.data_size = S_ISDIR(le32toh(record.mode)) ? le32toh(record.data.size) : 0,
		.count = le32toh(record.count),
		.target_size = target_size,
		.xattrs_size = xattrs_size,
		.target = entry->name + name_size + 1,
		.xattrs = entry->name + name_size + 1 + target_size,
	};
	memcpy(entry->start, record.start, sizeof(entry->start));
	entry->name[name_size] = 0;
	err = pages_read(index, entry->name, name_size, offset + sizeof(record)) ?:
		      pages_read(index, entry->name + name_size + 1, target_size + xattrs_size,
				 offset + sizeof(record) + name_size);
	if (err)
		return err;
	if (!decode_attr(&record, &entry->attr) || strlen(entry->name) != name_size ||
	    !has_sound_xattrs(entry) || !has_sound_body(entry, offset))
		return -EBADMSG;
	*out = take(&entry);
	return 0;
}

int inventory_root(struct pages *index, struct inventory_entry **out, struct timespec *sealed)
{
	autofree struct inventory_entry *root = NULL;
	struct inventory_trailer trailer;
	uint64_t end = index->length - MIN(index->length, sizeof(trailer));
	int err = pages_read(index, &trailer, sizeof(trailer), end);

	if (err)
		return err;
	if (memcmp(trailer.magic, INVENTORY_MAGIC, sizeof(trailer.magic)) != 0 ||
	    le32toh(trailer.version) != INVENTORY_VERSION || !decode_time(trailer.sealed, sealed))
		return -EBADMSG;
	err = read_entry(index, le64toh(trailer.root), end, &root);
	if (err)
		return err;
	if (!S_ISDIR(root->attr.mode))
		return -EBADMSG;
	*out = take(&root);
	return 0;
}

static int read_slot(struct pages *index, const struct inventory_entry *dir, uint32_t place,
		     uint64_t *hash, uint64_t *record)
{
	struct inventory_slot slot;
	int err = pages_read(index, &slot, SLOT, dir->body + place * SLOT);

	if (err)
		return err;
	*hash = le64toh(slot.hash);
	*record = le64toh(slot.record);
	return *record < dir->count * SLOT || *record >= dir->body_size ? -EBADMSG : 0;
}

static int read_child(struct pages *index, const struct inventory_entry *dir, uint64_t hash,
		      uint64_t record, struct inventory_entry **out)
{
	autofree struct inventory_entry *entry = NULL;
	int err = read_entry(index, dir->body + record, dir->body + dir->body_size, &entry);

	if (err)
		return err;
	/* A name must not lead out of the layer. */
	if (*entry->name == '/' || !marker_check_redirect(entry->name, strlen(entry->name)) ||
	    inventory_hash(entry->name, strlen(entry->name)) != hash)
		return -EBADMSG;
	*out = take(&entry);
	return 0;
}

int inventory_find(struct pages *index, const struct inventory_entry *dir, const char *name,
		   size_t length, struct inventory_entry **out)
{
	uint64_t wanted = inventory_hash(name, length), hash, record;
	uint32_t low = 0, high = dir->count;
	int err;

	*out = NULL;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		err = read_slot(index, dir, middle, &hash, &record);
		if (err)
			return err;
		if (hash < wanted)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < dir->count; low++) {
		autofree struct inventory_entry *entry = NULL;

		err = read_slot(index, dir, low, &hash, &record);
		if (err || hash != wanted)
			return err;
		err = read_child(index, dir, hash, record, &entry);
		if (err)
			return err;
		if (strlen(entry->name) == length && !memcmp(entry->name, name, length)) {
			*out = take(&entry);
			break;
		}
	}
	return 0;
}

static size_t stored_size(const struct inventory_entry *entry)
{
	return sizeof(struct inventory_record) + strlen(entry->name) + entry->target_size +
	       entry->xattrs_size;
}

int inventory_list(struct pages *index, const struct inventory_entry *dir,
		   struct inventory_entry **entries)
{
	uint64_t previous = 0, next = dir->count * SLOT;

	for (uint32_t i = 0; i < dir->count; i++) {
		uint64_t hash, record;
		int err = read_slot(index, dir, i, &hash, &record);

		if (err)
			return err;
		if (hash < previous || record != next)
			return -EBADMSG;
		err = read_child(index, dir, hash, record, &entries[i]);
		if (err)
			return err;
		previous = hash;
		next += stored_size(entries[i]);
	}
	return next == dir->body_size ? 0 : -EBADMSG;
}
