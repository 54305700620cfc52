// SPDX-License-Identifier: Apache-2.0
#include "base/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "base/array.h"
#include "base/cleanup.h"

int mounts_device_at(const char *path, dev_t *device)
{
	struct statx stx;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, 0, &stx))
		return -errno;
	*device = makedev(stx.stx_dev_major, stx.stx_dev_minor);
	return 0;
}

/* mountinfo writes white space and backslashes in octal. */
static void unescape(char *path)
{
	char *out = path;

	for (const char *in = path; *in; out++) {
		if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
			*out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
			in += 4;
		} else {
			*out = *in++;
		}
	}
	*out = 0;
}

/* The mount point of a line of mountinfo, if the line is about @device. */
static char *match(char *line, dev_t device)
{
	char number[32], *fields[5];

	if (!strstr(line, " - " MOUNTS_TYPE " "))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strsep(&line, " ");
	snprintf(number, sizeof(number), "%u:%u", major(device), minor(device));
	if (!line || strcmp(fields[2], number) != 0)
		return NULL;
	unescape(fields[4]);
	return strdup(fields[4]);
}

int mounts_visit(dev_t device, int (*visit)(const char *path))
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	autofree char **paths = NULL;
	autofree char *line = NULL;
	size_t count = 0, size = 0;
	int err = 0;

	if (!table)
		return -errno;
	while (getline(&line, &size, table) > 0) {
		autofree char *path = match(line, device);
		char **slot = path ? array_push(&paths, &count) : NULL;

		if (slot)
			*slot = take(&path);
	}
	fclose(table);

	while (count--) {
		dev_t on_top = 0;

		/* Something else may be mounted over it. */
		if (!mounts_device_at(paths[count], &on_top) && on_top == device)
			err = visit(paths[count]) ?: err;
		free(paths[count]);
	}
	return err;
}

int mounts_detach(const char *path)
{
	char *argv[] = { "fusermount3", "-u", "-q", "-z", "--", (char *)path, NULL };
	int status, err;
	pid_t child;

	if (!umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW))
		return 0;
	if (errno != EPERM)
		return -errno;
	err = posix_spawnp(&child, argv[0], NULL, NULL, argv, environ);
	if (err)
		return -err;
	return waitpid(child, &status, 0) == child && !status ? 0 : -EPERM;
}
