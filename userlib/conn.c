// SPDX-License-Identifier: Apache-2.0
/*
 * Attaching to connections. Each has a slot in the map "connections", which is its cookie.
 *
 * In inherited maps, either the predecessor's connections answer or ours, never both. Theirs stop
 * before the first change, and ours start after the last leftover has gone. So whenever a process
 * dies, each connection that is on has only true facts before it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "state.h"

static void record_switch(struct connection *record, enum connection_state from,
			  enum connection_state to)
{
	__atomic_compare_exchange_n(&record->state, &from, to, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_SEQ_CST);
}

void slots_inherit(struct fusebpf *fb)
{
	/* A slot has its root for as long as it may have a link. */
	for (int slot = 0; slot < FUSEBPF_MAX_CONNECTIONS; slot++)
		if (fb->connections[slot].root)
			fb->slots.states[slot] = SLOT_INHERITED;
	fb->slots.inherited_may_answer = fb->slots.awaits_sweep = true;
}

void slots_stop_inherited(struct fusebpf *fb)
{
	pthread_mutex_lock(&fb->slots.lock);
	if (fb->slots.inherited_may_answer) {
		for (int slot = 0; slot < FUSEBPF_MAX_CONNECTIONS; slot++)
			record_switch(&fb->connections[slot], CONNECTION_ON, CONNECTION_WITHDRAWN);
		drain_wait(&fb->drain);
	}
	fb->slots.inherited_may_answer = false;
	pthread_mutex_unlock(&fb->slots.lock);
}

/* Under slot_table.lock, as is the next. A connection that is withdrawn whole stays so. */
static void start_waiting(struct fusebpf *fb)
{
	/* Then a program that sees the new state also sees the withdrawals before it. */
	drain_wait(&fb->drain);
	for (int slot = 0; slot < FUSEBPF_MAX_CONNECTIONS; slot++) {
		if (fb->slots.states[slot] != SLOT_WAITING)
			continue;
		record_switch(&fb->connections[slot], CONNECTION_OFF, CONNECTION_ON);
		fb->slots.states[slot] = SLOT_TAKEN;
	}
}

/* The root changes last and at once, since a successor takes a slot with none for clean. */
static void slot_reset(struct fusebpf *fb, int slot, uint64_t root)
{
	struct connection *record = &fb->connections[slot];

	static_assert(offsetof(struct connection, state) == sizeof(record->root), "it is first");
	memset((char *)record + sizeof(record->root), 0, sizeof(*record) - sizeof(record->root));
	__atomic_store_n(&record->root, root, __ATOMIC_SEQ_CST);
	fb->slots.states[slot] = root ? SLOT_TAKEN : SLOT_FREE;
}

void slots_start_waiting(struct fusebpf *fb)
{
	pthread_mutex_lock(&fb->slots.lock);
	fb->slots.awaits_sweep = false;
	start_waiting(fb);
	pthread_mutex_unlock(&fb->slots.lock);
}

void slots_free_inherited(struct fusebpf *fb)
{
	pthread_mutex_lock(&fb->slots.lock);
	for (int slot = 0; slot < FUSEBPF_MAX_CONNECTIONS; slot++)
		if (fb->slots.states[slot] == SLOT_INHERITED)
			slot_reset(fb, slot, 0);
	pthread_mutex_unlock(&fb->slots.lock);
}

/* Take the first slot from @first to @last that is in @state. -ENOSPC: there is none. */
static int conn_new(struct fusebpf *fb, int first, int last, enum slot_state state, uint64_t root,
		    struct fusebpf_conn **out)
{
	struct fusebpf_conn *conn;
	int slot = first;

	if (!root)
		return -EINVAL;
	conn = malloc(sizeof(*conn));
	if (!conn)
		return -ENOMEM;
	pthread_mutex_lock(&fb->slots.lock);
	while (slot <= last && fb->slots.states[slot] != state)
		slot++;
	if (slot <= last)
		slot_reset(fb, slot, root);
	pthread_mutex_unlock(&fb->slots.lock);
	if (slot > last) {
		free(conn);
		return -ENOSPC;
	}
	/* A predecessor's outbox takes no post from here on. */
	if (state == SLOT_INHERITED)
		drain_wait(&fb->drain);
	fb->outboxes.credits[slot] = (struct credit){};
	*conn = (struct fusebpf_conn){
		.fb = fb,
		.slot = slot,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.record = &fb->connections[slot],
	};
	*out = conn;
	return 0;
}

static void conn_free(struct fusebpf_conn *conn)
{
	pthread_mutex_lock(&conn->fb->slots.lock);
	slot_reset(conn->fb, conn->slot, 0);
	pthread_mutex_unlock(&conn->fb->slots.lock);
	pthread_mutex_destroy(&conn->lock);
	free(conn);
}

int fusebpf_attach(struct fusebpf *fb, int dev_fd, uint64_t root, struct fusebpf_conn **out)
{
	struct fusebpf_conn *conn;
	int err, link_fd;

	if (!fb)
		return -EOPNOTSUPP;
	err = conn_new(fb, 0, FUSEBPF_MAX_CONNECTIONS - 1, SLOT_FREE, root, &conn);
	if (err)
		return err;
	link_fd = hook_attach(&fb->hook, dev_fd, conn->slot);
	if (link_fd < 0) {
		conn_free(conn);
		return link_fd;
	}
	conn->link_fd = link_fd;
	*out = conn;
	return 0;
}

int fusebpf_adopt(struct fusebpf *fb, int link_fd, uint64_t root, struct fusebpf_conn **out)
{
	uint64_t slot;
	int copy, err;

	if (!fb)
		return -EOPNOTSUPP;
	err = hook_get_cookie(&fb->hook, link_fd, &slot);
	if (err)
		return err;
	if (slot >= FUSEBPF_MAX_CONNECTIONS)
		return -ESTALE;
	copy = fcntl(link_fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return -errno;
	/* Its withdrawals are leftovers from now on, which no running program may rely on. */
	slots_stop_inherited(fb);
	err = conn_new(fb, (int)slot, (int)slot, SLOT_INHERITED, root, out);
	if (err) {
		close(copy);
		return err == -ENOSPC ? -EBUSY : err;
	}
	(*out)->link_fd = copy;
	return 0;
}

/* NOLINTNEXTLINE(misc-redundant-expression) */
static_assert(FUSEBPF_MAP_PRIVATE == SHARING_PRIVATE && FUSEBPF_MAP_SHARED == SHARING_SHARED,
	      "the program has the same flags");

void fusebpf_set_mappings(struct fusebpf_conn *conn, uint32_t kinds)
{
	if (conn)
		__atomic_store_n(&conn->record->sharing, kinds, __ATOMIC_RELAXED);
}

void fusebpf_set_account(struct fusebpf_conn *conn, uint32_t mount)
{
	if (conn)
		__atomic_store_n(&conn->record->account, mount, __ATOMIC_RELAXED);
}

void fusebpf_enable(struct fusebpf_conn *conn)
{
	struct slot_table *slots;

	if (!conn)
		return;
	slots = &conn->fb->slots;
	pthread_mutex_lock(&slots->lock);
	slots->states[conn->slot] = SLOT_WAITING;
	if (!slots->awaits_sweep)
		start_waiting(conn->fb);
	pthread_mutex_unlock(&slots->lock);
}

bool fusebpf_is_answering(struct fusebpf_conn *conn)
{
	return conn &&
	       __atomic_load_n(&conn->record->state, __ATOMIC_ACQUIRE) != CONNECTION_WITHDRAWN;
}

int fusebpf_get_link(const struct fusebpf_conn *conn)
{
	return conn ? conn->link_fd : -EOPNOTSUPP;
}

void fusebpf_end_link(int link_fd)
{
	hook_detach(link_fd);
}

void fusebpf_detach(struct fusebpf_conn *conn)
{
	if (!conn)
		return;
	/* In this order, the slot's next connection meets nothing of this one. */
	hook_detach(conn->link_fd);
	withdrawals_drop(conn);
	windows_drop(conn);
	conn_free(conn);
}
