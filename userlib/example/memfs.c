// SPDX-License-Identifier: Apache-2.0
/*
 * memfs: a copy of a directory in memory, on libfuse's low-level API.
 *
 * usage: memfs SOURCE MOUNTPOINT [-o OPTIONS]
 *
 * Files can be created, changed and deleted; the changes end with the mount. SOURCE is never
 * written, and must not change meanwhile. "getfattr -n memfs.requests MOUNTPOINT" tells how many
 * requests this process has answered.
 *
 * The lines under FAST_PATH are all that libfusebpf takes:
 *
 *	cc memfs.c -o memfs $(pkg-config --cflags --libs fuse3)
 *	cc memfs.c -o memfs-fast -DFAST_PATH $(pkg-config --cflags --libs fuse3 fusebpf)
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define FUSE_USE_VERSION 35

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

/* Every change comes through the kernel, so it may keep what it is told. */
#define TIMEOUT 86400
#define FILE_SIZE_MAX (1 << 30)
#define COUNTER "memfs.requests"

struct entry {
	char *name;
	fuse_ino_t ino; /* 0 once it is deleted, so that the others keep their offsets */
};

struct node {
	struct stat attr;
	char *source; /* the path that it was loaded from, or NULL */
	char *bytes; /* of a file or a link */
	struct entry *entries; /* of a directory */
	size_t count;
};

/* By id. None is ever freed, so an id stays valid whether or not we saw its lookup. */
static struct node **nodes;
static fuse_ino_t last_ino;
static unsigned long requests;

static void *checked(void *memory)
{
	if (!memory)
		errx(1, "out of memory");
	return memory;
}

#ifdef FAST_PATH
#include <fusebpf.h>
#include <poll.h>
#include <sys/mount.h>

/* Both stay NULL where there is no fast path, and the calls on them then do nothing. */
static struct fusebpf *fb;
static struct fusebpf_conn *conn;

static void publish(fuse_ino_t ino, const struct node *node)
{
	struct fusebpf_node facts = { sizeof(facts), .attr = node->attr, .data.object = ino,
				      .flags = FUSEBPF_OPEN };
	struct fusebpf_dirent *list = checked(calloc(node->count + 1, sizeof(*list)));

	for (size_t i = 0; i < node->count; i++)
		list[i] = fusebpf_make_dirent(node->entries[i].name, node->entries[i].ino,
					      &nodes[node->entries[i].ino]->attr, i + 1);
	/* An error costs only round trips. */
	fusebpf_publish_node(fb, ino, &facts);
	if (S_ISDIR(node->attr.st_mode))
		fusebpf_publish_listing(fb, ino, list, node->count);
	else
		fusebpf_publish_path(fb, facts.data, AT_FDCWD, node->source);
	free(list);
}
#endif

/* Every change to a node's attributes starts here, ... */
static struct node *change_attr(fuse_ino_t ino)
{
#ifdef FAST_PATH
	/* Withdrawals have limited room, and a file that was created here is not published. */
	if (nodes[ino]->source)
		fusebpf_withdraw_node(conn, ino, FUSEBPF_ATTR);
#endif
	clock_gettime(CLOCK_REALTIME, &nodes[ino]->attr.st_ctim);
	return nodes[ino];
}

/* ... every change to a file's bytes or a directory's listing here, ... */
static struct node *change_data(fuse_ino_t ino)
{
	struct node *node = change_attr(ino);

#ifdef FAST_PATH
	if (node->source)
		fusebpf_withdraw_node(conn, ino, FUSEBPF_DATA);
#endif
	node->attr.st_mtim = node->attr.st_ctim;
	return node;
}

/* ... and every change to what a name stands for here. The directory's other names stay fast. */
static struct node *change_name(fuse_ino_t dir, const char *name)
{
#ifdef FAST_PATH
	fusebpf_withdraw_name(conn, dir, name);
#endif
	(void)name;
	return change_data(dir);
}

static fuse_ino_t node_add(const struct stat *attr)
{
	struct node *node = checked(calloc(1, sizeof(*node)));

	node->attr = *attr;
	node->attr.st_ino = ++last_ino;
	nodes = checked(reallocarray(nodes, last_ino + 1, sizeof(struct node *)));
	nodes[last_ino] = node;
	return last_ino;
}

static void entry_add(struct node *dir, const char *name, fuse_ino_t ino)
{
	dir->entries = checked(reallocarray(dir->entries, dir->count + 1, sizeof(*dir->entries)));
	dir->entries[dir->count++] = (struct entry){ checked(strdup(name)), ino };
}

static struct entry *entry_find(const struct node *dir, const char *name)
{
	for (size_t i = 0; i < dir->count; i++)
		if (dir->entries[i].ino && !strcmp(dir->entries[i].name, name))
			return &dir->entries[i];
	return NULL;
}

/* Returns 0 or an errno value. */
static int resize(struct node *file, size_t size)
{
	size_t old_size = file->attr.st_size;
	char *bytes;

	if (size > FILE_SIZE_MAX)
		return EFBIG;
	bytes = realloc(file->bytes, size + 1);
	if (!bytes)
		return ENOSPC;
	if (size > old_size)
		memset(bytes + old_size, 0, size - old_size);
	file->bytes = bytes;
	file->attr.st_size = size;
	file->attr.st_blocks = howmany(size, 512);
	return 0;
}

static void load_bytes(struct node *node)
{
	ssize_t size = node->attr.st_size, got;

	if (size > FILE_SIZE_MAX)
		errx(1, "%s is larger than %d bytes", node->source, FILE_SIZE_MAX);
	node->bytes = checked(calloc(1, size + 1));
	if (S_ISLNK(node->attr.st_mode)) {
		got = readlink(node->source, node->bytes, size);
	} else {
		int fd = open(node->source, O_RDONLY);

		got = fd < 0 ? -1 : read(fd, node->bytes, size);
		if (fd >= 0)
			close(fd);
	}
	if (got < 0)
		err(1, "%s", node->source);
	if (got != size)
		errx(1, "%s is shorter than its size", node->source);
}

/* The new node keeps @path. */
static fuse_ino_t load(char *path, fuse_ino_t parent)
{
	struct dirent **names;
	struct stat attr;
	fuse_ino_t ino;
	int count;

	if (lstat(path, &attr))
		err(1, "%s", path);
	ino = node_add(&attr);
	nodes[ino]->source = path;
	if (S_ISREG(attr.st_mode) || S_ISLNK(attr.st_mode))
		load_bytes(nodes[ino]);
	if (!S_ISDIR(attr.st_mode)) {
		/* Each name of a hard link becomes a file of its own. */
		nodes[ino]->attr.st_nlink = 1;
		return ino;
	}

	count = scandir(path, &names, NULL, alphasort);
	if (count < 0)
		err(1, "%s", path);
	for (int i = 0; i < count; i++) {
		const char *name = names[i]->d_name;
		fuse_ino_t child = !strcmp(name, ".") ? ino : !strcmp(name, "..") ? parent : 0;
		char *below;

		if (!child) {
			if (asprintf(&below, "%s/%s", path, name) < 0)
				errx(1, "out of memory");
			child = load(below, ino);
		}
		entry_add(nodes[ino], name, child);
		free(names[i]);
	}
	free(names);
	return ino;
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
	const struct entry *entry = entry_find(nodes[dir], name);
	struct fuse_entry_param reply = reply_for(entry ? entry->ino : 0);

	fuse_reply_entry(req, &reply);
}

static void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	(void)file;
	fuse_reply_attr(req, &nodes[ino]->attr, TIMEOUT);
}

static void op_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int which,
		       struct fuse_file_info *file)
{
	struct stat *attr = &change_attr(ino)->attr;
	int error = which & FUSE_SET_ATTR_SIZE ? resize(change_data(ino), wanted->st_size) : 0;

	if (error) {
		fuse_reply_err(req, error);
		return;
	}
	if (which & FUSE_SET_ATTR_MODE)
		attr->st_mode = wanted->st_mode;
	if (which & FUSE_SET_ATTR_UID)
		attr->st_uid = wanted->st_uid;
	if (which & FUSE_SET_ATTR_GID)
		attr->st_gid = wanted->st_gid;
	if (which & FUSE_SET_ATTR_ATIME)
		attr->st_atim = wanted->st_atim;
	if (which & FUSE_SET_ATTR_MTIME)
		attr->st_mtim = wanted->st_mtim;
	op_getattr(req, ino, file);
}

static void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	fuse_reply_readlink(req, nodes[ino]->bytes);
}

/* The handle is always 0: reads and writes need nothing but the node. */
static void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
	int error = file->flags & O_TRUNC ? resize(change_data(ino), 0) : 0;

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
	struct node *node = change_data(ino);
	int error = resize(node, MAX(node->attr.st_size, offset + (off_t)size));

	(void)file;
	if (error) {
		fuse_reply_err(req, error);
		return;
	}
	memcpy(node->bytes + offset, bytes, size);
	fuse_reply_write(req, size);
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	const struct fuse_ctx *caller = fuse_req_ctx(req);
	struct stat attr = { .st_mode = mode, .st_uid = caller->uid, .st_gid = caller->gid };
	struct node *dir = change_name(parent, name);
	struct fuse_entry_param reply;

	attr.st_nlink = 1;
	attr.st_atim = attr.st_mtim = attr.st_ctim = dir->attr.st_mtim;
	reply = reply_for(node_add(&attr));
	entry_add(dir, name, reply.ino);
	fuse_reply_create(req, &reply, file);
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct entry *entry = entry_find(nodes[parent], name);

	if (entry) {
		change_name(parent, name);
		change_attr(entry->ino)->attr.st_nlink = 0;
		entry->ino = 0;
	}
	fuse_reply_err(req, entry ? 0 : ENOENT);
}

/* The offset after the nth name is n. */
static void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		       struct fuse_file_info *file)
{
	const struct node *dir = nodes[ino];
	char *reply = checked(malloc(size));
	size_t used = 0;

	(void)file;
	for (size_t i = offset; i < dir->count; i++) {
		const struct entry *entry = &dir->entries[i];
		size_t length;

		if (!entry->ino)
			continue;
		length = fuse_add_direntry(req, reply + used, size - used, entry->name,
					   &nodes[entry->ino]->attr, i + 1);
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
	.unlink = op_unlink,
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
	for (fuse_ino_t ino = FUSE_ROOT_ID; ino <= last_ino; ino++)
		publish(ino, nodes[ino]);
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
	error = serve(session);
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
	load(source, FUSE_ROOT_ID);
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
