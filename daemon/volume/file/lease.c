// SPDX-License-Identifier: Apache-2.0
#include "volume/file/lease.h"

#include "base/deadline.h"
#include "store/locker.h"

/* Also the longest that a busy writer keeps each other one waiting. */
#define LEASE_MS 10

struct lease {
	TAILQ_ENTRY(lease) link; /* leases.lock */
	struct leases *leases;
	uint64_t ino;
	struct store_mutex *mutexes[2];
	struct timespec end;
};

/* Their thread takes no other lock, or it could wait for a writer that waits for another host. */
struct leases {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, lease) idle; /* lock */
	bool is_running, is_ending; /* lock */
	pthread_t thread;
};

int leases_new(struct leases **out)
{
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct leases){ .lock = PTHREAD_MUTEX_INITIALIZER,
				 .changed = PTHREAD_COND_INITIALIZER };
	TAILQ_INIT(&(*out)->idle);
	return 0;
}

void leases_free(struct leases *leases)
{
	if (!leases)
		return;
	pthread_mutex_lock(&leases->lock);
	leases->is_ending = true;
	pthread_cond_signal(&leases->changed);
	pthread_mutex_unlock(&leases->lock);
	if (leases->is_running)
		pthread_join(leases->thread, NULL);
	free(leases);
}

static void lease_free(struct lease *lease)
{
	store_mutex_unlock(&lease->mutexes[1]);
	store_mutex_unlock(&lease->mutexes[0]);
	free(lease);
}

/* The next lease to have ended, or NULL once no more will come. */
static struct lease *await_end(struct leases *leases)
{
	guard(&leases->lock);
	for (;;) {
		struct lease *lease = TAILQ_FIRST(&leases->idle);
		struct timespec end;

		if (!lease && leases->is_ending)
			return NULL;
		if (!lease) {
			pthread_cond_wait(&leases->changed, &leases->lock);
			continue;
		}
		end = lease->end;
		if (deadline_passed(end)) {
			TAILQ_REMOVE(&leases->idle, lease, link);
			return lease;
		}
		pthread_cond_clockwait(&leases->changed, &leases->lock, CLOCK_MONOTONIC, &end);
	}
}

static void *work(void *leases)
{
	pthread_setname_np(pthread_self(), "tenantfs-leases");
	for (struct lease *lease; (lease = await_end(leases));)
		lease_free(lease);
	return NULL;
}

static struct lease *take_idle(struct leases *leases, uint64_t ino)
{
	struct lease *lease;

	guard(&leases->lock);
	TAILQ_FOREACH(lease, &leases->idle, link)
		if (lease->ino == ino)
			break;
	if (lease)
		TAILQ_REMOVE(&leases->idle, lease, link);
	return lease;
}

/*
 * A lock on the file itself would meet those of its users. One on the volume's root binds its other
 * mounts, whichever name they know the file by. One on the file's directory binds mounts of a
 * directory above or below. All take the two in the order of their numbers.
 */
static int lock_dirs(struct vnode *node, struct lease *lease)
{
	char name[NAME_MAX + 1];
	autoput_vnode struct vnode *parent = vnode_place(node, name);
	struct vnode *root = node->volume->root;
	bool is_root_first = root->cell->ino < parent->cell->ino;
	struct vnode *dirs[] = { is_root_first ? root : parent, is_root_first ? parent : root };

	for (size_t i = 0; i < (parent == root ? 1 : 2); i++) {
		autoput struct store_obj *dir = NULL;
		int err = vnode_open(dirs[i], &dir) ?:
				  store_mutex_lock(dir, lease->ino, &lease->mutexes[i]);

		/* The file may have outlived the directory in which it was last seen. */
		if (err && (dirs[i] == root || (err != -ESTALE && err != -ENOENT)))
			return err;
	}
	return 0;
}

int lease_get(struct vnode *node, struct lease **out)
{
	struct leases *leases = node->volume->leases;
	struct lease *lease;
	int err;

	*out = take_idle(leases, node->cell->ino);
	if (*out)
		return 0;
	lease = malloc(sizeof(*lease));
	if (!lease)
		return -ENOMEM;
	*lease = (struct lease){ .leases = leases, .ino = node->cell->ino };
	err = lock_dirs(node, lease);
	if (err) {
		lease_free(lease);
		return err;
	}
	lease->end = deadline_after(LEASE_MS);
	*out = lease;
	return 0;
}

static bool keep_idle(struct lease *lease)
{
	struct leases *leases = lease->leases;

	guard(&leases->lock);
	if (!leases->is_running && pthread_create(&leases->thread, NULL, work, leases))
		return false;
	leases->is_running = true;
	if (TAILQ_EMPTY(&leases->idle))
		pthread_cond_signal(&leases->changed);
	TAILQ_INSERT_TAIL(&leases->idle, lease, link);
	return true;
}

void lease_put(struct lease **lease)
{
	if (*lease && (deadline_passed((*lease)->end) || !keep_idle(*lease)))
		lease_free(*lease);
}
