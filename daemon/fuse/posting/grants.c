// SPDX-License-Identifier: Apache-2.0
/*
 * Giving BPF what the tree says of a node or a name, and taking it back.
 *
 * The tree is asked with no lock. So a node's revocations are counted, and a grant that one has
 * crossed is not given.
 */
#include <string.h>

#include "base/array.h"
#include "fuse/posting/state.h"
#include "store/names.h"

/* A directory is listed for BPF once it has had a request for each so many of its names. */
#define NAMES_PER_REQUEST 256

struct granting {
	struct posting *posting;
	uint64_t id;
	uint32_t revocations; /* before the tree was asked */
};

/* These three under lock. An inherited outbox has no grants. */
static bool has_grants(const struct posting *posting)
{
	return posting->worker == WORKER_RUNNING && posting->box;
}

static bool is_still_true(const struct granting *granting)
{
	const struct posting *posting = granting->posting;

	return has_grants(posting) &&
	       granting->revocations == posting->revocations[granting->id % REVOCATION_COUNTERS];
}

/* Returns the new count. */
static uint32_t revoke_locked(struct posting *posting, uint64_t id)
{
	if (has_grants(posting))
		fusebpf_revoke_node(posting->box, id);
	return ++posting->revocations[id % REVOCATION_COUNTERS];
}

void posting_revoke(struct posting *posting, uint64_t id)
{
	if (!posting || !id)
		return;
	guard(&posting->lock);
	revoke_locked(posting, id);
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

static int grant_listing(const struct granting *granting, size_t max_count)
{
	cleanup(listing_free) struct listing listing = { .max_count = max_count };
	const struct fusebpf_dirent none = { 0 }, *dirents = NULL;
	struct posting *posting = granting->posting;
	struct tree *tree = posting->tree;
	int err = tree->ops->list(tree, granting->id, STORE_NAMES_START, add_dirent, &listing);

	if (!err && !listing.is_cut)
		dirents = listing.dirents ?: &none;
	guard(&posting->lock);
	if (!is_still_true(granting))
		return 0;
	err = fusebpf_grant_names(posting->box, granting->id, dirents, listing.count);
	return err == -ENOSPC ? err : 0;
}

/* Returns as fusebpf_grant_node(). */
static int grant_attrs(const struct granting *granting, const struct tree_grant *grant)
{
	guard(&granting->posting->lock);
	if (!is_still_true(granting))
		return -EAGAIN;
	return fusebpf_grant_node(granting->posting->box, granting->id, &grant->granted);
}

static int grant_since(const struct granting *granting, struct stat *st)
{
	struct posting *posting = granting->posting;
	size_t max_count = posting->setup.room->outbox_size / FUSEBPF_BYTES_PER_SLOT / 2;
	struct tree_grant grant;
	int requests;

	if (!posting->has_room || !posting->ops->get_grant(posting->tree, granting->id, &grant))
		return -EPERM;
	requests = grant_attrs(granting, &grant);
	if (requests < 0)
		return -EPERM;
	*st = grant.granted.attr;
	if (!requests || grant.names > (uint64_t)requests * NAMES_PER_REQUEST ||
	    grant.names > max_count + NAMES_PER_REQUEST)
		return 0;
	return grant_listing(granting, max_count);
}

int grant_node(struct posting *posting, uint64_t id, struct stat *st)
{
	return grant_since(
		&(struct granting){ posting, id, posting->revocations[id % REVOCATION_COUNTERS] },
		st);
}

/* Any change that starts later revokes the directory, and so is noticed. */
static bool revoke_if_idle(struct granting *granting)
{
	struct posting *posting = granting->posting;

	guard(&posting->lock);
	if (!has_grants(posting) || posting->takers ||
	    fusebpf_has_names(posting->box, granting->id))
		return false;
	granting->revocations = revoke_locked(posting, granting->id);
	return true;
}

void grant_searched_dir(struct posting *posting, uint64_t dir)
{
	struct granting granting = { .posting = posting, .id = dir };
	struct stat st;

	if (posting->has_room && !posting->ops->is_untouched(posting->tree, dir) &&
	    revoke_if_idle(&granting) && !posting_flush(posting))
		grant_since(&granting, &st);
}

bool grant_has_names(struct posting *posting, uint64_t dir)
{
	guard(&posting->lock);
	return has_grants(posting) && fusebpf_has_names(posting->box, dir);
}

int grant_name(struct posting *posting, struct tree_name name, const struct fusebpf_dirent *dirent)
{
	guard(&posting->lock);
	if (!has_grants(posting))
		return 0;
	if (dirent)
		return fusebpf_grant_name(posting->box, name.dir, dirent);
	return fusebpf_revoke_name(posting->box, name.dir, name.name);
}
