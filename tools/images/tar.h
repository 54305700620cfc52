/* SPDX-License-Identifier: Apache-2.0 */
/* What reading any archive with libarchive takes. */
#ifndef IMAGES_TAR_H
#define IMAGES_TAR_H

#include <archive.h>
#include <archive_entry.h>

#include "base/cleanup.h"
#include "base/error.h"

#define TAR_BUFFER_SIZE (256 << 10)

#define autotar cleanup(tar_free_scoped)

/* A reader of @format, and of no bytes at all. NULL if there is no memory. */
struct archive *tar_new(int (*format)(struct archive *), bool decompresses);
void tar_free_scoped(struct archive **tar);
/* Once it is open. */
int tar_check_filters(struct archive *tar, struct error *error);
/* @entry is NULL at the end. */
int tar_next(struct archive *tar, struct archive_entry **entry, struct error *error);
/*
 * libarchive keeps a sparse file's whole map in memory. So this sets @room for as long as it reads
 * a header, and whatever feeds @tar calls tar_take_room(). At other times @room is 0.
 */
int tar_next_within(struct archive *tar, size_t *room, struct archive_entry **entry,
		    struct error *error);
int tar_take_room(size_t *room, size_t size, struct error *error);
/* If not, the size in its header counts no bytes of the archive. */
bool tar_has_data(struct archive_entry *entry);
/* Why the last call failed. */
int tar_explain(struct archive *tar, struct error *error);
bool tar_is_zero(const char *bytes, size_t size);

#endif
