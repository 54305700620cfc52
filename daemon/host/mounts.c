// SPDX-License-Identifier: Apache-2.0
#include "host/mounts.h"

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

/* The first fields of a line of mountinfo, into which it points. */
struct row {
	uint64_t id;
	const char *device, *path;
	bool is_mapped, is_tenantfs;
};

static bool read_row(FILE *table, char **line, size_t *size, struct row *row)
{
	char *rest, *fields[6];

	if (getline(line, size, table) <= 0)
		return false;
	rest = *line;
	row->is_tenantfs = strstr(rest, " - " MOUNTS_TYPE " ");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strsep(&rest, " ");
	if (!rest)
		return false;
	unescape(fields[4]);
	row->id = strtoull(fields[0], NULL, 10);
	row->device = fields[2];
	row->path = fields[4];
	row->is_mapped = strstr(fields[5], ",idmapped");
	return true;
}

int mounts_visit(dev_t device, int (*visit)(const char *path))
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	autofree char **paths = NULL;
	autofree char *line = NULL;
	size_t count = 0, size = 0;
	char number[32];
	struct row row;
	int err = 0;

	if (!table)
		return -errno;
	snprintf(number, sizeof(number), "%u:%u", major(device), minor(device));
	while (read_row(table, &line, &size, &row)) {
		bool matches = row.is_tenantfs && !strcmp(row.device, number);
		autofree char *path = matches ? strdup(row.path) : NULL;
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

/* Unless something else is mounted over it. */
static int open_row(const struct row *row)
{
	struct statx stx;

	if (statx(AT_FDCWD, row->path, AT_STATX_DONT_SYNC, STATX_MNT_ID, &stx) ||
	    stx.stx_mnt_id != row->id)
		return -1;
	return open(row->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int mounts_open_unmapped(uint64_t mount_id)
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	autofree char *line = NULL;
	char device[32] = "";
	struct row row;
	size_t size = 0;
	int fd = -1;

	if (!table)
		return -1;
	while (!*device && read_row(table, &line, &size, &row))
		if (row.id == mount_id && row.is_mapped)
			snprintf(device, sizeof(device), "%s", row.device);
	if (*device && !fseek(table, 0, SEEK_SET))
		while (fd < 0 && read_row(table, &line, &size, &row))
			if (!row.is_mapped && !strcmp(row.device, device))
				fd = open_row(&row);
	fclose(table);
	return fd;
}

static int report_found(const char *path)
{
	(void)path;
	return 1;
}

bool mounts_contain(const char *path)
{
	struct statx stx;

	return !statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &stx) &&
	       mounts_visit(makedev(stx.stx_dev_major, stx.stx_dev_minor), report_found) > 0;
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
