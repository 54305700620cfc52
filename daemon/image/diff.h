/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What an image's top layer changes, in terms that need no marker but whiteouts and opaque
 * directories. So all that a renamed directory holds is a change, and so is each name of a changed
 * file that has several.
 */
#ifndef IMAGE_DIFF_H
#define IMAGE_DIFF_H

#include "image/image.h"

struct change {
	const char *path; /* from the root, which is "" */
	const char *name; /* the end of @path */
	const struct image_entry *entry; /* NULL if the name is deleted */
	const char *link_target; /* the path of an earlier change that is the same file, or NULL */
	bool replaces; /* the layers below have the name, and none of it is left */
	bool is_opaque; /* ... and it is a directory in both */
};

typedef int diff_visit_t(void *context, const struct change *change);

/*
 * A directory comes before what it holds, and the order depends on the names alone. @visit may be
 * given NULL, only so that it can end a long search.
 */
int diff_top_layer(struct image *image, diff_visit_t *visit, void *context);

#endif
