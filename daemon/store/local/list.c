// SPDX-License-Identifier: Apache-2.0
/* Reading local directories. */
#include <dirent.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include "store/local/internal.h"

/* The first batch is small, for a reader that wants only one name. */
#define FIRST_BATCH 64
#define LATER_BATCH 1024

static void close_stream(DIR **stream)
{
	if (*stream)
		closedir(*stream);
}

static int open_stream(struct store_obj *dir, off_t position, DIR **stream)
{
	autoclose int fd = local_open_fd(dir, O_RDONLY | O_DIRECTORY);

	if (fd < 0)
		return fd;
	if (position && lseek(fd, position, SEEK_SET) < 0)
		return -errno;
	*stream = fdopendir(fd);
	if (!*stream)
		return -ENOMEM;
	take_fd(&fd);
	return 0;
}

/* It skips "." and "..". At the end it gives NULL, and sets @err if that was a failure. */
static const struct dirent *next_entry(DIR *stream, int *err)
{
	const struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(stream);
	} while (entry && (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")));
	*err = entry ? 0 : -errno;
	return entry;
}

int local_list_names(struct store_obj *dir, store_visit_name_t *visit, void *context)
{
	cleanup(close_stream) DIR *stream = NULL;
	int err = open_stream(dir, 0, &stream);

	for (const struct dirent *entry; !err && (entry = next_entry(stream, &err));)
		err = visit(context, entry->d_name);
	return err;
}

/* -ENOENT if it was removed meanwhile, or is a mount point, which is no part of the store. */
static int inspect(struct store_obj *dir, const char *name, struct store_obj **obj,
		   struct attr *attr)
{
	int err = store_walk(dir, name, obj) ?: store_stat(*obj, attr);

	return err == -EXDEV ? -ENOENT : err;
}

int local_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	cleanup(close_stream) DIR *stream = NULL;
	int err = open_stream(dir, 0, &stream);

	for (const struct dirent *entry; !err && (entry = next_entry(stream, &err));) {
		autoput struct store_obj *obj = NULL;
		struct attr attr;
		int status = inspect(dir, entry->d_name, &obj, &attr);

		if (status != -ENOENT)
			err = status ?: visit(context, entry->d_name, obj, &attr);
	}
	return err;
}

static int inspect_and_add(struct store_obj *dir, const char *text, uint64_t next,
			   struct store_names *names)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err = inspect(dir, text, &obj, &attr);

	if (err)
		return err == -ENOENT ? 0 : err;
	return store_names_add(names, text, next, &attr);
}

struct batch {
	struct store_names *names;
	uint64_t offset;
};

static int add_hashed(void *context, const char *text)
{
	const struct batch *batch = context;
	uint64_t next = store_name_hash(text);

	if (next <= batch->offset)
		return 0;
	return store_names_add(batch->names, text, next, &(struct attr){ 0 });
}

/*
 * A name's offset is its hash, so each batch reads all the names, and the second is all the rest of
 * the directory. Only those in the batch are looked up, which costs far more than reading them.
 */
static int read_by_hash(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	cleanup(store_names_free) struct store_names rest = { 0 };
	size_t wanted = offset == STORE_NAMES_START ? FIRST_BATCH : SIZE_MAX, at;
	int err = store_list_names(dir, add_hashed, &(struct batch){ &rest, offset });

	store_names_sort(&rest);
	for (at = 0; !err && at < rest.count && names->count < wanted; at++)
		err = inspect_and_add(dir, rest.items[at].text, rest.items[at].next, names);
	names->is_last = at == rest.count;
	return err;
}

static int read_by_offset(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	size_t wanted = offset == STORE_NAMES_START ? FIRST_BATCH : LATER_BATCH;
	cleanup(close_stream) DIR *stream = NULL;
	int err = open_stream(dir, (off_t)(offset - STORE_NAMES_START), &stream);

	while (!err && names->count < wanted) {
		const struct dirent *entry = next_entry(stream, &err);
		uint64_t next;

		if (!entry) {
			names->is_last = true;
			break;
		}
		/* ext4 gives the largest offset to the end. */
		next = MIN((uint64_t)entry->d_off + STORE_NAMES_START, INT64_MAX);
		err = inspect_and_add(dir, entry->d_name, next, names);
	}
	return err;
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

int local_read_names(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	if (has_lasting_offsets(dir))
		return read_by_offset(dir, offset, names);
	return read_by_hash(dir, offset, names);
}
