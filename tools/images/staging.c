// SPDX-License-Identifier: Apache-2.0
#include "staging.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/deadline.h"
#include "connection.h"

static const char *const contents[] = { IMAGE_STORE_LAYERS, IMAGE_STORE_IMAGES, IMAGE_STORE_NAMES };

static int make_up_name(struct digest *name)
{
	unsigned char bytes[DIGEST_LENGTH / 2];

	if (getrandom(bytes, sizeof(bytes), 0) < 0)
		return -errno;
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(name->hex + 2 * i, 3, "%02x", bytes[i]);
	return 0;
}

int staging_write(struct store_obj *dir, const char *name, const void *bytes, size_t size)
{
	const struct attr attr = { .mode = S_IFREG | 0600, .uid = geteuid(), .gid = getegid() };
	autoput struct store_obj *obj = NULL;
	autoclose_file struct store_file *file = NULL;
	int err = store_create(dir, name, &attr, NULL, &obj) ?: store_open(obj, true, &file);

	err = err ?: store_write_all(file, bytes, size, 0);
	return err ?: store_fsync(file, false) ?: store_close(take(&file));
}

/* The format comes before all contents, so any that are there without it are somebody else's. */
static int create_image_store(struct store_obj *root, struct error *error)
{
	autoput struct store_obj *area = NULL;
	struct digest draft;
	char text[64];
	int err;

	for (size_t i = 0; i < ARRAY_SIZE(contents); i++) {
		autoput struct store_obj *other = NULL;

		if (!store_walk(root, contents[i], &other))
			return error_set(error, -EEXIST, "it is no image store, but holds '%s'",
					 contents[i]);
	}
	err = staging_write(root, IMAGE_STORE_LOCK, "", 0);
	if (!err || err == -EEXIST)
		err = connection_make_dir(root, IMAGE_STORE_STAGING, &area) ?: make_up_name(&draft);
	snprintf(text, sizeof(text), IMAGE_STORE_MAGIC "%d\n", IMAGE_STORE_VERSION);
	err = err ?: staging_write(area, draft.hex, text, strlen(text));
	err = err ?: store_rename(area, draft.hex, root, IMAGE_STORE_FORMAT);
	err = err ?: store_sync_dir(root);
	return err ? error_errno(error, err, "cannot make it an image store") : 0;
}

int staging_open_image_store(struct image_store *image_store, struct store_obj *root,
			     struct error *error)
{
	int err = image_store_open(image_store, root, error);

	if (err == -ENOENT) {
		struct error cause;
		int create_err = create_image_store(root, &cause);

		/* That also fails if another import is doing the same, and is ahead. */
		err = image_store_open(image_store, root, error);
		if (err == -ENOENT && create_err)
			return error_set(error, create_err, "%s", cause.text);
	}
	if (err)
		return err;
	for (size_t i = 0; !err && i < ARRAY_SIZE(contents); i++)
		err = connection_make_dir(root, contents[i], NULL);
	err = err ?: store_sync_dir(root);
	return err ? error_errno(error, err, "cannot write to it") : 0;
}

int staging_open(struct staging *staging, struct image_store *image_store)
{
	autoput struct store_obj *area = NULL;
	int err = make_up_name(&staging->name);

	staging->image_store = image_store;
	err = err ?: image_store_pin(image_store, &staging->name, deadline_after(0));
	err = err ?: connection_make_dir(image_store->root, IMAGE_STORE_STAGING, &area);
	return err ?: connection_make_dir(area, staging->name.hex, &staging->dir);
}

static int discard(struct image_store *image_store, const struct digest *name)
{
	autoput struct store_obj *area = NULL;
	int err = store_walk(image_store->root, IMAGE_STORE_STAGING, &area) ?:
			  store_remove_tree(area, name->hex);

	image_store_release(image_store, name);
	return err;
}

int staging_close(struct staging *staging)
{
	if (!staging->dir)
		return 0;
	store_put(take(&staging->dir));
	return discard(staging->image_store, &staging->name);
}

int staging_abandon(struct image_store *image_store, struct store_obj *dir, const char *name)
{
	autoput struct store_obj *area = NULL;
	struct digest unpinned;
	int err = make_up_name(&unpinned) ?:
			  connection_make_dir(image_store->root, IMAGE_STORE_STAGING, &area);

	/* After a crash it must not be back in its place with some of its files gone. */
	return err ?: store_rename(dir, name, area, unpinned.hex) ?: store_sync_dir(dir);
}

int staging_sweep(struct image_store *image_store)
{
	autofree struct digest *names = NULL;
	size_t count;
	int err = image_store_list(image_store, IMAGE_STORE_STAGING, &names, &count);

	for (size_t i = 0; !err && i < count; i++) {
		err = image_store_lock_exclusive(image_store, &names[i]) ?:
			      discard(image_store, &names[i]);
		/* Its command is running, or has just finished. */
		if (err == -EAGAIN || err == -ENOENT)
			err = 0;
	}
	return err;
}

int staging_publish(struct staging *staging, const char *name, const char *to)
{
	autoput struct store_obj *dir = NULL;
	int err = store_walk(staging->image_store->root, to, &dir);

	return err ?: store_rename(staging->dir, name, dir, name) ?: store_sync_dir(dir);
}
