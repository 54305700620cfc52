// SPDX-License-Identifier: Apache-2.0
#include "union/write_error.h"

#include "base/array.h"

uint64_t write_error_number_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node ? ++node->cell->last_writer : 0;
}

int write_error_take(struct node *node, int err)
{
	struct node_cell *cell = node->cell;
	int lost;

	guard(&node->copy_lock);
	/* The daemon may die before its reply, and then the request comes again. */
	cell->owed_error = cell->lost_write ?: err;
	lost = atomic_exchange(&cell->lost_write, 0);
	if (!lost)
		return err;
	cell->last_loss = lost;
	cell->last_loser = cell->last_writer;
	node->told_count = 0;
	return lost;
}

int write_error_report(struct unionfs *fs, uint64_t id, uint64_t writer, int err)
{
	autoput_node struct node *node = node_find(fs, id);
	uint64_t *slot;

	if (!node)
		return err;
	guard(&node->copy_lock);
	if (writer > node->cell->last_loser)
		return err;
	for (size_t i = 0; i < node->told_count; i++)
		if (node->told[i] == writer)
			return err;
	/* Without room for that, as after a failover, it is told again. */
	slot = array_push(&node->told, &node->told_count);
	if (slot)
		*slot = writer;
	return err ?: node->cell->last_loss;
}
