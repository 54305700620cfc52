// SPDX-License-Identifier: Apache-2.0
/* The requests that only the module sends, and for which libfuse has no handler. */
#include <errno.h>
#include <linux/fuse.h>
#include <string.h>

#include "base/log.h"
#include "bpf/protocol.h"
#include "fuse/ops.h"

void ops_reply_raw(struct session *session, const struct fuse_in_header *request, int err,
		   void *result, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, err, request->unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { result, size } };

	if (session_write(session_fd(session), parts, size ? 2 : 1, session) < 0 && errno != ENOENT)
		log_warning("cannot answer a request: %s", strerror(errno));
}

/* Any container's sync(2) comes to every mount of the host, most of which have nothing to save. */
static int op_syncfs(struct session *session)
{
	uint64_t posts = posting_count(session->posting);
	uint64_t ended = session->changes_ended + posts, begun = session->changes_begun + posts;
	int err;

	/* Writes by passthrough are not seen. */
	if (begun == session->changes_synced && !session->passthrough)
		return 0;
	err = session->tree->ops->syncfs(session->tree);
	if (!err && begun == ended)
		session->changes_synced = begun;
	return err;
}

static void op_mmap(struct session *session, const struct fuse_in_header *request)
{
	const struct mmap_request *in = inflight_arguments();
	struct tree *tree = session->tree;
	struct mmap_reply out = { 0 };

	if (tree->ops->map)
		out.backing_id = tree->ops->map(tree, request->nodeid, in->flags & MMAP_IS_SHARED);
	ops_reply_raw(session, request, 0, &out, sizeof(out));
}

bool ops_answer_raw(struct session *session, const struct fuse_in_header *request)
{
	switch (request->opcode) {
	case FUSE_SYNCFS:
		ops_reply_raw(session, request, op_syncfs(session), NULL, 0);
		return true;
	case OPCODE_MMAP:
		op_mmap(session, request);
		return true;
	default:
		return false;
	}
}
