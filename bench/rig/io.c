// SPDX-License-Identifier: Apache-2.0
#include "io.h"

#include <cephfs/libcephfs.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define CEPH_PREFIX "ceph@"

static struct ceph_mount_info *ceph;

/* libcephfs returns the error, and a system call -1. */
static long checked(long result, const char *what)
{
	if (result < 0 && ceph)
		errno = (int)-result;
	if (result < 0)
		err(1, "%s", what);
	return result;
}

void io_start(const char *root)
{
	if (strncmp(root, CEPH_PREFIX, strlen(CEPH_PREFIX)) != 0) {
		checked(chdir(root), root);
		return;
	}
	if (ceph_create(&ceph, NULL))
		errx(1, "cannot make a Ceph client");
	checked(ceph_conf_read_file(ceph, NULL), "Ceph's configuration");
	checked(ceph_mount(ceph, root + strlen(CEPH_PREFIX)), root);
}

void io_stop(void)
{
	if (ceph)
		ceph_shutdown(ceph);
}

int io_open(const char *name, int flags)
{
	return (int)checked(ceph ? ceph_open(ceph, name, flags, 0644) : open(name, flags, 0644),
			    name);
}

void io_read(int fd, void *buffer, size_t size, uint64_t offset)
{
	long done = ceph ? ceph_read(ceph, fd, buffer, (int64_t)size, (int64_t)offset) :
			   pread(fd, buffer, size, (off_t)offset);

	if ((size_t)checked(done, "read") != size)
		errx(1, "read %ld bytes of %zu", done, size);
}

void io_write(int fd, const void *buffer, size_t size, uint64_t offset)
{
	long done = ceph ? ceph_write(ceph, fd, buffer, (int64_t)size, (int64_t)offset) :
			   pwrite(fd, buffer, size, (off_t)offset);

	if ((size_t)checked(done, "write") != size)
		errx(1, "wrote %ld bytes of %zu", done, size);
}

char *io_map(int fd, size_t size, int protection)
{
	char *map;

	if (ceph)
		errx(1, "libcephfs cannot map a file");
	map = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED)
		err(1, "mmap");
	return map;
}

void io_sync(int fd)
{
	checked(ceph ? ceph_fsync(ceph, fd, 0) : fsync(fd), "fsync");
}

void io_close(int fd)
{
	checked(ceph ? ceph_close(ceph, fd) : close(fd), "close");
}

void io_mkdir(const char *name)
{
	checked(ceph ? ceph_mkdir(ceph, name, 0755) : mkdir(name, 0755), name);
}

uint64_t io_size(const char *name)
{
	struct ceph_statx stx;
	struct stat st;

	checked(ceph ? ceph_statx(ceph, name, &stx, CEPH_STATX_SIZE, 0) : stat(name, &st), name);
	return ceph ? stx.stx_size : (uint64_t)st.st_size;
}

void io_access(const char *name)
{
	struct ceph_statx st;

	checked(ceph ? ceph_statx(ceph, name, &st, CEPH_STATX_MODE, 0) : access(name, R_OK), name);
}

void io_chmod(const char *name, mode_t mode)
{
	checked(ceph ? ceph_chmod(ceph, name, mode) : chmod(name, mode), name);
}

void io_unlink(const char *name)
{
	checked(ceph ? ceph_unlink(ceph, name) : unlink(name), name);
}
