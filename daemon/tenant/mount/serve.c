// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/serve.h"

#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>

#include "base/log.h"
#include "host/rundir.h"
#include "image/backing.h"
#include "tenant/mount/backlog.h"
#include "tenant/mount/items.h"
#include "tenant/mount/teardown.h"

static void end(void *argument)
{
	struct mount *mount = argument;

	guard(&mount->tenant->lock);
	mount_end(mount);
}

static uint64_t published_root(struct mount *mount)
{
	return mount->fs ? image_root(mount->image)->id : volume_root_alias(mount->tree);
}

static int adopt_link(struct mount *mount)
{
	autoclose int fd = mount_item_get_fd(mount, ITEM_LINK);

	if (fd < 0)
		return fd;
	return fusebpf_adopt(mount->tenant->fb, fd, published_root(mount), &mount->fast_path);
}

/* A predecessor's link has answered until now, when no change could yet make its facts stale. */
static int attach(struct mount *mount, struct error *error)
{
	struct fusebpf *fb = mount->tenant->fb;
	bool is_wanted =
		mount->is_inherited ? mount->cell->has_fast_path : mount->options.bpf != BPF_OFF;
	/* What another client may change at any moment, BPF cannot know. */
	bool attaches = fb && is_wanted && !mount->tree->is_shared;
	int err;

	if (mount->is_inherited) {
		if (attaches && !adopt_link(mount))
			return 0;
		mount_item_end_link(mount);
	}
	if (!attaches)
		return 0;
	err = fusebpf_attach(fb, session_fd(mount->session), published_root(mount),
			     &mount->fast_path);
	if (!err)
		return 0;
	error_errno(error, err, "cannot attach the BPF program");
	log_warning("%s: %s", mount_point(mount), error->text);
	return mount->options.bpf == BPF_ON && !mount->is_inherited ? err : 0;
}

/* A remount may lift "ro" without our knowledge, so it is the upper layer that counts. */
static uint32_t wanted_mappings(const struct mount *mount)
{
	const struct options *options = &mount->options;

	if (!mount->fs || !mount->fast_path || options->share == SHARE_NONE)
		return 0;
	/* Only a shared mapping is owed the writes that come after it. */
	if (options->upper.path && options->share != SHARE_ALL)
		return FUSEBPF_MAP_PRIVATE;
	return FUSEBPF_MAP_PRIVATE | FUSEBPF_MAP_SHARED;
}

static uint32_t wanted_sharing(const struct mount *mount)
{
	const struct options *options = &mount->options;

	if (!mount->fs || options->share == SHARE_NONE || !rundir_is_privileged())
		return 0;
	/* Passthrough does not mix with the opens that BPF answers, or has for a predecessor. */
	if (mount->fast_path || mount->cell->has_fast_path)
		return 0;
	/* Passthrough cannot follow a write, so it has a price unless nothing can be written. */
	if (options->share == SHARE_ALL || !options->upper.path)
		return BACKING_ANY;
	return options->share == SHARE_MAPPED ? BACKING_ELF : 0;
}

static bool wants_upper_passthrough(const struct mount *mount)
{
	/* The kernel would not sync such writes. */
	return mount->options.upper_passthrough && !(mount->options.flags & MS_SYNCHRONOUS) &&
	       rundir_is_privileged();
}

/* Before INIT is answered, since the kernel holds back every other request until then. */
static void open_account(struct mount *mount)
{
	struct fusebpf_meter *meter = mount->tenant->accounts.meter;
	int err = meter ? fusebpf_meter_add_mount(meter, mount->device, &mount->account) : 0;

	if (err)
		log_warning("%s will not be accounted for: %s", mount_point(mount), strerror(-err));
	guard(&mount->tenant->lock);
	mount_update_account(mount);
}

static int open_session(struct mount *mount, int fd)
{
	return session_new(fd, &(struct session_setup){ mount->tree, mount->section, end, mount },
			   &mount->session);
}

/* With the tree started, and no link of a predecessor's left that could post. */
static int start_posting(struct mount *mount, struct error *error)
{
	autoclose int fd = mount->is_inherited ? mount_item_get_fd(mount, ITEM_OUTBOX) : -ENOENT;
	const struct posting_setup setup = {
		.tree = mount->tree,
		.fb = mount->tenant->fb,
		.fast_path = mount->is_unkept || !mount->section ? NULL : mount->fast_path,
		.room = &mount->tenant->posting_room,
		.inherited_fd = fd,
		.name = mount_point(mount),
		.keep = mount_item_keep_outbox,
		.context = mount,
	};
	int err = fd == -ENOENT ? 0 : MIN(fd, 0);

	if (!err && mount->tree->post_ops && (setup.fast_path || fd >= 0))
		err = posting_new(&setup, &mount->posting);
	return err ? error_errno(error, err, "cannot take over the changes in its outbox") : 0;
}

/* All but reading its requests. */
static int start(struct mount *mount, int fd, struct error *error)
{
	int err = open_session(mount, fd);
	struct tree_kernel kernel;
	bool passthrough;

	if (err)
		return error_errno(error, err, "cannot open a FUSE session");
	err = attach(mount, error);
	if (err)
		return err;
	open_account(mount);
	kernel = session_kernel(mount->session);
	kernel.fb = mount->tenant->fb;
	kernel.fast_path = mount->fast_path;
	mount->tree->untold = &mount->cell->untold;
	if (!mount->fs)
		volume_start(mount->tree, &kernel);
	passthrough = wanted_sharing(mount) || wants_upper_passthrough(mount);
	err = session_init(mount->session, &mount->cell->init, &passthrough,
			   mount->options.io_uring ? &mount->no_ring : NULL, error);
	if (err)
		return err;
	kernel.mappings = mount->mappings = wanted_mappings(mount);
	kernel.sharing = mount->sharing = passthrough ? wanted_sharing(mount) : 0;
	/* Such writes would go on when a ring has ended with its daemon. */
	kernel.passes_upper =
		passthrough && wants_upper_passthrough(mount) && !session_has_ring(mount->session);
	err = mount->fs ? union_start(mount->fs, &kernel) : 0;
	if (err)
		return error_errno(error, err, "cannot read the upper layer");
	err = start_posting(mount, error);
	if (err)
		return err;
	session_set_posting(mount->session, mount->posting);
	mount_visit_backings(mount, fusebpf_spare_backing);
	fusebpf_set_mappings(mount->fast_path, mount->mappings);
	/* What is published lacks the posts, until applying them has withdrawn it. */
	if (!posting_flush(mount->posting))
		fusebpf_enable(mount->fast_path);
	return 0;
}

static int go_live(struct mount *mount, struct error *error)
{
	mount_items_put(mount);
	return session_start(mount->session, mount->tenant->pool, error);
}

void mount_publish(struct mount *mount)
{
	mount_update_account(mount);
	backlog_forget_left_log(mount);
	mount_set_state(mount, mount->tree ? MOUNT_SERVED : MOUNT_FAILED);
	pthread_cond_broadcast(&mount->tenant->changed);
	/* Until now nobody could end it. */
	if (mount->tenant->stopping || session_is_unmounted(mount->session))
		mount_end(mount);
}

int mount_serve(struct mount *mount, int fd, dev_t device, struct error *error)
{
	struct tenant *tenant = mount->tenant;
	int err;

	accounts_start(&tenant->accounts);
	mount->device = device;
	err = start(mount, fd, error) ?: go_live(mount, error);
	if (err) {
		mount_discard(mount);
		return err;
	}
	guard(&tenant->lock);
	tenant_note_served(tenant);
	tenant_forget_disconnected(tenant, mount_point(mount));
	mount_publish(mount);
	return tenant_check_running(tenant, error);
}

static bool holds_nothing(void *context, uint64_t id)
{
	(void)context;
	(void)id;
	return false;
}

static void close_nothing(void *context, int backing_id)
{
	(void)context;
	(void)backing_id;
}

int mount_resume(struct mount *mount, int fd, struct error *error)
{
	const struct tree_kernel gone = { .holds = holds_nothing, .close_backing = close_nothing };
	int err;

	if (fd >= 0)
		return start(mount, fd, error) ?: go_live(mount, error);
	mount_item_end_link(mount);
	err = mount->fs ? union_start(mount->fs, &gone) : 0;
	return err ? error_errno(error, err, "cannot read the upper layer") :
		     start_posting(mount, error);
}

int mount_fail(struct mount *mount, int fd, const char *cause)
{
	struct error ignored;
	int err;

	if (!mount->fast_path)
		mount_item_end_link(mount);
	if (!mount->cell->has_failed) {
		snprintf(mount->cell->cause, sizeof(mount->cell->cause), "%s", cause);
		mount->cell->has_failed = true;
	}
	if (mount->session)
		session_set_posting(mount->session, NULL);
	mount_close_tree(mount, true);
	session_free(take(&mount->session));
	err = open_session(mount, fd);
	return err ?: go_live(mount, &ignored);
}
