/* SPDX-License-Identifier: Apache-2.0 */
/* Which upper layers need an image store's images. Each hold is checked against its layer. */
#ifndef IMAGES_UPPERS_H
#define IMAGES_UPPERS_H

#include "connection.h"
#include "image_store/image_store.h"

enum upper_state {
	UPPER_DELETED, /* or replaced by a directory that does not record the image */
	UPPER_IDLE, /* it is empty, or over another image, but its next mount may change that */
	UPPER_NEEDS_IMAGE,
	UPPER_OUT_OF_REACH, /* from this host or with this key, so it counts as needing the image */
};

struct upper {
	struct digest image;
	char *hold; /* its name in the image store */
	char *place; /* for users: "ceph@PATH" or "HOST:PATH" */
	enum upper_state state;
};

struct uppers {
	struct upper *items;
	size_t count;
};

struct uppers_query {
	struct connection *connection;
	const struct options *options;
	const struct image_store *image_store;
	bool tidies; /* remove the holds of deleted layers, and update those of moved ones */
};

/* Call uppers_free() whatever the result. */
int uppers_find(const struct uppers_query *query, struct uppers *uppers);
void uppers_free(struct uppers *uppers);
bool upper_keeps(const struct upper *upper, const struct digest *image);

#endif
