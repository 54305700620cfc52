// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/mount.h"

#include <assert.h>
#include <poll.h>

void mount_set_state(struct mount *mount, enum mount_state state)
{
	static const unsigned int next[] = {
		[MOUNT_PREPARED] = 1 << MOUNT_RECOVERING | 1 << MOUNT_SERVED | 1 << MOUNT_ENDED,
		[MOUNT_RECOVERING] = 1 << MOUNT_SERVED | 1 << MOUNT_FAILED,
		[MOUNT_SERVED] = 1 << MOUNT_ENDED,
		[MOUNT_FAILED] = 1 << MOUNT_ENDED,
		[MOUNT_ENDED] = 0,
	};

	assert(next[mount->state] & 1 << state);
	if (mount->state == MOUNT_PREPARED) {
		TAILQ_INSERT_TAIL(&mount->tenant->mounts, mount, link);
		mount->serial = ++mount->tenant->last_serial;
		mount_set_arriving(mount, false);
	}
	mount->state = state;
}

void mount_set_arriving(struct mount *mount, bool is_arriving)
{
	mount->tenant->arriving += is_arriving - mount->is_arriving;
	mount->is_arriving = is_arriving;
}

void mount_update_account(struct mount *mount)
{
	if (mount->fast_path)
		fusebpf_set_account(mount->fast_path,
				    mount->tenant->accounts.is_on ? mount->account : 0);
}

void mount_visit_backings(struct mount *mount, void (*visit)(struct fusebpf *fb, int32_t id))
{
	if (mount->fs && (mount->fast_path || (mount->cell && mount->cell->has_fast_path)))
		union_visit_backings(mount->fs, visit, mount->tenant->fb);
}

bool mount_check_is_cancelled(struct union_check *check)
{
	const struct mount_check *run = container_of(check, struct mount_check, check);

	if (poll(&(struct pollfd){ run->socket, POLLRDHUP, 0 }, 1, 0) > 0)
		return true;
	guard(&run->mount->tenant->lock);
	return run->mount->tenant->stopping;
}

struct mount *mount_next_served(struct tenant *tenant, struct mount *previous)
{
	struct mount *mount;

	pthread_mutex_lock(&tenant->lock);
	mount = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&tenant->mounts);
	while (mount && mount->state != MOUNT_SERVED)
		mount = TAILQ_NEXT(mount, link);
	if (mount)
		mount->users++;
	pthread_mutex_unlock(&tenant->lock);
	if (previous)
		mount_put(previous);
	return mount;
}

void mount_put(struct mount *mount)
{
	guard(&mount->tenant->lock);
	mount->users--;
	pthread_cond_broadcast(&mount->tenant->changed);
}

bool mount_is_own(struct tenant *tenant, dev_t device)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state != MOUNT_ENDED && mount->device == device)
			return true;
	return false;
}

void mount_update_accounts(struct tenant *tenant)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED)
			mount_update_account(mount);
}
