// SPDX-License-Identifier: Apache-2.0
#include "union/loss.h"

#include "base/array.h"

uint64_t loss_number_writer(struct unionfs *fs, uint64_t id)
{
	autoput_node struct node *node = node_find(fs, id);

	return node ? ++node->kept->last_writer : 0;
}

int loss_take(struct node *node, int err)
{
	struct node_cell *cell = node->kept;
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

int loss_tell_writer(struct unionfs *fs, uint64_t id, uint64_t writer, int err)
{
	autoput_node struct node *node = node_find(fs, id);
	uint64_t *slot;

	if (!node)
		return err;
	guard(&node->copy_lock);
	if (writer > node->kept->last_loser)
		return err;
	for (size_t i = 0; i < node->told_count; i++)
		if (node->told[i] == writer)
			return err;
	/* Without room for that, as after a failover, it is told again. */
	slot = array_push(&node->told, &node->told_count);
	if (slot)
		*slot = writer;
	return err ?: node->kept->last_loss;
}
