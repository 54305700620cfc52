// SPDX-License-Identifier: Apache-2.0
/* Publications that most filesystems would otherwise put together from the same smaller ones. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fusebpf.h"
#include "sized.h"

/* The caller's elements may be larger than ours. */
static bool is_dot_or_dotdot(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

/* A name without a node would be answered as missing, and an offset of 0 would start over. */
static bool listing_is_valid(const struct fusebpf_dirent *dirents, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct fusebpf_dirent *dirent = dirent_at(dirents, i);

		if (dirent->size != dirents->size || !is_understood(dirent) || !*dirent->name ||
		    !dirent->next || (!dirent->node && !is_dot_or_dotdot(dirent->name)))
			return false;
	}
	return true;
}

static int publish_names(struct fusebpf *fb, uint64_t dir, const struct fusebpf_dirent *dirents,
			 size_t count)
{
	struct fusebpf_name *names = calloc(count + 1, sizeof(*names));
	size_t used = 0;
	int err;

	if (!names)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		const struct fusebpf_dirent *dirent = dirent_at(dirents, i);

		if (!is_dot_or_dotdot(dirent->name))
			names[used++] = (struct fusebpf_name){ dirent->name, dirent->node };
	}
	err = fusebpf_publish_dir(fb, dir, names, used);
	free(names);
	return err;
}

int fusebpf_publish_listing(struct fusebpf *fb, uint64_t dir, const struct fusebpf_dirent *dirents,
			    size_t count)
{
	uint64_t offset = 0;
	int err;

	if (!listing_is_valid(dirents, count))
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	err = publish_names(fb, dir, dirents, count);
	for (size_t i = 0; i < count && !err; i++) {
		err = fusebpf_publish_dirent(fb, dir, offset, dirent_at(dirents, i));
		/* The daemon lists a name that is too long, and BPF goes on after it. */
		if (err == -E2BIG)
			err = 0;
		offset = dirent_at(dirents, i)->next;
	}
	return err ?: fusebpf_publish_dirent(fb, dir, offset, NULL);
}

static int publish_target(struct fusebpf *fb, struct fusebpf_data_id id, int dir_fd,
			  const char *path)
{
	char target[FUSEBPF_INLINE_MAX + 1];
	ssize_t size = readlinkat(dir_fd, path, target, sizeof(target));

	return size < 0 ? -errno : fusebpf_publish_bytes(fb, id, target, size);
}

static int publish_inline(struct fusebpf *fb, struct fusebpf_data_id id, int fd, size_t size)
{
	char bytes[FUSEBPF_INLINE_MAX];
	ssize_t got = pread(fd, bytes, size, 0);

	if (got < 0)
		return -errno;
	return (size_t)got == size ? fusebpf_publish_bytes(fb, id, bytes, size) : -EIO;
}

int fusebpf_publish_path(struct fusebpf *fb, struct fusebpf_data_id id, int dir_fd,
			 const char *path)
{
	struct stat st;
	int fd, err;

	if (!fb)
		return -EOPNOTSUPP;
	/* Look first: opening a FIFO would wait, and opening a device may do anything. */
	if (fstatat(dir_fd, path, &st, AT_SYMLINK_NOFOLLOW))
		return -errno;
	if (S_ISLNK(st.st_mode))
		return publish_target(fb, id, dir_fd, path);
	if (!S_ISREG(st.st_mode))
		return -EINVAL;
	fd = openat(dir_fd, path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	err = st.st_size <= FUSEBPF_INLINE_MAX ? publish_inline(fb, id, fd, st.st_size) : -E2BIG;
	if (err == -E2BIG)
		err = fusebpf_publish_file(fb, id, fd, 0, UINT64_MAX);
	close(fd);
	return err;
}
