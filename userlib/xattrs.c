// SPDX-License-Identifier: Apache-2.0
/* Published values of extended attributes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "state.h"

struct known_xattr {
	struct xattr_key key;
	UT_hash_handle hh;
};

static struct xattr_key key_of(uint64_t node, const char *name)
{
	struct xattr_key key = { .node = node };

	memcpy(key.name, name, strnlen(name, sizeof(key.name)));
	return key;
}

uint64_t fusebpf_xattr_bit(const char *name)
{
	struct xattr_key key = key_of(0, name);

	return xattr_key_bit(&key);
}

static void xattr_remove(struct xattr_table *table, struct known_xattr *known)
{
	map_delete(&table->map, &known->key);
	HASH_DEL(table->xattrs, known);
	free(known);
}

static void evict_down_to(struct fusebpf *fb, size_t count)
{
	for (; HASH_COUNT(fb->xattrs.xattrs) > count; fb->evictions++)
		xattr_remove(&fb->xattrs, fb->xattrs.xattrs);
}

void xattrs_set_limit(struct fusebpf *fb, size_t limit)
{
	pthread_mutex_lock(&fb->xattrs.lock);
	fb->xattrs.limit = limit;
	evict_down_to(fb, limit);
	pthread_mutex_unlock(&fb->xattrs.lock);
}

static int xattr_add(struct fusebpf *fb, const struct xattr_key *key, const struct xattr *value)
{
	struct xattr_table *table = &fb->xattrs;
	struct known_xattr *known;
	int err;

	evict_down_to(fb, table->limit - 1);
	known = malloc(sizeof(*known));
	if (!known)
		return -ENOMEM;
	known->key = *key;
	HASH_ADD(hh, table->xattrs, key, sizeof(known->key), known);
	if (!known->hh.tbl) {
		free(known);
		return -ENOMEM;
	}
	err = map_insert(&table->map, key, value);
	if (err)
		xattr_remove(table, known);
	return err;
}

int fusebpf_publish_xattr(struct fusebpf *fb, uint64_t node, const char *name, const void *value,
			  size_t size)
{
	struct xattr_key key = key_of(node, name);
	struct xattr_table *table;
	struct xattr xattr = { .size = size };
	struct known_xattr *known;
	int err;

	if (!fb)
		return -EOPNOTSUPP;
	table = &fb->xattrs;
	if (key.name[sizeof(key.name) - 1] || size > sizeof(xattr.value))
		return -E2BIG;
	if (size)
		memcpy(xattr.value, value, size);

	pthread_mutex_lock(&table->lock);
	HASH_FIND(hh, table->xattrs, &key, sizeof(key), known);
	err = known ? 0 : xattr_add(fb, &key, &xattr);
	pthread_mutex_unlock(&table->lock);
	return err;
}

void xattrs_drop(struct fusebpf *fb, uint64_t first_node, uint64_t last_node)
{
	struct xattr_table *table = &fb->xattrs;
	struct known_xattr *known, *next;

	pthread_mutex_lock(&table->lock);
	HASH_ITER(hh, table->xattrs, known, next)
		if (known->key.node >= first_node && known->key.node <= last_node)
			xattr_remove(table, known);
	pthread_mutex_unlock(&table->lock);
}

void xattrs_free(struct xattr_table *table)
{
	struct known_xattr *known, *next;

	HASH_ITER(hh, table->xattrs, known, next) {
		HASH_DEL(table->xattrs, known);
		free(known);
	}
}
