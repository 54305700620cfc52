// SPDX-License-Identifier: Apache-2.0
/* Attaching to connections. Each has a slot in the map "connections", which is its cookie. */
#include <errno.h>
#include <stdlib.h>

#include "state.h"

static int take_slot(struct fusebpf *fb)
{
	for (int slot = 0; slot < FUSEBPF_MAX_CONNECTIONS; slot++)
		if (!fb->slot_taken[slot] && !atomic_exchange(&fb->slot_taken[slot], true))
			return slot;
	return -ENOSPC;
}

static void conn_free(struct fusebpf_conn *conn)
{
	*conn->record = (struct connection){};
	conn->fb->slot_taken[conn->slot] = false;
	pthread_mutex_destroy(&conn->lock);
	free(conn);
}

int fusebpf_attach(struct fusebpf *fb, int dev_fd, uint64_t root, struct fusebpf_conn **out)
{
	int slot = fb ? take_slot(fb) : -EOPNOTSUPP, link_fd;
	struct fusebpf_conn *conn;

	if (slot < 0)
		return slot;
	conn = malloc(sizeof(*conn));
	if (!conn) {
		fb->slot_taken[slot] = false;
		return -ENOMEM;
	}
	*conn = (struct fusebpf_conn){
		.fb = fb,
		.slot = slot,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.record = &fb->connections[slot],
	};
	conn->record->root = root;

	link_fd = hook_attach(&fb->hook, dev_fd, slot);
	if (link_fd < 0) {
		conn_free(conn);
		return link_fd;
	}
	conn->link_fd = link_fd;
	*out = conn;
	return 0;
}

_Static_assert(FUSEBPF_MAP_PRIVATE == SHARING_PRIVATE && FUSEBPF_MAP_SHARED == SHARING_SHARED,
	       "the program has the same flags");

void fusebpf_set_sharing(struct fusebpf_conn *conn, uint32_t kinds)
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
	if (!conn)
		return;
	pthread_mutex_lock(&conn->lock);
	if (conn->record->state == CONNECTION_OFF) {
		/* Then a program that sees the new state also sees the withdrawals before it. */
		drain_wait(&conn->fb->drain);
		__atomic_store_n(&conn->record->state, CONNECTION_ON, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&conn->lock);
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
