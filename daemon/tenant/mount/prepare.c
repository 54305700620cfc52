// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/prepare.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/deadline.h"
#include "base/throttle.h"
#include "image_store/record.h"
#include "layer/owner.h"
#include "store/local/local.h"
#include "tenant/mount/backlog.h"
#include "tenant/mount/items.h"
#include "tenant/mount/teardown.h"
#include "tenant/mount/upper_image.h"
#include "union/idmap/tree.h"

/* A refusal is promised within 30 seconds. */
#define CLAIM_MS 20000
#define CEPH_MS 23000

struct preparation {
	struct mount *mount;
	struct timespec deadline;
	struct store_obj **roots;
	struct store_obj *upper; /* opened before the others, to learn which image it needs */
	size_t next_fd; /* of the request's */
	const char *below; /* the last remote layer, from the top of its client */
	char holder[512]; /* names this mount to whoever finds its layers in use */
	struct error error;
	int err;
};

/* A thread that waited for its own daemon could be the last one free. */
static int open_local(struct tenant *tenant, int fd, struct store_obj **root, struct error *error)
{
	autoclose int owned = fd;
	struct statx stx;
	int err;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &stx))
		return error_errno(error, -errno, "cannot open");
	if (mount_is_own(tenant, makedev(stx.stx_dev_major, stx.stx_dev_minor)))
		return error_set(error, -ELOOP, "it is inside another mount of this tenant");
	err = S_ISDIR(stx.stx_mode) ? local_open(take_fd(&owned), root) : -ENOTDIR;
	return err ? error_errno(error, err, "cannot open") : 0;
}

static int blame(struct preparation *preparation, size_t layer, int err)
{
	return options_blame(&preparation->mount->options, layer, err, &preparation->error);
}

static int open_remote(struct preparation *preparation, struct store_obj **roots, size_t layer)
{
	struct mount *mount = preparation->mount;
	struct error *error = &preparation->error;
	struct cephfs *client;
	int err = tenant_get_client(mount->tenant, &mount->request, &mount->options, layer,
				    preparation->deadline, &client, &preparation->below, error);

	if (err)
		return err;
	err = cephfs_open(client, preparation->below, &roots[layer]);
	if (err == -EMLINK)
		error_set(error, err,
			  "with a restricted Ceph key, a path cannot have symbolic links");
	else if (err)
		error_set(error, err, "%s", strerror(-err));
	else if (layer > mount->options.lower_count &&
		 !cephfs_share_client(roots[layer], roots[layer - 1]))
		err = error_set(error, -EXDEV,
				"the Ceph key allows no directory that holds both it and upperdir");
	return blame(preparation, layer, err);
}

static int open_root(struct preparation *preparation, struct store_obj **roots, size_t layer)
{
	struct mount *mount = preparation->mount;
	int err;

	if (options_layer(&mount->options, layer)->ceph)
		return open_remote(preparation, roots, layer);
	if (preparation->next_fd >= mount->request.fd_count)
		return error_set(&preparation->error, -EPROTO, "malformed request");
	err = open_local(mount->tenant, take_fd(&mount->request.fds[preparation->next_fd++]),
			 &roots[layer], &preparation->error);
	return blame(preparation, layer, err);
}

static bool is_rebase(const struct mount *mount)
{
	return mount->request.kind == MESSAGE_REBASE ||
	       mount->request.kind == MESSAGE_FORCED_REBASE;
}

/* The image store is still the only lower layer, so the upper layer is the second. */
static int read_image_record(struct preparation *preparation, struct image_record *record)
{
	struct store_obj *roots[2] = { 0 };
	int err = open_root(preparation, roots, 1);

	if (err)
		return err;
	preparation->upper = roots[1];
	return blame(preparation, 1, image_record_read(record, roots[1], &preparation->error));
}

static bool names_recorded_image(struct mount *mount, struct store_obj *store,
				 const struct image_record *record)
{
	struct image_store image_store = { 0 };
	struct error ignored;
	struct tag tag;
	int err = image_store_open(&image_store, store, &ignored) ?:
			  tag_find(&image_store, mount->options.image, &tag, &ignored);

	image_store_close(&image_store);
	return !err && digest_equal(&tag.id, &record->image.id);
}

/*
 * An empty layer follows its image's name, and any other keeps its image. Where only a log can tell
 * which it is, and the name has moved, the log's owner has to finish first.
 */
static int settle_image_record(struct preparation *preparation, struct store_obj *store,
			       struct image_record *record)
{
	struct claim *claim;

	if (!record->layer.has_log || !record->has_empty_tree || !*record->image.name ||
	    names_recorded_image(preparation->mount, store, record))
		return 0;
	if (!owner_claim_shared(&record->layer, preparation->holder, preparation->deadline, &claim,
				&preparation->error))
		owner_release(claim);
	return blame(preparation, 1,
		     image_record_read(record, preparation->upper, &preparation->error));
}

static int pin_image(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	struct pinned_image_request request = { mount->options.image,
						.deadline = preparation->deadline };
	autoput struct store_obj *store = NULL;
	struct image_record record = { 0 };
	int err = mount->pinned.image_store.root ? 0 : open_root(preparation, &store, 0);

	if (!store)
		return err;
	if (mount->is_inherited)
		request.resumed = &mount->cell->image;
	else if (mount->options.upper.path && !is_rebase(mount))
		err = read_image_record(preparation, &record) ?:
			      settle_image_record(preparation, store, &record);
	if (err)
		return err;
	request.recorded = image_record_needs(&record);
	err = pinned_image_find(&mount->pinned, store, &request, &preparation->error);
	if (err)
		return blame(preparation, 0, err);
	if (!mount->is_inherited)
		mount->cell->image = mount->pinned.tag.id;
	else if (store_traits(store).has_fds)
		preparation->next_fd = ITEM_IMAGE_STORE_FDS;
	return 0;
}

static int open_image(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	int err = pin_image(preparation);

	if (err)
		return err;
	err = pinned_image_open(&mount->pinned, &mount->options, &preparation->error);
	return blame(preparation, 0, err);
}

/* A successor is handed the local layers of an image, as it is any others. */
static bool is_in_image_store(const struct mount *mount, size_t layer)
{
	return mount->options.image && layer < mount->options.lower_count &&
	       (!mount->is_inherited || mount->options.lowers->ceph);
}

static int open_image_layer(struct preparation *preparation, size_t layer)
{
	struct mount *mount = preparation->mount;
	int err = pinned_image_open_layer(&mount->pinned, &mount->options, layer,
					  &preparation->roots[layer]);

	if (err)
		error_errno(&preparation->error, err, LAYER_FORMAT,
			    LAYER_ARGS(&mount->options, layer));
	return err;
}

static int open_roots(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	const struct options *options = &mount->options;
	int err = 0;

	for (size_t i = 0; !err && i < options_layer_count(options); i++) {
		if (i == options->lower_count && preparation->upper)
			preparation->roots[i] = store_get(preparation->upper);
		else if (is_in_image_store(mount, i))
			err = open_image_layer(preparation, i);
		else
			err = open_root(preparation, preparation->roots, i);
	}
	return err;
}

/* The helper has checked the local layers, by paths that the daemon may not see. */
static bool holds(void *context, size_t outer, size_t inner)
{
	struct store_obj **roots = context;

	return store_traits(roots[outer]).is_cephfs && store_traits(roots[inner]).is_cephfs &&
	       cephfs_holds(roots[outer], roots[inner]);
}

static enum union_purpose purpose_of(const struct mount *mount)
{
	if (is_rebase(mount))
		return UNION_CHECK_ALONE;
	if (mount->request.kind == MESSAGE_PREPARE)
		return UNION_MOUNT;
	if (mount->request.kind == MESSAGE_TRUST)
		return UNION_TRUST;
	return mount->request.kind == MESSAGE_REPAIR ? UNION_REPAIR : UNION_CHECK;
}

static void describe_holder(const struct mount *mount, char *text, size_t size)
{
	if (purpose_of(mount) == UNION_MOUNT)
		snprintf(text, size, "tenant %s at %s", mount->tenant->name, mount_point(mount));
	else
		snprintf(text, size, "a check by tenant %s", mount->tenant->name);
}

static int open_volume(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	const struct volume_setup setup = {
		.root = preparation->roots[0],
		.path = preparation->below,
		.consistency = mount->options.consistency,
		.holder = preparation->holder,
		.deadline = preparation->deadline,
		.section = mount->section,
		.room = &mount->tenant->journal_room,
		.keeper = mount_items_for_files(mount),
		.token = mount->cell->tokens.upper,
		.inherited_at = mount->inherited_at,
		.last_alive = mount->cell->last_alive,
	};
	int err;

	mount->upper = store_get(setup.root);
	err = volume_new(&setup, &mount->tree, &preparation->error);
	if (err)
		return blame(preparation, 0, err);
	mount->cell->last_alive = 0;
	return 0;
}

/* Only now that the upper layer is claimed can its record no longer change. */
static int bind_upper(struct mount *mount, struct error *error)
{
	if (!mount->upper || mount->is_inherited || is_rebase(mount))
		return 0;
	if (purpose_of(mount) == UNION_MOUNT)
		return upper_image_bind(mount, error);
	return upper_image_verify(mount, error);
}

static int open_upper(struct mount *mount, struct union_setup *setup, struct error *error)
{
	int err = union_new(setup, &mount->fs, error);

	if (!err)
		backlog_attach(mount);
	return err;
}

/* An export reads the tree as a lower layer, so it cannot keep the claim that a log calls for. */
static int reopen_drained(struct mount *mount, struct union_setup *setup, struct error *error)
{
	int err = backlog_drain(mount, error);

	if (err)
		return err;
	err = union_free(take(&mount->fs));
	if (err)
		return error_errno(error, err, "cannot close its log");
	err = open_upper(mount, setup, error);
	if (!err && union_tokens(mount->fs).upper)
		return error_set(error, -EBUSY, "it was mounted during the export");
	return err;
}

static int open_union(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	const struct options *options = &mount->options;
	size_t lowers = options->lower_count;
	struct image_request request = {
		preparation->roots,	   lowers,
		preparation->holder,	   .deadline = preparation->deadline,
		.numbers = mount->numbers, .ids = options->ids
	};
	struct union_setup setup = {
		.upper = preparation->roots[lowers],
		.work = preparation->roots[lowers + 1],
		.purpose = purpose_of(mount),
		.image_id = options->image ? mount->pinned.tag.id.hex : NULL,
		.whole_copies = options->cow == COW_FILE,
		.is_volatile = options->is_volatile,
		.limit = { options->size, options->inodes },
		.holder = preparation->holder,
		.deadline = preparation->deadline,
		.section = mount->section,
		.room = &mount->tenant->journal_room,
		.staged_room = &mount->tenant->staged_room,
		.resumes = mount->is_inherited ? &mount->cell->tokens : NULL,
		.gives_way = backlog_watch_drain,
		.closing = backlog_closing,
		.context = mount,
	};
	struct error *error = &preparation->error;
	int err;

	if (mount->is_inherited)
		request.catalog_fds = mount->request.fds + mount->request.fd_count - CATALOG_FDS;
	err = image_table_get(mount->tenant->images, &request, &mount->image_ref, &mount->image,
			      error);
	if (err)
		return request.culprit < lowers ? blame(preparation, request.culprit, err) : err;
	setup.image = mount->image;
	mount->upper = setup.upper ? store_get(setup.upper) : NULL;
	mount->work = setup.work ? store_get(setup.work) : NULL;
	err = open_upper(mount, &setup, error);
	if (!err && mount->request.kind == MESSAGE_EXPORT && union_tokens(mount->fs).upper)
		err = reopen_drained(mount, &setup, error);
	if (err)
		return blame(preparation, lowers + setup.blames_work, err);
	err = bind_upper(mount, error);
	if (err)
		return blame(preparation, lowers, err);
	mount->tree = union_tree(mount->fs, options->ids, options->override_xattr);
	return 0;
}

static int track_changes(struct preparation *preparation)
{
	struct mount *mount = preparation->mount;
	bool is_volume = mount->options.volume.path;
	struct store_obj **roots =
		preparation->roots + (is_volume ? 0 : mount->options.lower_count);
	int err;

	if (!roots[0] || !store_traits(roots[0]).is_cephfs)
		return 0;
	err = cephfs_track(roots[0], roots[1], is_volume ? CEPHFS_VOLUME : CEPHFS_UNION,
			   &mount->cell->unsafe, &mount->tracker);
	return err ? error_errno(&preparation->error, err, "mount") : 0;
}

static int open_layers(struct preparation *preparation)
{
	const struct options *options = &preparation->mount->options;
	autofree struct store_obj **roots =
		calloc(options->lower_count + 2, sizeof(struct store_obj *));
	int err;

	if (!roots)
		return error_errno(&preparation->error, -ENOMEM, "layers");
	preparation->roots = roots;
	err = open_roots(preparation);
	if (!err && !preparation->mount->is_inherited)
		err = options_check_overlap(options, holds, roots, &preparation->error);
	err = err ?: track_changes(preparation);
	if (!err)
		err = options->volume.path ? open_volume(preparation) : open_union(preparation);
	for (size_t i = 0; i < options_layer_count(options); i++)
		store_put(roots[i]);
	return err;
}

static void prepare(void *argument)
{
	struct preparation *preparation = argument;
	int err;

	throttle_enter(&throttle_exempt);
	describe_holder(preparation->mount, preparation->holder, sizeof(preparation->holder));
	err = preparation->mount->options.image ? open_image(preparation) : 0;
	preparation->err = err ?: open_layers(preparation);
	store_put(take(&preparation->upper));
}

static void abandon(void *argument)
{
	struct preparation *preparation = argument;

	mount_discard(preparation->mount);
	free(preparation);
}

static size_t count_local_layers(const struct options *options)
{
	size_t count = 0;

	for (size_t i = 0; i < options_layer_count(options); i++)
		count += !options_layer(options, i)->ceph;
	return count;
}

static int check_request(struct mount *mount, struct error *error)
{
	const struct options *options = &mount->options;
	size_t fds;
	int err;

	if (mount->request.field_count != PREPARE_FIELDS)
		return error_set(error, -EPROTO, "malformed request");
	err = options_parse(mount->request.fields[PREPARE_OPTIONS], &mount->options, error);
	if (err)
		return err;
	fds = count_local_layers(options);
	if (options->image && options->upper.path &&
	    (purpose_of(mount) == UNION_MOUNT || is_rebase(mount)))
		fds += !options->lowers->ceph + !options->upper.ceph;
	if (fds != mount->request.fd_count || strcmp(options->tenant, mount->tenant->name) != 0 ||
	    (purpose_of(mount) != UNION_MOUNT && !options->upper.path))
		return error_set(error, -EPROTO, "malformed request");
	if (options->bpf == BPF_ON && purpose_of(mount) == UNION_MOUNT && !mount->tenant->fb)
		return error_set(error, -EOPNOTSUPP, "bpf=on, but %s",
				 mount->tenant->no_fast_path.text);
	return options->cgroup ?
		       tenant_cgroup_check(&mount->tenant->cgroup, options->cgroup, error) :
		       0;
}

static int admit(struct tenant *tenant, struct timespec deadline, struct error *error)
{
	guard(&tenant->lock);
	/* The predecessor's mounts have the first claim to their layers. */
	while (tenant->recovery < RECOVERY_CATCHING_UP && !tenant->stopping)
		if (!tenant_wait(tenant, deadline))
			return error_set(
				error, -ETIMEDOUT,
				"the tenant is still recovering its mounts; see tenantctl status");
	if (tenant_check_running(tenant, error))
		return -ESHUTDOWN;
	if (tenant->mount_count >= MOUNT_LIMIT)
		return error_set(error, -EMFILE, "the tenant has %d mounts, which is the limit",
				 MOUNT_LIMIT);
	tenant->mount_count++;
	return 0;
}

static int open_section(struct mount *mount, struct error *error)
{
	struct tenant *tenant = mount->tenant;
	bool is_kept;

	pthread_mutex_lock(&tenant->lock);
	is_kept = purpose_of(mount) == UNION_MOUNT && !*tenant->no_failover.text;
	pthread_mutex_unlock(&tenant->lock);
	if (!is_kept || !section_open(tenant->ledger, 0, &mount->section))
		mount->cell = cell_new(mount->section, sizeof(*mount->cell));
	return mount->cell ? 0 : error_errno(error, -ENOMEM, "mount");
}

int mount_connect(struct mount *mount, struct error *error)
{
	struct cephfs *client;
	const char *below;
	int err = 0;

	for (size_t i = 0; !err && i < options_layer_count(&mount->options); i++)
		if (options_layer(&mount->options, i)->ceph)
			err = tenant_get_client(mount->tenant, &mount->request, &mount->options, i,
						deadline_after(CLAIM_MS), &client, &below, error);
	/* The pin went with the predecessor's session. mount_reopen() reports a failure. */
	if (!err && mount->options.image && mount->options.lowers->ceph)
		pin_image(&(struct preparation){ mount, .deadline = deadline_after(0) });
	return err;
}

int mount_reopen(struct mount *mount, struct error *error)
{
	struct preparation preparation = { mount, .deadline = deadline_after(CLAIM_MS) };

	prepare(&preparation);
	*error = preparation.error;
	return preparation.err;
}

int mount_prepare(struct tenant *tenant, struct message *request, int client, struct mount **out,
		  struct error *error)
{
	autofree struct preparation *preparation = calloc(1, sizeof(*preparation));
	autofree struct mount *unadmitted = calloc(1, sizeof(*unadmitted));
	struct timespec claim = deadline_after(CLAIM_MS), ceph = deadline_after(CEPH_MS);
	struct mount *mount;
	int err;

	if (!preparation || !unadmitted)
		return error_errno(error, -ENOMEM, "mount");
	err = admit(tenant, claim, error);
	if (err)
		return err;
	mount = take(&unadmitted);
	*mount = (struct mount){ .tenant = tenant, .request = *request, .client = -1 };
	/* A copy, since a preparation that takes too long outlives its caller. */
	if (client >= 0)
		mount->client = fcntl(client, F_DUPFD_CLOEXEC, 0);
	*request = (struct message){ 0 };
	err = check_request(mount, error) ?: open_section(mount, error);
	if (err) {
		mount_discard(mount);
		return err;
	}

	pthread_mutex_lock(&tenant->lock);
	mount_set_arriving(mount, mount->options.upper.ceph && purpose_of(mount) == UNION_MOUNT);
	pthread_mutex_unlock(&tenant->lock);
	mount_notice_unmounts(tenant);
	*preparation = (struct preparation){ mount, .deadline = claim };
	if (count_local_layers(&mount->options) == options_layer_count(&mount->options))
		prepare(preparation);
	else
		err = deadline_run(ceph, prepare, abandon, preparation);
	if (err) {
		preparation = NULL;
		return error_errno(
			error, err,
			"the Ceph cluster does not answer, or a dead host holds a layer (see tenantctl takeover)");
	}
	*error = preparation->error;
	if (preparation->err)
		mount_discard(mount);
	else
		*out = mount;
	return preparation->err;
}
