// SPDX-License-Identifier: Apache-2.0
#include "names.h"

#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "hash.h"

#define LOCK_MS 60000
#define POLL_US 20000

int names_lock(struct image_store *image_store, const char *name, struct digest *lock)
{
	struct timespec deadline = deadline_after(LOCK_MS);
	struct hash hash = { 0 };
	int err;

	hash_add(&hash, name, strlen(name));
	*lock = hash_finish(&hash);
	if (!*lock->hex)
		return -ENOMEM;
	while ((err = image_store_lock_exclusive(image_store, lock)) == -EAGAIN &&
	       !deadline_passed(deadline))
		usleep(POLL_US);
	return err;
}

int names_set(struct staging *staging, const struct tag *tag)
{
	const struct attr link = { .mode = S_IFLNK | 0777, .uid = geteuid(), .gid = getegid() };
	char target[sizeof(TAG_TARGET_PREFIX) + DIGEST_LENGTH], stored[NAME_MAX + 1];
	struct digest lock;
	int err;

	snprintf(target, sizeof(target), TAG_TARGET_PREFIX "%s", tag->id.hex);
	tag_encode(tag->name, stored);
	err = store_create(staging->dir, stored, &link, target, NULL) ?:
		      names_lock(staging->image_store, tag->name, &lock);
	if (err)
		return err;
	err = staging_publish(staging, stored, IMAGE_STORE_NAMES);
	image_store_release(staging->image_store, &lock);
	return err;
}

int names_remove(struct image_store *image_store, struct store_obj *dir, const struct tag *tag)
{
	char stored[NAME_MAX + 1];
	struct tag now = *tag;
	struct digest lock;
	int err = names_lock(image_store, tag->name, &lock);

	if (err)
		return err;
	tag_encode(tag->name, stored);
	err = tag_read(image_store, &now);
	if (!err)
		err = strcmp(now.id.hex, tag->id.hex) ? -ENOENT : store_remove(dir, stored, false);
	image_store_release(image_store, &lock);
	return err;
}
