// SPDX-License-Identifier: Apache-2.0
/* Opening and closing a mount's tree. */
#include <errno.h>

#include "layer/owner.h"
#include "union/blocks/small.h"
#include "union/blocks/windows.h"
#include "union/ctime.h"
#include "union/dir_cache.h"
#include "union/recover/pending_names.h"
#include "union/recover/restore.h"
#include "union/upper.h"

/* A store that keeps order takes each map at once, which leaves nothing to record. */
static int open_journal(struct unionfs *fs, const struct union_setup *setup, struct error *error)
{
	if (!fs->section || store_traits(fs->upper.root).keeps_order)
		return 0;
	if (journal_new(fs->section, setup->room, &fs->journal))
		return error_errno(error, -ENOMEM, "cannot open its journal");
	return 0;
}

int union_new(struct union_setup *setup, struct unionfs **out, struct error *error)
{
	struct unionfs *fs = malloc(sizeof(*fs));
	int err = 0;

	if (!fs)
		return error_errno(error, -ENOMEM, "cannot open");
	*fs = (struct unionfs){
		.purpose = setup->purpose,
		.image = setup->image,
		.image_proof = marker_hash_image(setup->image_id),
		.whole_copies = setup->whole_copies,
		.is_volatile = setup->is_volatile,
		.section = setup->section,
		.is_resumed = setup->resumes,
		.changed = setup->resumes && setup->upper,
		.hooks = { setup->gives_way, setup->closing, setup->context },
		.work.upper = &fs->upper,
		.work.reserve_lock = PTHREAD_MUTEX_INITIALIZER,
		.work.last_name = section_first_id(setup->section),
		.private_ids = section_first_id(setup->section),
		.wake_lock = PTHREAD_MUTEX_INITIALIZER,
		.tree_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.usage = { .limit = setup->limit,
			   .lock = PTHREAD_MUTEX_INITIALIZER,
			   .refunded = PTHREAD_COND_INITIALIZER },
		.dir_caches.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	TAILQ_INIT(&fs->dir_caches.by_age);
	TAILQ_INIT(&fs->files);
	TAILQ_INIT(&fs->unsaved);
	TAILQ_INIT(&fs->recorded);
	if (setup->upper)
		err = upper_open(fs, setup, error) ?: open_journal(fs, setup, error);
	if (err)
		union_free(fs);
	else
		*out = fs;
	return err;
}

struct union_tokens union_tokens(const struct unionfs *fs)
{
	return (struct union_tokens){ owner_token(fs->upper_claim), owner_token(fs->work_claim) };
}

struct staged *union_staged(struct unionfs *fs)
{
	return fs->staged;
}

bool union_upper_was_taken(struct unionfs *fs)
{
	return owner_was_passed(fs->upper_claim);
}

int union_start(struct unionfs *fs, const struct tree_kernel *kernel)
{
	fs->kernel = *kernel;
	windows_start(fs);
	fs->root = node_new(fs, TREE_ROOT_ID, S_IFDIR);
	if (!fs->root)
		return -ENOMEM;
	fs->root->lower = image_root(fs->image);
	fs->root->ino = fs->root->lower->attr.ino;
	table_add(&fs->by_id, &fs->root->by_id, TREE_ROOT_ID);
	return restore_nodes(fs);
}

void union_retire(struct tree *tree)
{
	owner_retire(union_of(tree)->upper_claim);
	owner_retire(union_of(tree)->work_claim);
}

static int save_maps(struct unionfs *fs)
{
	int err = union_checkpoint(&fs->tree);

	return atomic_exchange(&fs->lost_write, 0) ?: err;
}

int union_free(struct unionfs *fs)
{
	int err, unsaved;

	if (!fs)
		return 0;
	union_retire(&fs->tree);
	owner_announce(fs->upper_claim);
	owner_announce(fs->work_claim);
	/* Each takes a sync, which the next mount waits for. Any others can go on borrowing. */
	small_complete_some(fs);
	unsaved = save_maps(fs);
	journal_free(fs->journal);
	pending_names_close(fs);
	dir_caches_free(&fs->dir_caches);
	ctime_stop(fs);
	node_free_all(fs);
	err = upper_close(fs, !unsaved);
	free(fs->small_ids);
	free(fs->watches);
	free(fs);
	return unsaved ?: err;
}

int union_statfs(struct tree *tree, struct statvfs *st)
{
	struct unionfs *fs = union_of(tree);
	autoput struct store_obj *root = fs->upper.root ? store_get(fs->upper.root) : NULL;
	int err = root ? 0 : image_open(fs->image, image_root(fs->image), &root);

	err = err ?: store_statfs(root, st);
	usage_adjust_statfs(fs, st);
	st->f_namemax = NAME_MAX;
	return err;
}

int union_sync(struct tree *tree)
{
	struct unionfs *fs = union_of(tree);
	int unsaved, err;

	if (!fs->upper.root)
		return 0;
	while (small_complete_some(fs))
		;
	unsaved = save_maps(fs);
	err = upper_sync(fs);
	if (err)
		return err;
	return fs->stuck ? -EIO : unsaved;
}

int union_syncfs(struct tree *tree)
{
	struct unionfs *fs = union_of(tree);
	int unsaved = 0, err = 0, lost;

	if (!fs->upper.root)
		return 0;
	if (!fs->is_volatile) {
		unsaved = union_checkpoint(tree);
		err = store_sync_all(fs->upper.root);
	}
	lost = atomic_exchange(&fs->lost_write, 0);
	/* A staged store keeps what it could not ship. Any other reports a loss once. */
	if (!lost && !fs->staged)
		lost = err;
	if (lost) {
		tree->untold->loss = lost;
		return lost;
	}
	if (err)
		return err;
	return fs->stuck ? -EIO : unsaved;
}
