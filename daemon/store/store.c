// SPDX-License-Identifier: Apache-2.0
/* The calls of store.h: dispatch, and what is the same for every kind of store. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "store/backend.h"

/* Most xattrs, and lists of them, fit in this, and so take one call. */
#define USUAL_XATTR_SIZE 512

static atomic_uint_fast64_t read_bytes, write_bytes;

struct store_counters store_counters(void)
{
	return (struct store_counters){ read_bytes, write_bytes };
}

struct store_traits store_traits(const struct store_obj *obj)
{
	return obj->ops->traits;
}

struct store_obj *store_get(struct store_obj *obj)
{
	obj->refs++;
	return obj;
}

void store_put(struct store_obj *obj)
{
	if (obj && !--obj->refs)
		obj->ops->free(obj);
}

int store_walk(struct store_obj *dir, const char *path, struct store_obj **out)
{
	if (*path)
		return dir->ops->walk(dir, path, out);
	*out = store_get(dir);
	return 0;
}

int store_parent(struct store_obj *dir, struct store_obj **out)
{
	return dir->ops->parent ? dir->ops->parent(dir, out) : -EOPNOTSUPP;
}

int store_find(struct store_obj *near, uint64_t ino, struct store_obj **out)
{
	return near->ops->find ? near->ops->find(near, ino, out) : -ESTALE;
}

int store_last_change(struct store_obj *dir, struct timespec *time)
{
	*time = (struct timespec){ 0 };
	return dir->ops->last_change ? dir->ops->last_change(dir, time) : 0;
}

uint64_t attr_identity(const struct attr *attr)
{
	const uint64_t fields[] = { attr->ino, attr->btime.tv_sec, attr->btime.tv_nsec };

	return XXH3_64bits(fields, sizeof(fields)) >> 4;
}

int store_stat(struct store_obj *obj, struct attr *attr)
{
	return obj->ops->stat(obj, attr);
}

int store_stat_rights(struct store_obj *obj, struct attr *attr)
{
	return (obj->ops->stat_rights ?: obj->ops->stat)(obj, attr);
}

int store_change(struct store_obj *obj, const struct attr *attr, unsigned int what)
{
	return obj->ops->change(obj, attr, what);
}

ssize_t store_readlink(struct store_obj *obj, char *target, size_t size)
{
	return obj->ops->readlink(obj, target, size);
}

int store_read_target(struct store_obj *obj, char target[PATH_MAX])
{
	ssize_t length = store_readlink(obj, target, PATH_MAX - 1);

	if (length < 0)
		return (int)length;
	target[length] = 0;
	return 0;
}

int store_list(struct store_obj *dir, store_visit_t *visit, void *context)
{
	return dir->ops->list(dir, visit, context);
}

int store_list_names(struct store_obj *dir, store_visit_name_t *visit, void *context)
{
	return dir->ops->list_names ? dir->ops->list_names(dir, visit, context) : -EOPNOTSUPP;
}

struct hidden_name hidden_name_of(uint64_t number)
{
	struct hidden_name name;

	snprintf(name.text, sizeof(name.text), STORE_HIDDEN_PREFIX "%0*jx", STORE_HIDDEN_DIGITS,
		 (uintmax_t)number);
	return name;
}

struct hidden_name hidden_name_random(void)
{
	uint64_t number;

	arc4random_buf(&number, sizeof(number));
	return hidden_name_of(number);
}

int store_create(struct store_obj *dir, const char *name, const struct attr *attr,
		 const char *target, struct store_obj **out)
{
	autoput struct store_obj *unwanted = NULL;

	return dir->ops->create(dir, name, attr, target, out ?: &unwanted);
}

int store_link(struct store_obj *obj, struct store_obj *dir, const char *name)
{
	return obj->ops->link(obj, dir, name);
}

int store_remove(struct store_obj *dir, const char *name, bool is_dir)
{
	return dir->ops->remove(dir, name, is_dir);
}

static int collect(void *names, const char *name, struct store_obj *obj, const struct attr *attr)
{
	(void)obj;
	return store_names_add(names, name, 0, attr);
}

static int remove_tree(struct store_obj *dir, const char *name, unsigned int depth)
{
	autoput struct store_obj *obj = NULL;
	cleanup(store_names_free) struct store_names names = { 0 };
	struct attr attr;
	int err;

	err = store_walk(dir, name, &obj) ?: store_stat(obj, &attr);
	if (err)
		return err;
	if (!S_ISDIR(attr.mode))
		return store_remove(dir, name, false);

	/* A tree of the greatest depth may lie a few directories below the one that is removed. */
	if (depth == STORE_MAX_DEPTH + 8)
		return -ELOOP;

	/* A daemon without root is bound by the mode. */
	if (~attr.mode & S_IRWXU)
		store_change(obj, &(struct attr){ .mode = S_IRWXU }, CHANGE_MODE);
	err = store_list(obj, collect, &names);
	for (size_t i = 0; !err && i < names.count; i++)
		err = remove_tree(obj, names.items[i].text, depth + 1);
	return err ?: store_remove(dir, name, true);
}

int store_remove_tree(struct store_obj *dir, const char *name)
{
	return remove_tree(dir, name, 0);
}

int store_rename(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		 const char *to)
{
	return store_rename_with(from_dir, from, to_dir, to, 0);
}

int store_rename_with(struct store_obj *from_dir, const char *from, struct store_obj *to_dir,
		      const char *to, unsigned int flags)
{
	if (flags && !store_traits(from_dir).has_rename_flags)
		return -EINVAL;
	return from_dir->ops->rename(from_dir, from, to_dir, to, flags);
}

void store_refresh_name(struct store_obj *dir, const char *name)
{
	if (dir->ops->refresh_name)
		dir->ops->refresh_name(dir, name);
}

void store_refresh(struct store_obj *dir)
{
	if (dir->ops->refresh)
		dir->ops->refresh(dir);
}

bool store_can_rename(struct store_obj *from_dir, struct store_obj *to_dir)
{
	return !from_dir->ops->can_rename || from_dir->ops->can_rename(from_dir, to_dir);
}

bool store_same_layout(struct store_obj *first, struct store_obj *second)
{
	return !first->ops->same_layout || first->ops->same_layout(first, second);
}

int store_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			 struct store_obj *bound_for)
{
	return file->ops->inherit_layout ? file->ops->inherit_layout(file, made_in, bound_for) : 0;
}

ssize_t store_getxattr(struct store_obj *obj, const char *name, void *value, size_t size)
{
	return obj->ops->getxattr(obj, name, value, size);
}

int store_setxattr(struct store_obj *obj, const char *name, const void *value, size_t size,
		   int flags)
{
	return obj->ops->setxattr(obj, name, value, size, flags);
}

int store_removexattr(struct store_obj *obj, const char *name)
{
	return obj->ops->removexattr(obj, name);
}

/* The value of @name, or without one the list of names. */
static ssize_t read_xattr(struct store_obj *obj, const char *name, char *buffer, size_t size)
{
	return name ? store_getxattr(obj, name, buffer, size) :
		      obj->ops->listxattr(obj, buffer, size);
}

static ssize_t load_large_xattr(struct store_obj *obj, const char *name, char **value)
{
	for (;;) {
		ssize_t size = read_xattr(obj, name, NULL, 0);
		autofree char *buffer = NULL;

		if (size <= 0)
			return size;
		buffer = malloc(size + 1);
		if (!buffer)
			return -ENOMEM;
		size = read_xattr(obj, name, buffer, size);
		if (size == -ERANGE)
			continue;
		if (size > 0) {
			buffer[size] = 0;
			*value = take(&buffer);
		}
		return size;
	}
}

ssize_t store_load_xattr(struct store_obj *obj, const char *name, char **value)
{
	char usual[USUAL_XATTR_SIZE];
	ssize_t size = read_xattr(obj, name, usual, sizeof(usual));

	*value = NULL;
	if (size <= 0)
		return size == -ERANGE ? load_large_xattr(obj, name, value) : size;
	*value = malloc(size + 1);
	if (!*value)
		return -ENOMEM;
	*(char *)mempcpy(*value, usual, size) = 0;
	return size;
}

ssize_t store_load_xattr_names(struct store_obj *obj, char **names)
{
	ssize_t size = store_load_xattr(obj, NULL, names);

	return size == -EOPNOTSUPP ? 0 : size;
}

bool store_recall(struct store_obj *dir, const char *path, void *buffer, size_t size)
{
	return dir->ops->recall && dir->ops->recall(dir, path, buffer, size);
}

int store_open(struct store_obj *obj, bool writable, struct store_file **out)
{
	return obj->ops->open(obj, writable, out);
}

int store_open_uncached(struct store_obj *obj, struct store_file **out)
{
	return obj->ops->open_uncached ? obj->ops->open_uncached(obj, out) :
					 store_open(obj, false, out);
}

int store_open_unbuffered(struct store_obj *obj, struct store_file **out)
{
	return obj->ops->open_unbuffered ? obj->ops->open_unbuffered(obj, out) : -EOPNOTSUPP;
}

int store_close(struct store_file *file)
{
	return file->ops->close(file);
}

int store_file_stat(struct store_file *file, struct attr *attr)
{
	return file->ops->file_stat(file, attr);
}

ssize_t store_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	size_t total = 0;

	while (total < size) {
		ssize_t done =
			file->ops->read(file, (char *)buffer + total, size - total, offset + total);

		if (done < 0)
			return done;
		if (!done)
			break;
		read_bytes += file->ops->is_stacked ? 0 : done;
		total += done;
	}
	return (ssize_t)total;
}

ssize_t store_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	size_t total = 0;

	while (total < size) {
		ssize_t done = file->ops->write(file, (const char *)buffer + total, size - total,
						offset + total);

		if (done <= 0 && total)
			break;
		if (done <= 0)
			return done ?: -EIO;
		write_bytes += file->ops->is_stacked ? 0 : done;
		total += done;
	}
	return (ssize_t)total;
}

int store_write_all(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	/* After a short write, the next one meets the error. */
	for (size_t total = 0; total < size;) {
		ssize_t done = store_write(file, (const char *)buffer + total, size - total,
					   offset + total);

		if (done < 0)
			return (int)done;
		total += done;
	}
	return 0;
}

int store_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	int err = size ? file->ops->write_quietly(file, buffer, size, offset) : 0;

	if (!err && !file->ops->is_stacked)
		write_bytes += size;
	return err;
}

int store_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length)
{
	return file->ops->allocate(file, mode, offset, length);
}

int64_t store_seek(struct store_file *file, uint64_t offset, int whence)
{
	return file->ops->seek(file, offset, whence);
}

int64_t store_extent(struct store_file *file, uint64_t offset, uint64_t end, bool *is_data)
{
	int64_t stop = store_seek(file, offset, SEEK_DATA);

	*is_data = stop == (int64_t)offset;
	if (*is_data)
		stop = store_seek(file, offset, SEEK_HOLE);
	if (stop < 0)
		return stop == -ENXIO ? (int64_t)end : stop;
	/* No progress means that the file has changed between the two calls. */
	return (int64_t)MIN(MAX((uint64_t)stop, offset + 1), end);
}

int store_fsync(struct store_file *file, bool data_only)
{
	return file->ops->fsync(file, data_only);
}

int store_order_writes(struct store_file *file, bool data_only)
{
	return file->ops->traits.keeps_order ? 0 : store_fsync(file, data_only);
}

int store_fd(struct store_file *file)
{
	return file->fd;
}

int store_barrier(struct store_obj *obj)
{
	return obj->ops->barrier ? obj->ops->barrier(obj) : 0;
}

int store_sync_dir(struct store_obj *dir)
{
	return dir->ops->sync_dir(dir);
}

int store_sync_all(struct store_obj *dir)
{
	return dir->ops->sync_all(dir);
}

void store_suspend_quotas(struct store_obj *obj)
{
	if (obj->ops->suspend_quotas)
		obj->ops->suspend_quotas(obj);
}

void store_resume_quotas(struct store_obj *obj)
{
	if (obj->ops->resume_quotas)
		obj->ops->resume_quotas(obj);
}

int store_allowance(struct store_obj *dir, struct store_obj *exempt, struct store_allowance *out)
{
	return dir->ops->allowance ? dir->ops->allowance(dir, exempt, out) : -EOPNOTSUPP;
}

bool store_can_set_btime(struct store_obj *obj)
{
	return obj->ops->can_set_btime && obj->ops->can_set_btime(obj);
}

int store_statfs(struct store_obj *dir, struct statvfs *st)
{
	return dir->ops->statfs(dir, st);
}

int store_lock(struct store_obj *root, int operation)
{
	return root->ops->lock ? root->ops->lock(root, operation) : -EOPNOTSUPP;
}

const char *store_address(struct store_obj *obj)
{
	return obj->ops->address ? obj->ops->address(obj) : "";
}
