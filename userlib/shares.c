// SPDX-License-Identifier: Apache-2.0
/*
 * Shares. The program counts an open before it leaves the maps, so a count that is zero after the
 * share has been deleted and the programs have drained stays zero.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "hash.h"
#include "state.h"

/* Open shares to step over in search of one to evict. */
#define EVICTION_TRIES 16

struct known_share {
	struct data_key key;
	struct share value;
	struct known_share *next_free;
	UT_hash_handle hh;
};

_Static_assert(FUSEBPF_MAX_CONNECTIONS < 1 << (SHARE_SLOT_SHIFT - SHARE_OWNER_SHIFT),
	       "a count can name every connection");

static __u64 count_read(const struct share_table *table, size_t index)
{
	return __atomic_load_n(&table->counts[index].word, __ATOMIC_SEQ_CST);
}

/* On failure *@word becomes what the count holds. */
static bool count_replace(struct share_table *table, size_t index, __u64 *word, __u64 next)
{
	return __atomic_compare_exchange_n(&table->counts[index].word, word, next, false,
					   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Returns the handle, or 0 if all of the counts that @owner may use are others'. */
static uint64_t count_open(struct share_table *table, uint32_t slot, uint32_t owner)
{
	for (size_t probe = 0; probe < SHARE_PROBES; probe++) {
		size_t index = (share_first_count(slot, owner) + probe) % table->count_room;
		__u64 word = count_read(table, index), next;

		while ((next = count_plus_open(word, count_key(slot, owner))))
			if (count_replace(table, index, &word, next))
				return SHARE_HANDLE | index;
	}
	return 0;
}

/* The index of a count of @share that has opens, of an owner from @first to @last, or -1. */
static ssize_t count_find(const struct share_table *table, const struct known_share *share,
			  uint32_t first, uint32_t last)
{
	size_t index = share_first_count(share->value.slot, first) % table->count_room;
	size_t left = MIN((size_t)(last - first + 1) * SHARE_PROBES, table->count_room);

	for (; left; left--) {
		__u64 word = count_read(table, index);

		if (count_opens(word) && count_slot(word) == share->value.slot &&
		    count_owner(word) >= first && count_owner(word) <= last)
			return (ssize_t)index;
		if (++index == table->count_room)
			index = 0;
	}
	return -1;
}

static bool is_open(struct share_table *table, const struct known_share *share)
{
	return count_find(table, share, 0, FUSEBPF_MAX_CONNECTIONS) >= 0;
}

/* Nothing else changes such a count: it is not free, and its connections have ended. */
static void clear_opens(struct share_table *table, const struct known_share *share)
{
	ssize_t index;

	while ((index = count_find(table, share, 0, FUSEBPF_MAX_CONNECTIONS)) >= 0)
		__atomic_store_n(&table->counts[index].word, 0, __ATOMIC_SEQ_CST);
}

static struct known_share *share_find(struct share_table *table, struct fusebpf_data_id id)
{
	struct data_key key = { id.space, id.object };
	struct known_share *share;

	HASH_FIND(hh, table->shares, &key, sizeof(key), share);
	return share;
}

static void share_recycle(struct share_table *table, struct known_share *share)
{
	share->next_free = table->free_list;
	table->free_list = share;
}

static int share_remove(struct fusebpf *fb, struct known_share *share, bool even_if_open)
{
	struct share_table *table = &fb->shares;

	if (!even_if_open && is_open(table, share))
		return -EBUSY;
	map_delete(&table->map, &share->key);
	drain_wait(&fb->drain);
	if (!even_if_open && is_open(table, share)) {
		/* If this fails, the daemon answers its opens. */
		map_insert(&table->map, &share->key, &share->value);
		return -EBUSY;
	}
	if (even_if_open)
		clear_opens(table, share);
	hook_close_backing(&fb->hook, share->value.backing_id);
	if (table->hand == share)
		table->hand = share->hh.next;
	HASH_DEL(table->shares, share);
	share_recycle(table, share);
	return 0;
}

/* The search goes on where the last one ended, so shares that stay open do not block it. */
static void evict_one(struct fusebpf *fb)
{
	struct share_table *table = &fb->shares;

	for (int tries = 0; tries < EVICTION_TRIES && table->shares; tries++) {
		struct known_share *share = table->hand ?: table->shares;

		table->hand = share->hh.next;
		if (!share_remove(fb, share, false)) {
			fb->evictions++;
			return;
		}
	}
}

static struct known_share *share_alloc(struct fusebpf *fb)
{
	struct share_table *table = &fb->shares;
	struct known_share *share;

	if (!table->free_list && table->slots == table->limit)
		evict_one(fb);
	if (table->free_list) {
		share = table->free_list;
		table->free_list = share->next_free;
		return share;
	}
	share = table->slots < table->limit ? calloc(1, sizeof(*share)) : NULL;
	if (share)
		share->value.slot = table->slots++;
	return share;
}

static int share_add(struct fusebpf *fb, struct fusebpf_data_id id, int fd,
		     struct known_share **out)
{
	struct share_table *table = &fb->shares;
	int backing_id = hook_open_backing(&fb->hook, fd), err = -ENOSPC;
	struct known_share *share;

	if (backing_id < 0)
		return backing_id;
	share = share_alloc(fb);
	if (!share)
		goto close_backing;
	share->key = (struct data_key){ id.space, id.object };
	share->value.backing_id = backing_id;
	HASH_ADD(hh, table->shares, key, sizeof(share->key), share);
	if (!share->hh.tbl) {
		err = -ENOMEM;
		goto recycle;
	}
	err = map_insert(&table->map, &share->key, &share->value);
	if (err)
		goto forget;
	*out = share;
	return 0;

forget:
	HASH_DEL(table->shares, share);
recycle:
	share_recycle(table, share);
close_backing:
	hook_close_backing(&fb->hook, backing_id);
	return err;
}

static int share_open(struct fusebpf *fb, uint32_t owner, struct fusebpf_data_id id, int fd,
		      struct fusebpf_shared_open *open)
{
	struct share_table *table = &fb->shares;
	struct known_share *share;
	int err = 0;

	pthread_mutex_lock(&table->lock);
	share = share_find(table, id);
	if (!share)
		err = fd < 0 ? -ENOENT : share_add(fb, id, fd, &share);
	if (share) {
		uint64_t handle = count_open(table, share->value.slot, owner);

		if (handle)
			*open = (struct fusebpf_shared_open){ handle,
							      (int32_t)share->value.backing_id };
		else
			err = -ENOSPC;
	}
	pthread_mutex_unlock(&table->lock);
	return err;
}

int fusebpf_open_share(struct fusebpf *fb, struct fusebpf_data_id id, int fd,
		       struct fusebpf_shared_open *open)
{
	return fb ? share_open(fb, 0, id, fd, open) : -EOPNOTSUPP;
}

int fusebpf_open_share_on(struct fusebpf_conn *conn, struct fusebpf_data_id id, int fd,
			  struct fusebpf_shared_open *open)
{
	return conn ? share_open(conn->fb, fusebpf_get_id(conn), id, fd, open) : -EOPNOTSUPP;
}

bool fusebpf_is_share_handle(uint64_t handle)
{
	return handle & SHARE_HANDLE;
}

void fusebpf_close_share(struct fusebpf *fb, uint64_t handle)
{
	uint64_t index = handle - SHARE_HANDLE;
	__u64 word;

	if (!fb || index >= fb->shares.count_room)
		return;
	word = count_read(&fb->shares, index);
	while (count_opens(word) && !count_replace(&fb->shares, index, &word, word - 1))
		;
}

void fusebpf_close_shares(struct fusebpf *fb, uint32_t conn_id)
{
	if (!fb || !conn_id || conn_id > FUSEBPF_MAX_CONNECTIONS)
		return;
	/* After this the program neither raises nor lowers the connection's counts. */
	__atomic_store_n(&fb->connections[conn_id - 1].sharing, 0, __ATOMIC_SEQ_CST);
	drain_wait(&fb->drain);
	for (size_t index = 0; index < fb->shares.count_room; index++) {
		__u64 word = count_read(&fb->shares, index);

		if (count_opens(word) && count_owner(word) == conn_id)
			count_replace(&fb->shares, index, &word, 0);
	}
}

static bool share_is_open(struct fusebpf *fb, struct fusebpf_data_id id, uint32_t first_owner,
			  uint32_t last_owner)
{
	struct known_share *share;
	bool open;

	pthread_mutex_lock(&fb->shares.lock);
	share = share_find(&fb->shares, id);
	open = share && count_find(&fb->shares, share, first_owner, last_owner) >= 0;
	pthread_mutex_unlock(&fb->shares.lock);
	return open;
}

bool fusebpf_share_is_open(struct fusebpf *fb, struct fusebpf_data_id id)
{
	return fb && share_is_open(fb, id, 0, FUSEBPF_MAX_CONNECTIONS);
}

bool fusebpf_share_is_open_on(struct fusebpf_conn *conn, struct fusebpf_data_id id)
{
	return conn && share_is_open(conn->fb, id, fusebpf_get_id(conn), fusebpf_get_id(conn));
}

int fusebpf_drop_share(struct fusebpf *fb, struct fusebpf_data_id id)
{
	struct known_share *share;
	int err;

	if (!fb)
		return -EOPNOTSUPP;
	pthread_mutex_lock(&fb->shares.lock);
	share = share_find(&fb->shares, id);
	err = share ? share_remove(fb, share, false) : 0;
	pthread_mutex_unlock(&fb->shares.lock);
	return err;
}

static int inherit_share(struct share_table *table, const struct data_key *key, bool *taken)
{
	struct known_share *share = calloc(1, sizeof(*share));
	int err = share ? bpf_map_lookup_elem(table->map.fd, key, &share->value) : -ENOMEM;

	if (!err) {
		share->key = *key;
		HASH_ADD(hh, table->shares, key, sizeof(share->key), share);
		err = share->hh.tbl ? 0 : -ENOMEM;
	}
	if (err)
		free(share);
	else
		taken[share->value.slot] = true;
	return err;
}

/* A slot that counts opens stays out of use, even if the predecessor had deleted its share. */
static int inherit_slots(struct share_table *table, bool *taken)
{
	for (size_t index = 0; index < table->count_room; index++) {
		__u64 word = count_read(table, index);

		if (count_opens(word))
			taken[count_slot(word)] = true;
	}
	for (uint32_t slot = table->limit; slot--;) {
		struct known_share *unused;

		if (taken[slot]) {
			table->slots = table->slots ?: slot + 1;
		} else if (table->slots) {
			unused = calloc(1, sizeof(*unused));
			if (!unused)
				return -ENOMEM;
			unused->value.slot = slot;
			share_recycle(table, unused);
		}
	}
	return 0;
}

int shares_inherit(struct fusebpf *fb)
{
	struct share_table *table = &fb->shares;
	bool *taken = calloc(table->limit, sizeof(*taken));
	int err = taken ? 0 : -ENOMEM;
	struct data_key key;

	fb->is_taking_over = true;
	/* The predecessor may have deleted one a moment before it died. */
	drain_wait(&fb->drain);
	for (void *last = NULL; !err && !bpf_map_get_next_key(table->map.fd, last, &key);
	     last = &key)
		err = inherit_share(table, &key, taken);
	err = err ?: inherit_slots(table, taken);
	free(taken);
	return err;
}

void shares_drop_inherited(struct fusebpf *fb)
{
	struct known_share *share, *next;

	HASH_ITER(hh, fb->shares.shares, share, next) {
		struct inherited_backing *backing =
			inherit_find_backing(fb, share->value.backing_id);

		if (backing && share_remove(fb, share, false))
			backing->is_spared = true;
	}
}

void shares_drop(struct fusebpf *fb, uint64_t space)
{
	struct known_share *share, *next;

	pthread_mutex_lock(&fb->shares.lock);
	HASH_ITER(hh, fb->shares.shares, share, next)
		if (share->key.space == space)
			share_remove(fb, share, !fb->is_taking_over);
	pthread_mutex_unlock(&fb->shares.lock);
}

void shares_free(struct share_table *table)
{
	struct known_share *share, *next;

	HASH_ITER(hh, table->shares, share, next) {
		HASH_DEL(table->shares, share);
		free(share);
	}
	for (share = table->free_list; share; share = next) {
		next = share->next_free;
		free(share);
	}
}
