// SPDX-License-Identifier: Apache-2.0
/* The backing files that a predecessor has left in the table. Those that nobody claims are closed. */
#include <errno.h>
#include <stdlib.h>

#include "state.h"

int legacy_list(struct fusebpf *fb)
{
	size_t room = 0;

	for (uint32_t id = 0; (id = hook_next_backing(&fb->hook, id));) {
		if (fb->legacy_count == room) {
			struct legacy_backing *grown;

			room = 2 * room + 64;
			grown = reallocarray(fb->legacy, room, sizeof(*grown));
			if (!grown)
				return -ENOMEM;
			fb->legacy = grown;
		}
		fb->legacy[fb->legacy_count++] = (struct legacy_backing){ .id = id };
	}
	return 0;
}

static int compare_id(const void *id, const void *backing)
{
	uint32_t wanted = *(const uint32_t *)id;
	uint32_t found = ((const struct legacy_backing *)backing)->id;

	return (wanted > found) - (wanted < found);
}

struct legacy_backing *legacy_find(struct fusebpf *fb, uint32_t id)
{
	if (!fb->legacy)
		return NULL;
	return bsearch(&id, fb->legacy, fb->legacy_count, sizeof(*fb->legacy), compare_id);
}

void fusebpf_spare_backing(struct fusebpf *fb, int32_t backing_id)
{
	struct legacy_backing *backing;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->shares.lock);
	backing = legacy_find(fb, backing_id);
	if (backing)
		backing->is_spared = true;
	pthread_mutex_unlock(&fb->shares.lock);
}

void fusebpf_close_backing(struct fusebpf *fb, int32_t backing_id)
{
	if (fb)
		hook_close_backing(&fb->hook, backing_id);
}

void fusebpf_drop_legacy(struct fusebpf *fb)
{
	struct legacy_backing *legacy;
	size_t count;

	if (!fb)
		return;
	pthread_mutex_lock(&fb->shares.lock);
	fb->has_legacy = false;
	shares_drop_legacy(fb);
	legacy = fb->legacy;
	count = fb->legacy_count;
	fb->legacy = NULL;
	fb->legacy_count = 0;
	pthread_mutex_unlock(&fb->shares.lock);
	/* Ids are not soon reused, so closing one that has gone meanwhile does no harm. */
	for (size_t i = 0; i < count; i++)
		if (!legacy[i].is_spared)
			hook_close_backing(&fb->hook, legacy[i].id);
	free(legacy);
}
