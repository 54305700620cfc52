// SPDX-License-Identifier: Apache-2.0
#include "scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>

#include "check.h"

static char path[PATH_MAX];
static int home;

int scratch_enter(void **state)
{
	(void)state;
	snprintf(path, sizeof(path), "%s/tenantfs-unit-XXXXXX",
		 getenv("TENANTFS_SCRATCH") ?: "/var/tmp");
	home = open(".", O_PATH | O_CLOEXEC);
	return home < 0 || !mkdtemp(path) || chdir(path);
}

int scratch_leave(void **state)
{
	(void)state;
	scratch_empty(path);
	return rmdir(path) || fchdir(home) || close(home);
}

void scratch_write(const char *name, const void *bytes, size_t size)
{
	autoclose int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	check_int(name, fd < 0 ? -errno : write(fd, bytes, size), size);
}

static int remove_below(const char *name, const struct stat *st, int type, struct FTW *walk)
{
	(void)st;
	(void)type;
	return walk->level ? remove(name) : 0;
}

void scratch_empty(const char *dir)
{
	assert_ok(nftw(dir, remove_below, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT));
}

struct scratch_usage scratch_usage(const char *dir)
{
	struct scratch_usage usage = { 0 };
	char pattern[PATH_MAX];
	struct stat st;
	glob_t found;
	int err;

	snprintf(pattern, sizeof(pattern), "%s/*", dir);
	err = glob(pattern, GLOB_ERR, NULL, &found);
	assert_true(!err || err == GLOB_NOMATCH);
	for (; usage.names < found.gl_pathc; usage.names++)
		usage.bytes += lstat(found.gl_pathv[usage.names], &st) ? 0 : st.st_size;
	globfree(&found);
	return usage;
}

size_t scratch_open_fds(void)
{
	return scratch_usage("/proc/self/fd").names;
}
