/* SPDX-License-Identifier: Apache-2.0 */
/* What outbox.c, posts.c and grants.c share. */
#ifndef FUSEBPF_USERLIB_OUTBOX_H
#define FUSEBPF_USERLIB_OUTBOX_H

#include "bpf/outbox.h"
#include "fusebpf_outbox.h"
#include "state.h"

struct fusebpf_outbox {
	struct fusebpf *fb; /* NULL only if it is inherited */
	struct fusebpf_conn *conn; /* NULL if it is inherited, like the next two */
	struct credit *credit;
	struct outbox_slot *table;
	int ring_fd, table_fd;
	uint32_t key; /* the ring's id, so that no other outbox ever has it */

	/* The kernel maps a ring's bytes twice in a row, so that no post wraps around. */
	size_t size;
	unsigned long *consumer;
	const unsigned long *producer;
	const char *bytes;
	uint64_t dropped_bytes, dropped_inodes; /* of credit */
};

/* The lock of the credit and the table. The program passes a request if it cannot get it soon. */
void outbox_lock(struct fusebpf_outbox *box);
void outbox_unlock(struct fusebpf_outbox *box);

#endif
