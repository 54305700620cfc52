/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of fuse/ share. */
#ifndef FUSE_OPS_H
#define FUSE_OPS_H

#define FUSE_USE_VERSION FUSE_MAKE_VERSION(3, 18)
#include <fuse_lowlevel.h>

#include "base/throttle.h"
#include "fuse/inflight.h"
#include "fuse/session.h"

struct fuse_in_header;

struct session {
	struct pool_member member;
	struct pool *pool;
	struct ring *ring; /* NULL if all requests come through the pool */
	uint64_t init_unique;
	uint32_t init_flags2; /* for its reply: those that libfuse does not set */
	struct fuse_session *fuse;
	struct tree *tree;
	void (*end)(void *context);
	void *context;
	struct posting *posting; /* may be NULL */
	bool initialized;
	bool passthrough; /* wanted before INIT, and granted after it */
	struct throttle_flow flow;
	struct inflight_list inflight;
	atomic_uint held_interrupts; /* no fewer than libfuse is holding */
	/* Of requests that change something. No sync is needed while the first equals the last. */
	_Atomic uint64_t changes_begun, changes_ended, changes_synced;
};

void ops_add_init(struct fuse_lowlevel_ops *ops);
void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_inodes(struct fuse_lowlevel_ops *ops);
void ops_add_locks(struct fuse_lowlevel_ops *ops);
/* Without libfuse. @err is 0 or a negative errno value. */
void ops_reply_raw(struct session *session, const struct fuse_in_header *request, int err,
		   void *result, size_t size);
/* Answer a request that libfuse does not know. False if it is not one of those. */
bool ops_answer_raw(struct session *session, const struct fuse_in_header *request);
/* Returns as writev(). Every reply and notification goes through this. */
ssize_t session_write(int fd, struct iovec *parts, int count, void *session);
/* BPF leaves the FLUSH and RELEASE of a handle to the daemon if it has state there. */
int ops_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void ops_close(struct tree *tree, fuse_ino_t id, const struct fuse_file_info *file);
double ops_attr_timeout(fuse_req_t req, fuse_ino_t id);
struct tree_caller ops_caller(fuse_req_t req);

static inline struct session *session_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

static inline struct tree *tree_of(fuse_req_t req)
{
	return session_of(req)->tree;
}

/* An operation of the request's tree. */
#define CALL(req, operation, ...) tree_of(req)->ops->operation(tree_of(req), __VA_ARGS__)
#define FILE_OF(id, file) ((struct tree_file){ id, (file)->fh })

#endif
