// SPDX-License-Identifier: Apache-2.0
/*
 * RELEASE and FORGET while a post is stuck. They must not overtake it, since it may need their
 * handle or node. Nor can they be refused, since the kernel would not send them again.
 *
 * The list dies with the daemon, which only leaves counts too high.
 */
#include <linux/fuse.h>

#include "base/array.h"
#include "fuse/posting/state.h"

struct deferred {
	uint32_t opcode;
	uint64_t node;
	uint64_t value; /* a handle, or a number of lookups */
};

/* If memory runs out, the node stays until the unmount. */
static void defer(struct posting *posting, struct deferred deferred)
{
	struct deferred *slot;

	guard(&posting->lock);
	slot = array_push(&posting->deferred, &posting->deferred_count);
	if (slot)
		*slot = deferred;
	posting->deferred_until = posting_end_of_posts(posting);
}

void posting_defer(struct posting *posting, const struct fuse_in_header *request)
{
	const struct fuse_release_in *release = (const void *)(request + 1);
	const struct fuse_forget_in *forget = (const void *)(request + 1);
	const struct fuse_batch_forget_in *batch = (const void *)(request + 1);
	const struct fuse_forget_one *each = (const void *)(batch + 1);

	switch (request->opcode) {
	case FUSE_RELEASE:
		defer(posting, (struct deferred){ FUSE_RELEASE, request->nodeid, release->fh });
		break;
	case FUSE_FORGET:
		defer(posting, (struct deferred){ FUSE_FORGET, request->nodeid, forget->nlookup });
		break;
	case FUSE_BATCH_FORGET:
		for (uint32_t i = 0; i < batch->count; i++)
			defer(posting,
			      (struct deferred){ FUSE_FORGET, each[i].nodeid, each[i].nlookup });
		break;
	default:
		break;
	}
	/* Another thread may have applied the posts meanwhile. */
	deferred_apply(posting);
}

/* Returns how many there are in @out. */
static size_t take_if_due(struct posting *posting, struct deferred **out)
{
	size_t count;

	guard(&posting->lock);
	count = posting->deferred_count;
	if (!count || posting_has_posts_before(posting, posting->deferred_until))
		return 0;
	posting->deferred_count = 0;
	*out = take(&posting->deferred);
	return count;
}

void deferred_apply(struct posting *posting)
{
	autofree struct deferred *due = NULL;
	size_t count = take_if_due(posting, &due);
	struct tree *tree = posting->tree;

	for (size_t i = 0; i < count; i++) {
		if (due[i].opcode == FUSE_RELEASE)
			tree->ops->close(tree, (struct tree_file){ due[i].node, due[i].value }, 0);
		else
			tree->ops->forget(tree, due[i].node, due[i].value);
	}
}
