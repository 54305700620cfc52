// SPDX-License-Identifier: Apache-2.0
#include "tenant/mount/items.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "store/local/local.h"

#define ITEM_FILE "file/"

struct item_name {
	char text[56];
};

static struct item_name name_of(const struct mount *mount, const char *prefix)
{
	struct item_name name;

	snprintf(name.text, sizeof(name.text), "%s%ju", prefix,
		 (uintmax_t)section_number(mount->section));
	return name;
}

int mount_item_get(struct mount *mount, const char *prefix, struct message *copy)
{
	return keeper_get(&mount->tenant->keeper, name_of(mount, prefix).text, copy);
}

int mount_item_get_fd(struct mount *mount, const char *prefix)
{
	return keeper_get_fd(&mount->tenant->keeper, name_of(mount, prefix).text);
}

static int keep_item(struct mount *mount, const char *prefix, struct message item)
{
	const struct item_name name = name_of(mount, prefix);

	item.fields[0] = name.text;
	item.field_count++;
	return keeper_put(&mount->tenant->keeper, &item);
}

static int keep_fd(struct mount *mount, const char *prefix, int fd)
{
	char device[24];

	snprintf(device, sizeof(device), "%ju", (uintmax_t)mount->device);
	return keep_item(mount, prefix,
			 (struct message){ .fields = { [1] = device }, 1, &fd, .fd_count = 1 });
}

/* A lower layer's root comes from the image table, whose descriptor has the lock. */
static struct store_obj *root_of(const struct mount *mount, size_t layer)
{
	if (layer < mount->options.lower_count)
		return image_table_root(mount->image_ref, layer);
	return layer == mount->options.lower_count ? mount->upper : mount->work;
}

static int list_fds(struct mount *mount, struct message *item)
{
	const struct options *options = &mount->options;
	size_t size =
		sizeof(*mount->numbers) + options->lower_count * sizeof(*mount->numbers->layers);

	if (options->image && !options->lowers->ceph) {
		item->fds[item->fd_count++] = local_fd(mount->pinned.image_store.root);
		item->fds[item->fd_count++] = store_locker_fd(mount->pinned.image_store.locker);
	}
	for (size_t i = 0; i < options_layer_count(options); i++)
		if (!options_layer(options, i)->ceph)
			item->fds[item->fd_count++] = local_fd(root_of(mount, i));
	if (options->volume.path)
		return 0;
	mount->numbers = mount->numbers ?: cell_new(mount->section, size);
	if (!mount->numbers)
		return -ENOMEM;
	image_table_describe(mount->image_ref, mount->numbers, item->fds + item->fd_count);
	item->fd_count += CATALOG_FDS;
	cell_show(mount->numbers, CELL_IMAGE);
	return 0;
}

static int keep_items(struct mount *mount)
{
	const char *connection = session_has_ring(mount->session) ? ITEM_RING : ITEM_CONNECTION;
	int fds[MESSAGE_MAX_FDS], err = 0;
	struct message item = { .field_count = PREPARE_FIELDS, fds };

	memcpy(item.fields + 1, mount->request.fields, PREPARE_FIELDS * sizeof(*item.fields));
	if (mount->tree) {
		mount->cell->tokens =
			mount->fs ? union_tokens(mount->fs) :
				    (struct union_tokens){ .upper = volume_token(mount->tree) };
		err = list_fds(mount, &item);
	}
	mount->cell->device = mount->device;
	mount->cell->has_fast_path |= !!mount->fast_path;
	cell_show(mount->cell, CELL_MOUNT);
	err = err ?: keep_item(mount, ITEM_MOUNT, item);
	if (!err && mount->fast_path)
		err = keep_fd(mount, ITEM_LINK, fusebpf_get_link(mount->fast_path));
	return err ?: keep_fd(mount, connection, session_fd(mount->session));
}

void mount_items_put(struct mount *mount)
{
	struct tenant *tenant = mount->tenant;
	bool can_resend = session_can_resend(&mount->cell->init);
	int err = mount->section && can_resend ? keep_items(mount) : -EOPNOTSUPP;

	/* Its items stay listed whatever has failed, so the next keeper gets them. */
	if (mount->is_inherited)
		return;
	if (!err) {
		keeper_arm(&tenant->keeper);
		return;
	}
	mount_item_drop(mount, ITEM_CONNECTION);
	mount_item_drop(mount, ITEM_RING);
	mount_item_drop(mount, ITEM_LINK);
	mount_item_drop(mount, ITEM_MOUNT);
	if (mount->section && can_resend)
		log_warning("%s will not outlive the daemon: %s", mount_point(mount),
			    strerror(-err));
	guard(&tenant->lock);
	if (mount->section && !can_resend)
		error_set(&tenant->no_failover, 0,
			  "this kernel's FUSE cannot send requests again (Linux 6.9)");
	mount->is_unkept = true;
	tenant->unkept++;
}

void mount_item_end_outbox(struct mount *mount)
{
	autoclose int fd = mount->is_inherited ? mount_item_get_fd(mount, ITEM_OUTBOX) : -1;
	struct fusebpf_outbox *box;

	if (fd >= 0 && !fusebpf_outbox_inherit(mount->tenant->fb, fd, &box))
		fusebpf_outbox_free(box);
}

int mount_item_keep_outbox(void *context, int fd)
{
	struct mount *mount = context;

	if (fd < 0) {
		mount_item_drop(mount, ITEM_OUTBOX);
		return 0;
	}
	/* Posts that died with the daemon would be lost, where a request would only have failed. */
	return mount->is_unkept ? -EOPNOTSUPP : keep_fd(mount, ITEM_OUTBOX, fd);
}

static struct item_name name_of_file(const struct mount *mount, uint64_t id)
{
	struct item_name name;

	snprintf(name.text, sizeof(name.text), ITEM_FILE "%ju/%ju",
		 (uintmax_t)section_number(mount->section), (uintmax_t)id);
	return name;
}

static int keep_file(void *context, uint64_t id, int fd)
{
	struct mount *mount = context;
	const struct item_name name = name_of_file(mount, id);
	const struct message item = {
		.fields = { name.text }, .field_count = 1, .fds = &fd, .fd_count = 1
	};

	/* No successor would hear of the mount, and so none would drop its files. */
	if (mount->is_unkept)
		return -EOPNOTSUPP;
	return keeper_put(&mount->tenant->keeper, &item);
}

static int fetch_file(void *context, uint64_t id)
{
	struct mount *mount = context;

	return keeper_get_fd(&mount->tenant->keeper, name_of_file(mount, id).text);
}

static void drop_file(void *context, uint64_t id)
{
	struct mount *mount = context;

	keeper_drop(&mount->tenant->keeper, name_of_file(mount, id).text);
}

struct volume_keeper mount_items_for_files(struct mount *mount)
{
	return (struct volume_keeper){ keep_file, fetch_file, drop_file, mount };
}

/* A volume that could not be recovered has not dropped them, and they may have locks. */
static void drop_files(struct mount *mount)
{
	autofree uint64_t *ids = NULL;
	char prefix[sizeof(struct item_name) + 1];
	ssize_t count;

	snprintf(prefix, sizeof(prefix), "%s/", name_of(mount, ITEM_FILE).text);
	count = keeper_list(&mount->tenant->keeper, prefix, &ids);
	for (ssize_t i = 0; i < count; i++)
		drop_file(mount, ids[i]);
}

void mount_item_end_link(struct mount *mount)
{
	int fd = mount_item_get_fd(mount, ITEM_LINK);

	mount_item_drop(mount, ITEM_LINK);
	if (fd >= 0)
		fusebpf_end_link(fd);
}

void mount_item_drop(struct mount *mount, const char *prefix)
{
	if (!mount->section)
		return;
	if (!strcmp(prefix, ITEM_MOUNT))
		drop_files(mount);
	keeper_drop(&mount->tenant->keeper, name_of(mount, prefix).text);
}
