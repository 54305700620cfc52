/* SPDX-License-Identifier: Apache-2.0 */
/* A node's states. Each changes in one function, which asserts that the transition is legal. */
#ifndef UNION_NODE_STATE_H
#define UNION_NODE_STATE_H

struct node;

enum node_life {
	LIFE_LIVE,
	LIFE_DEAD, /* no name leads to it */
	LIFE_FORGOTTEN, /* dead, and the kernel has let go of its image id */
};

/* Its copy in the upper layer. */
enum node_copy {
	COPY_NONE,
	COPY_DORMANT, /* a predecessor's, whose markers have not been read since */
	COPY_READY,
	COPY_DAMAGED, /* in the index, with a marker that cannot be read */
};

/* Where its bytes are. From DATA_IMAGE on it borrows, and from DATA_MAP_UNREAD it is partial. */
enum node_data {
	DATA_UNKNOWN, /* it is dormant, or still being made */
	DATA_OWN, /* all in its copy, or it is no regular file */
	DATA_IMAGE, /* it has no copy */
	DATA_UNSIZED, /* as the next, but a quota has refused the copy its length */
	DATA_METACOPY, /* its copy has only the attributes */
	DATA_MAP_UNREAD, /* in these three, a block map says which bytes its copy has */
	DATA_MAP_LOADED,
	DATA_MAP_DAMAGED,
};

/* What its markers say of its place in the image. From ANCHOR_ABSOLUTE on they hold anywhere. */
enum node_anchor {
	ANCHOR_NONE,
	ANCHOR_RELATIVE, /* a redirect within its directory */
	ANCHOR_ABSOLUTE, /* a redirect from the root */
	ANCHOR_OPAQUE,
};

/* The open file of its copy. See file_cache.c. */
enum node_file {
	FILE_CLOSED,
	FILE_CACHED, /* in unionfs.files, from which the oldest are closed */
	FILE_PINNED, /* out of that list, and open until its writers have gone */
};

/* Whether its opens may use passthrough. See share.c and upper_passthrough.c. */
enum node_sharing {
	SHARING_ALLOWED,
	SHARING_ENDED,
	SHARING_UPPER, /* of a private id: its own copy backs every open */
};

/* Each under the locks that struct node gives for its field, unless the node is not yet in use. */
void node_set_life(struct node *node, enum node_life life);
void node_set_copy(struct node *node, enum node_copy copy);
void node_set_data(struct node *node, enum node_data data);
void node_set_anchor(struct node *node, enum node_anchor anchor);
void node_set_file(struct node *node, enum node_file state);
void node_set_sharing(struct node *node, enum node_sharing sharing);

#endif
