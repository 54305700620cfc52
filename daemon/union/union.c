// SPDX-License-Identifier: Apache-2.0
/* Opening and closing a mount's tree. */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "layer/adopt.h"
#include "layer/owner.h"
#include "union/commit.h"
#include "union/dir_cache.h"
#include "union/recover/mtime.h"
#include "union/recover/pending_names.h"
#include "union/recover/restore.h"

static int claim(struct layer *layer, struct store_obj *root, const struct union_setup *setup,
		 uint64_t token, struct claim **out, struct error *error)
{
	typeof(owner_claim) *own = setup->purpose == UNION_CHECK ? owner_claim_shared : owner_claim;
	int err = layer_init(layer, root);

	if (err)
		return error_errno(error, err, "cannot open");
	store_get(root);
	/* Twice: a newer format must stay untouched, and the last owner may yet give it one. */
	err = layer_read_format(layer, error);
	if (err)
		return err;
	if (token)
		err = owner_resume(layer, setup->holder, token, setup->deadline, out, error);
	else
		err = own(layer, setup->holder, setup->deadline, out, error);
	return err ?: layer_read_format(layer, error);
}

static int recover_work(struct unionfs *fs, struct error *error)
{
	int err = work_open(&fs->work, &fs->upper, fs->workdir.root);

	if (err)
		return error_errno(error, err, "cannot make its directory 'tenantfs'");
	err = commit_recover(fs, error);
	if (err || fs->is_resumed)
		return err;
	err = work_clear(&fs->work);
	return err ? error_errno(error, err, "cannot clear what the last mount left") : 0;
}

static int open_for_check(struct unionfs *fs, struct union_setup *setup, struct error *error)
{
	int err;

	if (!fs->upper.native)
		return error_set(error, -EINVAL,
				 "it has never been an upper layer, or has lost its xattrs");
	/* The work area is left as it is, unless a repair has dealt with its record. */
	fs->stuck = true;
	fs->changed = fs->purpose == UNION_REPAIR || fs->purpose == UNION_TRUST;
	err = (fs->changed ? work_open : work_find)(&fs->work, &fs->upper, fs->workdir.root);
	setup->blames_work = true;
	return err ? error_errno(error, err, "cannot open its directory 'tenantfs'") : 0;
}

static int open_upper(struct unionfs *fs, struct union_setup *setup, struct error *error)
{
	const struct union_tokens tokens =
		setup->resumes ? *setup->resumes : (struct union_tokens){ 0 };
	int err = claim(&fs->upper, setup->upper, setup, tokens.upper, &fs->upper_claim, error);

	if (err)
		return err;
	setup->blames_work = true;
	err = claim(&fs->workdir, setup->work, setup, tokens.work, &fs->work_claim, error);
	if (err)
		return err;
	setup->blames_work = false;
	if (fs->purpose != UNION_MOUNT)
		return open_for_check(fs, setup, error);
	if (fs->section && journal_new(fs->section, setup->room, &fs->journal))
		return error_errno(error, -ENOMEM, "cannot open its journal");
	err = adopt_layer(&fs->upper, error);
	if (err)
		return err;
	setup->blames_work = true;
	err = recover_work(fs, error);
	/* Nothing may clear the area while it holds what an unfinished change needs. */
	if (err)
		work_close(&fs->work);
	else
		work_check_reserve(&fs->work);
	return err;
}

int union_new(struct union_setup *setup, struct unionfs **out, struct error *error)
{
	struct unionfs *fs = malloc(sizeof(*fs));
	int err;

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
		.work.last_name = section_first_id(setup->section),
		.private_ids = section_first_id(setup->section),
		.wake_lock = PTHREAD_MUTEX_INITIALIZER,
		.tree_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.dir_caches.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	TAILQ_INIT(&fs->dir_caches.by_age);
	TAILQ_INIT(&fs->files);
	TAILQ_INIT(&fs->unsaved);
	TAILQ_INIT(&fs->recorded);
	err = setup->upper ? open_upper(fs, setup, error) : 0;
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

static int start_upper(struct unionfs *fs)
{
	automarks struct marks marks = { 0 };
	struct attr attr;
	int err;

	err = store_stat(fs->upper.root, &attr) ?:
		      layer_inspect(&fs->upper, fs->upper.root, &attr, &marks);
	if (err)
		return err;
	node_attach_copy(fs->root, attr.ino, COPY_READY);
	if (marks.opaque) {
		node_withdraw(fs->root, FUSEBPF_NAMES | FUSEBPF_DATA);
		fs->root->lower = NULL;
	}
	return lookup_scan_dir(fs->root, fs->upper.root);
}

int union_start(struct unionfs *fs, const struct tree_kernel *kernel)
{
	int err;

	fs->kernel = *kernel;
	fs->root = node_new(fs, TREE_ROOT_ID, S_IFDIR);
	if (!fs->root)
		return -ENOMEM;
	fs->root->lower = image_root(fs->image);
	fs->root->ino = fs->root->lower->attr.ino;
	table_add(&fs->by_id, &fs->root->by_id, TREE_ROOT_ID);
	err = fs->upper.root ? start_upper(fs) : 0;
	return err ?: restore_nodes(fs);
}

void union_retire(struct tree *tree)
{
	owner_retire(union_of(tree)->upper_claim);
	owner_retire(union_of(tree)->work_claim);
}

static int close_upper(struct unionfs *fs)
{
	int err = fs->stuck ? 0 : work_clear(&fs->work);

	if (err)
		log_warning("cannot clear the work directory: %s", strerror(-err));
	/* The next owner may be on another host, and this client may not outlive its buffers. */
	return store_traits(fs->upper.root).buffers_writes ? store_sync_all(fs->upper.root) : 0;
}

static int save_maps(struct unionfs *fs)
{
	int err;

	while (mtime_restore_some(fs))
		;
	err = union_checkpoint(&fs->tree);
	return atomic_exchange(&fs->lost_write, 0) ?: err;
}

int union_free(struct unionfs *fs)
{
	int err = 0, unsaved;

	if (!fs)
		return 0;
	owner_announce(fs->upper_claim);
	owner_announce(fs->work_claim);
	unsaved = save_maps(fs);
	mtime_queue_free(&fs->unrestored);
	journal_free(fs->journal);
	pending_names_close(fs);
	dir_caches_free(&fs->dir_caches);
	node_free_all(fs);
	if (fs->work.dir)
		err = close_upper(fs);
	work_close(&fs->work);
	/* The reverse of the order of claiming, so that a waiting mount waits only once. */
	owner_release(fs->work_claim);
	owner_release(fs->upper_claim);
	/* On this host the next owner need not wait for the disk. */
	if (fs->changed && !fs->is_volatile && !store_traits(fs->upper.root).buffers_writes)
		err = store_sync_all(fs->upper.root);
	store_put(fs->index);
	store_put(fs->workdir.root);
	store_put(fs->upper.root);
	free(fs);
	return unsaved ?: err;
}

int union_statfs(struct tree *tree, struct statvfs *st)
{
	struct unionfs *fs = union_of(tree);
	autoput struct store_obj *root = fs->upper.root ? store_get(fs->upper.root) : NULL;
	int err = root ? 0 : image_open(fs->image, image_root(fs->image), &root);

	err = err ?: store_statfs(root, st);
	st->f_namemax = NAME_MAX;
	return err;
}

int union_sync(struct tree *tree)
{
	struct unionfs *fs = union_of(tree);
	int unsaved, err;

	if (!fs->upper.root)
		return 0;
	unsaved = save_maps(fs);
	err = store_sync_all(fs->upper.root);
	if (err)
		return err;
	return fs->stuck ? -EIO : unsaved;
}
