// SPDX-License-Identifier: Apache-2.0
/*
 * Getting rid of what a predecessor has left in the maps and in the table of backing files. Either
 * takes as long as there is much of it, so both can wait until the connections are served.
 */
#include <errno.h>
#include <stdlib.h>

#include "state.h"

#define FIRST_ROOM 64

static int ids_add(struct backing_ids *list, uint32_t id)
{
	if (list->count == list->room) {
		size_t room = 2 * list->room + FIRST_ROOM;
		uint32_t *grown = reallocarray(list->ids, room, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		list->ids = grown;
		list->room = room;
	}
	list->ids[list->count++] = id;
	return 0;
}

static int compare_ids(const void *first, const void *second)
{
	uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;

	return (a > b) - (a < b);
}

int fusebpf_sweep(struct fusebpf *fb)
{
	if (!fb)
		return 0;
	for (struct map *map = fb->maps; map; map = map->next) {
		int err = map_sweep(map);

		if (err)
			return err;
	}
	slots_start_waiting(fb);
	return 0;
}

void fusebpf_spare_backing(struct fusebpf *fb, int32_t backing_id)
{
	if (!fb)
		return;
	pthread_mutex_lock(&fb->legacy.lock);
	/* With no memory to tell which files are in use, all are left to the next successor. */
	if (fb->legacy.mark && ids_add(&fb->legacy.spared, backing_id))
		fb->legacy.mark = 0;
	pthread_mutex_unlock(&fb->legacy.lock);
}

void fusebpf_close_backing(struct fusebpf *fb, int32_t backing_id)
{
	if (fb)
		hook_close_backing(&fb->hook, backing_id);
}

/* The kernel gives ids in a cycle, so this holds for those that it gave between the two marks. */
static bool is_between(uint32_t first_mark, uint32_t id, uint32_t last_mark)
{
	return id - first_mark < last_mark - first_mark;
}

static void close_old_backings(const struct hook *hook, uint32_t first_mark,
			       struct backing_ids *spared)
{
	struct backing_ids all = {};
	int last_mark;

	for (uint32_t id = 0; (id = hook_next_backing(hook, id)) && !ids_add(&all, id);)
		;
	/* After the listing, so that none of the listed files is newer. */
	last_mark = hook_mark_backings(hook);
	if (spared->count)
		qsort(spared->ids, spared->count, sizeof(*spared->ids), compare_ids);
	for (size_t i = 0; last_mark > 0 && i < all.count; i++) {
		uint32_t id = all.ids[i];
		bool is_spared = spared->count &&
				 bsearch(&id, spared->ids, spared->count, sizeof(id), compare_ids);

		/* Ids are not soon reused, so closing one that has gone meanwhile does no harm. */
		if (!is_spared && !is_between(first_mark, id, last_mark))
			hook_close_backing(hook, id);
	}
	free(all.ids);
}

void fusebpf_drop_legacy(struct fusebpf *fb)
{
	struct backing_ids spared;
	uint32_t mark;

	if (!fb)
		return;
	fusebpf_sweep(fb);
	slots_free_inherited(fb);

	pthread_mutex_lock(&fb->legacy.lock);
	mark = fb->legacy.mark;
	spared = fb->legacy.spared;
	fb->legacy.mark = 0;
	fb->legacy.spared = (struct backing_ids){};
	pthread_mutex_unlock(&fb->legacy.lock);
	if (mark)
		close_old_backings(&fb->hook, mark, &spared);
	free(spared.ids);
}
