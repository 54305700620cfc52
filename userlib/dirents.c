// SPDX-License-Identifier: Apache-2.0
/* Published listings. Each name is a fact of its own, so a listing may be known in any part. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "sized.h"
#include "state.h"

struct known_dirent {
	struct dirent_key key;
	UT_hash_handle hh;
};

static void dirent_remove(struct dirent_table *table, struct known_dirent *known)
{
	map_delete(&table->map, &known->key);
	HASH_DEL(table->dirents, known);
	free(known);
}

static void evict_down_to(struct fusebpf *fb, size_t count)
{
	for (; HASH_COUNT(fb->dirents.dirents) > count; fb->evictions++)
		dirent_remove(&fb->dirents, fb->dirents.dirents);
}

void dirents_set_limit(struct fusebpf *fb, size_t limit)
{
	pthread_mutex_lock(&fb->dirents.lock);
	fb->dirents.limit = limit;
	evict_down_to(fb, limit);
	pthread_mutex_unlock(&fb->dirents.lock);
}

static int dirent_add(struct fusebpf *fb, const struct dirent_key *key,
		      const struct dirent_value *value)
{
	struct dirent_table *table = &fb->dirents;
	struct known_dirent *known;
	int err;

	evict_down_to(fb, table->limit - 1);
	known = malloc(sizeof(*known));
	if (!known)
		return -ENOMEM;
	known->key = *key;
	HASH_ADD(hh, table->dirents, key, sizeof(known->key), known);
	if (!known->hh.tbl) {
		free(known);
		return -ENOMEM;
	}
	err = map_insert(&table->map, key, value);
	if (err)
		dirent_remove(table, known);
	return err;
}

static int value_of(const struct fusebpf_dirent *dirent, struct dirent_value *value)
{
	size_t length;

	if (!is_understood(dirent) || !*dirent->name)
		return -EINVAL;
	length = strlen(dirent->name);
	if (length > sizeof(value->name))
		return -E2BIG;
	*value = (struct dirent_value){ dirent->node, dirent->ino, dirent->next, length,
					.type = IFTODT(dirent->type) };
	memcpy(value->name, dirent->name, length);
	return 0;
}

int fusebpf_publish_dirent(struct fusebpf *fb, uint64_t dir, uint64_t offset,
			   const struct fusebpf_dirent *dirent)
{
	struct dirent_table *table;
	struct dirent_key key = { dir, offset };
	struct dirent_value value = {};
	struct known_dirent *known;
	int err = dirent ? value_of(dirent, &value) : 0;

	if (err)
		return err;
	if (!fb)
		return -EOPNOTSUPP;
	table = &fb->dirents;
	pthread_mutex_lock(&table->lock);
	HASH_FIND(hh, table->dirents, &key, sizeof(key), known);
	err = known ? 0 : dirent_add(fb, &key, &value);
	pthread_mutex_unlock(&table->lock);
	return err;
}

void dirents_drop(struct fusebpf *fb, uint64_t first_dir, uint64_t last_dir)
{
	struct dirent_table *table = &fb->dirents;
	struct known_dirent *known, *next;

	pthread_mutex_lock(&table->lock);
	HASH_ITER(hh, table->dirents, known, next)
		if (known->key.dir >= first_dir && known->key.dir <= last_dir)
			dirent_remove(table, known);
	pthread_mutex_unlock(&table->lock);
}

void dirents_free(struct dirent_table *table)
{
	struct known_dirent *known, *next;

	HASH_ITER(hh, table->dirents, known, next) {
		HASH_DEL(table->dirents, known);
		free(known);
	}
}
