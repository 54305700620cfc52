// SPDX-License-Identifier: Apache-2.0
#include "staged/version.h"

#include <stdio.h>

#include "staged/view.h"

#define MARK_FIELDS 3
#define FIELD_SIZE (MARKER_HEX_SIZE + 1)

int version_read_mark(struct staged *store)
{
	autofree char *text = NULL;
	ssize_t length = layer_get_mark(store->upper, store->upper->root, MARK_STAGING, &text);
	uint64_t fields[MARK_FIELDS];

	if (length != MARK_FIELDS * FIELD_SIZE - 1)
		return length < 0 ? (int)length : -ENODATA;
	for (size_t i = 0; i < MARK_FIELDS; i++)
		if (!marker_parse_hex(text + i * FIELD_SIZE, &fields[i]))
			return -ENODATA;
	if (!fields[1] || fields[1] >= LAYER_INO_STAGED / 2)
		return -ENODATA;
	store->cell->number_key = fields[0];
	store->cell->next_number = fields[1];
	store->cell->log_id = fields[2];
	return 0;
}

/* Changes of one inode reach the MDS's journal in order, so the version never outlives the mark. */
static int set_version(struct staged *store, uint32_t version)
{
	const struct layer *upper = store->upper;
	char text[MARK_FIELDS * FIELD_SIZE];

	snprintf(text, sizeof(text), "%016jx %016jx %016jx", (uintmax_t)store->cell->number_key,
		 (uintmax_t)store->cell->next_number, (uintmax_t)store->cell->log_id);
	return layer_set_mark(upper, upper->root, MARK_STAGING, text)		  ?:
		       layer_set_number(upper, upper->root, MARK_FORMAT, version) ?:
		       store_sync_dir(upper->root);
}

int version_write_head(struct staged *store, uint64_t start)
{
	const struct log_head head = { store->cell->log_id, store->upper->ino,
				       inode_number(store->area), start, store->cell->next_number };

	return logfile_write_head(&store->log, &head);
}

int version_begin_log(struct staged *store)
{
	int err = 0;

	/* A predecessor may have died just after it moved the head. Its batch is applied again. */
	if (!store->has_head) {
		err = logfile_open(&store->log, store->area->stored, true);
		err = err ?: version_write_head(store, store->cell->start);
		store->has_head = !err;
	}
	err = err ?: logfile_prepare(&store->log, store->cell->shipped);
	return err ?: set_version(store, FORMAT_WITH_LOG);
}

int version_end_log(struct staged *store)
{
	return set_version(store, FORMAT_VERSION);
}
