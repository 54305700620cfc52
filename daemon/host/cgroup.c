// SPDX-License-Identifier: Apache-2.0
#include "host/cgroup.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/path.h"

#define FILEID_KERNFS 0xfe

static const char *root;
static int root_fd = -1;

int cgroup_open(const char *dir)
{
	autoclose int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statfs st;

	if (fd < 0 || fstatfs(fd, &st))
		return -errno;
	return st.f_type == CGROUP2_SUPER_MAGIC ? take_fd(&fd) : -ENOTDIR;
}

static void find_root(void)
{
	/* The second is where it is mounted beside v1. */
	static const char *const places[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };

	for (size_t i = 0; !root && i < ARRAY_SIZE(places); i++) {
		root_fd = cgroup_open(places[i]);
		if (root_fd >= 0)
			root = places[i];
	}
}

const char *cgroup_root(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_root);
	return root;
}

int cgroup_dir(const char *cgroup, char dir[PATH_MAX])
{
	char joined[PATH_MAX];

	if (!cgroup_root())
		return -EOPNOTSUPP;
	if (snprintf(joined, sizeof(joined), "%s%s", path_below(root, cgroup) ? "" : root,
		     cgroup) >= PATH_MAX)
		return -ENAMETOOLONG;
	if (!realpath(joined, dir))
		return -errno;
	return path_below(root, dir) ? 0 : -ENOTDIR;
}

int cgroup_own_dir(char dir[PATH_MAX])
{
	char text[2 * PATH_MAX] = "\n", *name;

	path_read("/proc/self/cgroup", text + 1, sizeof(text) - 1);
	name = strstr(text, "\n0::");
	if (!name)
		return -EOPNOTSUPP;
	name += strlen("\n0::");
	name[strcspn(name, "\n")] = 0;
	return cgroup_dir(name, dir);
}

int cgroup_write(const char *dir, const char *file, const char *text)
{
	autofree char *path = path_join(dir, file);
	autoclose int fd = path ? open(path, O_WRONLY | O_CLOEXEC) : -1;

	return fd < 0 || dprintf(fd, "%s\n", text) < 0 ? -errno : 0;
}

uint64_t cgroup_read_number(const char *dir, const char *file)
{
	autofree char *path = path_join(dir, file);
	char text[32];

	if (!path || path_read(path, text, sizeof(text)) <= 0 || !isdigit((unsigned char)*text))
		return UINT64_MAX;
	return strtoull(text, NULL, 10);
}

/* A cgroup's id is its file handle. */
int cgroup_name_of(uint64_t id, char name[PATH_MAX])
{
	autofree struct file_handle *handle = malloc(sizeof(*handle) + sizeof(id));
	char link[32], dir[PATH_MAX] = "";
	autoclose int fd = -1;
	const char *below;

	if (!handle)
		return -ENOMEM;
	if (!cgroup_root())
		return -EOPNOTSUPP;
	*handle = (struct file_handle){ sizeof(id), FILEID_KERNFS };
	memcpy(handle->f_handle, &id, sizeof(id));
	fd = open_by_handle_at(root_fd, handle, O_PATH | O_CLOEXEC);
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (fd < 0 || readlink(link, dir, sizeof(dir) - 1) < 0)
		return -errno;
	below = path_below(root, dir);
	if (!below)
		return -EXDEV;
	snprintf(name, PATH_MAX, "%s", *below ? below : "/");
	return 0;
}
