// SPDX-License-Identifier: Apache-2.0
/* Each table gives, for a state, those that may follow it. Any state may be set again. */
#include "union/node_state.h"

#include <assert.h>

#include "union/node.h"

#define TO(state) (1U << (state))
#define assert_move(table, from, to) assert((from) == (to) || ((table)[from] & TO(to)))

void node_set_life(struct node *node, enum node_life life)
{
	static const unsigned int next[] = {
		[LIFE_LIVE] = TO(LIFE_DEAD),
		/* A link revives a temporary file, and a successor may find that a name is left. */
		[LIFE_DEAD] = TO(LIFE_LIVE) | TO(LIFE_FORGOTTEN),
		/* The link of a caller that was killed may go on after the kernel's FORGET. */
		[LIFE_FORGOTTEN] = TO(LIFE_LIVE),
	};

	assert_move(next, node->life, life);
	node->life = life;
	node->cell->dead = life != LIFE_LIVE;
}

void node_set_copy(struct node *node, enum node_copy copy)
{
	static const unsigned int next[COPY_DAMAGED + 1] = {
		[COPY_NONE] = TO(COPY_DORMANT) | TO(COPY_READY) | TO(COPY_DAMAGED),
		[COPY_DORMANT] = TO(COPY_READY) | TO(COPY_DAMAGED),
	};

	assert_move(next, node->copy, copy);
	node->copy = copy;
}

void node_set_data(struct node *node, enum node_data data)
{
	enum {
		MARKED = TO(DATA_OWN) | TO(DATA_UNSIZED) | TO(DATA_METACOPY) | TO(DATA_MAP_UNREAD)
	};
	static const unsigned int next[] = {
		[DATA_UNKNOWN] = TO(DATA_IMAGE) | MARKED,
		/* By a copy-up, or by the markers of one that a predecessor had just made. */
		[DATA_IMAGE] = MARKED,
		[DATA_UNSIZED] = TO(DATA_METACOPY),
		[DATA_METACOPY] = TO(DATA_MAP_LOADED) | TO(DATA_OWN),
		/* Emptying a file takes no map. */
		[DATA_MAP_UNREAD] = TO(DATA_MAP_LOADED) | TO(DATA_MAP_DAMAGED) | TO(DATA_OWN),
		[DATA_MAP_DAMAGED] = TO(DATA_OWN),
		/* A failed sync goes back to the stored map, if there is one. */
		[DATA_MAP_LOADED] = TO(DATA_OWN) | TO(DATA_MAP_UNREAD) | TO(DATA_METACOPY),
	};

	assert_move(next, node->data, data);
	assert(!node->blocks == (data != DATA_MAP_LOADED));
	node->data = data;
}

void node_set_anchor(struct node *node, enum node_anchor anchor)
{
	static const unsigned int next[ANCHOR_OPAQUE + 1] = {
		[ANCHOR_NONE] = TO(ANCHOR_RELATIVE) | TO(ANCHOR_ABSOLUTE) | TO(ANCHOR_OPAQUE),
		[ANCHOR_RELATIVE] = TO(ANCHOR_ABSOLUTE) | TO(ANCHOR_OPAQUE),
	};

	assert_move(next, node->markers.anchor, anchor);
	node->markers.anchor = anchor;
}

/* Setting FILE_CACHED again makes it the latest. */
void node_set_file(struct node *node, enum node_file state)
{
	static const unsigned int next[] = {
		[FILE_CLOSED] = TO(FILE_CACHED),
		[FILE_CACHED] = TO(FILE_PINNED) | TO(FILE_CLOSED),
		[FILE_PINNED] = TO(FILE_CACHED) | TO(FILE_CLOSED),
	};

	assert_move(next, node->file.state, state);
	if (node->file.state == FILE_CACHED) {
		TAILQ_REMOVE(&node->fs->files, node, file.age);
		node->fs->file_count--;
	}
	if (state == FILE_CACHED) {
		TAILQ_INSERT_TAIL(&node->fs->files, node, file.age);
		node->fs->file_count++;
	}
	node->file.state = state;
}

void node_set_sharing(struct node *node, enum node_sharing sharing)
{
	static const unsigned int next[SHARING_UPPER + 1] = {
		[SHARING_ALLOWED] = TO(SHARING_ENDED) | TO(SHARING_UPPER),
	};

	assert_move(next, node->cell->sharing, sharing);
	node->cell->sharing = sharing;
}
