// SPDX-License-Identifier: Apache-2.0
#include "host/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "base/array.h"
#include "base/cleanup.h"

#define UNMOUNT_MS 8000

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

/* Call @visit with each place where the mount @device can be reached, the latest first. */
static int visit_mount(dev_t device, int (*visit)(const char *path))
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
	       visit_mount(makedev(stx.stx_dev_major, stx.stx_dev_minor), report_found) > 0;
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

/* syncfs() sends the pages without waiting. The STATFS queues behind them. */
static int write_back(const char *path)
{
	autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statvfs st;

	/* A runtime may have unmounted it just now, and removed the mount point. */
	if (fd < 0 && errno == ENOENT)
		return 0;
	return fd < 0 || syncfs(fd) || fstatvfs(fd, &st) ? -errno : 0;
}

static int write_back_and_detach(const char *path)
{
	int err = write_back(path);

	return mounts_detach(path) ?: err;
}

static int visit_all(const dev_t *devices, size_t count, int (*visit)(const char *path))
{
	int err = 0;

	while (count--)
		err = visit_mount(devices[count], visit) ?: err;
	return err;
}

int mounts_write_back(const dev_t *devices, size_t count, struct error *error)
{
	int err = visit_all(devices, count, write_back);

	return err ? error_errno(error, err, "cannot write back the pages of a mount") : 0;
}

/*
 * In a child without descriptors. Waiting for a request cannot be interrupted, and a daemon that
 * waited for its own would never close the connection, which is what ends the wait.
 */
int mounts_unmount_all(const dev_t *devices, size_t count, struct error *error)
{
	struct pollfd ended = { .events = POLLIN };
	int ends[2], status = 0;
	pid_t child;

	if (!count)
		return 0;
	if (pipe2(ends, O_CLOEXEC))
		return error_errno(error, -errno, "cannot unmount");
	child = fork();
	if (!child) {
		for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
			dup2(ends[1], fd);
		closefrom(STDERR_FILENO + 1);
		_exit(-visit_all(devices, count, write_back_and_detach));
	}
	status = child < 0 ? errno : ETIMEDOUT;
	close(ends[1]);
	ended.fd = ends[0];
	if (child > 0 && poll(&ended, 1, UNMOUNT_MS) == 1 && waitpid(child, &status, 0) == child)
		status = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	close(ends[0]);
	if (status)
		return error_errno(error, -status, "cannot write back and unmount every mount");
	return 0;
}
