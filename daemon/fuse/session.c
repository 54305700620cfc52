// SPDX-License-Identifier: Apache-2.0
#include "fuse/session.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "bpf/protocol.h"
#include "fuse/notify.h"
#include "fuse/ops.h"
#include "fuse/ring.h"
#include "fusebpf.h"

#define INIT_WAIT_MS 5000
#define CATCH_UP_US 2000
/* These are newer than some systems' headers. */
#define INIT_HAS_RESEND (1U << (39 - 32))
#define INIT_ALLOW_IDMAP (1U << (40 - 32))
#define INIT_OVER_IO_URING (1U << (41 - 32))
#define OPCODE_TMPFILE 51
#define OPCODE_STATX 52

/* So are these, and libfuse's own calls need a request and log every refusal. */
struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

#define IOC_BACKING_OPEN _IOW(FUSE_DEV_IOC_MAGIC, 1, struct backing_map)
#define IOC_BACKING_CLOSE _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t)

static const char *const opcode_names[FUSEBPF_MAX_OPCODE] = {
	[FUSE_LOOKUP] = "lookup",
	[FUSE_FORGET] = "forget",
	[FUSE_GETATTR] = "getattr",
	[FUSE_SETATTR] = "setattr",
	[FUSE_READLINK] = "readlink",
	[FUSE_SYMLINK] = "symlink",
	[FUSE_MKNOD] = "mknod",
	[FUSE_MKDIR] = "mkdir",
	[FUSE_UNLINK] = "unlink",
	[FUSE_RMDIR] = "rmdir",
	[FUSE_RENAME] = "rename",
	[FUSE_LINK] = "link",
	[FUSE_OPEN] = "open",
	[FUSE_READ] = "read",
	[FUSE_WRITE] = "write",
	[FUSE_STATFS] = "statfs",
	[FUSE_RELEASE] = "release",
	[FUSE_FSYNC] = "fsync",
	[FUSE_SETXATTR] = "setxattr",
	[FUSE_GETXATTR] = "getxattr",
	[FUSE_LISTXATTR] = "listxattr",
	[FUSE_REMOVEXATTR] = "removexattr",
	[FUSE_FLUSH] = "flush",
	[FUSE_INIT] = "init",
	[FUSE_OPENDIR] = "opendir",
	[FUSE_READDIR] = "readdir",
	[FUSE_READDIRPLUS] = "readdirplus",
	[FUSE_FSYNCDIR] = "fsyncdir",
	[FUSE_RELEASEDIR] = "releasedir",
	[FUSE_GETLK] = "getlk",
	[FUSE_SETLK] = "setlk",
	[FUSE_SETLKW] = "setlkw",
	[FUSE_CREATE] = "create",
	[FUSE_INTERRUPT] = "interrupt",
	[FUSE_IOCTL] = "ioctl",
	[FUSE_POLL] = "poll",
	[FUSE_BATCH_FORGET] = "batch_forget",
	[FUSE_FALLOCATE] = "fallocate",
	[FUSE_RENAME2] = "rename2",
	[FUSE_LSEEK] = "lseek",
	[FUSE_COPY_FILE_RANGE] = "copy_file_range",
	[FUSE_SYNCFS] = "syncfs",
	[OPCODE_TMPFILE] = "tmpfile",
	[OPCODE_STATX] = "statx",
	[OPCODE_MMAP] = "mmap",
	[0] = "other",
};

static _Atomic uint64_t upcalls[FUSEBPF_MAX_OPCODE];

/* The request that this thread is serving */
static thread_local struct serving {
	uint64_t unique;
	struct posting_request posting;
} *serving;

const char *session_opcode_name(unsigned int opcode)
{
	return opcode_names[opcode];
}

uint64_t session_upcalls(unsigned int opcode)
{
	return upcalls[opcode];
}

bool session_is_awaited(unsigned int opcode)
{
	return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
}

static void log_library(enum fuse_log_level level, const char *format, va_list args)
{
	char text[512];

	vsnprintf(text, sizeof(text), format, args);
	text[strcspn(text, "\n")] = 0;
	log_line((int)level, "%s", text);
}

static void set_logger(void)
{
	fuse_set_log_func(log_library);
}

static void refuse(struct session *session, const struct fuse_in_header *request, int err)
{
	if (session_is_awaited(request->opcode))
		ops_reply_raw(session, request, err, NULL, 0);
}

/*
 * libfuse holds an INTERRUPT whose request it does not have, and lets one go with each later
 * request. Those that are left when the session ends, it never frees.
 */
static void dispatch(struct session *session, void *request, size_t size)
{
	bool is_interrupt = ((const struct fuse_in_header *)request)->opcode == FUSE_INTERRUPT;
	unsigned int held = is_interrupt ? 0 : session->held_interrupts;

	if (held)
		atomic_compare_exchange_strong(&session->held_interrupts, &held, held - 1);
	fuse_session_process_buf(session->fuse, &(struct fuse_buf){ .mem = request, .size = size });
	if (is_interrupt)
		session->held_interrupts++;
}

static void release_interrupts(struct session *session)
{
	struct {
		struct fuse_in_header header;
		struct fuse_batch_forget_in nothing;
	} request = { .header = { .len = sizeof(request), .opcode = FUSE_BATCH_FORGET } };

	/* Or it would log that their answers have nowhere to go. */
	fuse_session_exit(session->fuse);
	while (session->held_interrupts)
		dispatch(session, &request, sizeof(request));
}

/* Pages are written back with no lock. A direct write is never posted, nor would the next be. */
static bool may_grant(const struct fuse_in_header *header)
{
	const struct fuse_write_in *in = (const void *)(header + 1);

	if (!target_changes(header->opcode))
		return false;
	return header->opcode != FUSE_WRITE ||
	       !(in->write_flags & (FUSE_WRITE_CACHE | FUSE_WRITE_LOCKOWNER));
}

static void serve(struct session *session, struct fuse_in_header *header, size_t size,
		  const struct target *target)
{
	struct serving request = {
		header->unique,
		{ header->opcode, *target, header->nodeid, .may_grant = may_grant(header),
		  .takes_room = target->nodes[0] || header->opcode == OPCODE_TMPFILE }
	};
	int err = posting_begin(session->posting, &request.posting);

	serving = &request;
	if (err) {
		/* Reply first, or a successor could get a RELEASE that has taken effect. */
		refuse(session, header, err);
		posting_defer(session->posting, header);
	} else if (!ops_answer_raw(session, header)) {
		dispatch(session, header, size);
	}
	serving = NULL;
	/* A reply has ended it already, unless libfuse has refused the request by itself. */
	request.posting.may_grant = false;
	posting_end(session->posting, &request.posting, -EIO, 0);
}

static void process(struct pool_member *member, void *request, size_t size)
{
	struct session *session = container_of(member, struct session, member);
	uint32_t opcode = ((const struct fuse_in_header *)request)->opcode;
	const struct target target = target_of(request, size);
	bool changes = target_changes(opcode);
	struct inflight entry;

	if (opcode >= FUSEBPF_MAX_OPCODE || !opcode_names[opcode])
		opcode = 0;
	upcalls[opcode]++;
	if (!session->tree) {
		refuse(session, request, -EIO);
		return;
	}
	throttle_enter(&session->flow);
	if (changes)
		session->changes_begun++;
	if (inflight_begin(&session->inflight, &entry, request, &target))
		serve(session, request, size, &target);
	inflight_end(&session->inflight, &entry);
	if (changes)
		session->changes_ended++;
	throttle_enter(NULL);
}

static void end(struct pool_member *member)
{
	struct session *session = container_of(member, struct session, member);

	session->end(session->context);
}

/* The pool reads the requests, but libfuse insists on having this. */
static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
	(void)context;
	return read(fd, buffer, size);
}

/* Its node id, or 0. Where a request about a name gets more than a header, that is an entry. */
static uint64_t entry_in_reply(const struct posting_request *request, const struct iovec *parts,
			       int count)
{
	if (count < 2 || (!request->target.names[0] && request->opcode != FUSE_LOOKUP))
		return 0;
	return ((const struct fuse_entry_out *)parts[1].iov_base)->nodeid;
}

ssize_t session_write(int fd, struct iovec *parts, int count, void *context)
{
	const struct fuse_out_header *header = parts[0].iov_base;
	const struct session *session = context;

	if (serving && header->unique == serving->unique)
		posting_end(session->posting, &serving->posting, header->error,
			    entry_in_reply(&serving->posting, parts, count));
	if (ring_take_reply(fd, parts, count))
		return header->len;
	if (session->init_flags2 && header->unique == session->init_unique && !header->error)
		((struct fuse_init_out *)parts[1].iov_base)->flags2 |= session->init_flags2;
	return pool_reply(fd, parts, count);
}

int session_new(int fd, const struct session_setup *setup, struct session **out)
{
	static const struct fuse_custom_io io = { .read = read_request, .writev = session_write };
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct fuse_args args = FUSE_ARGS_INIT(1, (char *[]){ "tenantfs" });
	autofree struct session *session = malloc(sizeof(*session));
	struct fuse_lowlevel_ops ops = { 0 };
	autoclose int owned = fd;
	int err;

	if (!session || fcntl(fd, F_SETFL, O_NONBLOCK))
		return -errno;
	pthread_once(&once, set_logger);
	ops_add_init(&ops);
	ops_add_names(&ops);
	ops_add_inodes(&ops);
	ops_add_locks(&ops);
	*session = (struct session){
		{ .fd = fd, process, end }, .tree = setup->tree, setup->end, setup->context
	};
	/* A predecessor may have left changes. */
	session->changes_synced = UINT64_MAX;
	session->fuse = fuse_session_new(&args, &ops, sizeof(ops), session);
	fuse_opt_free_args(&args);
	if (!session->fuse)
		return -ENOMEM;
	err = fuse_session_custom_io(session->fuse, &io, sizeof(io), fd);
	if (err) {
		fuse_session_destroy(session->fuse);
		return err;
	}
	take_fd(&owned);
	if (inflight_list_init(&session->inflight, fd, setup->section)) {
		session_free(take(&session));
		return -ENOMEM;
	}
	*out = take(&session);
	return 0;
}

static int read_init(struct session *session, struct session_init *init, struct error *error)
{
	struct pollfd ready = { .fd = session->member.fd, .events = POLLIN };
	autofree void *buffer = malloc(POOL_BUFFER_SIZE);
	ssize_t size = -1;

	if (buffer && poll(&ready, 1, INIT_WAIT_MS) >= 0)
		size = read(ready.fd, buffer, POOL_BUFFER_SIZE);
	if (size < (ssize_t)sizeof(struct fuse_in_header) || size > (ssize_t)sizeof(init->bytes))
		return error_errno(error, size < 0 ? -errno : -EPROTO,
				   "no INIT request from the kernel");
	memcpy(init->bytes, buffer, size);
	init->size = size;
	return 0;
}

static bool offers(const struct session_init *init, uint32_t flag2)
{
	struct fuse_init_in in;

	memcpy(&in, (const char *)init->bytes + sizeof(struct fuse_in_header), sizeof(in));
	return (in.flags & FUSE_INIT_EXT) && (in.flags2 & flag2);
}

static void open_ring(struct session *session, const struct session_init *init, bool is_answered,
		      struct error *no_ring)
{
	if (offers(init, INIT_OVER_IO_URING) && !is_answered)
		ring_new(&session->member, &session->ring, no_ring);
	else if (offers(init, INIT_OVER_IO_URING))
		error_set(no_ring, 0, "the daemon that mounted it could not use io_uring");
	else if (!access("/sys/module/fuse/parameters/enable_uring", F_OK))
		error_set(no_ring, 0,
			  "the parameter enable_uring of its FUSE was off at the mount");
	else
		error_set(no_ring, 0,
			  "this kernel's FUSE has no io_uring (Linux 6.14, CONFIG_FUSE_IO_URING)");
}

/* libfuse sets the first flag only for rings of its own, and does not know the others. */
static void choose_flags2(struct session *session, const struct session_init *init)
{
	const struct tree *tree = session->tree;
	struct fuse_in_header header;

	memcpy(&header, init->bytes, sizeof(header));
	session->init_unique = header.unique;
	if (session->ring)
		session->init_flags2 |= INIT_OVER_IO_URING;
	if (offers(init, INIT_ALLOW_IDMAP))
		session->init_flags2 |= INIT_ALLOW_IDMAP;
	if (offers(init, INIT_ATTR_HINTS))
		session->init_flags2 |= INIT_ATTR_HINTS;
	if (offers(init, INIT_TIMED_SYNCFS) && !tree->is_read_only)
		session->init_flags2 |= INIT_TIMED_SYNCFS;
	if (offers(init, INIT_SOLE_CLIENT) && tree->post_ops && !session->passthrough)
		session->init_flags2 |= INIT_SOLE_CLIENT;
	/* Reading by passthrough does change it. */
	if (offers(init, INIT_NO_ATIME) && tree->keeps_atimes && !session->passthrough)
		session->init_flags2 |= INIT_NO_ATIME;
}

/* libfuse learns what the kernel can do only from this. The kernel ignores a second reply. */
int session_init(struct session *session, struct session_init *init, bool *passthrough,
		 struct error *no_ring, struct error *error)
{
	bool is_answered = init->size;
	int err = is_answered ? 0 : read_init(session, init, error);

	if (err)
		return err;
	if (no_ring)
		open_ring(session, init, is_answered, no_ring);
	session->passthrough = *passthrough;
	choose_flags2(session, init);
	process(&session->member, init->bytes, init->size);
	*passthrough = session->passthrough;
	if (!session->initialized)
		return error_set(error, -EOPNOTSUPP, "this kernel's FUSE has no POSIX ACLs");
	return 0;
}

bool session_has_ring(const struct session *session)
{
	return session->ring;
}

bool session_can_resend(const struct session_init *init)
{
	return offers(init, INIT_HAS_RESEND);
}

int session_start(struct session *session, struct pool *pool, struct error *error)
{
	int err;

	session->pool = pool;
	err = pool_add(pool, &session->member);
	if (err) {
		session->pool = NULL;
		return error_errno(error, err, "cannot watch the connection");
	}
	return session->ring ? ring_start(session->ring, error) : 0;
}

void session_free(struct session *session)
{
	if (!session)
		return;
	ring_free(session->ring);
	if (session->pool)
		pool_remove(session->pool, &session->member);
	if (session->pool && session->tree && session->tree->ops->finish_waiters)
		session->tree->ops->finish_waiters(session->tree);
	/* Applying a post may call on the kernel through this session. */
	posting_stop(session->posting);
	release_interrupts(session);
	inflight_list_destroy(&session->inflight);
	fuse_session_destroy(session->fuse);
	free(session);
}

void session_set_posting(struct session *session, struct posting *posting)
{
	session->posting = posting;
	posting_connect(posting, posting ? session->member.fd : -1);
}

int session_fd(const struct session *session)
{
	return session->member.fd;
}

bool session_is_unmounted(const struct session *session)
{
	struct pollfd ended = { .fd = session->member.fd };

	return poll(&ended, 1, 0) == 1 || (session->ring && ring_has_failed(session->ring));
}

void session_drain(struct session *session)
{
	pool_drain(session->pool, &session->member);
	if (session->ring)
		ring_drain(session->ring);
}

void session_catch_up(struct session *session)
{
	struct pollfd waiting = { .fd = session->member.fd, .events = POLLIN };

	while (!inflight_saw_new(&session->inflight) && poll(&waiting, 1, 0) == 1 &&
	       waiting.revents == POLLIN)
		usleep(CATCH_UP_US);
	session_drain(session);
	inflight_drop_inherited(&session->inflight);
}

void session_finish_interrupted(struct session *session)
{
	pool_resume(session->pool, &session->member);
	posting_hold_off(session->posting);
	inflight_release_dying(&session->inflight);
	if (session->tree->ops->finish_interrupted)
		session->tree->ops->finish_interrupted(session->tree);
}

static void invalidate(void *session, uint64_t id, bool waits)
{
	if (waits)
		notify_drop_pages(session_fd(session), &id, 1);
	else
		notify_expire(session_fd(session), (uint64_t[2]){ id }, "\0");
}

/* With a negative offset this touches no page, so it cannot wait for a request. */
static bool holds(void *session, uint64_t id)
{
	return fuse_lowlevel_notify_inval_inode(((struct session *)session)->fuse, id, -1, 0) !=
	       -ENOENT;
}

static void expire(void *session, uint64_t id)
{
	holds(session, id);
}

/* A mount that is waiting for the daemon is busy, and needs its pages. */
static void drop_pages(void *context, const uint64_t *ids, size_t count)
{
	struct session *session = context;

	if (pool_is_idle(session->pool, &session->member) &&
	    (!session->ring || ring_is_idle(session->ring)))
		notify_drop_pages(session->member.fd, ids, count);
}

static void revoke_grant(void *session, uint64_t id)
{
	posting_revoke(((struct session *)session)->posting, id);
}

static int open_backing(void *session, int fd)
{
	int id = ioctl(session_fd(session), IOC_BACKING_OPEN, &(struct backing_map){ .fd = fd });

	return id < 0 ? -errno : id;
}

static void close_backing(void *session, int backing_id)
{
	ioctl(session_fd(session), IOC_BACKING_CLOSE, &backing_id);
}

struct tree_kernel session_kernel(struct session *session)
{
	return (struct tree_kernel){
		.context = session,
		.expire = expire,
		.holds = holds,
		.invalidate = invalidate,
		.drop_pages = drop_pages,
		.revoke = revoke_grant,
		.open_backing = open_backing,
		.close_backing = close_backing,
	};
}
