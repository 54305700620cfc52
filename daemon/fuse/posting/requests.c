// SPDX-License-Identifier: Apache-2.0
/*
 * Keeping the grants true around the requests that BPF passes.
 *
 * A change revokes its nodes, waits for the posts, is served, and grants its nodes again. The kernel
 * keeps them locked all the while, so nothing is posted about them and nobody else grants them.
 */
#include <linux/fuse.h>

#include "fuse/posting/state.h"

/* The image's files go on working while a post waits for Ceph, or for room. */
static bool depends_on_posts(struct posting *posting, const struct posting_request *request)
{
	switch (request->opcode) {
	case FUSE_INIT:
	case FUSE_INTERRUPT:
		return false;
	case FUSE_STATFS:
	case FUSE_FSYNC:
	case FUSE_FSYNCDIR:
	case FUSE_SYNCFS:
		return true;
	default:
		return request->takes_room ||
		       !posting->ops->is_untouched(posting->tree, request->node);
	}
}

/* With no limit a margin allows for other changes, but one fallocate() may take all of that. */
static void begin_taking_room(struct posting *posting, const struct posting_request *request)
{
	guard(&posting->lock);
	posting->takers++;
	posting->pauses += request->opcode == FUSE_FALLOCATE;
	if (posting->is_limited || request->opcode == FUSE_FALLOCATE)
		posting_update(posting);
}

static void end_taking_room(struct posting *posting, const struct posting_request *request)
{
	if (posting->is_limited || request->opcode == FUSE_FALLOCATE)
		posting_renew(posting);
	guard(&posting->lock);
	posting->takers--;
	posting->pauses -= request->opcode == FUSE_FALLOCATE;
	posting_update(posting);
}

int posting_begin(struct posting *posting, struct posting_request *request)
{
	const struct target *target = &request->target;
	int err = 0;

	if (!posting)
		return 0;
	if (request->takes_room)
		begin_taking_room(posting, request);
	posting_revoke(posting, target->nodes[0]);
	posting_revoke(posting, target->nodes[1]);
	if (posting_has_posts(posting) && depends_on_posts(posting, request))
		err = posting_flush(posting);
	request->may_grant &= !err;
	return err;
}

static int set_absent(struct posting *posting, struct tree_name name)
{
	const struct fusebpf_dirent absent =
		fusebpf_make_dirent(name.name, 0, &(struct stat){ 0 }, 0);

	return grant_name(posting, name, &absent);
}

/* The name leads to @id, which the kernel has locked or does not know yet. */
static int grant_child(struct posting *posting, struct tree_name name, uint64_t id)
{
	struct fusebpf_dirent dirent;
	struct stat st;
	int err = grant_node(posting, id, &st);

	if (err == -EPERM)
		return grant_name(posting, name, NULL);
	dirent = fusebpf_make_dirent(name.name, id, &st, 0);
	return grant_name(posting, name, &dirent) ?: err;
}

/* A directory is not locked when it is renamed, so posts about it may be waiting. */
static int grant_renamed(struct posting *posting, struct tree_name name)
{
	struct tree *tree = posting->tree;
	struct fusebpf_dirent dirent;
	struct tree_entry entry;
	struct stat st;
	int err;

	if (!grant_has_names(posting, name.dir))
		return 0;
	if (tree->ops->lookup(tree, name, &entry))
		return grant_name(posting, name, NULL);
	if (!entry.id)
		return set_absent(posting, name);
	st = attr_to_stat(&entry.attr);
	dirent = fusebpf_make_dirent(name.name, 0, &st, 0);
	err = S_ISDIR(st.st_mode) ? grant_name(posting, name, &dirent) :
				    grant_child(posting, name, entry.id);
	tree->ops->forget(tree, entry.id, 1);
	return err;
}

static int grant_changed_name(struct posting *posting, const struct posting_request *request,
			      struct tree_name name, uint64_t new_id)
{
	if (request->target.names[1])
		return grant_renamed(posting, name);
	return new_id ? grant_child(posting, name, new_id) : set_absent(posting, name);
}

/* BPF must learn of each changed name, even if it gets no grant. */
static int grant_again(struct posting *posting, const struct posting_request *request, int err,
		       uint64_t new_id)
{
	const struct target *target = &request->target;
	struct stat st;
	bool is_full = false;

	if (!target->names[0])
		grant_node(posting, target->nodes[0], &st);
	for (size_t i = 0; i < ARRAY_SIZE(target->names) && target->names[i]; i++) {
		const struct tree_name name = { target->nodes[i], target->names[i] };

		if (!i || name.dir != target->nodes[0])
			is_full |= grant_node(posting, name.dir, &st) == -ENOSPC;
		/* A create may fail after it has made the name. */
		if (err)
			is_full |= grant_name(posting, name, NULL) == -ENOSPC;
		else
			is_full |= grant_changed_name(posting, request, name, new_id) == -ENOSPC;
	}
	return is_full ? -ENOSPC : 0;
}

void posting_end(struct posting *posting, struct posting_request *request, int err, uint64_t new_id)
{
	if (posting && request->opcode == FUSE_LOOKUP && !err && !new_id)
		grant_searched_dir(posting, request->node);
	if (!posting || !request->takes_room)
		return;
	if (request->may_grant && request->target.nodes[0]) {
		if (!err)
			worker_note_change(posting, request->node);
		if (posting->box && grant_again(posting, request, err, new_id) == -ENOSPC &&
		    !posting_reset(posting))
			grant_again(posting, request, err, new_id);
	} else {
		/* With no lock of the kernel's, another request may have granted it meanwhile. */
		posting_revoke(posting, request->target.nodes[0]);
	}
	end_taking_room(posting, request);
	request->takes_room = false;
}
