// SPDX-License-Identifier: Apache-2.0
#include "union/posted.h"

#include "base/deadline.h"
#include "host/root_reserve.h"
#include "layer/number.h"

static thread_local const struct tree_post *current;

int posted_start(struct unionfs *fs)
{
	/* Stored numbers take half of the 32 bits, so a layer that has no use for them goes without. */
	bool may_begin = fs->kernel.fast_path && !fs->is_resumed && fs->purpose == UNION_MOUNT;

	fs->has_posts = fs->is_resumed;
	return fs->staged ? 0 : number_open_counter(&fs->upper, may_begin);
}

bool posted_is_applying(void)
{
	return current;
}

uint64_t posted_new_id(void)
{
	return current ? current->id : 0;
}

void posted_drop_ctime(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = fs->has_posts && !current ? node_find(fs, id) : NULL;

	if (node)
		node->cell->posted_ctime_ns = 0;
}

void posted_revoke_id(const struct node *node)
{
	const struct tree_kernel *kernel = &node->fs->kernel;

	if (kernel->revoke && !current)
		kernel->revoke(kernel->context, node->id);
}

void posted_note_change(struct node *node)
{
	if (!current)
		node->cell->posted_ctime_ns = 0;
	posted_revoke_id(node);
}

static int reserve_ids(struct tree *tree, uint64_t count, struct tree_ids *ids)
{
	struct unionfs *fs = union_of(tree);
	size_t lowers = image_layer_count(fs->image);
	uint64_t first = 0;
	int err = 0;

	if (fs->staged)
		first = staged_reserve_numbers(fs->staged, count);
	else
		err = number_reserve(&fs->upper, count, &first);
	if (err)
		return err;
	if (!number_is_plain(first + count, lowers))
		return -EOVERFLOW;
	ids->first_id = node_reserve_ids(fs, count);
	ids->first_ino = number_of_stored(first, lowers);
	ids->ino_step = number_of_stored(first + 1, lowers) - ids->first_ino;
	return 0;
}

static bool is_untouched(struct tree *tree, uint64_t id)
{
	autoput_node struct node *node = image_is_id(id) ? node_find(union_of(tree), id) : NULL;

	return image_is_id(id) && (!node || !node_is_changed(node));
}

static uint64_t stored_number(const struct unionfs *fs, const struct tree_post *post)
{
	return post->id ? number_to_stored(post->ino, image_layer_count(fs->image)) : 0;
}

static void set_post(struct tree *tree, const struct tree_post *post)
{
	struct unionfs *fs = union_of(tree);

	current = post;
	fs->has_posts = true;
	root_reserve_allow(post);
	if (fs->staged)
		staged_set_promise(post, post ? stored_number(fs, post) : 0);
}

/* A staged store has taken the number already. */
static int give_number(struct node *node, struct store_obj *obj)
{
	struct unionfs *fs = node->fs;

	node->ino = node->cell->ino = current->ino;
	if (fs->staged)
		return 0;
	return number_store(&fs->upper, obj, fs->upper.number_key, stored_number(fs, current),
			    node->cell->upper_ino);
}

static int stamp(struct tree *tree, uint64_t id, unsigned int what)
{
	const struct attr times = { .atime = current->atime, .mtime = current->time };
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	int err = node_get(union_of(tree), id, &node);

	if (err)
		return err;
	node->cell->posted_ctime_ns = timespec_to_ns(current->time);
	if (!what && id != current->id)
		return 0;
	guard_read(&node->fs->tree_lock);
	err = node_open(node, &obj);
	if (!err && id == current->id)
		err = give_number(node, obj);
	return err || !what ? err : store_change(obj, &times, what);
}

static void note_loss(struct tree *tree, uint64_t id, int err)
{
	autoput_node struct node *node = node_find(union_of(tree), id);

	union_of(tree)->lost_write = err;
	if (node)
		node->cell->lost_write = err;
}

const struct tree_post_ops union_post_ops = {
	.get_room = grant_get_room,
	.reserve_ids = reserve_ids,
	.get_grant = grant_get,
	.is_untouched = is_untouched,
	.set_post = set_post,
	.stamp = stamp,
	.note_loss = note_loss,
};
