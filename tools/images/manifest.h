/* SPDX-License-Identifier: Apache-2.0 */
/* Which images a source holds, by the manifests of docker save or of an OCI layout. */
#ifndef IMAGES_MANIFEST_H
#define IMAGES_MANIFEST_H

#include "image_store/tag.h"
#include "source.h"

struct manifest_layer {
	char *path; /* in the source; NULL for the empty layer of an image that lists none */
	struct digest digest; /* of that file; empty if only its diff id is known */
	struct digest diff_id;
};

struct manifest {
	struct digest id;
	char *config;
	size_t config_size;
	struct manifest_layer *layers; /* lowest first */
	size_t layer_count;
	struct tag *tags;
	size_t tag_count;
};

struct manifests {
	struct manifest *items;
	size_t count;
};

/*
 * There is at least one, and each has a name. @name replaces those of the source's one image.
 * @platform chooses among an image's variants. Either may be NULL.
 *
 * Call manifests_free() whatever the result.
 */
int manifests_read(struct source *source, const char *name, const char *platform,
		   struct manifests *manifests, struct error *error);
void manifests_free(struct manifests *manifests);

#endif
