// SPDX-License-Identifier: Apache-2.0
#include "plan.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "base/array.h"
#include "layer/marker.h"
#include "stream.h"

/* As in containerd, for one path. */
#define MAX_LINKS 255
#define MAX_MAJOR 0xfff
#define MAX_MINOR 0xfffff
#define MAX_SIZE (1LL << 44)

struct planner {
	struct plan *plan;
	struct budget *budget;
	uint64_t entry;
	bool is_marker; /* the entry is a whiteout, which brings no deleted directory back */
	unsigned int links; /* that the entry's paths have led through */
	struct error *error;
};

/* Without "." and "..", but for those that it starts with. */
struct path {
	char *text;
	char **names;
	size_t count;
	size_t ascents;
};

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static void path_free(struct path *path)
{
	free(path->text);
	free(path->names);
}

/* As in containerd, ".." cancels the name before it, even that of a symbolic link. */
static int path_split(struct path *path, const char *text, struct error *error)
{
	char *rest = path->text = strdup(text);

	path->names = calloc(strlen(text) / 2 + 1, sizeof(*path->names));
	if (!rest || !path->names)
		return error_errno(error, -ENOMEM, "its name");
	for (char *name; (name = strsep(&rest, "/"));) {
		if (!strcmp(name, "..") && path->count)
			path->count--;
		else if (!strcmp(name, ".."))
			path->ascents++;
		else if (*name && strcmp(name, ".") != 0)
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

	if (marker_encode_name(name, stored))
		return NULL;
	slot = tfind(stored, &dir->children, compare_names);
	return slot ? container_of(*slot, struct plan_node, name) : NULL;
}

static int refuse_depth(struct planner *planner)
{
	return error_set(planner->error, -ELOOP, "it is deeper than the limit of %d directories",
			 STORE_MAX_DEPTH);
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
	if (dir && dir->depth > STORE_MAX_DEPTH)
		return refuse_depth(planner);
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
	node->is_implied = !node->hides;
	return 0;
}

static bool is_dir(const struct plan_node *node)
{
	return S_ISDIR(node->mode);
}

static int follow_link(struct planner *planner, struct plan_node **at);

/*
 * Go from the directory @at along the first @count names of @path, and add the directories that are
 * missing. The layer's own symbolic links are followed, and its root is the top for them all.
 * It stops at anything else that is no directory.
 */
static int walk(struct planner *planner, struct plan_node **at, const struct path *path,
		size_t count)
{
	int err = 0;

	for (size_t i = 0; i < path->ascents && (*at)->parent; i++)
		*at = (*at)->parent;
	for (size_t i = 0; !err && i < count && is_dir(*at); i++) {
		struct plan_node *next = find_child(*at, path->names[i]);

		if (!next || (next->is_whiteout && !planner->is_marker))
			err = add_node(planner, *at, path->names[i], &next);
		if (err || !next)
			return err;
		*at = next;
		if (S_ISLNK(next->mode))
			err = follow_link(planner, at);
	}
	return err;
}

static int follow_link(struct planner *planner, struct plan_node **at)
{
	const char *target = (*at)->inode->target;
	cleanup(path_free) struct path path = { 0 };
	int err;

	if (++planner->links > MAX_LINKS)
		return error_set(planner->error, -ELOOP,
				 "it leads through too many symbolic links");
	/* Following a link takes time in proportion to its target. */
	err = budget_keep(planner->budget, 0, strlen(target), planner->error) ?:
		      path_split(&path, target, planner->error);
	*at = *target == '/' ? *planner->plan->nodes : (*at)->parent;
	return err ?: walk(planner, at, &path, path.count);
}

/* What has the last name of @path, which must have one. It need not be a directory. */
static int find_parent(struct planner *planner, const struct path *path, struct plan_node **dir)
{
	*dir = *planner->plan->nodes;
	return walk(planner, dir, path, path->count - 1);
}

/* A marker is about the layers below, and never about the layer's own entries. */
static int add_marker(struct planner *planner, struct plan_node *dir, const char *marker)
{
	const char *name = marker + strlen(NAME_WHITEOUT_PREFIX);
	struct plan_node *node = find_child(dir, name);
	int err = 0;

	if (!strcmp(marker, NAME_OPAQUE)) {
		dir->hides = true;
		return 0;
	}
	if (!marker_check_redirect(name, strlen(name)))
		return error_set(planner->error, -EINVAL, "the whiteout names nothing");
	if (!node && !(err = add_node(planner, dir, name, &node)) && node) {
		node->is_whiteout = true;
		node->mode = S_IFCHR;
	}
	if (node) {
		node->hides = true;
		node->is_implied = false;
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
	    (starts_with(name, "user.") && !S_ISREG(node->mode) && !is_dir(node)) ||
	    (starts_with(name, "system.") && S_ISLNK(node->mode))) {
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

/* An entry for what exists, a directory or a hard link, adds its xattrs to those there are. */
static int set_attributes(struct planner *planner, struct plan_node *node,
			  struct archive_entry *entry)
{
	int err = check_numbers(entry, planner->error);
	const void *value;
	const char *name;
	size_t size;

	node->is_implied = false;
	node->mode =
		(node->mode & S_IFMT) | (S_ISLNK(node->mode) ? 0777 : archive_entry_perm(entry));
	node->uid = archive_entry_uid(entry);
	node->gid = archive_entry_gid(entry);
	node->mtime =
		(struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
	node->atime = node->mtime;
	if (archive_entry_atime_is_set(entry) && archive_entry_atime(entry) > node->mtime.tv_sec)
		node->atime = (struct timespec){ archive_entry_atime(entry),
						 archive_entry_atime_nsec(entry) };
	archive_entry_xattr_reset(entry);
	while (!err && !archive_entry_xattr_next(entry, &name, &value, &size))
		err = add_xattr(planner, node, name, value, size);
	return err;
}

static int add_object(struct planner *planner, struct plan_node *dir, const char *name,
		      struct archive_entry *entry)
{
	mode_t type = archive_entry_filetype(entry);
	struct plan_node *node = find_child(dir, name);
	int err = 0;

	if (!node || !S_ISDIR(type) || !is_dir(node))
		err = add_node(planner, dir, name, &node);
	if (err || !node)
		return err;
	node->mode = type;
	node->size = S_ISREG(type) ? archive_entry_size(entry) : 0;
	if (S_ISCHR(type) || S_ISBLK(type))
		node->rdev = archive_entry_rdev(entry);
	if (S_ISLNK(type))
		err = set_target(planner, node, archive_entry_symlink(entry));
	return err ?: set_attributes(planner, node, entry);
}

static void drop_capabilities(struct plan_node *node)
{
	size_t kept = 0;

	for (size_t i = 0; i < node->xattr_count; i++) {
		if (!strcmp(node->xattrs[i].name, "security.capability"))
			free(node->xattrs[i].name);
		else
			node->xattrs[kept++] = node->xattrs[i];
	}
	node->xattr_count = kept;
}

/* containerd applies a link's header to the file. Setting its owner clears its capabilities. */
static int add_hard_link(struct planner *planner, struct plan_node *dir, const char *name,
			 struct archive_entry *entry)
{
	const char *target = archive_entry_hardlink(entry);
	struct plan_node *other = NULL, *node = NULL;
	cleanup(path_free) struct path path = { 0 };
	int err = path_split(&path, target, planner->error);

	if (!err && path.count)
		err = find_parent(planner, &path, &other);
	if (err)
		return err;
	other = other ? find_child(other, path.names[path.count - 1]) : NULL;
	if (!other || other->is_whiteout || is_dir(other))
		return error_set(
			planner->error, -ENOENT,
			"it is a hard link to '%.300s', which is no earlier file of the layer",
			target);
	err = add_node(planner, dir, name, &node);
	if (err || !node)
		return err;
	node->inode = other->inode;
	node->mode = other->mode;
	node->is_implied = false;
	drop_capabilities(node->inode);
	return set_attributes(planner, node->inode, entry);
}

static int place_entry(struct planner *planner, struct archive_entry *entry, const char *text)
{
	bool is_link = archive_entry_hardlink(entry);
	bool wants_dir = !is_link && archive_entry_filetype(entry) == AE_IFDIR;
	cleanup(path_free) struct path path = { 0 };
	struct plan_node *dir;
	const char *name;
	int err = path_split(&path, text, planner->error);

	if (err)
		return err;
	/* Nothing can take the place of the root. */
	if (!path.count && (!wants_dir || path.ascents))
		return 0;
	if (!path.count)
		return set_attributes(planner, *planner->plan->nodes, entry);
	name = path.names[path.count - 1];
	planner->is_marker = starts_with(name, NAME_WHITEOUT_PREFIX);
	err = find_parent(planner, &path, &dir);
	if (err)
		return err;
	/* Some tools delete the contents of a directory that they have already replaced. */
	if (planner->is_marker)
		return is_dir(dir) ? add_marker(planner, dir, name) : 0;
	if (!is_dir(dir))
		return error_set(planner->error, -ENOTDIR,
				 "it is inside '%s', which is no directory", dir->name);
	if (wants_dir && dir->depth == STORE_MAX_DEPTH)
		return refuse_depth(planner);
	return (is_link ? add_hard_link : add_object)(planner, dir, name, entry);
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
	planner->links = 0;
	planner->error = &cause;
	err = place_entry(planner, entry, text);
	/* One that adds no name has still taken time. */
	err = err ?: budget_keep(planner->budget, planner->budget->entries == before, 0, &cause);
	/* So does skipping the size that a link claims. */
	if (tar_has_data(entry))
		size = MIN(size, extents * PLAN_GRAIN);
	err = err ?: budget_pad(planner->budget, size, &cause);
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
