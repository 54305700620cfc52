// SPDX-License-Identifier: Apache-2.0
#include "union/upper.h"

#include <errno.h>
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "layer/adopt.h"
#include "layer/owner.h"
#include "store/local/local.h"
#include "union/area.h"
#include "union/commit.h"
#include "union/fsck/log.h"

static bool repairs(const struct unionfs *fs)
{
	return fs->purpose == UNION_REPAIR || fs->purpose == UNION_TRUST;
}

/* Only an owner may take up a log, and without that the tree is not the whole layer. */
static bool must_own(const struct unionfs *fs)
{
	return fs->purpose != UNION_CHECK || fs->claimed.has_log;
}

static int identify(struct layer *layer, struct store_obj *root, struct error *error)
{
	int err = layer_init(layer, root);

	if (err)
		return error_errno(error, err, "cannot open");
	store_get(root);
	/* Before the claim, since a newer format must stay untouched. */
	return layer_read_format(layer, error);
}

static int claim(struct layer *layer, const struct union_setup *setup, bool alone, uint64_t token,
		 struct claim **out, struct error *error)
{
	typeof(owner_claim) *own = alone ? owner_claim : owner_claim_shared;
	int err;

	if (token)
		err = owner_resume(layer, setup->holder, token, setup->deadline, out, error);
	else if (setup->purpose == UNION_MOUNT && layer->root == setup->upper)
		err = owner_claim_upper(layer, setup->work, setup->holder, setup->deadline, out,
					error);
	else
		err = own(layer, setup->holder, setup->deadline, out, error);
	/* The last owner may have changed it meanwhile. */
	return err ?: layer_read_format(layer, error);
}

static int claim_both(struct unionfs *fs, struct union_setup *setup, struct error *error)
{
	const struct union_tokens tokens =
		setup->resumes ? *setup->resumes : (struct union_tokens){ 0 };
	int err = identify(&fs->claimed, setup->upper, error);
	bool alone = must_own(fs);

	err = err ?: claim(&fs->claimed, setup, alone, tokens.upper, &fs->upper_claim, error);
	if (!err && !alone && must_own(fs)) {
		alone = true;
		owner_release(take(&fs->upper_claim));
		err = claim(&fs->claimed, setup, alone, 0, &fs->upper_claim, error);
	}
	if (err)
		return err;
	setup->blames_work = true;
	err = identify(&fs->workdir, setup->work, error) ?:
		      claim(&fs->workdir, setup, alone, tokens.work, &fs->work_claim, error);
	setup->blames_work = err;
	return err;
}

/* It takes both objects. */
static void use_roots(struct unionfs *fs, struct store_obj *root, struct store_obj *area)
{
	fs->upper = fs->claimed;
	fs->upper.root = root;
	fs->work.dir = area;
}

static void drop_roots(struct unionfs *fs)
{
	store_put(take(&fs->index));
	store_put(take(&fs->work.dir));
	store_put(take(&fs->upper.root));
}

static int open_staged(struct unionfs *fs, const struct union_setup *setup, struct store_obj *area,
		       struct error *error)
{
	const struct staged_setup staged = { &fs->claimed, area, fs->section,
					     .room = setup->staged_room };
	/* The log outlives a crash of the MDS, so the right to it and the way to it must too. */
	int err = store_sync_dir(fs->claimed.root) ?: store_sync_dir(fs->workdir.root);

	if (err)
		return error_errno(error, err, "cannot record its owner");
	if (repairs(fs) && fs->claimed.has_log)
		err = repair_log(fs, staged, error);
	err = err ?: staged_open(&staged, &fs->staged, error);
	if (!err)
		use_roots(fs, staged_root(fs->staged), staged_area(fs->staged));
	return err;
}

static int open_area(struct unionfs *fs, const struct union_setup *setup, enum area_place place,
		     struct error *error)
{
	bool changes = fs->purpose == UNION_MOUNT || repairs(fs) || fs->claimed.has_log;
	autoput struct store_obj *area = NULL;
	int err = (changes ? area_open : area_find)(&fs->claimed, fs->workdir.root, place, &area);

	if (err)
		return error_errno(error, err, "cannot %s its directory 'tenantfs'",
				   fs->purpose == UNION_MOUNT ? "make" : "open");
	if (changes && store_traits(area).is_cephfs)
		return open_staged(fs, setup, area, error);
	if (store_traits(area).has_fds) {
		local_make_writable(fs->claimed.root);
		local_make_writable(area);
	}
	use_roots(fs, store_get(fs->claimed.root), take(&area));
	return 0;
}

static int recover_work(struct unionfs *fs, struct error *error)
{
	int err = commit_recover(fs, error);

	if (err || fs->is_resumed)
		return err;
	err = work_clear(&fs->work);
	return err ? error_errno(error, err, "cannot clear what the last mount left") : 0;
}

static bool is_late(void *deadline)
{
	return deadline_passed(deadline_renewed(*(struct timespec *)deadline));
}

/* Nothing new could leave a stranded area, so its log is applied before the mount starts. */
static int move_area(struct unionfs *fs, struct union_setup *setup, struct error *error)
{
	int err = staged_drain(fs->staged, is_late, &setup->deadline, error);

	if (err == -EINTR)
		return error_set(
			error, -ETIMEDOUT,
			"a quota now separates it from upperdir, and the changes in its log are not yet applied");
	if (err)
		return err;
	drop_roots(fs);
	err = staged_close(take(&fs->staged));
	if (err)
		return error_errno(error, err, "cannot close its log");
	err = layer_read_format(&fs->claimed, error) ?: open_area(fs, setup, AREA_IN_LAYER, error);
	return err ?: recover_work(fs, error);
}

int upper_open(struct unionfs *fs, struct union_setup *setup, struct error *error)
{
	enum area_place place;
	int err = claim_both(fs, setup, error);

	if (!err && fs->purpose == UNION_MOUNT)
		err = adopt_layer(&fs->claimed, error);
	if (err)
		return err;
	if (!fs->claimed.native)
		return error_set(error, -EINVAL,
				 "it has never been an upper layer, or has lost its xattrs");
	if (fs->claimed.has_log && !store_traits(setup->upper).is_cephfs && !repairs(fs))
		return error_set(
			error, -EUCLEAN,
			"it is a copy of a layer whose latest changes were still in a log; copy it again after tenantctl sync");
	/* Nothing may clear the area while it holds what an unfinished change needs. */
	fs->stuck = true;
	setup->blames_work = true;
	place = area_locate(&fs->claimed, fs->workdir.root, fs->claimed.has_log || fs->is_resumed);
	err = open_area(fs, setup, place, error);
	fs->changed |= repairs(fs);
	if (err || fs->purpose != UNION_MOUNT)
		return err;
	err = recover_work(fs, error);
	if (!err && place == AREA_STRANDED && !fs->is_resumed)
		err = move_area(fs, setup, error);
	if (err)
		return err;
	fs->stuck = false;
	work_check_reserve(&fs->work);
	return 0;
}

int upper_sync(struct unionfs *fs)
{
	struct error error;
	int err = store_sync_all(fs->upper.root);

	if (err || !fs->staged)
		return err;
	err = staged_drain(fs->staged, fs->hooks.gives_way, fs->hooks.context, &error);
	if (err && err != -EINTR)
		log_error("cannot apply the upper layer's log: %s", error.text);
	return err;
}

/* Show its progress to those who wait for the layer. Returns whether to give it up. */
static bool watch_last_drain(void *context)
{
	struct unionfs *fs = context;

	if (owner_is_wanted(fs->upper_claim, fs->work_claim, staged_backlog(fs->staged).progress))
		return true;
	return fs->hooks.gives_way && fs->hooks.gives_way(fs->hooks.context);
}

/* What is not applied here stays in the log, so only a failure to ship it is a loss. */
static int close_staged(struct unionfs *fs)
{
	struct error error;
	int err = store_sync_all(fs->upper.root);

	drop_roots(fs);
	if (!err) {
		err = staged_drain(fs->staged, watch_last_drain, fs, &error);
		if (err && err != -EINTR)
			log_warning("the upper layer keeps its log: %s", error.text);
	}
	if (fs->hooks.closing)
		fs->hooks.closing(fs->hooks.context);
	return staged_close(take(&fs->staged));
}

int upper_close(struct unionfs *fs, bool is_saved)
{
	int err = fs->work.dir && !fs->stuck ? work_clear(&fs->work) : 0;

	if (err)
		log_warning("cannot clear the work directory: %s", strerror(-err));
	err = fs->staged ? close_staged(fs) : 0;
	err = usage_stop(fs, is_saved && !err && !fs->stuck) ?: err;
	/* The reverse of the order of claiming, so that a waiting mount waits only once. */
	owner_release(fs->work_claim);
	owner_release(fs->upper_claim);
	/* The next owner of a local layer need not wait for the disk. */
	if (fs->upper.root && fs->changed && !fs->is_volatile)
		err = store_sync_all(fs->upper.root) ?: err;
	drop_roots(fs);
	store_put(fs->workdir.root);
	store_put(fs->claimed.root);
	return err;
}
