// SPDX-License-Identifier: Apache-2.0
/*
 * memfs: a copy of a directory in memory, on libfuse's low-level API.
 *
 * usage: memfs SOURCE MOUNTPOINT [-o OPTIONS]
 *
 * Files, directories and links can be made, changed and deleted; the changes end with the mount.
 * SOURCE is never written, and must not change meanwhile. "getfattr -n memfs.requests MOUNTPOINT"
 * tells how many requests this process has answered.
 *
 * The lines under FAST_PATH let BPF answer for what was loaded, and posting.c lets it take changes:
 *
 *	cc memfs.c tree.c -o memfs $(pkg-config --cflags --libs fuse3)
 *	cc *.c -o memfs-fast -DFAST_PATH $(pkg-config --cflags --libs fuse3 fusebpf)
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#ifdef FAST_PATH
#include <poll.h>
#include <sys/mount.h>
#endif

#include "posting.h"
#include "tree.h"

#define COUNTER "memfs.requests"

static unsigned long requests;

static struct timespec now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return time;
}

/* With no @ino, the kernel remembers that the name is missing. */
static struct fuse_entry_param reply_for(fuse_ino_t ino)
{
	struct fuse_entry_param reply = { ino, .attr_timeout = TIMEOUT, .entry_timeout = TIMEOUT };

	if (ino)
		reply.attr = nodes[ino]->attr;
	return reply;
}

static void op_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct fuse_entry_param reply = reply_for(tree_find(dir, name));

	fuse_reply_entry(req, &reply);
}

static void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	(void)file;
	fuse_reply_attr(req, &nodes[ino]->attr, TIMEOUT);
}

/* Each change has these steps: revoke, change, grant, and only then reply. */
static int set_attr(fuse_ino_t ino, const struct stat *wanted, int which)
{
	int error;

	posting_revoke(ino);
	error = tree_setattr(ino, wanted, which, now());
	posting_grant(ino);
	return error;
}

static void op_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int which,
		       struct fuse_file_info *file)
{
	int error = set_attr(ino, wanted, which);

	if (error)
		fuse_reply_err(req, error);
	else
		op_getattr(req, ino, file);
}

static void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	fuse_reply_readlink(req, nodes[ino]->bytes);
}

/* The handle is always 0: reads and writes need nothing but the node. */
static void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	int error =
		file->flags & O_TRUNC ? set_attr(ino, &(struct stat){ 0 }, FUSE_SET_ATTR_SIZE) : 0;

	file->keep_cache = 1;
	if (error)
		fuse_reply_err(req, error);
	else
		fuse_reply_open(req, file);
}

static void op_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	const struct node *node = nodes[ino];

	(void)file;
	if (offset >= node->attr.st_size)
		fuse_reply_buf(req, NULL, 0);
	else
		fuse_reply_buf(req, node->bytes + offset,
			       MIN((off_t)size, node->attr.st_size - offset));
}

static void op_write(fuse_req_t req, fuse_ino_t ino, const char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	int error;

	(void)file;
	posting_revoke(ino);
	error = tree_write(ino, bytes, size, offset, now());
	posting_grant(ino);
	if (error)
		fuse_reply_err(req, error);
	else
		fuse_reply_write(req, size);
}

/* Here and below, the kernel has checked which names exist, and their types. */
static struct fuse_entry_param make(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
				    const char *target)
{
	const struct fuse_ctx *caller = fuse_req_ctx(req);
	struct stat attr = { .st_mode = mode, .st_uid = caller->uid, .st_gid = caller->gid };

	attr.st_ino = tree_reserve_ids(1);
	posting_revoke(dir);
	tree_make(dir, name, &attr, target, now());
	posting_grant_name(dir, name);
	return reply_for(attr.st_ino);
}

static void op_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	struct fuse_entry_param reply = make(req, dir, name, mode, NULL);

	fuse_reply_create(req, &reply, file);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
	struct fuse_entry_param reply = make(req, dir, name, S_IFDIR | mode, NULL);

	fuse_reply_entry(req, &reply);
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
	struct fuse_entry_param reply = make(req, dir, name, S_IFLNK | 0777, target);

	fuse_reply_entry(req, &reply);
}

static void op_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t dir, const char *name)
{
	posting_revoke(dir);
	posting_revoke(ino);
	tree_link(dir, name, ino, now());
	posting_grant_name(dir, name);
	op_lookup(req, dir, name);
}

/* Revoke a directory and what its name leads to, which is returned. */
static fuse_ino_t revoke_name(fuse_ino_t dir, const char *name)
{
	fuse_ino_t ino;

	posting_revoke(dir);
	ino = tree_find(dir, name);
	posting_revoke(ino);
	return ino;
}

static bool has_children(fuse_ino_t ino)
{
	return ino && nodes[ino]->count > DOTS;
}

/* UNLINK and RMDIR */
static void op_remove(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	fuse_ino_t ino = revoke_name(dir, name);
	int error = has_children(ino) ? ENOTEMPTY : 0;

	if (!error) {
		tree_remove(dir, name, now());
		posting_grant(ino);
	}
	posting_grant_name(dir, name);
	fuse_reply_err(req, error);
}

static void op_rename(fuse_req_t req, fuse_ino_t dir, const char *name, fuse_ino_t new_dir,
		      const char *new_name, unsigned int flags)
{
	fuse_ino_t ino = revoke_name(dir, name), replaced = revoke_name(new_dir, new_name);
	int error = 0;

	if (flags & ~RENAME_NOREPLACE)
		error = EINVAL;
	else if (S_ISDIR(nodes[ino]->attr.st_mode) && new_dir != dir)
		error = EXDEV; /* so mv copies it, and no ".." ever changes */
	else if (has_children(replaced))
		error = ENOTEMPTY;
	if (!error) {
		tree_rename(dir, name, new_dir, new_name, now());
		posting_grant(replaced);
	}
	posting_grant_name(dir, name);
	posting_grant_name(new_dir, new_name);
	fuse_reply_err(req, error);
}

static void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		       struct fuse_file_info *file)
{
	const struct node *dir = nodes[ino];
	char *reply = checked(malloc(size));
	size_t used = 0;

	(void)file;
	for (size_t i = 0; i < dir->count; i++) {
		const struct entry *entry = &dir->entries[i];
		size_t length;

		if (entry->offset <= (uint64_t)offset)
			continue;
		length = fuse_add_direntry(req, reply + used, size - used, entry->name,
					   &nodes[entry->ino]->attr, entry->offset);
		if (length > size - used)
			break;
		used += length;
	}
	fuse_reply_buf(req, reply, used);
	free(reply);
}

static void reply_xattr(fuse_req_t req, const char *value, size_t room)
{
	if (!room)
		fuse_reply_xattr(req, strlen(value));
	else if (room < strlen(value))
		fuse_reply_err(req, ERANGE);
	else
		fuse_reply_buf(req, value, strlen(value));
}

/* Nodes have no xattrs. Asking for the counter does not count. */
static void op_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
	char value[32];

	if (ino != FUSE_ROOT_ID || strcmp(name, COUNTER) != 0) {
		fuse_reply_err(req, ENODATA);
		return;
	}
	snprintf(value, sizeof(value), "%lu", --requests);
	reply_xattr(req, value, size);
}

static void op_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
	(void)ino;
	reply_xattr(req, "", size);
}

static const struct fuse_lowlevel_ops operations = {
	.lookup = op_lookup,
	.getattr = op_getattr,
	.setattr = op_setattr,
	.readlink = op_readlink,
	.open = op_open,
	.read = op_read,
	.write = op_write,
	.create = op_create,
	.mkdir = op_mkdir,
	.symlink = op_symlink,
	.link = op_link,
	.unlink = op_remove,
	.rmdir = op_remove,
	.rename = op_rename,
	.readdir = op_readdir,
	.getxattr = op_getxattr,
	.listxattr = op_listxattr,
};

/* As fuse_session_loop(), but it counts the requests that take a reply. */
static int serve(struct fuse_session *session)
{
	struct fuse_buf request = {};
	uint32_t opcode;
	int size = 0;

	while (!fuse_session_exited(session)) {
		size = fuse_session_receive_buf(session, &request);
		if (size == -EINTR)
			continue;
		if (size <= 0)
			break;
		opcode = ((struct fuse_in_header *)request.mem)->opcode;
		if (opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET)
			requests++;
		posting_apply();
		fuse_session_process_buf(session, &request);
	}
	free(request.mem);
	return size == -EINTR ? 0 : MIN(size, 0);
}

static int mount_and_serve(struct fuse_session *session, const char *mountpoint,
			   const char *options)
{
	char target[32] = "";
	int error;

	(void)options;
#ifdef FAST_PATH
	struct fusebpf_options sizes =
		fusebpf_default_options(TIMEOUT, FUSEBPF_NO_OPENDIR | FUSEBPF_NO_IOCTL);

	error = fusebpf_new(&sizes, &fb);
	tree_publish();
	/* libfuse cannot mount with the module, but takes over a mount that is named in this way. */
	int fd = fb ? fusebpf_mount(fb, "memfs", mountpoint, MS_NOSUID | MS_NODEV, options) : -1;

	if (fd >= 0)
		snprintf(target, sizeof(target), "/dev/fd/%d", fd);
#endif
	if (fuse_set_signal_handlers(session) ||
	    fuse_session_mount(session, *target ? target : mountpoint))
		exit(1);
#ifdef FAST_PATH
	if (error || (error = fusebpf_attach(fb, fuse_session_fd(session), FUSE_ROOT_ID, &conn)))
		warnx("no fast path: %s", strerror(-error));
	fusebpf_enable(conn);
#endif
	posting_start();
	error = serve(session);
	posting_stop();
#ifdef FAST_PATH
	fusebpf_detach(conn);
	fusebpf_free(fb);
	/* Unless it has been unmounted, and the place may be another's by now. */
	if (fd >= 0 && !poll(&(struct pollfd){ .fd = fd }, 1, 0))
		umount2(mountpoint, MNT_DETACH);
#endif
	fuse_session_unmount(session);
	fuse_remove_signal_handlers(session);
	return error;
}

int main(int argc, char **argv)
{
	struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
	struct fuse_session *session;
	char *source;
	int error;

	if ((argc != 3 && (argc != 5 || strcmp(argv[3], "-o") != 0)) || argv[1][0] == '-' ||
	    argv[2][0] == '-') {
		puts("usage: memfs SOURCE MOUNTPOINT [-o OPTIONS]\n"
		     "example: memfs /usr/share/doc /mnt -o allow_other");
		return argc == 2 && !strcmp(argv[1], "--help") ? 0 : 2;
	}
	source = realpath(argv[1], NULL);
	if (!source)
		err(1, "%s", argv[1]);
	tree_load(source);
	if (!S_ISDIR(nodes[FUSE_ROOT_ID]->attr.st_mode))
		errx(1, "%s is not a directory", argv[1]);

	/* The kernel checks permissions, so it does not matter who answers a request. */
	error = fuse_opt_add_arg(&args, argv[0]) ||
		fuse_opt_add_arg(&args, "-odefault_permissions");
	for (int i = 3; i < argc && !error; i++)
		error = fuse_opt_add_arg(&args, argv[i]);
	session = error ? NULL : fuse_session_new(&args, &operations, sizeof(operations), NULL);
	fuse_opt_free_args(&args);
	if (!session)
		return 1;
	error = mount_and_serve(session, argv[2], argc > 4 ? argv[4] : "");
	fuse_session_destroy(session);
	return error ? 1 : 0;
}
