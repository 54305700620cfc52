/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of fuse/ share. */
#ifndef FUSE_OPS_H
#define FUSE_OPS_H

#define FUSE_USE_VERSION FUSE_MAKE_VERSION(3, 18)
#include <fuse_lowlevel.h>

#include "base/throttle.h"
#include "fuse/inflight.h"
#include "fuse/session.h"

struct session {
	struct pool_member member;
	struct pool *pool;
	struct ring *ring; /* NULL if all requests come through the pool */
	uint64_t init_unique; /* with a ring, the request whose reply turns that on */
	struct fuse_session *fuse;
	struct tree *tree;
	void (*end)(void *context);
	void *context;
	bool initialized;
	bool passthrough; /* wanted before INIT, and granted after it */
	struct throttle_flow flow;
	struct inflight_list inflight;
	atomic_uint held_interrupts; /* no fewer than libfuse is holding */
};

void ops_add_init(struct fuse_lowlevel_ops *ops);
void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_inodes(struct fuse_lowlevel_ops *ops);
void ops_add_locks(struct fuse_lowlevel_ops *ops);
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
