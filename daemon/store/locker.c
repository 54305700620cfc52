// SPDX-License-Identifier: Apache-2.0
#include "store/locker.h"

#include "store/backend.h"

static int locker_new(struct store_obj *obj, bool is_flock, const char *path,
		      struct store_locker **out)
{
	autofree struct store_locker *locker = malloc(sizeof(*locker));
	int err;

	if (!locker)
		return -ENOMEM;
	*locker = (struct store_locker){ .obj = obj, .is_flock = is_flock };
	err = obj->ops->locker_open(locker, path);
	if (err)
		return err;
	store_get(obj);
	*out = take(&locker);
	return 0;
}

int store_locker_for_ranges(struct store_obj *obj, struct store_locker **out)
{
	return locker_new(obj, false, NULL, out);
}

int store_locker_for_flock(struct store_obj *obj, const char *path, struct store_locker **out)
{
	return locker_new(obj, true, path, out);
}

int store_locker_adopt(struct store_obj *near, bool is_flock, int fd, struct store_locker **out)
{
	*out = malloc(sizeof(**out));
	if (!*out) {
		close(fd);
		return -ENOMEM;
	}
	**out = (struct store_locker){ .obj = store_get(near), .is_flock = is_flock, .fd = fd };
	return 0;
}

void store_locker_free(struct store_locker *locker)
{
	if (!locker)
		return;
	if (locker->file)
		store_close(locker->file);
	else
		locker->obj->ops->locker_close(locker);
	store_put(locker->obj);
	free(locker);
}

int store_locker_fd(const struct store_locker *locker)
{
	if (!store_traits(locker->obj).has_fds)
		return -1;
	return locker->file ? store_fd(locker->file) : locker->fd;
}

int store_locker_set(struct store_locker *locker, const struct flock *lock)
{
	return locker->obj->ops->locker_set(locker, *lock);
}

int store_locker_test(struct store_locker *locker, struct flock *lock)
{
	return locker->obj->ops->locker_test(locker, lock);
}
