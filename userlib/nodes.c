// SPDX-License-Identifier: Apache-2.0
/* Published nodes: attributes in the form of the reply. */
#include <errno.h>
#include <stdlib.h>

#include "hash.h"
#include "sized.h"
#include "state.h"

struct known_node {
	struct node_key key;
	uint64_t digest; /* of the value, which is too large to keep a second copy of */
	UT_hash_handle hh;
};

#define NODE_FLAGS (FUSEBPF_OPEN | FUSEBPF_DIRECT_IO | FUSEBPF_BTIME | NODE_CLASSES)

/* NOLINTBEGIN(misc-redundant-expression) */
_Static_assert(FUSEBPF_OPEN == NODE_OPEN && FUSEBPF_DIRECT_IO == NODE_DIRECT_IO &&
		       FUSEBPF_BTIME == NODE_BTIME &&
		       FUSEBPF_CLASS(4) - FUSEBPF_CLASS(0) == NODE_CLASSES,
	       "the program has the same flags");
/* NOLINTEND(misc-redundant-expression) */

static struct fuse_attr attr_of(const struct stat *st)
{
	return (struct fuse_attr){
		.ino = st->st_ino,
		.size = st->st_size,
		.blocks = st->st_blocks,
		.atime = st->st_atim.tv_sec,
		.mtime = st->st_mtim.tv_sec,
		.ctime = st->st_ctim.tv_sec,
		.atimensec = st->st_atim.tv_nsec,
		.mtimensec = st->st_mtim.tv_nsec,
		.ctimensec = st->st_ctim.tv_nsec,
		.mode = st->st_mode,
		.nlink = st->st_nlink,
		.uid = st->st_uid,
		.gid = st->st_gid,
		.rdev = st->st_rdev,
		.blksize = st->st_blksize,
	};
}

static struct node value_of(uint64_t id, const struct fusebpf_node *node, uint32_t timeout)
{
	struct node value = {
		.entry.nodeid = id,
		.entry.entry_valid = timeout,
		.entry.attr_valid = timeout,
		.entry.attr = attr_of(&node->attr),
		.data = { node->data.space, node->data.object },
		.xattr_filter = node->xattr_filter,
		.flags = node->flags,
	};

	if (node->flags & FUSEBPF_BTIME) {
		value.btime = node->btime.tv_sec;
		value.btimensec = node->btime.tv_nsec;
	}
	return value;
}

static struct known_node *node_find(struct node_table *table, uint64_t id)
{
	struct known_node *known;

	HASH_FIND(hh, table->nodes, &id, sizeof(id), known);
	return known;
}

static void node_remove(struct node_table *table, struct known_node *known)
{
	map_delete(&table->map, &known->key);
	HASH_DEL(table->nodes, known);
	free(known);
}

static void evict_down_to(struct fusebpf *fb, size_t count)
{
	for (; HASH_COUNT(fb->nodes.nodes) > count; fb->evictions++)
		node_remove(&fb->nodes, fb->nodes.nodes);
}

void nodes_set_limit(struct fusebpf *fb, size_t limit)
{
	pthread_mutex_lock(&fb->nodes.lock);
	fb->nodes.limit = limit;
	evict_down_to(fb, limit);
	pthread_mutex_unlock(&fb->nodes.lock);
}

static int node_add(struct fusebpf *fb, const struct node *value, uint64_t digest)
{
	struct node_table *table = &fb->nodes;
	struct known_node *known;
	int err;

	evict_down_to(fb, table->limit - 1);
	known = malloc(sizeof(*known));
	if (!known)
		return -ENOMEM;
	known->key.node = value->entry.nodeid;
	known->digest = digest;
	HASH_ADD(hh, table->nodes, key, sizeof(known->key), known);
	if (!known->hh.tbl) {
		free(known);
		return -ENOMEM;
	}
	err = map_insert(&table->map, &known->key, value);
	if (err)
		node_remove(table, known);
	return err;
}

int fusebpf_publish_node(struct fusebpf *fb, uint64_t id, const struct fusebpf_node *node)
{
	struct node_table *table;
	struct known_node *known;
	struct node value;
	uint64_t digest;
	int err = 0;

	if (!id || !is_understood(node) || (node->flags & ~NODE_FLAGS))
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	table = &fb->nodes;
	value = value_of(id, node, fb->timeout);
	digest = XXH64(&value, sizeof(value), 0);

	pthread_mutex_lock(&table->lock);
	known = node_find(table, id);
	if (!known) {
		err = node_add(fb, &value, digest);
	} else if (known->digest != digest) {
		known->digest = digest;
		err = map_replace(&table->map, &known->key, &value);
		if (err)
			node_remove(table, known);
	}
	pthread_mutex_unlock(&table->lock);
	return err;
}

static void nodes_drop(struct node_table *table, uint64_t first, uint64_t last)
{
	struct known_node *known, *next;

	pthread_mutex_lock(&table->lock);
	if (last - first < HASH_COUNT(table->nodes)) {
		for (uint64_t i = 0; i <= last - first; i++) {
			known = node_find(table, first + i);
			if (known)
				node_remove(table, known);
		}
	} else {
		HASH_ITER(hh, table->nodes, known, next)
			if (known->key.node >= first && known->key.node <= last)
				node_remove(table, known);
	}
	pthread_mutex_unlock(&table->lock);
}

void fusebpf_drop_nodes(struct fusebpf *fb, uint64_t first, uint64_t last)
{
	if (!fb || first > last)
		return;
	names_drop(fb, first, last);
	dirents_drop(fb, first, last);
	nodes_drop(&fb->nodes, first, last);
	xattrs_drop(fb, first, last);
}

void nodes_free(struct node_table *table)
{
	struct known_node *known, *next;

	HASH_ITER(hh, table->nodes, known, next) {
		HASH_DEL(table->nodes, known);
		free(known);
	}
}
