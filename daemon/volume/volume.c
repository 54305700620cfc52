// SPDX-License-Identifier: Apache-2.0
/* A volume's life, and its table of operations. */
#include <string.h>

#include "base/deadline.h"
#include "host/rundir.h"
#include "layer/owner.h"
#include "store/locker.h"
#include "volume/attr.h"
#include "volume/file/io.h"
#include "volume/file/lease.h"
#include "volume/locks/lock.h"
#include "volume/names/hidden.h"
#include "volume/names/names.h"
#include "volume/recover/redo.h"
#include "volume/recover/restore.h"

/* The ids of images are below this, and those of unions' own nodes have a higher bit. */
#define ID_BASE (1ULL << 62)
/* How long another daemon may take to notice that its mount is gone. */
#define NOTICE_MS 3000
#define POLL_US 20000

static const unsigned int attr_timeouts[] = {
	[CONSISTENCY_STRICT] = 0,
	[CONSISTENCY_CLOSE_TO_OPEN] = 1,
	[CONSISTENCY_EXCLUSIVE] = TREE_FOREVER,
};

static void volume_retire(struct tree *tree)
{
	owner_retire(volume_of(tree)->claim);
}

static int volume_sync(struct tree *tree)
{
	int err = volume_checkpoint(tree);

	return store_sync_all(volume_of(tree)->layer.root) ?: err;
}

static int volume_syncfs(struct tree *tree)
{
	int err = volume_sync(tree);

	if (err)
		tree->untold->loss = err;
	return err;
}

static void abandon_node(struct vnode *node)
{
	lock_drop_all(node, true);
	hidden_unlink(node, true);
}

static int volume_free(struct tree *tree)
{
	struct volume *volume = volume_of(tree);
	int err;

	owner_announce(volume->claim);
	volume->kernel.fast_path = NULL;
	err = vhandle_close_all(volume);
	leases_free(volume->leases);
	vnode_visit_all(volume, abandon_node);
	vnode_free_all(volume);
	while (volume->pending_count)
		cell_free(volume->section, volume->pending_names[--volume->pending_count]);
	free(volume->pending_names);
	mtime_queue_free(&volume->mtime_queue);
	journal_free(volume->journal);
	if (volume->kernel.fb)
		fusebpf_drop_nodes(volume->kernel.fb, volume->first_id, volume->last_id);
	store_locker_free(volume->presence);
	owner_release(volume->claim);
	free(volume->waiters);
	store_put(volume->layer.root);
	free(volume->path);
	free(volume);
	return err;
}

static int volume_statfs(struct tree *tree, struct statvfs *st)
{
	return store_statfs(volume_of(tree)->layer.root, st);
}

static const struct tree_ops volume_ops = {
	.retire = volume_retire,
	.free = volume_free,
	.sync = volume_sync,
	.syncfs = volume_syncfs,
	.checkpoint = volume_checkpoint,
	.statfs = volume_statfs,
	.lookup = volume_lookup,
	.forget = volume_forget,
	.list = volume_list,
	.create = volume_create,
	.link = volume_link,
	.remove = volume_remove,
	.rename = volume_rename,
	.rename_noreplace = volume_rename_noreplace,
	.getattr = volume_getattr,
	.setattr = volume_setattr,
	.readlink = volume_readlink,
	.getxattr = volume_getxattr,
	.listxattr = volume_listxattr,
	.setxattr = volume_setxattr,
	.removexattr = volume_removexattr,
	.open = volume_open,
	.flush = volume_flush,
	.close = volume_close,
	.read = volume_read,
	.write = volume_write,
	.allocate = volume_allocate,
	.seek = volume_seek,
	.fsync = volume_fsync,
	.test_lock = volume_test_lock,
	.set_lock = volume_set_lock,
	.finish_interrupted = volume_finish_interrupted,
	.finish_waiters = volume_finish_waiters,
};

/*
 * Without store_lock() a shared claim leaves no trace for other daemons, so each mount also takes
 * a locker's flock on the directory. Where that cannot be had, as in a snapshot, it does without.
 */
static int show_presence(struct volume *volume, struct error *error)
{
	const struct flock lock = { .l_type = volume->tree.is_shared ? F_RDLCK : F_WRLCK };
	struct timespec deadline = deadline_after(NOTICE_MS);

	if (volume_traits(volume).has_flock ||
	    store_locker_for_flock(volume->layer.root, volume->path, &volume->presence))
		return 0;
	while (store_locker_set(volume->presence, &lock) == -EAGAIN) {
		if (deadline_passed(deadline))
			return error_set(error, -EBUSY,
					 "it is in use by a mount of another daemon");
		usleep(POLL_US);
	}
	return 0;
}

static int claim(struct volume *volume, const struct volume_setup *setup, struct error *error)
{
	const struct layer *layer = &volume->layer;
	int err;

	if (volume->tree.is_shared)
		err = owner_claim_shared(layer, setup->holder, setup->deadline, &volume->claim,
					 error);
	else if (setup->token)
		err = owner_resume(layer, setup->holder, setup->token, setup->deadline,
				   &volume->claim, error);
	else
		err = owner_claim(layer, setup->holder, setup->deadline, &volume->claim, error);
	return err ?: show_presence(volume, error);
}

/* All of a tenant's mounts publish in the same maps, and a random start keeps their ids apart. */
static uint64_t choose_first_id(void)
{
	uint64_t number;

	arc4random_buf(&number, sizeof(number));
	return ID_BASE + number % (ID_BASE / 2);
}

static int open_root(struct volume *volume, const struct volume_setup *setup, struct error *error)
{
	int err = layer_init(&volume->layer, setup->root);

	if (err)
		return error_errno(error, err, "cannot read it");
	store_get(setup->root);
	if (!rundir_is_privileged() && !volume_traits(volume).is_cephfs)
		volume->layer.prefix = USER_PREFIX;
	volume->path = strdup(setup->path && *setup->path ? setup->path : "/");
	err = volume->path ? waiters_new(volume, &volume->waiters) : -ENOMEM;
	err = err ?: leases_new(&volume->leases);
	err = err ?: journal_new(setup->section, setup->room, &volume->journal);
	err = err ?: restore_tables(volume);
	return err ? error_errno(error, err, "cannot read it") : 0;
}

int volume_new(const struct volume_setup *setup, struct tree **out, struct error *error)
{
	bool is_shared = setup->consistency != CONSISTENCY_EXCLUSIVE;
	struct volume *volume = malloc(sizeof(*volume));
	int err;

	if (!volume)
		return error_errno(error, -ENOMEM, "cannot open it");
	*volume = (struct volume){
		.tree = { .ops = &volume_ops,
			  .name_timeout = is_shared ? 0 : TREE_FOREVER,
			  .attr_timeout = attr_timeouts[setup->consistency],
			  .is_shared = is_shared,
			  .knows_handles = true,
			  .keeps_flocks = true },
		.section = setup->section,
		.keeper = setup->keeper,
		.last_death = setup->last_alive == VOLUME_LONG_AGO ? setup->inherited_at :
								     setup->last_alive,
		.consistency = setup->consistency,
		.mtime_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	volume->first_id = volume->last_id = choose_first_id();
	TAILQ_INIT(&volume->unsynced);
	TAILQ_INIT(&volume->recent[0].nodes);
	TAILQ_INIT(&volume->recent[1].nodes);
	err = open_root(volume, setup, error) ?: claim(volume, setup, error);
	if (!err) {
		err = restore_store(volume, setup);
		if (err)
			error_errno(error, err, "cannot redo its writes");
	}
	if (err)
		volume_free(&volume->tree);
	else
		*out = &volume->tree;
	return err;
}

int64_t volume_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return nanoseconds_of(now);
}

uint64_t volume_token(struct tree *tree)
{
	return owner_token(volume_of(tree)->claim);
}

uint64_t volume_root_alias(struct tree *tree)
{
	return volume_of(tree)->root->cell->published_id;
}

void volume_start(struct tree *tree, const struct tree_kernel *kernel)
{
	volume_of(tree)->kernel = *kernel;
	/* Closing a file that BPF has opened tells nobody, so its range locks would never end. */
	tree->keeps_range_locks = !kernel->fast_path;
}
