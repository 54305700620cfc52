// SPDX-License-Identifier: Apache-2.0
/* Merging the layers of one directory into the image's catalog. */
#include "image/internal.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"
#include "base/log.h"
#include "base/path.h"
#include "host/rundir.h"
#include "layer/number.h"

/* One layer's entry for a name. */
struct found {
	const struct layer_entry *entry;
	const char *dir; /* its directory's path in the layer */
	uint32_t layer;
};

struct merge {
	struct image *image;
	struct layer_listing *listings; /* one for each of the directory's sources */
	size_t listing_count;
	struct found *all; /* by name, and for each name topmost first */
	size_t count;
};

struct draft_source {
	char *path;
	struct image_source source;
};

/* An entry on its way into the catalog. */
struct draft {
	struct image_entry entry;
	struct draft_source *sources;
	size_t count;
	struct draft_source donor; /* gives an implied directory its attributes, if it has a path */
};

/* A hard-linked file that a layer has copied up. Its names below mean the copy. */
struct alias {
	struct table_link link;
	struct layer_entry entry;
	struct found found;
};

struct hard_link {
	struct table_link link;
	struct image_entry *entry;
};

static const struct layer *layer_at(const struct image *image, uint32_t layer)
{
	return &image->stack->lowers[layer]->layer;
}

/* Layers count from the bottom, so that all views of a stack agree. */
static uint64_t shown_ino(const struct image *image, uint32_t layer, uint64_t ino)
{
	size_t count = image->stack->count;

	return number_in_lower(layer_at(image, layer), ino, count - layer, count);
}

static uint64_t inode_key(uint32_t layer, uint64_t ino)
{
	return (uint64_t)layer << LAYER_INO_BITS | ino;
}

static uint64_t source_key(const struct image_source *source)
{
	return inode_key(source->layer, source->ino);
}

static void draft_free(struct draft *draft)
{
	for (size_t i = 0; i < draft->count; i++)
		free(draft->sources[i].path);
	free(draft->sources);
	free(draft->donor.path);
}

/* Takes @path, which may be NULL for want of memory. */
static int draft_add(struct draft *draft, char *path, struct image_source source)
{
	struct draft_source *slot = path ? array_push(&draft->sources, &draft->count) : NULL;

	if (!slot) {
		free(path);
		return -ENOMEM;
	}
	*slot = (struct draft_source){ path, source };
	draft->entry.data_lost = source.borrows;
	draft->entry.partial |= source.partial;
	return 0;
}

/* As stored in its layer. The caller frees it. */
static char *found_path(const struct image *image, const struct found *found)
{
	const char *name = found->entry->name;
	char stored[NAME_MAX + 1];

	if (layer_at(image, found->layer)->native && !marker_encode_name(name, stored))
		name = stored;
	return path_join(found->dir, name);
}

/* Give an implied directory the attributes of @donor. Takes @path, as draft_add() does. */
static int draft_inherit(struct draft *draft, char *path, uint32_t layer, const struct attr *donor,
			 uint64_t xattr_filter)
{
	struct attr *attr = &draft->entry.attr;

	attr->mode = donor->mode;
	attr->uid = donor->uid;
	attr->gid = donor->gid;
	attr->atime = donor->atime;
	attr->mtime = donor->mtime;
	draft->entry.xattr_filter = xattr_filter;
	draft->donor = (struct draft_source){ path, { .layer = layer } };
	return path ? 0 : -ENOMEM;
}

static int draft_add_found(struct image *image, struct draft *draft, const struct found *found)
{
	const struct layer_entry *entry = found->entry;

	return draft_add(draft, found_path(image, found),
			 (struct image_source){ .ino = entry->attr.ino,
						.size = entry->attr.size,
						.stamp = cache_stamp(&entry->attr),
						.identity = entry->marks.identity,
						.layer = found->layer,
						.borrows = entry->marks.metacopy,
						.partial = entry->marks.partial });
}

static bool fails_proof(const struct image *below, const struct found *copy,
			const struct image_entry *origin)
{
	const struct marks *marks = &copy->entry->marks;
	struct proof proof = { image_identity(below, origin),
			       copy->layer ? 0 : below->stack->base_proof };

	return marks->has_proof && !marker_proofs_agree(marks->proof, proof);
}

/* Go on in the layers below @from, at the absolute @path. */
static int follow_redirect(struct image *image, struct draft *draft, const struct found *from,
			   const char *path)
{
	const struct marks *marks = &from->entry->marks;
	const struct image_entry *target = NULL, *origin;
	mode_t mode = from->entry->attr.mode;
	struct image *below;
	int err;

	err = image_view(image->stack, from->layer + 1, &below);
	if (!err && below)
		err = image_resolve(below, NULL, path, &target);
	origin = target;
	if (!err && target && marks->origin_text && S_ISREG(mode))
		err = image_find_origin(below, marks, mode, &origin);
	if (err || !target || origin != target || ((target->attr.mode ^ mode) & S_IFMT))
		return err;
	if (S_ISREG(mode) &&
	    (target->attr.size < marks->borrowed || fails_proof(below, from, target)))
		return 0;

	draft->entry.damaged = target->damaged;
	if (S_ISREG(mode))
		draft->entry.attr.blocks =
			layer_shown_blocks(&from->entry->attr, marks->partial, target->attr.blocks);
	for (uint32_t i = 0; !err && i < target->source_count; i++) {
		const struct image_source *source = &image_sources(below, target)[i];

		err = draft_add(draft, strdup(image_string(below, source->path)), *source);
	}
	return err;
}

static int compare_found(const void *first, const void *second)
{
	const struct found *a = first, *b = second;

	return layer_compare(a->entry->hash, a->entry->name, b->entry->hash, b->entry->name) ?:
		       (int)a->layer - (int)b->layer;
}

/* The topmost entry for @name in the layers below @layer. */
static const struct found *find_below(const struct merge *merge, const char *name, uint32_t layer)
{
	const struct layer_entry entry = { (char *)name, .hash = store_name_hash(name) };
	const struct found key = { &entry, NULL, layer + 1 };
	size_t low = 0, high = merge->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (compare_found(&merge->all[middle], &key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == merge->count || strcmp(merge->all[low].entry->name, name) != 0)
		return NULL;
	return &merge->all[low];
}

/* Collect the directories that merge with @found, or the files that lead to its bytes. */
static int trace(const struct merge *merge, const struct found *found, struct draft *draft)
{
	mode_t type = found->entry->attr.mode & S_IFMT;
	uint64_t borrowed;

	do {
		const struct marks *marks = &found->entry->marks;
		int err = draft_add_found(merge->image, draft, found);

		draft->entry.damaged = marks->damaged;
		if (err || marks->damaged || (type == S_IFDIR && marks->opaque))
			return err;
		if (type != S_IFDIR && !marks->metacopy) {
			draft->entry.attr.blocks = found->entry->attr.blocks;
			return 0;
		}
		if (marks->redirect && *marks->redirect == '/')
			return follow_redirect(merge->image, draft, found, marks->redirect);
		if (!marks->redirect && marks->metacopy && marks->origin_text)
			return follow_redirect(merge->image, draft, found, marks->origin.path);
		borrowed = marks->metacopy ? marks->borrowed : 0;
		found = find_below(merge, marks->redirect ?: found->entry->name, found->layer);
	} while (found && !found->entry->marks.whiteout &&
		 (found->entry->attr.mode & S_IFMT) == type && found->entry->attr.size >= borrowed);
	return 0;
}

/* As in containerd, an opaque marker does not keep a directory from taking its attributes. */
static int inherit_if_implied(const struct merge *merge, const struct found *top,
			      struct draft *draft)
{
	const struct found *donor = top;

	while (donor->entry->marks.implied) {
		const struct found *below = find_below(merge, donor->entry->name, donor->layer);

		if (!below || below->entry->marks.whiteout || !S_ISDIR(below->entry->attr.mode))
			break;
		donor = below;
	}
	if (donor == top)
		return 0;
	return draft_inherit(draft, found_path(merge->image, donor), donor->layer,
			     &donor->entry->attr, donor->entry->marks.xattr_filter);
}

/* Under image.lock. Returns the first of them, or 0 for want of memory. */
static catalog_ref record_sources(struct image *image, const struct draft_source *drafts,
				  size_t count)
{
	catalog_ref ref = catalog_add(&image->catalog, count * sizeof(struct image_source));

	for (size_t i = 0; ref && i < count; i++) {
		struct image_source *source =
			(struct image_source *)catalog_at(&image->catalog, ref) + i;

		*source = drafts[i].source;
		source->path = catalog_add_string(&image->catalog, drafts[i].path);
		if (!source->path)
			return 0;
	}
	return ref;
}

/* Under image.lock. */
static struct image_entry *record_entry(struct image *image, const struct draft *draft)
{
	catalog_ref ref = catalog_add(&image->catalog, sizeof(struct image_entry));
	catalog_ref sources = record_sources(image, draft->sources, draft->count);
	catalog_ref attr_source =
		draft->donor.path ? record_sources(image, &draft->donor, 1) : sources;
	struct image_entry *entry;

	if (!ref || !sources || !attr_source)
		return NULL;
	entry = memcpy(catalog_at(&image->catalog, ref), &draft->entry, sizeof(*entry));
	entry->id = image->serial << IMAGE_ID_SHIFT | ref / CATALOG_ALIGN;
	entry->sources = sources;
	entry->attr_source = attr_source;
	entry->source_count = draft->count;
	return entry;
}

static catalog_ref ref_of(const struct image_entry *entry)
{
	return entry->id % (1ULL << IMAGE_ID_SHIFT) * CATALOG_ALIGN;
}

/* Under image.lock. All the names of a hard-linked file get one entry. */
static struct image_entry *record_once(struct image *image, const struct draft *draft)
{
	uint64_t key = source_key(&draft->sources->source);
	autofree struct hard_link *link = NULL;
	struct hard_link *known;

	if (!draft->entry.linked)
		return record_entry(image, draft);
	known = table_find_entry(&image->links, key, struct hard_link, link);
	if (known)
		return known->entry;
	link = malloc(sizeof(*link));
	if (!link)
		return NULL;
	link->entry = record_entry(image, draft);
	if (!link->entry)
		return NULL;
	link->entry->previous_linked = image->catalog.head->last_linked;
	image->catalog.head->last_linked = ref_of(link->entry);
	table_add(&image->links, &link->link, key);
	return take(&link)->entry;
}

static int record_child(struct image *image, const struct image_entry *dir, const char *text,
			const struct draft *draft, struct image_child *child)
{
	struct image_entry *entry;
	struct image_name *name, *first;
	catalog_ref ref;

	guard(&image->lock);
	child->name = catalog_add_string(&image->catalog, text);
	ref = catalog_add(&image->catalog, sizeof(*name));
	entry = child->name && ref ? record_once(image, draft) : NULL;
	if (!entry)
		return -ENOMEM;
	child->id = entry->id;

	name = catalog_at(&image->catalog, ref);
	name->dir = dir->id;
	name->text = child->name;
	/* The first name stays first: it is the one in the entry's path. */
	if (entry->names) {
		first = catalog_at(&image->catalog, entry->names);
		name->next = first->next;
		first->next = ref;
	} else {
		entry->names = ref;
	}
	return 0;
}

static const struct found *follow_aliases(struct image *image, const struct found *found)
{
	for (;;) {
		uint64_t key = inode_key(found->layer, found->entry->attr.ino);
		struct alias *alias = table_find_entry(&image->aliases, key, struct alias, link);

		/* The last copy is its own alias. */
		if (!alias || &alias->found == found)
			return found;
		found = &alias->found;
	}
}

static int add_child(const struct merge *merge, const struct image_entry *dir,
		     const struct found *top, struct image_child *child)
{
	const struct found *found = follow_aliases(merge->image, top);
	const struct attr *attr = &found->entry->attr;
	cleanup(draft_free) struct draft draft = {
		.entry = { .attr = *attr, .xattr_filter = found->entry->marks.xattr_filter },
	};
	int err = trace(merge, found, &draft) ?: inherit_if_implied(merge, found, &draft);

	if (err)
		return err;
	if (draft.entry.damaged || draft.entry.data_lost)
		log_error("lower layer %u, /%s: %s", found->layer + 1, draft.sources[0].path,
			  draft.entry.damaged ? "damaged marker" :
						"its origin has changed or gone");
	draft.entry.depth = dir->depth + 1;
	draft.entry.attr.ino = shown_ino(merge->image, found->layer, attr->ino);
	/* Keeping links together takes xattrs, which without root only regular files can have. */
	draft.entry.linked = attr->nlink > 1 && !S_ISDIR(attr->mode) &&
			     (S_ISREG(attr->mode) || rundir_is_privileged());
	child->hash = top->entry->hash;
	return record_child(merge->image, dir, top->entry->name, &draft, child);
}

static void merge_free(struct merge *merge)
{
	for (size_t i = 0; i < merge->listing_count; i++)
		layer_listing_free(&merge->listings[i]);
	free(merge->listings);
	free(merge->all);
}

static int read_source(struct merge *merge, const struct image_source *source, bool *opaque)
{
	struct layer_listing *listing = array_push(&merge->listings, &merge->listing_count);
	const struct layer *layer = layer_at(merge->image, source->layer);
	const char *path = image_string(merge->image, source->path);
	autoput struct store_obj *obj = NULL;
	int err;

	if (!listing)
		return -ENOMEM;
	err = image_open_source(merge->image, source, &obj) ?: layer_list(layer, obj, listing);
	for (size_t i = 0; !err && i < listing->count; i++) {
		struct found *found = array_push(&merge->all, &merge->count);

		if (!found)
			return -ENOMEM;
		*found = (struct found){ &listing->entries[i], path, source->layer };
	}
	*opaque = listing->opaque;
	/* A directory that is gone has changed under its mount. That must not pass for a miss. */
	return err == -ENOENT ? -EIO : err;
}

static bool is_shown(const struct merge *merge, size_t at)
{
	const struct layer_entry *entry = merge->all[at].entry;

	return !entry->marks.whiteout &&
	       (!at || strcmp(merge->all[at - 1].entry->name, entry->name) != 0);
}

int merge_dir(struct image *image, struct image_entry *dir)
{
	cleanup(merge_free) struct merge merge = { .image = image };
	uint32_t count = 0, subdirs = 0;
	struct image_child *children;
	bool opaque = false;
	int err = dir->depth > STORE_MAX_DEPTH ? -ELOOP : 0;

	for (uint32_t i = 0; !err && !opaque && i < dir->source_count; i++)
		err = read_source(&merge, &image_sources(image, dir)[i], &opaque);
	if (err)
		return err;
	if (merge.count)
		qsort(merge.all, merge.count, sizeof(*merge.all), compare_found);
	for (size_t i = 0; i < merge.count; i++)
		count += is_shown(&merge, i);

	pthread_mutex_lock(&image->lock);
	dir->children = catalog_add(&image->catalog, count * sizeof(*children));
	pthread_mutex_unlock(&image->lock);
	if (!dir->children)
		return -ENOMEM;
	children = catalog_at(&image->catalog, dir->children);
	for (size_t i = 0; !err && i < merge.count; i++) {
		if (is_shown(&merge, i)) {
			err = add_child(&merge, dir, &merge.all[i], children++);
			subdirs += S_ISDIR(merge.all[i].entry->attr.mode);
		}
	}
	dir->child_count = count;
	dir->subdirs = subdirs;
	if (dir->source_count > 1 || !dir->names)
		dir->attr.nlink = 2 + subdirs;
	return err;
}

static int add_alias(struct image *image, uint32_t layer, const struct layer_entry *copy,
		     uint64_t key)
{
	struct alias *alias = table_find_entry(&image->aliases, key, struct alias, link);

	/* A higher layer may have copied a lower one's copy. */
	if (alias && alias->found.layer == layer)
		return 0;
	if (alias)
		table_remove(&image->aliases, &alias->link);
	else
		alias = malloc(sizeof(*alias));
	if (!alias)
		return -ENOMEM;
	*alias = (struct alias){ .entry = *copy, .found = { &alias->entry, PATH_INDEX, layer } };
	/* Its name in the index is none that users see. */
	alias->entry.attr.nlink += copy->marks.lower_links - 1;
	table_add(&image->aliases, &alias->link, key);
	return 0;
}

/* An origin is found in the view below, so aliases chain through several layers. */
static int load_aliases(struct image *image, uint32_t layer)
{
	const struct layer_listing *index = &image->stack->lowers[layer]->index;
	struct image *below = NULL;
	int err = index->count ? image_view(image->stack, layer + 1, &below) : 0;

	for (size_t i = 0; !err && i < index->count; i++) {
		const struct layer_entry *copy = &index->entries[i];
		const struct image_entry *origin = NULL;

		if (S_ISDIR(copy->attr.mode) || copy->marks.whiteout)
			continue;
		err = add_alias(image, layer, copy, inode_key(layer, copy->attr.ino));
		if (!err && below && copy->marks.origin_text)
			err = image_find_origin(below, &copy->marks, copy->attr.mode, &origin);
		if (!err && origin)
			err = add_alias(image, layer, copy,
					source_key(image_sources(below, origin)));
	}
	return err;
}

static int trace_root(struct image *image, struct draft *draft)
{
	bool merges = true, has_attr = false;

	for (uint32_t i = image->top; i < image->stack->count && (merges || !has_attr); i++) {
		const struct layer *layer = layer_at(image, i);
		automarks struct marks marks = { 0 };
		struct attr attr;
		int err = store_stat(layer->root, &attr);

		err = err ?: layer_inspect(layer, layer->root, &attr, &marks);
		if (!err && merges)
			err = draft_add(draft, strdup(""), (struct image_source){ .layer = i });
		if (err)
			return err;
		if (i == image->top) {
			draft->entry.attr = attr;
			draft->entry.attr.ino = shown_ino(image, i, attr.ino);
			draft->entry.xattr_filter = marks.xattr_filter;
		} else if (!has_attr && !marks.implied) {
			err = draft_inherit(draft, strdup(""), i, &attr, marks.xattr_filter);
			if (err)
				return err;
		}
		has_attr |= !marks.implied;
		merges &= !marks.opaque;
	}
	return 0;
}

/* Take up a catalog in which a predecessor has read the root. */
static int resume(struct image *image)
{
	struct image_entry *entry;

	guard(&image->lock);
	table_free_all(&image->links);
	for (catalog_ref ref = image->catalog.head->last_linked; ref;
	     ref = entry->previous_linked) {
		struct hard_link *link = malloc(sizeof(*link));

		if (!link)
			return -ENOMEM;
		link->entry = entry = catalog_at(&image->catalog, ref);
		table_add(&image->links, &link->link, source_key(image_sources(image, entry)));
	}
	image->root = catalog_at(&image->catalog, image->catalog.head->root);
	return 0;
}

int merge_load(struct image *image)
{
	cleanup(draft_free) struct draft draft = { 0 };
	struct image_entry *root;
	int err = trace_root(image, &draft);

	for (size_t i = image->stack->count; !err && i-- > image->top;)
		err = load_aliases(image, i);
	if (err)
		return err;
	if (image->catalog.head->root)
		return resume(image);
	pthread_mutex_lock(&image->lock);
	root = record_entry(image, &draft);
	pthread_mutex_unlock(&image->lock);
	err = root ? image_fill(image, root) : -ENOMEM;
	if (err)
		return err;
	image->catalog.head->root = ref_of(root);
	image->root = root;
	return 0;
}

static_assert(!offsetof(struct alias, link) && !offsetof(struct hard_link, link), "links first");

void merge_unload(struct image *image)
{
	table_free_all(&image->aliases);
	table_free_all(&image->links);
}
