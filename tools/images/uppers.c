// SPDX-License-Identifier: Apache-2.0
#include "uppers.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "image_store/hold.h"
#include "image_store/record.h"
#include "store/local/local.h"

struct search {
	const struct uppers_query *query;
	struct uppers *uppers;
	struct connection *cephfs; /* for a local store's layers there, once one has been met */
	bool has_tried_cephfs;
};

static int open_local(const struct hold *hold, struct hold *now, struct store_obj **out)
{
	autoclose int fd = hold_open_local(hold);
	struct stat st;

	if (fd < 0)
		return fd;
	if (!fstat(fd, &st) && !st.st_nlink)
		return -ENOENT;
	/* From here on a failure does not mean that it is gone. */
	return hold_locate_local(now, fd) ? -EIO : local_open(take_fd(&fd), out);
}

/* A mount has one CephFS, so a store that is in one shares it with all layers that are. */
static struct connection *reach_cephfs(struct search *search, const struct hold *hold)
{
	const struct uppers_query *query = search->query;
	const struct cephfs_identity *identity = connection_identity(query->connection);
	struct layer_spec dir = { (char *)hold->path, .ceph = true };
	struct options options = *query->options;
	struct error ignored;

	if (options.lowers->ceph)
		return query->connection;
	if (hold->filesystem !=
	    hold_remote_filesystem(identity->conf, identity->fs, identity->args))
		return NULL;
	if (!search->has_tried_cephfs) {
		options.lowers = &dir;
		connection_connect(&options, &search->cephfs, &ignored);
	}
	search->has_tried_cephfs = true;
	return search->cephfs;
}

static int open_remote(struct search *search, const struct hold *hold, struct hold *now,
		       struct store_obj **out)
{
	struct connection *connection = reach_cephfs(search, hold);
	int err;

	if (!connection)
		return -EXDEV;
	err = connection_find(connection, hold->path, strtoull(hold->inode, NULL, 10), out);
	return err ?: hold_locate_remote(now, *out, hold->path, hold->filesystem);
}

/* @now gets where the layer is today. */
static enum upper_state check_hold(struct search *search, const struct hold *hold, struct hold *now)
{
	autoput struct store_obj *root = NULL;
	struct image_record record;
	struct error ignored;
	int err = hold_is_remote(hold) ? open_remote(search, hold, now, &root) :
					 open_local(hold, now, &root);

	if (err == -ENOENT)
		return UPPER_DELETED;
	if (err || image_record_read(&record, root, &ignored))
		return UPPER_OUT_OF_REACH;
	if (digest_equal(&record.image.id, &hold->image))
		return record.is_empty ? UPPER_IDLE : UPPER_NEEDS_IMAGE;
	return strcmp(now->inode, hold->inode) ? UPPER_DELETED : UPPER_IDLE;
}

/* A failure only leaves the work for the next time. */
static void tidy(const struct image_store *image_store, const struct hold *hold,
		 const struct hold *now, enum upper_state state)
{
	bool has_moved = strcmp(now->inode, hold->inode) != 0 || strcmp(now->path, hold->path) != 0;

	if (state == UPPER_OUT_OF_REACH)
		return;
	if (state == UPPER_DELETED || (has_moved && !hold_add(image_store->root, now)))
		hold_remove(image_store, hold->name);
}

static char *describe_place(const struct hold *hold)
{
	char *text;
	int length;

	if (!*hold->path)
		length = asprintf(&text, "unknown (" IMAGE_STORE_HOLDS "/%s is damaged)",
				  hold->name);
	else if (hold_is_remote(hold))
		length = asprintf(&text, "ceph@%s", hold->path);
	else
		length = asprintf(&text, "%.*s:%s", (int)strcspn(hold->host, ","), hold->host,
				  hold->path);
	return length < 0 ? NULL : text;
}

static int add_upper(void *context, const struct hold *hold)
{
	struct search *search = context;
	const struct uppers_query *query = search->query;
	struct hold now = *hold;
	struct upper *upper;

	upper = array_push(&search->uppers->items, &search->uppers->count);
	if (!upper)
		return -ENOMEM;
	upper->image = hold->image;
	upper->state = check_hold(search, hold, &now);
	upper->hold = strdup(hold->name);
	upper->place = describe_place(&now);
	if (query->tidies)
		tidy(query->image_store, hold, &now, upper->state);
	return upper->hold && upper->place ? 0 : -ENOMEM;
}

int uppers_find(const struct uppers_query *query, struct uppers *uppers)
{
	struct search search = { query, .uppers = uppers };
	int err = hold_visit(query->image_store, add_upper, &search);

	connection_close_scoped(&search.cephfs);
	return err;
}

void uppers_free(struct uppers *uppers)
{
	for (size_t i = 0; i < uppers->count; i++) {
		free(uppers->items[i].hold);
		free(uppers->items[i].place);
	}
	free(uppers->items);
	*uppers = (struct uppers){ 0 };
}

bool upper_keeps(const struct upper *upper, const struct digest *image)
{
	return digest_equal(&upper->image, image) &&
	       (upper->state == UPPER_NEEDS_IMAGE || upper->state == UPPER_OUT_OF_REACH);
}
