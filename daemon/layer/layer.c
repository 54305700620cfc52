// SPDX-License-Identifier: Apache-2.0
#include "layer/layer.h"

#include <bsd/sys/time.h>
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/array.h"
#include "fusebpf.h"
#include "host/rundir.h"
#include "layer/number.h"

struct mark_name layer_mark_name(const struct layer *layer, const char *key)
{
	struct mark_name name;

	snprintf(name.text, sizeof(name.text), "%s%s", layer->prefix, key);
	return name;
}

ssize_t layer_get_mark(const struct layer *layer, struct store_obj *obj, const char *key,
		       char **value)
{
	return store_load_xattr(obj, layer_mark_name(layer, key).text, value);
}

int layer_set_mark(const struct layer *layer, struct store_obj *obj, const char *key,
		   const char *value)
{
	return store_setxattr(obj, layer_mark_name(layer, key).text, value, strlen(value), 0);
}

int layer_set_number(const struct layer *layer, struct store_obj *obj, const char *key,
		     uint32_t number)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	return layer_set_mark(layer, obj, key, text);
}

int layer_clear_mark(const struct layer *layer, struct store_obj *obj, const char *key)
{
	int err = store_removexattr(obj, layer_mark_name(layer, key).text);

	return err == -ENODATA ? 0 : err;
}

int layer_make_whiteout(struct store_obj *dir, const char *name)
{
	struct attr attr = { .mode = S_IFCHR, .uid = geteuid(), .gid = getegid() };

	return store_create(dir, name, &attr, NULL, NULL);
}

int layer_init(struct layer *layer, struct store_obj *root)
{
	struct attr attr;
	int err = store_stat(root, &attr);

	if (!err)
		*layer = (struct layer){ root, attr.dev, attr.ino, .prefix = TRUSTED_PREFIX };
	return err;
}

bool layer_equal(const struct layer *a, const struct layer *b)
{
	return a->dev == b->dev && a->ino == b->ino &&
	       store_traits(a->root).is_cephfs == store_traits(b->root).is_cephfs;
}

int layer_read_format(struct layer *layer, struct error *error)
{
	static const char *const prefixes[] = { TRUSTED_PREFIX, USER_PREFIX };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		autofree char *text = NULL;
		uint32_t version;
		ssize_t length;

		layer->prefix = prefixes[i];
		length = layer_get_mark(layer, layer->root, MARK_FORMAT, &text);
		if (length == -ENODATA || length == -EOPNOTSUPP)
			continue;
		if (length < 0)
			return error_errno(error, (int)length, "cannot read its format");
		if (!marker_parse_number(text, length, &version) || !version)
			return error_set(error, -EIO, "its format version is damaged");
		if (version > FORMAT_WITH_LOG)
			return error_set(error, -EPROTONOSUPPORT,
					 "its format version %u is newer than this program's %d",
					 version, FORMAT_WITH_LOG);
		layer->has_log = version == FORMAT_WITH_LOG;
		layer->native = true;
		return 0;
	}
	if (rundir_is_privileged() || store_traits(layer->root).is_cephfs)
		layer->prefix = TRUSTED_PREFIX;
	else if (store_getxattr(layer->root, USER_PREFIX MARK_NEEDS_ROOT, NULL, 0) < 0)
		layer->prefix = USER_PREFIX;
	else
		return error_set(error, -EPERM,
				 "root wrote it, and only root can read its markers");
	return 0;
}

uint64_t layer_ino(const struct layer *layer, const struct attr *attr)
{
	const uint64_t hashed = 1ULL << (LAYER_INO_BITS - 1);

	/* Subvolumes and snapshots inside a layer repeat inode numbers. */
	if (attr->dev == layer->dev && attr->ino < hashed)
		return attr->ino;
	return hashed | XXH3_64bits_withSeed(&attr->ino, sizeof(attr->ino), attr->dev) % hashed;
}

/*
 * Any user could have set a user.* xattr while the image was built, so the markers that lead to
 * other files count only in the layer's own namespace.
 */
static const char *key_of(const struct layer *layer, const char *name)
{
	const char *prefix = marker_xattr_prefix(name), *key = name + strlen(prefix);
	bool counts_anywhere = !strcmp(key, MARK_OPAQUE) || !strcmp(key, MARK_WHITEOUT);

	if (*prefix && (counts_anywhere || !strcmp(prefix, layer->prefix)))
		return key;
	return NULL;
}

static int read_mark(const struct layer *layer, struct store_obj *obj, const char *name,
		     const char *key, const struct attr *attr, struct marks *marks)
{
	autofree char *value = NULL;
	ssize_t length = store_load_xattr(obj, name, &value);

	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;

	if (!strcmp(key, MARK_OPAQUE)) {
		marks->opaque |= length == 1 && *value == 'y';
	} else if (!strcmp(key, MARK_WHITEOUT)) {
		marks->whiteout |= S_ISREG(attr->mode) && !attr->size;
	} else if (!strcmp(key, MARK_IMPLIED)) {
		marks->implied = S_ISDIR(attr->mode);
	} else if (!strcmp(key, MARK_METACOPY)) {
		marks->metacopy = S_ISREG(attr->mode);
	} else if (!strcmp(key, MARK_ZERO_DEVICE)) {
		marks->zero_device = S_ISCHR(attr->mode);
	} else if (!strcmp(key, MARK_UNSIZED)) {
		marks->unsized = true;
	} else if (!strcmp(key, MARK_BLOCKS)) {
		struct blocks_head head;

		marks->partial = marker_parse_blocks(value, length, &head);
		marks->damaged |= !marks->partial;
		marks->borrowed = marks->partial ? head.limit : 0;
	} else if (!strcmp(key, MARK_MTIME)) {
		marks->holds_mtime = marker_parse_time(value, length, &marks->mtime);
		marks->damaged |= !marks->holds_mtime;
	} else if (!strcmp(key, MARK_PROOF)) {
		marks->has_proof = true;
		marks->proof = marker_parse_proof(value, length);
	} else if (!strcmp(key, MARK_NUMBER) && layer->number_key) {
		marks->number = number_parse(value, length, layer->number_key, attr->ino);
	} else if (!strcmp(key, MARK_LINKS)) {
		marks->damaged |= !marker_parse_number(value, length, &marks->lower_links);
	} else if (!strcmp(key, MARK_REDIRECT) && !marks->redirect) {
		if (marker_check_redirect(value, length))
			marks->redirect = take(&value);
		else
			marks->damaged = true;
	} else if (!strcmp(key, MARK_ORIGIN) && !marks->origin_text) {
		if (marker_parse_origin(value, length, &marks->origin))
			marks->origin_text = take(&value);
		else
			marks->damaged = true;
	}
	return 0;
}

/* These markers count only beside "metacopy". */
static void apply_metacopy(struct marks *marks, struct attr *attr)
{
	marks->unsized &= marks->metacopy;
	marks->partial &= marks->metacopy;
	marks->holds_mtime &= marks->metacopy;
	if (marks->unsized && marks->origin_text)
		attr->size = marks->origin.size;
	if (marks->holds_mtime)
		attr->mtime = marks->mtime;
	marks->borrowed = marks->partial ? MIN(marks->borrowed, attr->size) : attr->size;

	marks->damaged |= (marks->unsized || marks->partial) && !marks->origin_text;
	marks->damaged |=
		marks->partial && (marks->unsized || (marks->redirect && *marks->redirect != '/'));
}

/*
 * No program can set a ctime, so it tells of every write. But squashfs and EROFS only repeat the
 * mtime there, and give the next version of an image the same inode numbers.
 */
static uint64_t identity_of(const struct attr *attr)
{
	const uint64_t fields[] = { htole64(attr->ino), htole64(attr->btime.tv_sec),
				    htole64(attr->btime.tv_nsec), htole64(attr->ctime.tv_sec),
				    htole64(attr->ctime.tv_nsec) };
	bool has_ctime = attr->btime.tv_sec || timespeccmp(&attr->ctime, &attr->mtime, !=);

	return has_ctime ? XXH3_64bits(fields, sizeof(fields)) : 0;
}

int layer_inspect(const struct layer *layer, struct store_obj *obj, struct attr *attr,
		  struct marks *marks)
{
	autofree char *names = NULL;
	ssize_t length;
	int err = 0;

	*marks = (struct marks){ .whiteout = S_ISCHR(attr->mode) && !attr->rdev,
				 .identity = identity_of(attr) };
	attr->ino = layer_ino(layer, attr);
	length = marks->whiteout ? 0 : store_load_xattr_names(obj, &names);

	for (ssize_t at = 0; !err && at < length; at += (ssize_t)strlen(names + at) + 1) {
		char shown[XATTR_NAME_MAX + 1];
		const char *key = key_of(layer, names + at);

		if (marker_decode_xattr(names + at, shown))
			marks->xattr_filter |= fusebpf_xattr_bit(shown);
		else if (key)
			err = read_mark(layer, obj, names + at, key, attr, marks);
	}
	if (marks->zero_device)
		attr->rdev = 0;
	apply_metacopy(marks, attr);
	return length < 0 ? (int)length : err;
}

void marks_free(struct marks *marks)
{
	free(take(&marks->redirect));
	free(take(&marks->origin_text));
}

uint64_t layer_shown_blocks(const struct attr *attr, bool partial, uint64_t below)
{
	uint64_t dense = roundup(attr->size, attr_to_stat(attr).st_blksize) / S_BLKSIZE;

	/* Which blocks replace one below is not worth finding out. */
	return partial ? MAX(attr->blocks, MIN(attr->blocks + below, dense)) : below;
}

int layer_compare(uint64_t hash_a, const char *a, uint64_t hash_b, const char *b)
{
	if (hash_a == hash_b)
		return strcmp(a, b);
	return hash_a < hash_b ? -1 : 1;
}

static int compare_entries(const void *first, const void *second)
{
	const struct layer_entry *a = first, *b = second;

	return layer_compare(a->hash, a->name, b->hash, b->name);
}

struct reading {
	const struct layer *layer;
	struct layer_listing *listing;
};

static int add_entry(void *context, const char *stored, struct store_obj *obj,
		     const struct attr *attr)
{
	const struct reading *reading = context;
	struct layer_listing *listing = reading->listing;
	char decoded[NAME_MAX + 1];
	struct layer_entry *entry;
	const char *name = stored;
	bool hides = false;

	if (reading->layer->native) {
		if (!marker_decode_name(stored, decoded))
			return 0;
		name = decoded;
	} else if (!strcmp(stored, NAME_OPAQUE)) {
		listing->opaque = true;
		return 0;
	} else if (!strncmp(stored, NAME_WHITEOUT_PREFIX, strlen(NAME_WHITEOUT_PREFIX))) {
		name += strlen(NAME_WHITEOUT_PREFIX);
		hides = true;
	}

	entry = array_push(&listing->entries, &listing->count);
	if (!entry)
		return -ENOMEM;
	*entry = (struct layer_entry){
		strdup(name), store_name_hash(name), *attr, { .whiteout = hides }
	};
	if (!entry->name)
		return -ENOMEM;
	return hides ? 0 : layer_inspect(reading->layer, obj, &entry->attr, &entry->marks);
}

static void entry_free(struct layer_entry *entry)
{
	free(entry->name);
	marks_free(&entry->marks);
}

/* ".wh.NAME" beside NAME hides only what is below. */
static void merge_duplicates(struct layer_listing *listing)
{
	size_t kept = 0;

	for (size_t i = 0; i < listing->count; i++) {
		struct layer_entry entry = listing->entries[i];
		struct layer_entry *last = kept ? &listing->entries[kept - 1] : NULL;

		if (!last || compare_entries(last, &entry)) {
			listing->entries[kept++] = entry;
			continue;
		}
		if (last->marks.whiteout) {
			entry_free(last);
			*last = entry;
		} else {
			entry_free(&entry);
		}
		last->marks.opaque = true;
	}
	listing->count = kept;
}

int layer_list(const struct layer *layer, struct store_obj *dir, struct layer_listing *listing)
{
	struct reading reading = { layer, listing };
	int err;

	*listing = (struct layer_listing){ 0 };
	err = store_list(dir, add_entry, &reading);
	if (err || !listing->count)
		return err;
	qsort(listing->entries, listing->count, sizeof(*listing->entries), compare_entries);
	merge_duplicates(listing);
	return 0;
}

int layer_list_index(const struct layer *layer, struct layer_listing *listing)
{
	autoput struct store_obj *dir = NULL;
	int err = layer->native ? store_walk(layer->root, PATH_INDEX, &dir) : -ENOENT;

	*listing = (struct layer_listing){ 0 };
	if (err)
		return err == -ENOENT ? 0 : err;
	return layer_list(layer, dir, listing);
}

bool layer_listing_has(const struct layer_listing *listing, const char *name)
{
	const struct layer_entry key = { (char *)name, .hash = store_name_hash(name) };

	return listing->count &&
	       bsearch(&key, listing->entries, listing->count, sizeof(key), compare_entries);
}

void layer_listing_free(struct layer_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		entry_free(&listing->entries[i]);
	free(listing->entries);
	*listing = (struct layer_listing){ 0 };
}
