// SPDX-License-Identifier: Apache-2.0
/*
 * usage: server /dev/fd/N CONTENT_FD CONTROL_FD
 *
 * Serves a mounted connection with a root that holds `file`, whose data is CONTENT_FD's, and the
 * symbolic link `link`. Nothing is cached, and every request that gets here is counted.
 */
#define FUSE_USE_VERSION 317

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

enum {
	FILE_NODE = 2,
	LINK_NODE = 3,
	OPCODES = 64
};

/* Shared with the test; connection.py mirrors it. */
static struct control {
	uint64_t requests[OPCODES];
	uint32_t passthrough;
	uint32_t direct_io;
	int32_t backing_id;
} *control;

static int content_fd;

static struct stat attributes_of(fuse_ino_t node)
{
	struct stat st = { .st_ino = node, .st_mode = S_IFDIR | 0755, .st_nlink = 1 };

	if (node == FILE_NODE) {
		st.st_mode = S_IFREG | 0777;
		st.st_size = lseek(content_fd, 0, SEEK_END);
	} else if (node == LINK_NODE) {
		st.st_mode = S_IFLNK | 0777;
	}
	return st;
}

static void op_init(void *data, struct fuse_conn_info *conn)
{
	(void)data;
	if (control->passthrough)
		fuse_set_feature_flag(conn, FUSE_CAP_PASSTHROUGH);
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry = {};

	if (parent == FUSE_ROOT_ID && !strcmp(name, "file"))
		entry.ino = FILE_NODE;
	else if (parent == FUSE_ROOT_ID && !strcmp(name, "link"))
		entry.ino = LINK_NODE;
	entry.attr = attributes_of(entry.ino);
	fuse_reply_entry(req, &entry);
}

static void op_getattr(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info)
{
	struct stat st = attributes_of(node);

	(void)info;
	fuse_reply_attr(req, &st, 0);
}

static void op_setattr(fuse_req_t req, fuse_ino_t node, struct stat *attr, int valid,
		       struct fuse_file_info *info)
{
	(void)attr, (void)valid;
	op_getattr(req, node, info);
}

static void op_open(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info)
{
	(void)node;
	info->direct_io = control->direct_io;
	info->backing_id = control->backing_id;
	fuse_reply_open(req, info);
}

static void op_read(fuse_req_t req, fuse_ino_t node, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct fuse_bufvec data = FUSE_BUFVEC_INIT(size);

	(void)node, (void)info;
	data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
	data.buf[0].fd = content_fd;
	data.buf[0].pos = offset;
	fuse_reply_data(req, &data, FUSE_BUF_NO_SPLICE);
}

static void op_write(fuse_req_t req, fuse_ino_t node, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	ssize_t written = pwrite(content_fd, data, size, offset);

	(void)node, (void)info;
	if (written < 0)
		fuse_reply_err(req, errno);
	else
		fuse_reply_write(req, written);
}

static const struct fuse_lowlevel_ops operations = {
	.init = op_init,
	.lookup = op_lookup,
	.getattr = op_getattr,
	.setattr = op_setattr,
	.open = op_open,
	.read = op_read,
	.write = op_write,
};

int main(int argc, char **argv)
{
	struct fuse_args args = FUSE_ARGS_INIT(1, argv);
	struct fuse_session *session;
	struct fuse_buf request = {};

	if (argc != 4)
		errx(2, "usage: server /dev/fd/N CONTENT_FD CONTROL_FD");
	content_fd = (int)strtol(argv[2], NULL, 0);
	control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED,
		       (int)strtol(argv[3], NULL, 0), 0);
	if (control == MAP_FAILED)
		err(1, "mmap");

	session = fuse_session_new(&args, &operations, sizeof(operations), NULL);
	if (!session || fuse_session_mount(session, argv[1]))
		errx(1, "cannot serve %s", argv[1]);
	while (fuse_session_receive_buf(session, &request) > 0) {
		const struct fuse_in_header *header = request.mem;

		control->requests[header->opcode % OPCODES]++;
		fuse_session_process_buf(session, &request);
	}
	free(request.mem);
	fuse_session_destroy(session);
	fuse_opt_free_args(&args);
	return 0;
}
