// SPDX-License-Identifier: Apache-2.0
/* The backing files that a predecessor left in the table. Those that nobody claims are closed. */
#include <errno.h>
#include <stdlib.h>

#include "state.h"

int inherit_list_backings(struct fusebpf *fb)
{
	size_t room = 0;

	for (uint32_t id = 0; (id = hook_next_backing(&fb->hook, id));) {
		if (fb->inherited_count == room) {
			struct inherited_backing *grown;

			room = 2 * room + 64;
			grown = reallocarray(fb->inherited, room, sizeof(*grown));
			if (!grown)
				return -ENOMEM;
			fb->inherited = grown;
		}
		fb->inherited[fb->inherited_count++] = (struct inherited_backing){ .id = id };
	}
	return 0;
}

static int compare_id(const void *id, const void *backing)
{
	uint32_t wanted = *(const uint32_t *)id;
	uint32_t found = ((const struct inherited_backing *)backing)->id;

	return (wanted > found) - (wanted < found);
}

static struct inherited_backing *find_backing(struct fusebpf *fb, uint32_t id)
{
	if (!fb->inherited)
		return NULL;
	return bsearch(&id, fb->inherited, fb->inherited_count, sizeof(*fb->inherited), compare_id);
}

void fusebpf_spare_backing(struct fusebpf *fb, int32_t backing_id)
{
	struct inherited_backing *backing;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->inherited_lock);
	backing = find_backing(fb, backing_id);
	if (backing)
		backing->is_spared = true;
	pthread_mutex_unlock(&fb->inherited_lock);
}

void fusebpf_close_backing(struct fusebpf *fb, int32_t backing_id)
{
	if (fb)
		hook_close_backing(&fb->hook, backing_id);
}

void fusebpf_drop_legacy(struct fusebpf *fb)
{
	struct inherited_backing *backings;
	size_t count;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->inherited_lock);
	backings = fb->inherited;
	count = fb->inherited_count;
	fb->inherited = NULL;
	fb->inherited_count = 0;
	pthread_mutex_unlock(&fb->inherited_lock);
	/* Ids are not soon reused, so closing one that has gone meanwhile does no harm. */
	for (size_t i = 0; i < count; i++)
		if (!backings[i].is_spared)
			hook_close_backing(&fb->hook, backings[i].id);
	free(backings);
}
