// SPDX-License-Identifier: Apache-2.0
/*
 * Withdrawals. They are never evicted, so where there is no room they are widened: from names to
 * their directory, and at last to the whole connection.
 *
 * The program checks the wide withdrawal first. So the narrow ones may go only after a drain, or
 * a program could miss the wide one before it came and the narrow one after it went.
 */
#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "nameset.h"
#include "state.h"

static_assert(FUSEBPF_ATTR == 1 << ASPECT_ATTR && FUSEBPF_DATA == 1 << ASPECT_DATA &&
		      FUSEBPF_NAMES == 1 << ASPECT_NAMES,
	      "an aspect is the number of its flag");

/* A directory with more changed names than this is not worth its room. */
#define DIR_NAMES_MAX 1024
/* From this many names on, widening a directory frees room. */
#define WIDEN_NAMES_MIN 2

struct withdrawn_node {
	uint64_t id;
	uint32_t what;
	bool widened; /* FUSEBPF_NAMES stands for names that are no longer recorded */
	struct nameset *names;
	struct withdrawn_node *prev, *next; /* in fusebpf_conn.widenable */
	UT_hash_handle hh;
};

static const struct withdrawal present;

/*
 * A connection may grow only while it holds less than is still free. One alone can thus take half
 * of the room, the next one half of the rest, and so on.
 */
static bool room_take(struct fusebpf_conn *conn)
{
	atomic_long *room = &conn->fb->withdrawals.room;
	long left = *room;

	do {
		if (conn->used >= left)
			return false;
	} while (!atomic_compare_exchange_weak(room, &left, left - 1));
	conn->used++;
	return true;
}

static void room_give(struct fusebpf_conn *conn, long entries)
{
	conn->used -= entries;
	conn->fb->withdrawals.room += entries;
}

static void count(uint32_t *counter, int delta)
{
	__atomic_fetch_add(counter, delta, __ATOMIC_SEQ_CST);
}

static struct withdrawn_node *node_find(struct fusebpf_conn *conn, uint64_t id)
{
	struct withdrawn_node *node;

	HASH_FIND(hh, conn->nodes, &id, sizeof(id), node);
	return node;
}

static struct withdrawn_node *node_find_or_add(struct fusebpf_conn *conn, uint64_t id)
{
	struct withdrawn_node *node = node_find(conn, id);

	if (node)
		return node;
	node = calloc(1, sizeof(*node));
	if (!node)
		return NULL;
	node->id = id;
	HASH_ADD(hh, conn->nodes, id, sizeof(id), node);
	if (!node->hh.tbl) {
		free(node);
		return NULL;
	}
	return node;
}

static void node_free_if_empty(struct fusebpf_conn *conn, struct withdrawn_node *node)
{
	if (node->what || node->names)
		return;
	HASH_DEL(conn->nodes, node);
	free(node);
}

/* The four functions that change the maps leave the accounting of room to their callers. */

static int aspect_insert(struct fusebpf_conn *conn, struct withdrawn_node *node, enum aspect aspect)
{
	struct withdrawn_node_key key = { node->id, conn->slot, aspect };
	int err = map_insert(&conn->fb->withdrawals.nodes, &key, &present);

	if (err)
		return err;
	count(&conn->record->withdrawn_nodes[aspect], 1);
	node->what |= 1U << aspect;
	return 0;
}

/* Returns the number of entries deleted. */
static long aspects_delete(struct fusebpf_conn *conn, struct withdrawn_node *node, uint32_t what)
{
	long deleted = 0;

	for (enum aspect aspect = 0; aspect < ASPECT_COUNT; aspect++) {
		struct withdrawn_node_key key = { node->id, conn->slot, aspect };

		if (!(node->what & what & (1U << aspect)))
			continue;
		map_delete(&conn->fb->withdrawals.nodes, &key);
		count(&conn->record->withdrawn_nodes[aspect], -1);
		deleted++;
	}
	node->what &= ~what;
	return deleted;
}

static struct map *name_map_and_key(struct fusebpf_conn *conn, uint64_t dir, const char *name,
				    struct withdrawn_long_key *key)
{
	struct withdrawal_table *table = &conn->fb->withdrawals;

	key->connection = conn->slot;
	return name_make_key(&key->entry, dir, name) ? &table->short_names : &table->long_names;
}

static int name_insert(struct fusebpf_conn *conn, struct withdrawn_node *dir, const char *name)
{
	struct nameset *member = nameset_add(&dir->names, name);
	struct withdrawn_long_key key;
	int err;

	if (!member)
		return -ENOMEM;
	err = map_insert(name_map_and_key(conn, dir->id, name, &key), &key, &present);
	if (err) {
		nameset_remove(&dir->names, member);
		return err;
	}
	count(&conn->record->withdrawn_names, 1);
	if (HASH_COUNT(dir->names) == WIDEN_NAMES_MIN)
		DL_APPEND(conn->widenable, dir);
	return 0;
}

static void name_delete(struct fusebpf_conn *conn, struct withdrawn_node *dir,
			struct nameset *member)
{
	struct withdrawn_long_key key;

	map_delete(name_map_and_key(conn, dir->id, member->name, &key), &key);
	count(&conn->record->withdrawn_names, -1);
	if (HASH_COUNT(dir->names) == WIDEN_NAMES_MIN)
		DL_DELETE(conn->widenable, dir);
	nameset_remove(&dir->names, member);
}

/* Returns the number of entries deleted. */
static long names_delete(struct fusebpf_conn *conn, struct withdrawn_node *dir)
{
	long deleted = 0;

	for (; dir->names; deleted++)
		name_delete(conn, dir, dir->names);
	return deleted;
}

void withdrawals_drop(struct fusebpf_conn *conn)
{
	struct withdrawn_node *node, *next;

	HASH_ITER(hh, conn->nodes, node, next) {
		names_delete(conn, node);
		aspects_delete(conn, node, node->what);
		node_free_if_empty(conn, node);
	}
	room_give(conn, conn->used);
}

/* This needs no memory, which is why withdrawing cannot fail. */
static void widen_to_connection(struct fusebpf_conn *conn)
{
	__atomic_store_n(&conn->record->state, CONNECTION_WITHDRAWN, __ATOMIC_SEQ_CST);
	conn->fb->overflows++;
	drain_wait(&conn->fb->drain);
	withdrawals_drop(conn);
}

/* True if the directory already has an entry whose room the wide withdrawal can take over. */
static bool can_widen(const struct withdrawn_node *dir)
{
	return dir->names || (dir->what & FUSEBPF_NAMES);
}

static int widen_to_dir(struct fusebpf_conn *conn, struct withdrawn_node *dir)
{
	bool is_new = !(dir->what & FUSEBPF_NAMES);
	int err = is_new ? aspect_insert(conn, dir, ASPECT_NAMES) : 0;

	if (err)
		return err;
	dir->widened = true;
	conn->fb->overflows++;
	drain_wait(&conn->fb->drain);
	room_give(conn, names_delete(conn, dir) - is_new);
	return 0;
}

static int room_take_or_make(struct fusebpf_conn *conn)
{
	while (!room_take(conn)) {
		int err = conn->widenable ? widen_to_dir(conn, conn->widenable) : -ENOSPC;

		if (err)
			return err;
	}
	return 0;
}

static int withdraw_aspect(struct fusebpf_conn *conn, struct withdrawn_node *node,
			   enum aspect aspect)
{
	if (node->what & (1U << aspect))
		return 0;
	if (room_take(conn))
		return aspect_insert(conn, node, aspect);
	if (aspect == ASPECT_NAMES && can_widen(node))
		return widen_to_dir(conn, node);
	return room_take_or_make(conn) ?: aspect_insert(conn, node, aspect);
}

static int withdraw_node(struct fusebpf_conn *conn, uint64_t id, uint32_t what)
{
	struct withdrawn_node *node = node_find_or_add(conn, id);
	int err = 0;

	if (!node)
		return -ENOMEM;
	for (enum aspect aspect = 0; aspect < ASPECT_COUNT && !err; aspect++)
		if (what & (1U << aspect))
			err = withdraw_aspect(conn, node, aspect);
	node_free_if_empty(conn, node);
	return err;
}

/* A name is recorded even under FUSEBPF_NAMES, since fusebpf_restore_node() may lift that. */
static int withdraw_name(struct fusebpf_conn *conn, uint64_t dir_id, const char *name)
{
	struct withdrawn_node *dir = node_find_or_add(conn, dir_id);

	if (!dir)
		return -ENOMEM;
	if (dir->widened || nameset_find(dir->names, name))
		return 0;
	if (HASH_COUNT(dir->names) == DIR_NAMES_MAX)
		return widen_to_dir(conn, dir);
	if (room_take(conn))
		return name_insert(conn, dir, name);
	if (can_widen(dir))
		return widen_to_dir(conn, dir);
	return room_take_or_make(conn) ?: name_insert(conn, dir, name);
}

void fusebpf_withdraw_node(struct fusebpf_conn *conn, uint64_t node, uint32_t what)
{
	if (!conn)
		return;
	pthread_mutex_lock(&conn->lock);
	if (fusebpf_is_answering(conn) && withdraw_node(conn, node, what))
		widen_to_connection(conn);
	pthread_mutex_unlock(&conn->lock);
}

void fusebpf_withdraw_name(struct fusebpf_conn *conn, uint64_t dir, const char *name)
{
	if (!conn || !name_has_key(name))
		return;
	pthread_mutex_lock(&conn->lock);
	if (fusebpf_is_answering(conn) && withdraw_name(conn, dir, name))
		widen_to_connection(conn);
	pthread_mutex_unlock(&conn->lock);
}

static void restore_aspects(struct fusebpf_conn *conn, uint64_t id, uint32_t what)
{
	struct withdrawn_node *node;

	if (!conn)
		return;
	pthread_mutex_lock(&conn->lock);
	node = node_find(conn, id);
	if (node) {
		uint32_t keep = node->widened ? FUSEBPF_NAMES : 0;

		room_give(conn, aspects_delete(conn, node, what & ~keep));
		node_free_if_empty(conn, node);
	}
	pthread_mutex_unlock(&conn->lock);
}

void fusebpf_restore_node(struct fusebpf_conn *conn, uint64_t node)
{
	restore_aspects(conn, node, UINT32_MAX);
}

void fusebpf_restore_names(struct fusebpf_conn *conn, uint64_t dir)
{
	if (!conn)
		return;
	/* Then a program that misses this withdrawal sees the narrow ones before it. */
	drain_wait(&conn->fb->drain);
	restore_aspects(conn, dir, FUSEBPF_NAMES);
}

void fusebpf_restore_name(struct fusebpf_conn *conn, uint64_t dir_id, const char *name)
{
	struct withdrawn_node *dir;
	struct nameset *member;

	if (!conn)
		return;
	pthread_mutex_lock(&conn->lock);
	dir = node_find(conn, dir_id);
	member = dir ? nameset_find(dir->names, name) : NULL;
	if (member) {
		name_delete(conn, dir, member);
		room_give(conn, 1);
		node_free_if_empty(conn, dir);
	}
	pthread_mutex_unlock(&conn->lock);
}
