// SPDX-License-Identifier: Apache-2.0
/* The features that a connection asks of the kernel. */
#include <linux/fuse.h>

#include "fuse/ops.h"

static atomic_bool lacks_passthrough;

bool session_lacks_passthrough(void)
{
	return lacks_passthrough;
}

static void choose_feature(struct fuse_conn_info *conn, uint64_t feature, bool wanted)
{
	if (wanted)
		fuse_set_feature_flag(conn, feature);
	else
		fuse_unset_feature_flag(conn, feature);
}

static bool is_brief(struct pool_member *member, const void *request)
{
	const struct session *session = container_of(member, struct session, member);
	const struct fuse_in_header *header = request;
	struct tree *tree = session->tree;

	/* Any request may have to wait for the changes that were posted before it. */
	if (!tree || session->posting)
		return false;
	if (header->opcode == FUSE_FORGET)
		return tree->ops->forgets_at_once &&
		       tree->ops->forgets_at_once(tree, header->nodeid);
	return header->opcode == FUSE_RELEASE && tree->ops->closes_at_once &&
	       tree->ops->closes_at_once(((const struct fuse_release_in *)(header + 1))->fh);
}

static void op_init(void *context, struct fuse_conn_info *conn)
{
	struct session *session = context;
	const struct tree *tree = session->tree;

	/* With these two, permissions and inheritance are as on a local filesystem. */
	session->initialized = fuse_set_feature_flag(conn, FUSE_CAP_POSIX_ACL) &&
			       fuse_set_feature_flag(conn, FUSE_CAP_DONT_MASK);
	fuse_set_feature_flag(conn, FUSE_CAP_PARALLEL_DIROPS);
	fuse_set_feature_flag(conn, FUSE_CAP_CACHE_SYMLINKS);
	fuse_set_feature_flag(conn, FUSE_CAP_DIRECT_IO_ALLOW_MMAP);
	/* The kernel asks for attributes with the names where a listing is followed by lookups. */
	choose_feature(conn, FUSE_CAP_READDIRPLUS, tree->lists_entries);
	choose_feature(conn, FUSE_CAP_READDIRPLUS_AUTO, tree->lists_entries);
	lacks_passthrough = !(conn->capable_ext & FUSE_CAP_PASSTHROUGH);
	session->passthrough =
		session->passthrough && fuse_set_feature_flag(conn, FUSE_CAP_PASSTHROUGH);
	/* Truncating by SETATTR lets the kernel clear setuid. */
	fuse_unset_feature_flag(conn, FUSE_CAP_ATOMIC_O_TRUNC);
	/*
	 * With this the kernel sends the pieces of a direct write at once. It then turns a short
	 * write into EIO, disowns the pieces that were written if one fails, and syncs no AIO for
	 * O_DSYNC. It cannot be had for reads alone.
	 */
	choose_feature(conn, FUSE_CAP_ASYNC_DIO, tree->is_read_only);
	/* Only then does it remember that a file has no capabilities, and not ask at each write. */
	choose_feature(conn, FUSE_CAP_HANDLE_KILLPRIV_V2, tree->strips_setid);
	/* It says whether setting an ACL clears setgid. */
	fuse_set_feature_flag(conn, FUSE_CAP_SETXATTR_EXT);
	/* It drops the pages of a file whose mtime has moved, and costs a GETATTR before a read. */
	choose_feature(conn, FUSE_CAP_AUTO_INVAL_DATA, tree->is_shared);
	choose_feature(conn, FUSE_CAP_FLOCK_LOCKS, tree->keeps_flocks);
	choose_feature(conn, FUSE_CAP_POSIX_LOCKS, tree->keeps_range_locks);
	session->member.is_brief = is_brief;
	conn->max_write = POOL_MAX_WRITE;
	/* Written pages then never wait behind the limit, where a sync could not tell of them. */
	conn->max_background = UINT16_MAX;
	conn->congestion_threshold = UINT16_MAX;
	/* Only a wait for a lock can be interrupted. */
	conn->no_interrupt = !tree->keeps_flocks;
}

void ops_add_init(struct fuse_lowlevel_ops *ops)
{
	ops->init = op_init;
}
