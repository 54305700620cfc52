// SPDX-License-Identifier: Apache-2.0
#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"

char *path_join(const char *dir, const char *name)
{
	char *path;

	return asprintf(&path, "%s%s%s", dir, *dir && *name ? "/" : "", name) < 0 ? NULL : path;
}

char *path_absolute(const char *path)
{
	char cwd[PATH_MAX];

	if (*path == '/')
		return strdup(path);
	return getcwd(cwd, sizeof(cwd)) ? path_join(cwd, path) : NULL;
}

const char *path_below(const char *top, const char *path)
{
	size_t length = strlen(top);

	if (strncmp(top, path, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

ssize_t path_read(const char *path, char *text, size_t size)
{
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	text[length < 0 ? 0 : length] = 0;
	return length < 0 ? -errno : length;
}

int path_replace(int dir_fd, const char *name, const void *bytes, size_t size)
{
	char draft[NAME_MAX];
	autoclose int fd = -1;
	int err = 0;

	snprintf(draft, sizeof(draft), "%s.new", name);
	fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	/* That is what a short write means. */
	errno = fd < 0 ? errno : ENOSPC;
	if (fd < 0 || write(fd, bytes, size) != (ssize_t)size ||
	    renameat(dir_fd, draft, dir_fd, name)) {
		err = -errno;
		unlinkat(dir_fd, draft, 0);
	}
	return err;
}

int path_make_private_dir(const char *path)
{
	autofree char *copy = strdup(path);
	autoclose int fd = -1;
	struct stat st;

	if (!copy)
		return -ENOMEM;
	for (char *slash = copy; (slash = strchr(slash + 1, '/'));) {
		*slash = 0;
		mkdir(copy, 0755);
		*slash = '/';
	}
	if (mkdir(path, 0700) && errno != EEXIST)
		return -errno;
	fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st))
		return -errno;
	if (st.st_uid != geteuid())
		return -EPERM;
	if ((st.st_mode & 077) && fchmod(fd, 0700))
		return -errno;
	return 0;
}

int path_lock_private_dir(const char *path)
{
	autoclose int fd = -1;
	struct stat st;
	int err = path_make_private_dir(path);

	if (err)
		return err;
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) || fstat(fd, &st))
		return errno == EWOULDBLOCK || errno == ENOENT ? -EBUSY : -errno;
	/* The process that had it removes it before it unlocks it. */
	return st.st_nlink ? take_fd(&fd) : -EBUSY;
}

void path_remove_files(const char *path)
{
	DIR *dir = opendir(path);
	int fd;

	if (!dir)
		return;
	fd = dirfd(dir);
	for (const struct dirent *entry; fd >= 0 && (entry = readdir(dir));)
		unlinkat(fd, entry->d_name, 0);
	closedir(dir);
}

int path_of_sibling(const char *name, char path[PATH_MAX])
{
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - strlen(name) - 1);
	char *slash = length > 0 ? memrchr(path, '/', length) : NULL;

	if (!slash)
		return length < 0 ? -errno : -ENOENT;
	memcpy(slash + 1, name, strlen(name) + 1);
	return 0;
}
