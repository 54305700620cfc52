// SPDX-License-Identifier: Apache-2.0
/*
 * Keeping the grants true around the requests that BPF passes.
 *
 * A change revokes its nodes, waits for the posts, is served, and grants its nodes again. The kernel
 * keeps them locked all the while, so nothing is posted about them and nobody else grants them.
 */
#include <linux/fuse.h>
#include <string.h>

#include "base/array.h"
#include "fuse/posting/state.h"
#include "store/names.h"

/* A directory is listed for BPF once it has had a change for each so many of its names. */
#define NAMES_PER_CHANGE 256

/* Under lock. An inherited outbox has no grants. */
static struct fusebpf_outbox *granting_box(const struct posting *posting)
{
	return posting->worker == WORKER_RUNNING ? posting->box : NULL;
}

static _Atomic uint32_t *revocations_of(struct posting *posting, uint64_t id)
{
	return &posting->revocations[id % REVOCATION_COUNTERS];
}

void posting_revoke(struct posting *posting, uint64_t id)
{
	if (!posting || !id)
		return;
	guard(&posting->lock);
	++*revocations_of(posting, id);
	if (granting_box(posting))
		fusebpf_revoke_node(posting->box, id);
}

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
	posting_revoke(posting, target->nodes[0]);
	posting_revoke(posting, target->nodes[1]);
	if (request->takes_room)
		begin_taking_room(posting, request);
	if (posting_has_posts(posting) && depends_on_posts(posting, request))
		err = posting_flush(posting);
	request->may_grant &= !err;
	return err;
}

/* Returns an error; or, for a directory whose names BPF lacks, how often it has been granted so. */
static int grant_node(struct posting *posting, uint64_t id, struct tree_grant *grant)
{
	uint32_t revocations = *revocations_of(posting, id);

	if (!posting->has_room || !posting->ops->get_grant(posting->tree, id, grant))
		return -EPERM;
	guard(&posting->lock);
	if (!granting_box(posting) || revocations != *revocations_of(posting, id))
		return -EAGAIN;
	return fusebpf_grant_node(posting->box, id, &grant->granted);
}

struct listing {
	struct fusebpf_dirent *dirents;
	size_t count, max_count;
	bool is_cut;
};

static void listing_free(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free((char *)listing->dirents[i].name);
	free(listing->dirents);
}

static bool add_dirent(void *context, const struct tree_dirent *dirent)
{
	const struct stat st = { .st_ino = dirent->ino, .st_mode = dirent->type };
	struct listing *listing = context;
	autofree char *name = listing->count < listing->max_count ? strdup(dirent->name) : NULL;
	struct fusebpf_dirent *slot = name ? array_push(&listing->dirents, &listing->count) : NULL;

	if (slot)
		*slot = fusebpf_make_dirent(take(&name), 0, &st, 0);
	listing->is_cut = !slot;
	return slot;
}

/* -ENOSPC, here and below: the outbox has no slot for another name. */
static int grant_names(struct posting *posting, uint64_t dir, size_t max_count)
{
	cleanup(listing_free) struct listing listing = { .max_count = max_count };
	const struct fusebpf_dirent none = { 0 }, *dirents = NULL;

	if (!posting->tree->ops->list(posting->tree, dir, STORE_NAMES_START, add_dirent,
				      &listing) &&
	    !listing.is_cut)
		dirents = listing.dirents ?: &none;
	guard(&posting->lock);
	if (!granting_box(posting))
		return 0;
	return fusebpf_grant_names(posting->box, dir, dirents, listing.count) == -ENOSPC ? -ENOSPC :
											   0;
}

static int list_if_due(struct posting *posting, uint64_t dir, const struct tree_grant *grant,
		       int renewals)
{
	size_t max_count = posting->setup.room->outbox_size / FUSEBPF_BYTES_PER_SLOT / 2;

	if (renewals <= 0 || grant->names > (uint64_t)renewals * NAMES_PER_CHANGE ||
	    grant->names > max_count + NAMES_PER_CHANGE)
		return 0;
	return grant_names(posting, dir, max_count);
}

static int grant_dir(struct posting *posting, uint64_t dir)
{
	struct tree_grant grant;

	return list_if_due(posting, dir, &grant, grant_node(posting, dir, &grant));
}

/* With no @dirent, BPF must ask. */
static int set_name(struct posting *posting, struct tree_name name,
		    const struct fusebpf_dirent *dirent)
{
	guard(&posting->lock);
	if (!granting_box(posting))
		return 0;
	if (dirent)
		return fusebpf_grant_name(posting->box, name.dir, dirent);
	return fusebpf_revoke_name(posting->box, name.dir, name.name);
}

static int set_absent(struct posting *posting, struct tree_name name)
{
	const struct fusebpf_dirent absent =
		fusebpf_make_dirent(name.name, 0, &(struct stat){ 0 }, 0);

	return set_name(posting, name, &absent);
}

/* The name leads to @id, which the kernel has locked or does not know yet. */
static int grant_child(struct posting *posting, struct tree_name name, uint64_t id)
{
	struct fusebpf_dirent dirent;
	struct tree_grant grant;
	int renewals = grant_node(posting, id, &grant);

	if (renewals < 0)
		return set_name(posting, name, NULL);
	dirent = fusebpf_make_dirent(name.name, id, &grant.granted.attr, 0);
	return set_name(posting, name, &dirent) ?: list_if_due(posting, id, &grant, renewals);
}

static bool has_names(struct posting *posting, uint64_t dir)
{
	guard(&posting->lock);
	return granting_box(posting) && fusebpf_has_names(posting->box, dir);
}

/* A directory is not locked when it is renamed, so posts about it may be waiting. */
static int grant_renamed(struct posting *posting, struct tree_name name)
{
	struct tree *tree = posting->tree;
	struct fusebpf_dirent dirent;
	struct tree_entry entry;
	struct stat st;
	int err;

	if (!has_names(posting, name.dir))
		return 0;
	if (tree->ops->lookup(tree, name, &entry))
		return set_name(posting, name, NULL);
	if (!entry.id)
		return set_absent(posting, name);
	st = attr_to_stat(&entry.attr);
	dirent = fusebpf_make_dirent(name.name, 0, &st, 0);
	err = S_ISDIR(st.st_mode) ? set_name(posting, name, &dirent) :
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
	struct tree_grant grant;
	bool is_full = false;

	if (!target->names[0])
		grant_node(posting, target->nodes[0], &grant);
	for (size_t i = 0; i < ARRAY_SIZE(target->names) && target->names[i]; i++) {
		const struct tree_name name = { target->nodes[i], target->names[i] };

		if (!i || name.dir != target->nodes[0])
			is_full |= grant_dir(posting, name.dir) == -ENOSPC;
		/* A create may fail after it has made the name. */
		if (err)
			is_full |= set_name(posting, name, NULL) == -ENOSPC;
		else
			is_full |= grant_changed_name(posting, request, name, new_id) == -ENOSPC;
	}
	return is_full ? -ENOSPC : 0;
}

void posting_end(struct posting *posting, struct posting_request *request, int err, uint64_t new_id)
{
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
