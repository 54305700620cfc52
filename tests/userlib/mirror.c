// SPDX-License-Identifier: Apache-2.0
#define FUSE_USE_VERSION 317

#include "mirror.h"

#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <uthash.h>

#include "bpf/protocol.h"

struct mirror {
	struct fuse_session *session;
	pthread_t thread;
	uint64_t root, init_unique;
	char mountpoint[PATH_MAX];
};

struct node {
	uint64_t id;
	UT_hash_handle hh;
	char path[];
};

_Atomic uint64_t mirror_upcalls[FUSEBPF_MAX_OPCODE];
_Atomic uint64_t mirror_handle = 1;
uint32_t mirror_init_flags;

static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct node *nodes;

int mirror_learn(const char *path, struct stat *st)
{
	size_t size = strlen(path) + 1;
	struct node *node;
	uint64_t id;

	if (lstat(path, st))
		return -errno;
	id = st->st_ino;
	pthread_mutex_lock(&nodes_lock);
	HASH_FIND(hh, nodes, &id, sizeof(id), node);
	if (!node) {
		node = malloc(sizeof(*node) + size);
		if (!node)
			err(1, "malloc");
		node->id = id;
		memcpy(node->path, path, size);
		HASH_ADD(hh, nodes, id, sizeof(id), node);
	}
	pthread_mutex_unlock(&nodes_lock);
	return 0;
}

void mirror_reset(void)
{
	struct node *node, *next;

	HASH_ITER(hh, nodes, node, next) {
		HASH_DEL(nodes, node);
		free(node);
	}
	mirror_handle = 1;
	mirror_init_flags = 0;
}

/* Count the request, and return the path of its node. */
static const char *begin(fuse_req_t req, enum fuse_opcode opcode, fuse_ino_t ino)
{
	const struct mirror *mirror = fuse_req_userdata(req);
	uint64_t id = ino == FUSE_ROOT_ID ? mirror->root : ino;
	struct node *node;

	mirror_upcalls[opcode]++;
	if (id >= MIRROR_FIRST_POSTED)
		return "/proc/self/none";
	pthread_mutex_lock(&nodes_lock);
	HASH_FIND(hh, nodes, &id, sizeof(id), node);
	pthread_mutex_unlock(&nodes_lock);
	if (!node)
		errx(1, "the kernel asks about node %ju, which it was never given", (uintmax_t)id);
	return node->path;
}

static void op_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct fuse_entry_param entry = {};
	char path[PATH_MAX];
	int error;

	snprintf(path, sizeof(path), "%s/%s", begin(req, FUSE_LOOKUP, dir), name);
	error = mirror_learn(path, &entry.attr);
	entry.ino = entry.attr.st_ino;
	if (error)
		fuse_reply_err(req, -error);
	else
		fuse_reply_entry(req, &entry);
}

static void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct stat st;

	(void)info;
	if (lstat(begin(req, FUSE_GETATTR, ino), &st))
		fuse_reply_err(req, errno);
	else
		fuse_reply_attr(req, &st, 0);
}

static void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	char target[PATH_MAX] = {};

	if (readlink(begin(req, FUSE_READLINK, ino), target, sizeof(target) - 1) < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_readlink(req, target);
}

static void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	begin(req, FUSE_OPEN, ino);
	info->fh = mirror_handle;
	info->direct_io = 1;
	if ((info->flags & O_ACCMODE) != O_RDONLY || (info->flags & O_TRUNC))
		fuse_reply_err(req, EROFS);
	else
		fuse_reply_open(req, info);
}

static void op_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	int fd = open(begin(req, FUSE_READ, ino), O_RDONLY | O_CLOEXEC);
	struct fuse_bufvec source = FUSE_BUFVEC_INIT(size);

	(void)info;
	if (fd < 0) {
		fuse_reply_err(req, errno);
		return;
	}
	source.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
	source.buf[0].fd = fd;
	source.buf[0].pos = offset;
	fuse_reply_data(req, &source, FUSE_BUF_NO_SPLICE);
	close(fd);
}

static void op_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	(void)info;
	begin(req, FUSE_FLUSH, ino);
	fuse_reply_err(req, 0);
}

static void op_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	(void)info;
	begin(req, FUSE_RELEASE, ino);
	fuse_reply_err(req, 0);
}

static void op_flock(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info, int operation)
{
	(void)info;
	(void)operation;
	begin(req, FUSE_SETLK, ino);
	fuse_reply_err(req, 0);
}

static void reply_xattr(fuse_req_t req, const char *bytes, size_t size, ssize_t result)
{
	if (result < 0)
		fuse_reply_err(req, errno);
	else if (size)
		fuse_reply_buf(req, bytes, result);
	else
		fuse_reply_xattr(req, result);
}

static void op_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
	const char *path = begin(req, FUSE_GETXATTR, ino);
	char value[XATTR_SIZE_MAX];

	reply_xattr(req, value, size, lgetxattr(path, name, value, size));
}

static void op_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
	const char *path = begin(req, FUSE_LISTXATTR, ino);
	char list[XATTR_LIST_MAX];

	reply_xattr(req, list, size, llistxattr(path, list, size));
}

static const struct fuse_lowlevel_ops operations = {
	.lookup = op_lookup,
	.getattr = op_getattr,
	.readlink = op_readlink,
	.open = op_open,
	.read = op_read,
	.flush = op_flush,
	.release = op_release,
	.flock = op_flock,
	.getxattr = op_getxattr,
	.listxattr = op_listxattr,
};

static bool is_change(uint32_t opcode)
{
	switch (opcode) {
	case FUSE_CREATE:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_LINK:
	case FUSE_UNLINK:
	case FUSE_RMDIR:
	case FUSE_RENAME:
	case FUSE_RENAME2:
	case FUSE_WRITE:
	case FUSE_SETATTR:
		return true;
	default:
		return false;
	}
}

/* After libfuse's ENOSYS, the kernel would not offer some of these to BPF again. */
static ssize_t refuse_changes(int fd, void *buffer, size_t size)
{
	const struct fuse_in_header *header = buffer;
	ssize_t result;

	while ((result = read(fd, buffer, size)) > 0 && is_change(header->opcode)) {
		const struct fuse_out_header refusal = { sizeof(refusal), -EROFS, header->unique };

		if (write(fd, &refusal, sizeof(refusal)) < 0 && errno != ENOENT)
			return -1;
	}
	return result;
}

/* libfuse has no handler for MMAP, and answers ENOSYS. */
static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
	const struct fuse_in_header *header = buffer;
	ssize_t result = refuse_changes(fd, buffer, size);
	struct mirror *mirror = context;

	if (result > 0 && header->opcode == FUSE_INIT)
		mirror->init_unique = header->unique;
	if (result > 0 && header->opcode == OPCODE_MMAP)
		mirror_upcalls[OPCODE_MMAP]++;
	return result;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	const struct mirror *mirror = context;

	if (header->unique == mirror->init_unique)
		((struct fuse_init_out *)parts[1].iov_base)->flags2 |= mirror_init_flags;
	return writev(fd, parts, count);
}

static void *serve(void *session)
{
	fuse_session_loop(session);
	return NULL;
}

struct mirror *mirror_mount(const struct fusebpf *fb, const char *mountpoint, uint64_t root)
{
	static const struct fuse_custom_io io = { .read = read_request, .writev = write_reply };
	int fd = fusebpf_mount(fb, "mirrorfs", mountpoint, MS_NOSUID | MS_NODEV, "allow_other");
	char *argv[] = { "mirrorfs", NULL };
	struct fuse_args args = FUSE_ARGS_INIT(1, argv);
	struct mirror *mirror = calloc(1, sizeof(*mirror));
	struct statvfs usage;

	if (!mirror)
		err(1, "calloc");
	mirror->root = root;
	snprintf(mirror->mountpoint, sizeof(mirror->mountpoint), "%s", mountpoint);
	mirror->session = fuse_session_new(&args, &operations, sizeof(operations), mirror);
	fuse_opt_free_args(&args);
	if (fd < 0 || !mirror->session ||
	    fuse_session_custom_io(mirror->session, &io, sizeof(io), fd) ||
	    pthread_create(&mirror->thread, NULL, serve, mirror->session))
		errx(1, "cannot mount %s", mountpoint);
	/* This waits for the reply to INIT, before which the kernel runs no program. */
	if (statvfs(mountpoint, &usage))
		err(1, "%s", mountpoint);
	return mirror;
}

int mirror_fd(const struct mirror *mirror)
{
	return fuse_session_fd(mirror->session);
}

void mirror_unmount(struct mirror *mirror)
{
	/*
	 * Forcing aborts the connection, which ends the loop even if files are still open.
	 * EINVAL says that the test has unmounted it.
	 */
	if (umount2(mirror->mountpoint, MNT_FORCE | MNT_DETACH) && errno != EINVAL)
		err(1, "cannot unmount %s", mirror->mountpoint);
	pthread_join(mirror->thread, NULL);
	fuse_session_destroy(mirror->session);
	free(mirror);
}
