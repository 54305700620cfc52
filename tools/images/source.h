/* SPDX-License-Identifier: Apache-2.0 */
/* The files of what is being imported: a directory, or a tar archive that may be compressed. */
#ifndef IMAGES_SOURCE_H
#define IMAGES_SOURCE_H

#include <sys/types.h>

#include "budget.h"

struct source;

/* A range of a file. The descriptor is its holder's. */
struct blob {
	int fd;
	uint64_t offset, size;
};

/* "-" is the standard input. An archive sets the input of @budget, which it spends none of. */
int source_open(const char *path, struct budget *budget, struct source **out, struct error *error);
/* It accepts NULL. */
void source_free(struct source *source);
/* A regular file, perhaps by way of links within the source. */
int source_find(struct source *source, const char *name, struct blob *blob, struct error *error);

/* Short only at its end. */
ssize_t blob_read(const struct blob *blob, void *buffer, size_t size, uint64_t offset);
void blob_close(struct blob *blob);

#endif
