// SPDX-License-Identifier: Apache-2.0
/* The files in the cache's directory, which anybody may wipe. */
#include "cache/internal.h"

#include <bsd/sys/time.h>
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>

#include "base/array.h"
#include "base/path.h"

/* Asking whether enough memory is free reads several files, so it is not done for each. */
#define DROPS_PER_CHECK 32

/* A new directory takes over the descriptor's number, which others have too. */
static void recreate_dir(struct cache *cache)
{
	autoclose int fd = -1;
	struct stat st;

	guard(&cache->recreate_lock);
	if (fstat(cache->setup.dir_fd, &st) || st.st_nlink)
		return;
	fd = path_lock_private_dir(cache->setup.path);
	if (fd >= 0)
		dup3(fd, cache->setup.dir_fd, O_CLOEXEC);
}

static bool is_own_name(struct cache *cache, const char *name)
{
	char *end;
	uint64_t serial = strtoull(name, &end, 16);

	guard(&cache->lock);
	return !*end && serial > cache->setup.first_id && serial <= cache->serial;
}

void cache_remove_leftovers(struct cache *cache)
{
	DIR *dir = cache->setup.dir_fd < 0 ? NULL : opendir(cache->setup.path);

	if (!dir)
		return;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (!is_own_name(cache, entry->d_name))
			unlinkat(cache->setup.dir_fd, entry->d_name, 0);
	closedir(dir);
}

static int open_with(const struct content *content, int flags)
{
	int fd = openat(content->cache->setup.dir_fd, content->name.text, flags | O_CLOEXEC, 0600);

	return fd < 0 ? -errno : fd;
}

int files_open_for_writing(struct content *content)
{
	int fd;

	guard(&content->create_lock);
	/* Made only once: a file that was wiped must not come back with holes for its blocks. */
	if (content->created)
		return open_with(content, O_WRONLY);
	fd = open_with(content, O_WRONLY | O_CREAT | O_EXCL);
	if (fd == -ENOENT) {
		recreate_dir(content->cache);
		fd = open_with(content, O_WRONLY | O_CREAT | O_EXCL);
	}
	content->created = fd >= 0;
	return fd;
}

int files_open(const struct content *content)
{
	return open_with(content, O_RDONLY | O_NOATIME);
}

bool files_was_modified(const struct content *content)
{
	struct stat st;

	return fstatat(content->cache->setup.dir_fd, content->name.text, &st, 0) ||
	       timespeccmp(&st.st_ctim, &content->written, !=);
}

/* A write lease is given only on a file that has no other open. It ends with the descriptor. */
bool files_is_in_use(const struct content *content)
{
	autoclose int fd = files_open(content);

	/* Should the lease be broken meanwhile, this signal does nothing. */
	return fd >= 0 && !fcntl(fd, F_SETSIG, SIGURG) && fcntl(fd, F_SETLEASE, F_WRLCK) &&
	       errno == EAGAIN;
}

void files_queue_unlink(struct cache *cache, struct file_name name)
{
	struct file_name *slot = array_push(&cache->unlink_queue, &cache->unlink_count);

	if (slot)
		*slot = name;
	else
		unlinkat(cache->setup.dir_fd, name.text, 0);
}

void files_unlink_queued(struct cache *cache)
{
	autofree struct file_name *names = NULL;
	size_t count;

	pthread_mutex_lock(&cache->lock);
	names = take(&cache->unlink_queue);
	count = cache->unlink_count;
	cache->unlink_count = 0;
	pthread_mutex_unlock(&cache->lock);
	for (size_t i = 0; i < count; i++)
		unlinkat(cache->setup.dir_fd, names[i].text, 0);
}

void files_drop_pages(struct cache *cache, const struct file_name *names, size_t count,
		      bool (*is_enough)(void *context), void *context)
{
	for (size_t i = 0; i < count; i++) {
		autoclose int fd = -1;

		if (i % DROPS_PER_CHECK == 0 && is_enough(context))
			return;
		fd = openat(cache->setup.dir_fd, names[i].text, O_RDONLY | O_CLOEXEC);
		if (fd >= 0)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}
