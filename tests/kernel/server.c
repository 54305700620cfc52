// SPDX-License-Identifier: Apache-2.0
/*
 * usage: server DEVICE_FD CONTENT_FD CONTROL_FD
 *
 * Serves a mounted connection with a root that holds `file`, whose data is CONTENT_FD's, the
 * symbolic link `link` and the directory `dir`. It agrees to changes of names, and remembers none.
 * It counts every request, and the test decides what it replies and when.
 * It speaks the protocol itself, because libfuse knows nothing of what the series adds.
 */
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/fuse.h>

enum {
	FILE_NODE = 2,
	LINK_NODE = 3,
	DIR_NODE = 4,
	NEW_DIR_NODE = 5,
	FILE_HANDLE = 77,
	OPCODE_MMAP = 63,
	OPCODES = 64,
	MAX_DATA = 1 << 20,
	MAX_HELD = 256,
	HELD_POLL_MS = 10,
};

/* Shared with the test; connection.py mirrors it and describes the fields. */
static volatile struct control {
	uint64_t requests[OPCODES];
	uint64_t arguments[OPCODES][2];
	uint64_t callers[OPCODES];
	uint64_t offered_flags;
	uint64_t lookups;
	uint64_t written;
	uint64_t written_at_syncfs;

	uint64_t init_flags;
	uint32_t uid;
	uint32_t valid;
	uint32_t mtime;
	uint32_t write_limit;
	uint32_t attr_flags;
	uint32_t open_flags;
	uint32_t direct_io;
	int32_t backing_id;
	int32_t mapped_id;
	uint32_t acl_size;
	uint8_t acl[64];
	int32_t errors[OPCODES];
	uint8_t held[OPCODES];
} *control;

/* The system's header may be older than the last field of each of these. */
struct init_reply {
	uint32_t major, minor, max_readahead, flags;
	uint16_t max_background, congestion_threshold;
	uint32_t max_write, time_gran;
	uint16_t max_pages, map_alignment;
	uint32_t flags2, max_stack_depth;
};

struct open_reply {
	uint64_t fh;
	uint32_t open_flags;
	int32_t backing_id;
};

typedef const struct fuse_in_header *request_t;

static int device_fd, content_fd;
static struct fuse_in_header *held[MAX_HELD];
static size_t held_count;

static const void *argument_of(request_t request)
{
	return request + 1;
}

static void send_reply(request_t request, int error, const void *data, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, request->unique };
	const struct iovec parts[] = { { &header, sizeof(header) }, { (void *)data, size } };

	/* ENOENT means that the connection has been aborted. */
	if (writev(device_fd, parts, 2) < 0 && errno != ENOENT)
		err(1, "reply to opcode %u", request->opcode);
}

static void reply(request_t request, const void *data, size_t size)
{
	send_reply(request, 0, data, size);
}

static void reply_error(request_t request, int error)
{
	send_reply(request, error, NULL, 0);
}

static struct fuse_attr attributes_of(uint64_t node)
{
	/* The kernel does not look for the ACL of something that its group may not use. */
	struct fuse_attr attr = { .ino = node, .mode = S_IFDIR | 0705, .nlink = 1 };

	if (node == FILE_NODE) {
		attr.mode = S_IFREG | 0777;
		attr.size = lseek(content_fd, 0, SEEK_END);
		attr.flags = control->attr_flags;
	} else if (node == LINK_NODE) {
		attr.mode = S_IFLNK | 0777;
	} else if (node == DIR_NODE) {
		attr.mode = S_IFDIR | 0777;
	}
	attr.mtime = control->mtime;
	return attr;
}

static void op_init(request_t request)
{
	const struct fuse_init_in *in = argument_of(request);
	const struct init_reply out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = FUSE_KERNEL_MINOR_VERSION,
		.max_readahead = in->max_readahead,
		.flags = control->init_flags | FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_MAX_PAGES |
			 FUSE_ATOMIC_O_TRUNC | FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT,
		.max_write = MAX_DATA,
		.max_pages = MAX_DATA / getpagesize(),
		.flags2 = control->init_flags >> 32,
		.max_stack_depth = 1,
	};

	control->offered_flags = (uint64_t)in->flags2 << 32 | in->flags;
	reply(request, &out, sizeof(out));
}

/* Node 0 says that there is no such name. */
static void reply_entry(request_t request, uint64_t node)
{
	const struct fuse_entry_out out = {
		.nodeid = node,
		.entry_valid = control->valid,
		.attr_valid = control->valid,
		.attr = attributes_of(node),
	};

	if (node)
		control->lookups++;
	reply(request, &out, sizeof(out));
}

static void op_lookup(request_t request)
{
	const char *name = argument_of(request);
	uint64_t node = 0;

	if (!strcmp(name, "file"))
		node = FILE_NODE;
	else if (!strcmp(name, "link"))
		node = LINK_NODE;
	else if (!strcmp(name, "dir"))
		node = DIR_NODE;
	reply_entry(request, node);
}

static void op_mkdir(request_t request)
{
	reply_entry(request, NEW_DIR_NODE);
}

static void op_forget(request_t request)
{
	const struct fuse_forget_in *in = argument_of(request);

	control->lookups -= in->nlookup;
}

static void op_batch_forget(request_t request)
{
	const struct fuse_batch_forget_in *in = argument_of(request);
	const struct fuse_forget_one *nodes = (const void *)(in + 1);

	for (uint32_t i = 0; i < in->count; i++)
		control->lookups -= nodes[i].nlookup;
}

static void op_getattr(request_t request)
{
	const struct fuse_attr_out out = {
		.attr_valid = control->valid,
		.attr = attributes_of(request->nodeid),
	};

	reply(request, &out, sizeof(out));
}

static void op_open(request_t request)
{
	const struct open_reply out = {
		.fh = FILE_HANDLE,
		.open_flags = control->open_flags | (control->direct_io ? FOPEN_DIRECT_IO : 0),
		.backing_id = control->backing_id,
	};

	reply(request, &out, sizeof(out));
}

static void op_opendir(request_t request)
{
	reply(request, &(struct open_reply){}, sizeof(struct open_reply));
}

static void op_read(request_t request)
{
	const struct fuse_read_in *in = argument_of(request);
	static char data[MAX_DATA];
	ssize_t size = pread(content_fd, data, MIN(in->size, sizeof(data)), (off_t)in->offset);

	if (size < 0)
		err(1, "pread");
	reply(request, data, size);
}

static void op_write(request_t request)
{
	const struct fuse_write_in *in = argument_of(request);
	struct fuse_write_out out = { .size = in->size };

	if (control->write_limit)
		out.size = MIN(out.size, control->write_limit);
	if (pwrite(content_fd, in + 1, out.size, (off_t)in->offset) != out.size)
		err(1, "pwrite");
	control->written += out.size;
	reply(request, &out, sizeof(out));
}

static void op_getxattr(request_t request)
{
	const struct fuse_getxattr_in *in = argument_of(request);

	if (control->acl_size && !strcmp((const char *)(in + 1), "system.posix_acl_access"))
		reply(request, (const void *)control->acl, control->acl_size);
	else
		reply_error(request, ENODATA);
}

static void op_statfs(request_t request)
{
	reply(request, &(struct fuse_statfs_out){}, sizeof(struct fuse_statfs_out));
}

static void op_mmap(request_t request)
{
	const int32_t out[2] = { control->mapped_id };

	reply(request, out, sizeof(out));
}

static void op_succeed(request_t request)
{
	reply(request, NULL, 0);
}

static void (*const operations[OPCODES])(request_t request) = {
	[FUSE_INIT] = op_init,		[FUSE_LOOKUP] = op_lookup,
	[FUSE_FORGET] = op_forget,	[FUSE_BATCH_FORGET] = op_batch_forget,
	[FUSE_GETATTR] = op_getattr,	[FUSE_SETATTR] = op_getattr,
	[FUSE_OPEN] = op_open,		[FUSE_OPENDIR] = op_opendir,
	[FUSE_READ] = op_read,		[FUSE_WRITE] = op_write,
	[FUSE_GETXATTR] = op_getxattr,	[FUSE_STATFS] = op_statfs,
	[OPCODE_MMAP] = op_mmap,	[FUSE_RELEASE] = op_succeed,
	[FUSE_RELEASEDIR] = op_succeed, [FUSE_SETLK] = op_succeed,
	[FUSE_SETLKW] = op_succeed,	[FUSE_SETXATTR] = op_succeed,
	[FUSE_SYNCFS] = op_succeed,	[FUSE_MKDIR] = op_mkdir,
	[FUSE_UNLINK] = op_succeed,	[FUSE_RMDIR] = op_succeed,
	[FUSE_RENAME] = op_succeed,
};

static void answer(request_t request)
{
	int error = operations[request->opcode] ? control->errors[request->opcode] : ENOSYS;

	if (error)
		reply_error(request, error);
	else
		operations[request->opcode](request);
}

static void hold(request_t request)
{
	struct fuse_in_header *copy = malloc(request->len);

	if (!copy || held_count == MAX_HELD)
		errx(1, "cannot hold another request");
	held[held_count++] = memcpy(copy, request, request->len);
}

static void answer_released(void)
{
	size_t kept = 0;

	for (size_t i = 0; i < held_count; i++) {
		if (control->held[held[i]->opcode]) {
			held[kept++] = held[i];
		} else {
			answer(held[i]);
			free(held[i]);
		}
	}
	held_count = kept;
}

/* Returns false once the connection has ended. */
static bool receive(void)
{
	static uint64_t buffer[MAX_DATA / sizeof(uint64_t) + 1024];
	request_t request = (const void *)buffer;

	if (read(device_fd, buffer, sizeof(buffer)) < 0)
		return errno == EINTR || errno == ENOENT;
	if (request->opcode >= OPCODES)
		errx(1, "unknown opcode %u", request->opcode);

	memcpy((void *)control->arguments[request->opcode], argument_of(request),
	       sizeof(control->arguments[0]));
	control->callers[request->opcode] = (uint64_t)request->uid << 32 | request->gid;
	if (request->opcode == FUSE_SYNCFS)
		control->written_at_syncfs = control->written;
	control->requests[request->opcode]++;

	if (control->held[request->opcode])
		hold(request);
	else
		answer(request);
	return true;
}

int main(int argc, char **argv)
{
	struct pollfd device = { .events = POLLIN };

	if (argc != 4)
		errx(2, "usage: server DEVICE_FD CONTENT_FD CONTROL_FD");
	device.fd = device_fd = (int)strtol(argv[1], NULL, 0);
	content_fd = (int)strtol(argv[2], NULL, 0);
	control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED,
		       (int)strtol(argv[3], NULL, 0), 0);
	if (control == MAP_FAILED)
		err(1, "mmap");
	if (control->uid && setuid(control->uid))
		err(1, "setuid");

	for (;;) {
		if ((!held_count || poll(&device, 1, HELD_POLL_MS) > 0) && !receive())
			return 0;
		answer_released();
	}
}
