// SPDX-License-Identifier: Apache-2.0
#include "store/names.h"

#include <dirent.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/array.h"
#include "store/ceph/locker.h"
#include "store/local/local.h"

/* The first batch is small, for a reader that wants only one name. */
#define FIRST_BATCH 64
#define LATER_BATCH 1024

uint64_t store_name_hash(const char *name)
{
	/* It serves as an offset, which is positive and follows those of "." and "..". */
	return XXH3_64bits(name, strlen(name)) >> 2 | 4;
}

int store_names_add(struct store_names *names, const char *text, uint64_t next,
		    const struct attr *attr)
{
	autofree char *copy = strdup(text);
	struct store_name *name = copy ? array_push(&names->items, &names->count) : NULL;

	if (!name)
		return -ENOMEM;
	*name = (struct store_name){ take(&copy), next, attr->dev, attr->ino, attr->mode & S_IFMT };
	return 0;
}

static int compare(const void *first, const void *second)
{
	const struct store_name *a = first, *b = second;

	return (a->next > b->next) - (a->next < b->next);
}

void store_names_sort(struct store_names *names)
{
	if (names->count)
		qsort(names->items, names->count, sizeof(*names->items), compare);
}

void store_names_free(struct store_names *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(names->items[i].text);
	free(names->items);
}

/*
 * Whether its own offsets mean the same to a later open. Those of overlayfs count entries, and on
 * btrfs a reader that renames each name and opens anew for each batch would never come to the end.
 */
static bool has_lasting_offsets(struct store_obj *dir)
{
	struct statfs st;

	return !fstatfs(local_fd(dir), &st) &&
	       (st.f_type == EXT4_SUPER_MAGIC || st.f_type == XFS_SUPER_MAGIC);
}

static int inspect_and_add(struct store_obj *dir, const char *text, uint64_t next,
			   struct store_names *names)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err = store_walk(dir, text, &obj) ?: store_stat(obj, &attr);

	/* Removed meanwhile, or a mount point, which is no part of the store. */
	if (err == -ENOENT || err == -EXDEV)
		return 0;
	return err ?: store_names_add(names, text, next, &attr);
}

struct hashing {
	struct store_names *names;
	uint64_t offset;
};

static int add_hashed(void *context, const char *text)
{
	const struct hashing *hashing = context;
	uint64_t next = store_name_hash(text);

	if (next <= hashing->offset)
		return 0;
	return store_names_add(hashing->names, text, next, &(struct attr){ 0 });
}

/*
 * A name's offset is its hash, so each batch reads all the names, and the second is all the rest of
 * the directory. Only those in the batch are looked up, which costs far more than reading them.
 */
static int read_by_hash(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	cleanup(store_names_free) struct store_names rest = { 0 };
	size_t wanted = offset == STORE_NAMES_START ? FIRST_BATCH : SIZE_MAX, at;
	int err = store_list_names(dir, add_hashed, &(struct hashing){ &rest, offset });

	store_names_sort(&rest);
	for (at = 0; !err && at < rest.count && names->count < wanted; at++)
		err = inspect_and_add(dir, rest.items[at].text, rest.items[at].next, names);
	names->is_last = at == rest.count;
	return err;
}

static int add_entry(struct store_obj *dir, const struct dirent *entry, struct store_names *names)
{
	/* ext4 gives the largest offset to the end. */
	uint64_t next = MIN((uint64_t)entry->d_off + STORE_NAMES_START, INT64_MAX);

	if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
		return 0;
	return inspect_and_add(dir, entry->d_name, next, names);
}

static int read_stream(struct store_obj *dir, DIR *stream, size_t wanted, struct store_names *names)
{
	int err = 0;

	while (!err && names->count < wanted) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(stream);
		if (!entry) {
			names->is_last = true;
			return -errno;
		}
		err = add_entry(dir, entry, names);
	}
	return err;
}

static int read_by_offset(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	autoclose int fd = openat(local_fd(dir), ".", flags | O_NOATIME);
	DIR *stream;
	int err;

	if (fd < 0 && errno == EPERM)
		fd = openat(local_fd(dir), ".", flags);
	if (fd < 0 || lseek(fd, (off_t)(offset - STORE_NAMES_START), SEEK_SET) < 0)
		return -errno;
	stream = fdopendir(fd);
	if (!stream)
		return -errno;
	take_fd(&fd);
	err = read_stream(dir, stream, offset == STORE_NAMES_START ? FIRST_BATCH : LATER_BATCH,
			  names);
	closedir(stream);
	return err;
}

int store_names_read(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	*names = (struct store_names){ 0 };
	if (store_traits(dir).is_cephfs)
		return cephfs_read_names(dir, offset, names);
	if (has_lasting_offsets(dir))
		return read_by_offset(dir, offset, names);
	return read_by_hash(dir, offset, names);
}
