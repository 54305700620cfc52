// SPDX-License-Identifier: Apache-2.0
/*
 * Listings. The offsets are the store's, so a reader needs no state and sees each name once. A
 * directory keeps the batch that was read last, and each start reads anew.
 */
#include "volume/names/names.h"

#include <sys/param.h>

#include "store/names.h"
#include "volume/names/hidden.h"

struct vlisting {
	atomic_uint refs;
	uint64_t start;
	struct store_names names;
	atomic_size_t last_asked; /* where the search for an offset begins */
};

void vlisting_put(struct vlisting **pointer)
{
	struct vlisting *listing = take(pointer);

	if (!listing || --listing->refs)
		return;
	store_names_free(&listing->names);
	free(listing);
}

static void keep(struct vnode *dir, struct vlisting *listing)
{
	guard(&dir->volume->lock);
	vlisting_put(&dir->listing);
	dir->listing = listing;
	if (listing)
		listing->refs++;
}

static struct vlisting *kept(struct vnode *dir)
{
	guard(&dir->volume->lock);
	if (dir->listing)
		dir->listing->refs++;
	return dir->listing;
}

/* Whether the batch tells what follows @offset. If so, that starts at the index @at. */
static bool find_offset(struct vlisting *listing, uint64_t offset, size_t *at)
{
	const struct store_names *names = &listing->names;
	size_t first = listing->last_asked;

	*at = 0;
	if (offset == listing->start)
		return true;
	for (size_t i = 0; i < names->count; i++) {
		size_t index = (first + i) % names->count;

		if (names->items[index].next == offset) {
			listing->last_asked = index;
			*at = index + 1;
			return *at < names->count || names->is_last;
		}
	}
	return false;
}

static int load(const struct vref *dir, uint64_t offset, struct vlisting **out, size_t *at)
{
	int err;

	/* Or a reading that began earlier could take the place of this one. */
	guard(&dir->node->lock);
	*out = offset == STORE_NAMES_START ? NULL : kept(dir->node);
	if (*out && find_offset(*out, offset, at))
		return 0;
	vlisting_put(out);
	*at = 0;
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct vlisting){ .refs = 1, .start = offset };
	err = store_names_read(dir->obj, offset, &(*out)->names);
	if (!err)
		keep(dir->node, *out);
	return err;
}

static bool list_dots(struct vnode *dir, uint64_t offset, tree_visit_t *visit, void *context)
{
	char name[NAME_MAX + 1];
	autoput_vnode struct vnode *parent = vnode_place(dir, name);

	return tree_visit_dots(offset, dir->cell->ino, (parent ?: dir)->cell->ino, visit, context);
}

/* Returns 1 if the batch had nothing to show and another follows. @offset is then its start. */
static int list_batch(const struct vref *dir, uint64_t *offset, tree_visit_t *visit, void *context)
{
	cleanup(vlisting_put) struct vlisting *listing = NULL;
	struct volume *volume = dir->node->volume;
	bool has_shown = false;
	size_t at;
	int err = load(dir, *offset, &listing, &at);

	if (err)
		return err;
	if (at == listing->names.count)
		keep(dir->node, NULL);
	for (; at < listing->names.count; at++) {
		const struct store_name *name = &listing->names.items[at];
		const struct tree_dirent dirent = { .name = name->text,
						    .ino = volume_ino(volume, name->dev, name->ino),
						    .type = name->type,
						    .next = name->next };

		*offset = name->next;
		if (hidden_is_reserved(volume, name->text))
			continue;
		if (!visit(context, &dirent))
			return 0;
		has_shown = true;
	}
	return !has_shown && !listing->names.is_last;
}

int volume_list(struct tree *tree, uint64_t dir_id, uint64_t offset, tree_visit_t *visit,
		void *context)
{
	autovref struct vref dir = { 0 };
	int err = vref_get(volume_of(tree), dir_id, &dir);

	if (err || !list_dots(dir.node, offset, visit, context))
		return err;
	offset = MAX(offset, STORE_NAMES_START);
	do
		err = list_batch(&dir, &offset, visit, context);
	while (err > 0);
	return err;
}
