/* SPDX-License-Identifier: Apache-2.0 */
/* The names of stored images. Each is a symbolic link, so that a rename moves it in one step. */
#ifndef IMAGE_STORE_TAG_H
#define IMAGE_STORE_TAG_H

#include "image_store/image_store.h"

#define TAG_TARGET_PREFIX "../" IMAGE_STORE_IMAGES "/"

struct tag {
	char name[NAME_MAX + 1];
	struct digest id;
};

struct tag_text {
	char text[NAME_MAX + 32];
};

/* For messages. */
struct tag_text tag_describe(const struct tag *tag);

/* Check a name that a user or an archive gives, and add ":latest" if it has no version. */
int tag_complete(const char *given, char name[NAME_MAX + 1], struct error *error);
/* What the link of a complete name is called. */
void tag_encode(const char *name, char stored[NAME_MAX + 1]);

/* Fill in the id of the complete name that @tag has. */
int tag_read(const struct image_store *image_store, struct tag *tag);
/* In the order of their names. The caller frees @tags, whatever the result. */
int tag_list(const struct image_store *image_store, struct tag **tags, size_t *count);
/*
 * @wanted is a name, or else what follows a slash in just one name, or else the start of just one
 * id. In the last case @tag gets an empty name. -ENOENT: there is no such image.
 */
int tag_find(const struct image_store *image_store, const char *wanted, struct tag *tag,
	     struct error *error);
/* Whether tag_find() would take @wanted for the name of @tag, if there were no other. */
bool tag_answers_to(const struct tag *tag, const char *wanted);

#endif
