// SPDX-License-Identifier: Apache-2.0
/* What BPF may change on a union's behalf: only what has one outcome, and is sure to succeed. */
#include <linux/xattr.h>
#include <string.h>
#include <sys/param.h>

#include "store/local/room.h"
#include "union/open.h"
#include "union/posted.h"

/* The first writer of a file. See open_writer_number(). */
#define FIRST_WRITER (1 << 8 | HANDLE_WRITER)
/* About what a name takes in a local directory. */
#define BYTES_PER_NAME 32

static void lower_to_limit(uint64_t *room, uint64_t limit, uint64_t used)
{
	if (limit)
		*room = MIN(*room, limit - MIN(limit, used));
}

void grant_get_room(struct tree *tree, struct tree_room *room)
{
	struct unionfs *fs = union_of(tree);
	struct union_usage used = { 0 };
	struct store_room store;

	*room = (struct tree_room){ .granted.size = sizeof(room->granted) };
	if (fs->stuck || fs->ids || fs->override_xattr || fs->kernel.passes_upper)
		return;
	store = fs->staged ? staged_get_room(fs->staged) : local_get_room(fs->upper.root);
	union_usage(fs, &used);
	lower_to_limit(&store.bytes, fs->usage.limit.bytes, used.bytes);
	lower_to_limit(&store.inodes, fs->usage.limit.inodes, used.inodes);
	room->is_limited = store.is_limited || fs->usage.limit.bytes || fs->usage.limit.inodes;
	room->granted.bytes = store.bytes;
	room->granted.inodes = store.inodes;
	room->granted.max_file_size = store.file_size;
	room->granted.writer_handle = FIRST_WRITER;
	room->granted.dir_size = NODE_DIR_SIZE;
	room->granted.block_size = store.block_size;
	/* After an unmount, programs read a local layer directly. */
	room->granted.delays_unmount = !fs->staged;
	room->granted.has_fine_clock = fs->staged;
}

static bool is_simple(struct node *node)
{
	if (node->copy != COPY_READY || node->cell->lost_write || node->cell->has_lost_data)
		return false;
	if (S_ISDIR(node->type))
		return !node_is_dead(node);
	return (S_ISREG(node->type) || S_ISLNK(node->type)) && !node->lower &&
	       !image_is_id(node->id) && !node->indexed && !node_borrows(node);
}

static bool has_simple_attrs(const struct attr *attr)
{
	/* Filling a hole takes room without making the file longer. */
	bool has_holes = S_ISREG(attr->mode) && attr->blocks * S_BLKSIZE < attr->size;

	return !has_holes && !(attr->mode & (S_ISUID | S_ISGID));
}

/* ACLs and capabilities change with the mode and the data, and ACLs are handed down. */
static bool has_plain_xattrs(struct node *node, uint32_t *flags)
{
	autofree char *names = NULL;
	ssize_t length = union_listxattr(node->fs, node->id, &names);

	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1)
		if (!strcmp(names + at, XATTR_NAME_CAPS) ||
		    !strncmp(names + at, XATTR_SYSTEM_PREFIX, XATTR_SYSTEM_PREFIX_LEN))
			return false;
	*flags |= length ? 0 : FUSEBPF_GRANT_NO_XATTRS;
	return length >= 0;
}

static bool count_upper_names(struct node *dir, uint64_t *count)
{
	autoput struct store_obj *obj = NULL;
	struct attr stored;

	if (node_open(dir, &obj))
		return false;
	if (dir->fs->staged)
		return staged_count_names(obj, count);
	if (store_stat(obj, &stored))
		return false;
	*count = stored.size / BYTES_PER_NAME;
	return true;
}

static void describe_dir(struct node *dir, struct tree_grant *grant)
{
	guard_read(&dir->fs->tree_lock);
	if (!count_upper_names(dir, &grant->names))
		grant->names = UINT64_MAX;
	else if (dir->lower)
		grant->names += dir->lower->child_count;
	grant->granted.parent_ino = dir->names ? dir->names->dir->ino : dir->ino;
	/* The image has an order of its own. */
	if (!dir->lower)
		grant->granted.flags |= FUSEBPF_GRANT_LISTING;
	if (dir == dir->fs->root || image_is_id(dir->id))
		grant->granted.flags |= FUSEBPF_GRANT_PUBLISHED;
	node_withdraw(dir, FUSEBPF_ATTR | FUSEBPF_DATA);
}

bool grant_get(struct tree *tree, uint64_t id, struct tree_grant *grant)
{
	autoput_node struct node *node = node_find(union_of(tree), id);
	struct attr attr;

	*grant = (struct tree_grant){ .granted.size = sizeof(grant->granted) };
	if (!node || !is_simple(node) || union_getattr(node->fs, id, &attr) ||
	    !has_simple_attrs(&attr) || !has_plain_xattrs(node, &grant->granted.flags))
		return false;
	grant->granted.attr = attr_to_stat(&attr);
	if (S_ISDIR(node->type))
		describe_dir(node, grant);
	return true;
}
