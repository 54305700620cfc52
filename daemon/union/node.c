// SPDX-License-Identifier: Apache-2.0
/* The table of nodes, and when a node goes. */
#include "union/node.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "base/log.h"
#include "cache/cache.h"
#include "layer/blocks.h"
#include "union/blocks/windows.h"
#include "union/file_cache.h"
#include "union/open.h"
#include "union/posted.h"
#include "union/recover/restore.h"

#define PRIVATE_ID (1ULL << 63)
/* A deleted file of up to this size is freed in about the time of any other request. */
#define QUICKLY_FREED (256 << 10)

/* It takes @cell. */
static struct node *wrap(struct unionfs *fs, struct node_cell *cell, uint64_t id, mode_t mode)
{
	struct node *node = cell ? calloc(1, sizeof(*node)) : NULL;

	if (!node) {
		cell_free(fs->section, cell);
		return NULL;
	}
	node->fs = fs;
	node->cell = cell;
	node->id = id;
	node->type = mode & S_IFMT;
	node->refs = 1;
	if (!S_ISREG(mode))
		node_set_data(node, DATA_OWN);
	pthread_mutex_init(&node->copy_lock, NULL);
	pthread_mutex_init(&node->map_lock, NULL);
	pthread_mutex_init(&node->share_lock, NULL);
	pthread_mutex_init(&node->journal.lock, NULL);
	return node;
}

struct node *node_new(struct unionfs *fs, uint64_t id, mode_t mode)
{
	return wrap(fs, cell_new(fs->section, sizeof(struct node_cell)), id, mode);
}

void node_free(struct node *node)
{
	if (!node)
		return;
	for (struct node_name *name = node->names, *next; name; name = next) {
		next = name->next;
		node_name_drop(&name);
	}
	pthread_mutex_destroy(&node->copy_lock);
	pthread_mutex_destroy(&node->map_lock);
	pthread_mutex_destroy(&node->share_lock);
	pthread_mutex_destroy(&node->journal.lock);
	cache_unpin(node->pin);
	blocks_free(node->blocks);
	cell_free(node->fs->section, node->cell);
	free(node->name_filter);
	free(node->indexed);
	free(node->file.told);
	free(node);
}

/* Under unionfs.lock. */
static void add_to_tables(struct node *node, uint64_t upper_ino)
{
	struct node_cell *cell = node->cell;

	table_add(&node->fs->by_id, &node->by_id, node->id);
	if (upper_ino)
		table_add(&node->fs->by_ino, &node->by_ino, upper_ino);
	cell->id = node->id;
	cell->ino = node->ino;
	cell->lower = node->lower ? node->lower->id : 0;
	cell->type = node->type;
	cell->upper_ino = upper_ino;
	cell_show(cell, CELL_NODE);
}

/* Of a node that has no copy. */
static void take_from_image(struct node *node, const struct image_entry *entry)
{
	node->ino = entry->attr.ino;
	node->lower = entry;
	node->borrowed_size = entry->attr.size;
	/* The windows of an unchanged file outlive its node, so an earlier one may have left some. */
	if (entry->partial)
		node->windows.end = roundup(entry->attr.size, FUSEBPF_WINDOW_SIZE);
	if (S_ISREG(node->type))
		node_set_data(node, DATA_IMAGE);
}

struct node *node_inherit(struct unionfs *fs, struct node_cell *cell)
{
	struct node *node = wrap(fs, cell, cell->id, cell->type);

	if (!node)
		return NULL;
	node->lower = cell->lower ? image_entry(fs->image, cell->lower) : NULL;
	if (cell->upper_ino)
		node_set_copy(node, COPY_DORMANT);
	else if (node->lower)
		take_from_image(node, node->lower);
	node_set_life(node, cell->dead ? LIFE_DEAD : LIFE_LIVE);
	node->ino = cell->ino;
	node->inherited = true;
	node->refs += cell->writers + cell->shared_opens + cell->plain_opens;
	guard(&fs->lock);
	add_to_tables(node, cell->upper_ino);
	return node;
}

/* These two under unionfs.lock. */
static struct node *hold_by_id(struct unionfs *fs, uint64_t id)
{
	struct table_link *link = table_find(&fs->by_id, id);
	struct node *node = link ? container_of(link, struct node, by_id) : NULL;

	if (node)
		node->refs++;
	return node;
}

static struct node *hold_by_ino(struct unionfs *fs, uint64_t upper_ino)
{
	struct table_link *link = table_find(&fs->by_ino, upper_ino);
	struct node *node = link ? container_of(link, struct node, by_ino) : NULL;

	if (node)
		node->refs++;
	return node;
}

struct node *node_find(struct unionfs *fs, uint64_t id)
{
	guard(&fs->lock);
	return hold_by_id(fs, id);
}

struct node *node_find_copy(struct unionfs *fs, uint64_t upper_ino)
{
	guard(&fs->lock);
	return hold_by_ino(fs, upper_ino);
}

struct node *node_hold(struct node *node)
{
	guard(&node->fs->lock);
	node->refs++;
	return node;
}

int node_get_as_is(struct unionfs *fs, uint64_t id, struct node **out)
{
	const struct image_entry *entry = image_is_id(id) ? image_entry(fs->image, id) : NULL;
	struct node *node;

	if (entry == image_root(fs->image))
		id = TREE_ROOT_ID;
	if (!fs->is_busy)
		fs->is_busy = true;
	guard(&fs->lock);
	*out = hold_by_id(fs, id);
	if (*out)
		return 0;
	if (!entry)
		return -ESTALE;

	node = node_new(fs, id, entry->attr.mode);
	if (!node)
		return -ENOMEM;
	take_from_image(node, entry);
	add_to_tables(node, 0);
	*out = node;
	return 0;
}

int node_get(struct unionfs *fs, uint64_t id, struct node **out)
{
	autoput struct store_obj *obj = NULL;
	int err = node_get_as_is(fs, id, out);

	if (err || (*out)->copy != COPY_DORMANT)
		return err;
	guard_read(&fs->tree_lock);
	return node_open(*out, &obj) ?: restore_wake(*out, obj);
}

int node_get_writable(struct unionfs *fs, uint64_t id, struct node **out)
{
	if (fs->stuck)
		return -EIO;
	if (!fs->upper.root)
		return -EROFS;
	fs->changed = true;
	return node_get(fs, id, out);
}

uint64_t node_reserve_ids(struct unionfs *fs, uint64_t count)
{
	guard(&fs->lock);
	fs->private_ids += count;
	return PRIVATE_ID | (fs->private_ids - count + 1);
}

struct node *node_enter(struct node *node, uint64_t upper_ino)
{
	struct unionfs *fs = node->fs;
	struct node *known;

	/* The kernel already knows the object of a post by an id. */
	node->id = node->id ?: posted_new_id();
	guard(&fs->lock);
	known = hold_by_ino(fs, upper_ino);
	if (known || (node->id && table_find(&fs->by_id, node->id))) {
		node_free(node);
		return known;
	}
	node->id = node->id ?: PRIVATE_ID | ++fs->private_ids;
	if (node->copy != COPY_DAMAGED)
		node_set_copy(node, COPY_READY);
	add_to_tables(node, upper_ino);
	return node;
}

void node_attach_copy(struct node *node, uint64_t upper_ino, enum node_copy copy)
{
	guard(&node->fs->lock);
	table_add(&node->fs->by_ino, &node->by_ino, upper_ino);
	node_set_copy(node, copy);
	node->cell->upper_ino = upper_ino;
}

void node_set_dead(struct node *node, bool dead)
{
	guard(&node->fs->lock);
	if (dead != node_is_dead(node))
		node_set_life(node, dead ? LIFE_DEAD : LIFE_LIVE);
}

void node_unrecord(struct node *node)
{
	if (!node->journal.end)
		return;
	node->journal.end = 0;
	TAILQ_REMOVE(&node->fs->recorded, node, journal.link);
	node->fs->recorded_count--;
}

void node_hand_out(struct node *node, struct tree_entry *entry)
{
	entry->id = node->id;
	guard(&node->fs->lock);
	node->cell->lookups++;
}

bool node_is_changed(const struct node *node)
{
	return node_has_copy(node) || node_is_dead(node) || node->cell->sharing != SHARING_ALLOWED;
}

/* Under unionfs.lock. */
static bool is_needed(const struct node *node)
{
	bool is_live = !node_is_dead(node);

	if (node->refs || (is_live && (node->journal.end || node->cell->has_lost_data)))
		return true;
	if (!image_is_id(node->id))
		return node->cell->lookups || (is_live && (node->indexed || node->parked));
	return node_is_changed(node) && node->life != LIFE_FORGOTTEN;
}

/* Nothing leads to a forgotten object, so its withdrawals from the fast path only take up room. */
static void restore_forgotten(const struct node *node)
{
	bool has_names = S_ISDIR(node->type) && node_has_copy(node);
	struct image *image = node->fs->image;

	if (!node->fs->kernel.fast_path)
		return;
	for (uint32_t i = 0; has_names && i < node->lower->child_count; i++)
		node_restore_name(node,
				  image_string(image, image_children(image, node->lower)[i].name));
	fusebpf_restore_node(node->fs->kernel.fast_path, node->id);
}

static int remove_parked(const struct node *node)
{
	struct unionfs *fs = node->fs;

	if (node_is_partial(node) || node->copy == COPY_DORMANT)
		return blocks_remove_file(&fs->upper, fs->work.dir, work_text(node->parked).text);
	if (S_ISDIR(node->type))
		return work_remove(&fs->work, node->parked);
	return store_remove(fs->work.dir, work_text(node->parked).text, false);
}

/* No fsync is left to report a loss, whether closing finds it or it is @unreported. */
static void close_copy(struct node *node, int unreported)
{
	int err = node->file.open ? store_close(node->file.open) : 0;

	windows_close_copy(node);
	if (node_has_copy(node))
		object_cache_drop(node);
	err = err ?: unreported;
	if (err && !node_is_dead(node))
		log_error("inode %ju: a write was lost: %s", (uintmax_t)node->ino, strerror(-err));
}

static void node_release(struct node *node)
{
	struct unionfs *fs = node->fs;

	close_copy(node, node->cell->lost_write);
	if (node->life == LIFE_FORGOTTEN)
		restore_forgotten(node);
	if (node_has_copy(node))
		windows_withdraw(node, 0, UINT64_MAX);
	/* The next mount removes whatever these two leave behind. */
	if (node->indexed)
		blocks_remove_file(&fs->upper, fs->index, node->indexed);
	if (node->parked && !remove_parked(node))
		work_refill_reserve(&fs->work);
}

/* If that was its last use, the node leaves the tables and joins @unused. */
static void drop_ref(struct node *node, struct table_link **unused)
{
	guard(&node->fs->lock);
	node->refs--;
	if (is_needed(node))
		return;
	usage_release(node);
	cell_hide(node->cell);
	node_unrecord(node);
	table_remove(&node->fs->by_id, &node->by_id);
	if (node_has_copy(node))
		table_remove(&node->fs->by_ino, &node->by_ino);
	/* For node_release(), which closes it outside the lock. */
	node->file.open = file_cache_take(node);
	node->by_id.next = *unused;
	*unused = &node->by_id;
}

/* A node may be all that holds its ancestors, and a user can make those too many to recurse. */
void node_put(struct node *node)
{
	struct table_link *unused = NULL;

	if (node)
		drop_ref(node, &unused);
	while (unused) {
		node = container_of(unused, struct node, by_id);
		unused = unused->next;
		node_release(node);
		for (struct node_name *name = node->names; name; name = name->next)
			drop_ref(name->dir, &unused);
		node_free(node);
	}
}

int node_list_add(struct node_list *list, struct node *node)
{
	struct node **slot = array_push(&list->items, &list->count);

	if (!slot)
		return -ENOMEM;
	*slot = node;
	node->refs++;
	return 0;
}

void node_list_free(struct node_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		node_put(list->items[i]);
	free(list->items);
}

static bool count_down(struct node *node, uint64_t lookups)
{
	guard(&node->fs->lock);
	node->cell->lookups -= MIN(lookups, node->cell->lookups);
	return !node->cell->lookups;
}

static bool is_parked_alive(struct node *node)
{
	/* Without the lock, for the sake of union_forgets_at_once(). */
	if (node_is_dead(node))
		return false;
	guard_read(&node->fs->tree_lock);
	return node->parked && !node_is_dead(node);
}

static bool kernel_holds(const struct node *node)
{
	const struct tree_kernel *kernel = &node->fs->kernel;

	return kernel->holds(kernel->context, node->id);
}

void node_drop_stale_counts(struct node *node)
{
	unsigned int opens;

	if (!node->inherited || !node_is_dead(node) || kernel_holds(node))
		return;
	opens = share_drop_opens(node);
	guard(&node->fs->lock);
	node->refs -= opens + atomic_exchange(&node->cell->writers, 0);
	node->cell->lookups = 0;
	if (image_is_id(node->id) && node_is_dead(node))
		node_set_life(node, LIFE_FORGOTTEN);
}

void union_forget(struct tree *tree, uint64_t id, uint64_t lookups)
{
	struct unionfs *fs = union_of(tree);
	autoput_node struct node *node = node_find(fs, id);

	if (!node)
		return;
	node_drop_stale_counts(node);
	if (image_is_id(id)) {
		/* This FORGET may be an old one, since which BPF has handed the id out again. */
		bool gone = node_is_dead(node) && !kernel_holds(node);

		guard(&fs->lock);
		if (gone && node_is_dead(node))
			node_set_life(node, LIFE_FORGOTTEN);
		return;
	}
	if (!count_down(node, lookups))
		return;
	/* The next lookup may give it another id. */
	posted_revoke_id(node);
	if (is_parked_alive(node)) {
		/* Exclusive, so that no lookup of another name counts the parked link as one. */
		guard_write(&fs->tree_lock);
		if (count_down(node, 0))
			node_unpark(node);
	}
}

bool union_forgets_at_once(struct tree *tree, uint64_t id)
{
	struct unionfs *fs = union_of(tree);
	autoput_node struct node *node = node_find(fs, id);
	struct attr attr;
	bool is_small;

	if (!node)
		return true;
	if (fs->staged || node->inherited || S_ISDIR(node->type) || !node_is_dead(node))
		return false;
	/* Whoever has the lock may be waiting for an image in CephFS. */
	if (pthread_rwlock_tryrdlock(&fs->tree_lock))
		return false;
	is_small = !node_has_copy(node) || (!node_stat(node, &attr) && attr.size <= QUICKLY_FREED);
	pthread_rwlock_unlock(&fs->tree_lock);
	return is_small;
}

static void free_at_unmount(struct table_link *link, void *context)
{
	struct node *node = container_of(link, struct node, by_id);

	(void)context;
	usage_release(node);
	close_copy(node, 0);
	if (node->indexed && node_is_dead(node))
		blocks_remove_file(&node->fs->upper, node->fs->index, node->indexed);
	node_free(node);
}

void node_free_all(struct unionfs *fs)
{
	table_clear(&fs->by_ino, NULL, NULL);
	table_clear(&fs->by_id, free_at_unmount, NULL);
}
