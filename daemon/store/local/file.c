// SPDX-License-Identifier: Apache-2.0
/* The contents of local files, and their locks. */
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "host/root_reserve.h"
#include "store/local/internal.h"

struct local_file {
	struct store_file base;
	uint64_t dev;
};

static struct local_file *local_file_of(struct store_file *file)
{
	return container_of(file, struct local_file, base);
}

int local_file_new(const struct store_ops *ops, int fd, uint64_t dev, struct store_file **out)
{
	struct local_file *file = malloc(sizeof(*file));

	if (!file) {
		close(fd);
		return -ENOMEM;
	}
	*file = (struct local_file){ { ops, fd }, dev };
	*out = &file->base;
	return 0;
}

int local_close(struct store_file *file)
{
	int err = result(close(file->fd));

	free(local_file_of(file));
	return err;
}

ssize_t local_read(struct store_file *file, void *buffer, size_t size, uint64_t offset)
{
	return size_result(pread(file->fd, buffer, size, (off_t)offset));
}

ssize_t local_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	without_root_reserve_if(root_reserve_is_near(file->fd, local_file_of(file)->dev, size));
	return size_result(pwrite(file->fd, buffer, size, (off_t)offset));
}

/* As memcpy(), but by way of the kernel, so that a fault in @to is an error and not a signal. */
static int copy_through_pipe(char *to, const char *from, size_t size)
{
	autoclose int reader = -1, writer = -1;
	int ends[2];

	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC))
		return -errno;
	reader = ends[0];
	writer = ends[1];
	for (size_t at = 0; at < size;) {
		ssize_t piece = write(writer, from + at, size - at);

		if (piece < 0)
			return -errno;
		/* A fault does not tell its cause, and this is the usual one. */
		if (read(reader, to + at, piece) != piece)
			return -ENOSPC;
		at += piece;
	}
	return 0;
}

/* Only a write through a mapping keeps the set-id bits and capabilities. */
int local_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset)
{
	size_t skip = offset % getpagesize();
	char *pages = mmap(NULL, skip + size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd,
			   (off_t)(offset - skip));
	int err;

	if (pages == MAP_FAILED)
		return -errno;
	without_root_reserve();
	err = copy_through_pipe(pages + skip, buffer, size);
	munmap(pages, skip + size);
	return err;
}

int local_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length)
{
	without_root_reserve();
	return result(fallocate(file->fd, mode, (off_t)offset, (off_t)length));
}

int64_t local_seek(struct store_file *file, uint64_t offset, int whence)
{
	return size_result(lseek(file->fd, (off_t)offset, whence));
}

int local_fsync(struct store_file *file, bool data_only)
{
	return result(data_only ? fdatasync(file->fd) : fsync(file->fd));
}

static ssize_t write_at_end(struct store_file *file, const void *buffer, size_t size,
			    uint64_t offset)
{
	const struct iovec bytes = { (void *)buffer, size };

	(void)offset;
	without_root_reserve();
	return size_result(pwritev2(file->fd, &bytes, 1, -1, RWF_APPEND));
}

/* By way of store_write(), which counts the bytes. */
ssize_t local_append(int fd, const void *buffer, size_t size)
{
	static const struct store_ops appending = { .write = write_at_end };

	return store_write(&(struct store_file){ .ops = &appending, .fd = fd }, buffer, size, 0);
}

int local_locker_open(struct store_locker *locker, const char *path)
{
	(void)path;
	/* Linux wants a writable file for a write lock on a range. */
	if (!locker->is_flock && !store_open(locker->obj, true, &locker->file))
		return 0;
	return store_open(locker->obj, false, &locker->file);
}

void local_locker_close(struct store_locker *locker)
{
	close(locker->fd);
}

/* Ranges are locks of an open file description, since a process's own would have one owner. */
int local_locker_set(struct store_locker *locker, struct flock lock)
{
	if (locker->is_flock)
		return result(flock(store_locker_fd(locker), flock_operation(lock.l_type)));
	lock.l_pid = 0;
	return result(fcntl(store_locker_fd(locker), F_OFD_SETLK, &lock));
}

int local_locker_test(struct store_locker *locker, struct flock *lock)
{
	lock->l_pid = 0;
	return result(fcntl(store_locker_fd(locker), F_OFD_GETLK, lock));
}
