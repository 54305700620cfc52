// SPDX-License-Identifier: Apache-2.0
#include "plan.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "base/array.h"
#include "layer/marker.h"
#include "stream.h"

/* AUFS left its own bookkeeping in layers, under names that start like this. */
#define AUFS_PREFIX NAME_WHITEOUT_PREFIX NAME_WHITEOUT_PREFIX
#define MAX_MAJOR 0xfff
#define MAX_MINOR 0xfffff
#define MAX_SIZE (1LL << 44)

struct planner {
	struct plan *plan;
	struct budget *budget;
	uint64_t entry;
	struct error *error;
};

struct path {
	char text[PATH_MAX];
	char *names[PLAN_MAX_DEPTH];
	size_t count;
};

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* As in every runtime, an absolute path starts at the layer's root. */
static int split_path(const char *text, struct path *path, struct error *error)
{
	char *rest = path->text;

	path->count = 0;
	if (!memccpy(path->text, text, 0, sizeof(path->text)))
		return error_set(error, -ENAMETOOLONG, "the limit for a path is %d bytes",
				 PATH_MAX - 1);
	for (char *name; (name = strsep(&rest, "/"));) {
		if (!strcmp(name, ".."))
			return error_set(error, -EINVAL, "'..' could lead out of the layer");
		if (!*name || !strcmp(name, "."))
			continue;
		if (path->count == PLAN_MAX_DEPTH)
			return error_set(error, -ELOOP, "it is deeper than the limit of %d",
					 PLAN_MAX_DEPTH);
		path->names[path->count++] = name;
	}
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct plan_node *find_child(const struct plan_node *dir, const char *name)
{
	char stored[NAME_MAX + 1], **slot;

	slot = marker_encode_name(name, stored) ? NULL :
						  tfind(stored, &dir->children, compare_names);
	return slot ? container_of(*slot, struct plan_node, name) : NULL;
}

/* It starts as a directory that the layer only implies, and replaces any other of its name. */
static int add_node(struct planner *planner, struct plan_node *dir, const char *name,
		    struct plan_node **out)
{
	char stored[NAME_MAX + 1], **slot = NULL;
	struct plan_node *node, **place;
	int err;

	if (marker_encode_name(name, stored))
		return error_set(planner->error, -ENAMETOOLONG, "the limit for a name is %d bytes",
				 NAME_MAX);
	err = budget_keep(planner->budget, !!dir, strlen(stored), planner->error);
	if (err)
		return err;
	place = array_push(&planner->plan->nodes, &planner->plan->count);
	node = place ? calloc(1, sizeof(*node) + strlen(stored) + 1) : NULL;
	if (!node) {
		planner->plan->count -= !!place;
		return error_errno(planner->error, -ENOMEM, "its name");
	}
	*node = (struct plan_node){ dir, .inode = node, .entry = planner->entry,
				    .mode = S_IFDIR | 0755, .depth = dir ? dir->depth + 1 : 0 };
	memcpy(node->name, stored, strlen(stored) + 1);
	*out = *place = node;
	if (dir && !(slot = tsearch(node->name, &dir->children, compare_names)))
		return error_errno(planner->error, -ENOMEM, "its name");
	if (slot && *slot != node->name) {
		container_of(*slot, struct plan_node, name)->is_replaced = true;
		*slot = node->name;
		node->hides = true;
	}
	return 0;
}

static bool is_dir(const struct plan_node *node)
{
	return S_ISDIR(node->mode);
}

/* @dir is NULL if the entry means nothing. */
static int find_parent(struct planner *planner, const struct path *path, struct plan_node **dir)
{
	bool is_marker = starts_with(path->names[path->count - 1], NAME_WHITEOUT_PREFIX);
	int err = 0;

	*dir = *planner->plan->nodes;
	for (size_t i = 0; !err && i + 1 < path->count; i++) {
		const char *name = path->names[i];
		struct plan_node *next = find_child(*dir, name);

		/* Some tools delete the contents of a directory that they have already replaced. */
		if (starts_with(name, AUFS_PREFIX) || (is_marker && next && !is_dir(next))) {
			*dir = NULL;
			break;
		}
		if (starts_with(name, NAME_WHITEOUT_PREFIX))
			return error_set(planner->error, -EINVAL, "it is inside a whiteout");
		if (!next || next->is_whiteout)
			err = add_node(planner, *dir, name, dir);
		else if (is_dir(next))
			*dir = next;
		else
			return error_set(planner->error, -ENOTDIR, "it is inside '%s', which is %s",
					 name,
					 S_ISLNK(next->mode) ? "a symbolic link" : "no directory");
	}
	return err;
}

/* A marker is about the layers below, and never about the layer's own entries. */
static int add_marker(struct planner *planner, struct plan_node *dir, const char *marker)
{
	const char *name = marker + strlen(NAME_WHITEOUT_PREFIX);
	struct plan_node *node = find_child(dir, name);
	int err = 0;

	dir->hides |= !strcmp(marker, NAME_OPAQUE);
	if (starts_with(marker, AUFS_PREFIX))
		return 0;
	if (!marker_check_redirect(name, strlen(name)))
		return error_set(planner->error, -EINVAL, "the whiteout names nothing");
	if (!node && !(err = add_node(planner, dir, name, &node)) && node) {
		node->is_whiteout = true;
		node->mode = S_IFCHR;
	}
	if (node)
		node->hides = true;
	return err;
}

static int add_hard_link(struct planner *planner, struct plan_node *dir, const char *name,
			 const char *target)
{
	struct plan_node *other = *planner->plan->nodes, *node = NULL;
	struct path path;
	int err = split_path(target, &path, planner->error);

	if (err)
		return err;
	for (size_t i = 0; other && i < path.count; i++)
		other = find_child(other, path.names[i]);
	if (!other || other->is_whiteout || is_dir(other))
		return error_set(
			planner->error, -ENOENT,
			"it is a hard link to '%.300s', which is no earlier file of the layer",
			target);
	err = add_node(planner, dir, name, &node);
	if (node) {
		node->inode = other->inode;
		node->mode = other->mode;
	}
	return err;
}

static void free_xattrs(struct plan_node *node)
{
	for (; node->xattr_count; node->xattr_count--)
		free(node->xattrs[node->xattr_count - 1].name);
	free(take(&node->xattrs));
}

static int add_xattr(struct planner *planner, struct plan_node *node, const char *name,
		     const void *value, size_t size)
{
	char stored[XATTR_NAME_MAX + 1];
	struct plan_xattr *xattr;
	int err = marker_encode_xattr(name, stored);

	/* Linux has no place for these, or the store would take them for orders. */
	if (err == -EOPNOTSUPP ||
	    (starts_with(name, "user.") && !S_ISREG(node->mode) && !is_dir(node))) {
		planner->plan->dropped_xattrs++;
		return 0;
	}
	if (err || size > XATTR_SIZE_MAX)
		return error_set(planner->error, -E2BIG, "its xattr %.300s is too large", name);
	err = budget_keep(planner->budget, 0, sizeof(*xattr) + strlen(stored) + size,
			  planner->error);
	if (err)
		return err;
	xattr = array_push(&node->xattrs, &node->xattr_count);
	if (!xattr || !(xattr->name = malloc(strlen(stored) + 1 + size)))
		return error_errno(planner->error, -ENOMEM, "its xattrs");
	xattr->value = stpcpy(xattr->name, stored) + 1;
	xattr->size = size;
	if (size)
		memcpy(xattr->value, value, size);
	return 0;
}

static int check_numbers(struct archive_entry *entry, struct error *error)
{
	if ((uint64_t)archive_entry_uid(entry) >= UINT32_MAX ||
	    (uint64_t)archive_entry_gid(entry) >= UINT32_MAX)
		return error_set(error, -ERANGE, "its owner is out of range");
	if (archive_entry_rdevmajor(entry) > MAX_MAJOR ||
	    archive_entry_rdevminor(entry) > MAX_MINOR)
		return error_set(error, -ERANGE, "its device number is out of range");
	if ((uint64_t)archive_entry_size(entry) > MAX_SIZE)
		return error_set(error, -EFBIG, "it is larger than the limit of 16 TiB");
	return 0;
}

static int set_target(struct planner *planner, struct plan_node *node, const char *target)
{
	if (!target || !*target || strlen(target) >= PATH_MAX)
		return error_set(planner->error, -EINVAL, "its target is empty or too long");
	node->target = strdup(target);
	return node->target ? budget_keep(planner->budget, 0, strlen(target), planner->error) :
			      error_errno(planner->error, -ENOMEM, "its target");
}

static int describe(struct planner *planner, struct plan_node *node, struct archive_entry *entry)
{
	int err = check_numbers(entry, planner->error);
	const void *value;
	const char *name;
	size_t size;

	node->mode = archive_entry_mode(entry);
	node->uid = archive_entry_uid(entry);
	node->gid = archive_entry_gid(entry);
	node->size = S_ISREG(node->mode) ? archive_entry_size(entry) : 0;
	if (S_ISCHR(node->mode) || S_ISBLK(node->mode))
		node->rdev = archive_entry_rdev(entry);
	node->mtime =
		(struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
	node->atime = node->mtime;
	if (archive_entry_atime_is_set(entry))
		node->atime = (struct timespec){ archive_entry_atime(entry),
						 archive_entry_atime_nsec(entry) };
	if (!err && S_ISLNK(node->mode))
		err = set_target(planner, node, archive_entry_symlink(entry));
	free_xattrs(node);
	archive_entry_xattr_reset(entry);
	while (!err && !archive_entry_xattr_next(entry, &name, &value, &size))
		err = add_xattr(planner, node, name, value, size);
	return err;
}

static int place_entry(struct planner *planner, struct archive_entry *entry, const char *text)
{
	const char *name, *link = archive_entry_hardlink(entry);
	bool wants_dir = !link && archive_entry_filetype(entry) == AE_IFDIR;
	struct plan_node *dir, *node;
	struct path path;
	int err = split_path(text, &path, planner->error);

	if (err)
		return err;
	if (!path.count)
		return wants_dir ? describe(planner, *planner->plan->nodes, entry) :
				   error_set(planner->error, -ENOTDIR, "the root is no directory");
	err = find_parent(planner, &path, &dir);
	if (err || !dir)
		return err;
	name = path.names[path.count - 1];
	if (starts_with(name, NAME_WHITEOUT_PREFIX))
		return add_marker(planner, dir, name);
	if (link)
		return add_hard_link(planner, dir, name, link);
	node = find_child(dir, name);
	if (!node || !wants_dir || !is_dir(node))
		err = add_node(planner, dir, name, &node);
	return err || !node ? err : describe(planner, node, entry);
}

static int add_entry(void *context, struct stream *stream, struct archive_entry *entry,
		     struct error *error)
{
	const char *text = archive_entry_pathname(entry) ?: "";
	uint64_t extents = archive_entry_sparse_count(entry), size = archive_entry_size(entry);
	struct planner *planner = context;
	uint64_t before = planner->budget->entries;
	struct error cause;
	int err;

	(void)stream;
	planner->entry++;
	planner->error = &cause;
	err = place_entry(planner, entry, text);
	/* One that adds no name has still taken time. */
	err = err ?: budget_keep(planner->budget, planner->budget->entries == before, 0, &cause);
	err = err ?: budget_pad(planner->budget, MIN(size, extents * PLAN_GRAIN), &cause);
	planner->error = error;
	return err ? error_set(error, err, "entry '%.300s': %s", text, cause.text) : 0;
}

static void gather_names(struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		struct plan_node *node = plan->nodes[i];

		node->is_replaced |= node->parent && node->parent->is_replaced;
		if (node->is_replaced)
			continue;
		node->next_name = node->inode->first_name;
		node->inode->first_name = node;
	}
}

int plan_make(struct plan *plan, struct source *source, const struct manifest_layer *layer,
	      struct budget *budget, struct error *error)
{
	struct planner planner = { plan, budget, .error = error };
	uint64_t before = budget->size;
	struct plan_node *root;
	int err = add_node(&planner, NULL, "", &root) ?:
			  stream_read(source, layer, budget, add_entry, &planner, error);

	if (err)
		return err;
	plan->size = budget->size - before;
	gather_names(plan);
	return 0;
}

static void keep_name(void *name)
{
	(void)name;
}

void plan_free(struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		tdestroy(plan->nodes[i]->children, keep_name);
		free_xattrs(plan->nodes[i]);
		free(plan->nodes[i]->target);
		free(plan->nodes[i]);
	}
	free(take(&plan->nodes));
	plan->count = 0;
}

char *plan_path(const struct plan_node *node)
{
	size_t size = 0;
	char *path;

	for (const struct plan_node *at = node; at->parent; at = at->parent)
		size += strlen(at->name) + 1;
	path = calloc(1, size + 1);
	for (const struct plan_node *at = node; path && at->parent; at = at->parent) {
		size -= strlen(at->name) + 1;
		memcpy(path + size, at->name, strlen(at->name));
		if (size)
			path[size - 1] = '/';
	}
	return path;
}
