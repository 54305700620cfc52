/* SPDX-License-Identifier: Apache-2.0 */
/* One reading of a layer's entries, with its digests checked and its size counted on the way. */
#ifndef IMAGES_STREAM_H
#define IMAGES_STREAM_H

#include "manifest.h"
#include "tar.h"

struct stream;

typedef int stream_visit_t(void *context, struct stream *stream, struct archive_entry *entry,
			   struct error *error);

/* Nothing that @visit was shown can be trusted unless the result is 0. */
int stream_read(struct source *source, const struct manifest_layer *layer, struct budget *budget,
		stream_visit_t *visit, void *context, struct error *error);

/* The next piece of the entry's data, which lasts until the next call. Returns 0 at the end. */
ssize_t stream_data(struct stream *stream, const char **bytes, uint64_t *offset);

#endif
