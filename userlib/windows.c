// SPDX-License-Identifier: Apache-2.0
/*
 * Windows. They list what BPF may answer and not what it may not, so unlike withdrawals they can be
 * evicted, and a file that is written all over takes no more room than one that is not.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <bpf/bpf.h>

#include "hash.h"
#include "sized.h"
#include "state.h"

#define WINDOW_BLOCKS ((uint64_t)WINDOW_WORDS * GROUP_BLOCKS)

static_assert(FUSEBPF_WINDOW_BLOCK_SIZE == 1 << WINDOW_BLOCK_SHIFT &&
		      FUSEBPF_WINDOW_SIZE == WINDOW_BLOCKS << WINDOW_BLOCK_SHIFT,
	      "the program counts in the same windows");

struct known_window {
	struct window_key key;
	struct window value;
	UT_hash_handle hh;
};

static struct known_window *window_find(struct fusebpf_conn *conn, uint64_t node, uint64_t index)
{
	struct window_key key = { conn->slot, node, index };
	struct known_window *known;

	HASH_FIND(hh, conn->fb->windows.windows, &key, sizeof(key), known);
	return known;
}

static void count(struct fusebpf *fb, const struct known_window *known, int delta)
{
	__atomic_fetch_add(&fb->connections[known->key.connection].windows, delta,
			   __ATOMIC_SEQ_CST);
}

static void window_remove(struct fusebpf *fb, struct known_window *known)
{
	map_delete(&fb->windows.map, &known->key);
	count(fb, known, -1);
	HASH_DEL(fb->windows.windows, known);
	free(known);
}

static int window_add(struct fusebpf *fb, struct window_key key, const struct window *value)
{
	struct window_table *table = &fb->windows;
	struct known_window *known;
	int err;

	if (HASH_COUNT(table->windows) == table->limit) {
		window_remove(fb, table->windows);
		fb->evictions++;
	}
	known = malloc(sizeof(*known));
	if (!known)
		return -ENOMEM;
	known->key = key;
	known->value = *value;
	HASH_ADD(hh, table->windows, key, sizeof(key), known);
	if (!known->hh.tbl) {
		free(known);
		return -ENOMEM;
	}
	count(fb, known, 1);
	err = map_insert(&table->map, &key, value);
	if (err)
		window_remove(fb, known);
	return err;
}

static int window_set(struct fusebpf *fb, struct known_window *known, const struct window *value)
{
	int err = 0;

	if (memcmp(&known->value, value, sizeof(*value)) != 0)
		err = map_replace(&fb->windows.map, &known->key, value);
	known->value = *value;
	if (err)
		window_remove(fb, known);
	return err;
}

int fusebpf_publish_window(struct fusebpf_conn *conn, uint64_t node, uint64_t index,
			   const struct fusebpf_window *window)
{
	struct fusebpf *fb = conn ? conn->fb : NULL;
	struct known_window *known;
	struct window value = { 0 };
	int err;

	if (!is_understood(window) || index > UINT64_MAX / FUSEBPF_WINDOW_SIZE)
		return -EINVAL;
	if (window->file_size && window->file_size / FUSEBPF_WINDOW_SIZE != index)
		return -EINVAL;
	if (!fb)
		return -EOPNOTSUPP;
	value.file_size = window->file_size;
	for (int i = 0; i < WINDOW_SOURCES; i++) {
		const struct fusebpf_window_source *source = &window->sources[i];

		value.sources[i].data =
			(struct data_key){ source->data.space, source->data.object };
		memcpy(value.sources[i].blocks, source->blocks, sizeof(source->blocks));
	}

	pthread_mutex_lock(&fb->windows.lock);
	known = window_find(conn, node, index);
	if (known)
		err = window_set(fb, known, &value);
	else
		err = window_add(fb, (struct window_key){ conn->slot, node, index }, &value);
	pthread_mutex_unlock(&fb->windows.lock);
	return err;
}

bool fusebpf_has_window(struct fusebpf_conn *conn, uint64_t node, uint64_t index)
{
	bool found;

	if (!conn)
		return false;
	pthread_mutex_lock(&conn->fb->windows.lock);
	found = window_find(conn, node, index);
	pthread_mutex_unlock(&conn->fb->windows.lock);
	return found;
}

uint32_t fusebpf_get_splits(struct fusebpf_conn *conn, uint64_t node, uint64_t index)
{
	struct window_key key = { conn ? conn->slot : 0, node, index };
	struct window value;

	if (!conn || bpf_map_lookup_elem(conn->fb->windows.map.fd, &key, &value))
		return 0;
	return value.splits;
}

static bool is_empty(const struct window_source *source)
{
	for (int i = 0; i < WINDOW_WORDS; i++)
		if (source->blocks[i])
			return false;
	return true;
}

/* The source that has @data, or else an empty one, which gets it. NULL if there is neither. */
static struct window_source *source_for(struct window *window, const struct data_key *data)
{
	for (int i = 0; i < WINDOW_SOURCES; i++)
		if (!memcmp(&window->sources[i].data, data, sizeof(*data)))
			return &window->sources[i];
	for (int i = WINDOW_SOURCES; i--;) {
		if (is_empty(&window->sources[i])) {
			window->sources[i].data = *data;
			return &window->sources[i];
		}
	}
	return NULL;
}

/* The blocks are the file's, and the window has some of them. With no @data they go nowhere. */
static void window_move(struct fusebpf *fb, struct known_window *known, uint64_t first,
			uint64_t last, const struct data_key *data)
{
	struct window value = known->value;
	struct window_source *target = data ? source_for(&value, data) : NULL;
	uint64_t end_block = value.file_size >> WINDOW_BLOCK_SHIFT;

	for (uint64_t i = 0; i < WINDOW_WORDS; i++) {
		uint64_t word = known->key.index * WINDOW_WORDS + i, mask;

		if (word < first / GROUP_BLOCKS || word > last / GROUP_BLOCKS)
			continue;
		mask = group_mask(word, first, last);
		for (int source = 0; source < WINDOW_SOURCES; source++)
			value.sources[source].blocks[i] &= ~mask;
		if (target)
			target->blocks[i] |= mask;
	}
	if (!data && first <= end_block && end_block <= last)
		value.file_size = 0;
	if (is_empty(&value.sources[0]) && is_empty(&value.sources[1]) && !value.file_size)
		window_remove(fb, known);
	else
		window_set(fb, known, &value);
}

static void move_range(struct fusebpf_conn *conn, uint64_t node, uint64_t offset, uint64_t length,
		       const struct data_key *data)
{
	uint64_t last_byte = length > UINT64_MAX - offset ? UINT64_MAX : offset + length - 1;
	uint64_t first = offset >> WINDOW_BLOCK_SHIFT, last = last_byte >> WINDOW_BLOCK_SHIFT;
	uint64_t low = first / WINDOW_BLOCKS, high = last / WINDOW_BLOCKS;
	struct window_table *table;
	struct known_window *known, *next;

	if (!conn || !length)
		return;
	table = &conn->fb->windows;
	pthread_mutex_lock(&table->lock);
	if (high - low < HASH_COUNT(table->windows)) {
		for (uint64_t index = low; index <= high; index++) {
			known = window_find(conn, node, index);
			if (known)
				window_move(conn->fb, known, first, last, data);
		}
	} else {
		HASH_ITER(hh, table->windows, known, next)
			if (known->key.connection == conn->slot && known->key.node == node &&
			    known->key.index >= low && known->key.index <= high)
				window_move(conn->fb, known, first, last, data);
	}
	pthread_mutex_unlock(&table->lock);
}

void fusebpf_withdraw_range(struct fusebpf_conn *conn, uint64_t node, uint64_t offset,
			    uint64_t length)
{
	move_range(conn, node, offset, length, NULL);
}

void fusebpf_redirect_range(struct fusebpf_conn *conn, uint64_t node, uint64_t offset,
			    uint64_t length, struct fusebpf_data_id data)
{
	move_range(conn, node, offset, length, &(struct data_key){ data.space, data.object });
}

void windows_drop(struct fusebpf_conn *conn)
{
	struct window_table *table = &conn->fb->windows;
	struct known_window *known, *next;

	pthread_mutex_lock(&table->lock);
	HASH_ITER(hh, table->windows, known, next)
		if (known->key.connection == conn->slot)
			window_remove(conn->fb, known);
	pthread_mutex_unlock(&table->lock);
}
