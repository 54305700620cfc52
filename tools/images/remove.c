// SPDX-License-Identifier: Apache-2.0
/*
 * Names go first, then images, then layers. Whoever adds a reference pins its object until the
 * reference is published, so the references are read again once the object has been locked.
 */
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "command.h"
#include "connection.h"
#include "image_store/hold.h"
#include "image_store/tag.h"
#include "names.h"
#include "progress_bar.h"
#include "staging.h"
#include "uppers.h"

/* umount does not wait for the daemon. */
#define DRAIN_MS 3000
/* A daemon's locks end with its Ceph session, and its successor needs a moment to retake them. */
#define FAILOVER_MS 5000
#define POLL_US 20000

struct digests {
	struct digest *items;
	size_t count;
};

struct removal {
	const struct command *command;
	struct connection *connection;
	struct image_store image_store;
	struct tag *wanted;
	size_t wanted_count;
	struct digests images; /* those that may still go */
	struct uppers uppers;
	struct error *error;
};

static void digests_free(struct digests *digests)
{
	free(digests->items);
}

static bool digests_have(const struct digests *digests, const struct digest *digest)
{
	for (size_t i = 0; i < digests->count; i++)
		if (!strcmp(digests->items[i].hex, digest->hex))
			return true;
	return false;
}

static int digests_add(struct digests *digests, const struct digest *digest)
{
	struct digest *slot;

	if (digests_have(digests, digest))
		return 0;
	slot = array_push(&digests->items, &digests->count);
	if (slot)
		*slot = *digest;
	return slot ? 0 : -ENOMEM;
}

static void digests_drop(struct digests *digests, size_t index)
{
	digests->items[index] = digests->items[--digests->count];
}

static void removal_free(struct removal *removal)
{
	image_store_close(&removal->image_store);
	connection_close_scoped(&removal->connection);
	digests_free(&removal->images);
	uppers_free(&removal->uppers);
	free(removal->wanted);
}

static int fail(struct removal *removal, int err, const char *what)
{
	return err ? error_errno(removal->error, err, "cannot %s", what) : 0;
}

static int refuse(struct removal *removal, const struct tag *tag, int err)
{
	if (err != -EAGAIN)
		return fail(removal, err, "lock an image");
	return error_set(removal->error, -EBUSY,
			 "image %s is in use, by a mount or an import on this host or another",
			 *tag->name ? tag->name : tag->id.hex);
}

static int find_wanted(struct removal *removal, const char *name, struct timespec deadline)
{
	struct tag *tag = array_push(&removal->wanted, &removal->wanted_count);
	int pinned, err;

	if (!tag)
		return fail(removal, -ENOMEM, "list the images");
	err = tag_find(&removal->image_store, name, tag, removal->error);
	if (err)
		return err;
	while ((pinned = image_store_is_pinned(&removal->image_store, &tag->id)) > 0 &&
	       !deadline_passed(deadline))
		usleep(POLL_US);
	if (pinned)
		return refuse(removal, tag, pinned < 0 ? pinned : -EAGAIN);
	return fail(removal, digests_add(&removal->images, &tag->id), "list the images");
}

static int list_named(struct removal *removal, struct digests *named)
{
	autofree struct tag *tags = NULL;
	size_t count;
	int err = tag_list(&removal->image_store, &tags, &count);

	for (size_t i = 0; !err && i < count; i++)
		err = digests_add(named, &tags[i].id);
	return fail(removal, err, "list the names");
}

static int list_needed_layers(struct removal *removal, struct digests *needed)
{
	cleanup(digests_free) struct digests ids = { 0 };
	int err =
		image_store_list(&removal->image_store, IMAGE_STORE_IMAGES, &ids.items, &ids.count);

	err = fail(removal, err, "list the images");
	for (size_t i = 0; !err && i < ids.count; i++) {
		cleanup(stored_image_free) struct stored_image image = { 0 };

		err = image_store_read_image(&removal->image_store, &ids.items[i], &image,
					     removal->error);
		for (size_t j = 0; !err && j < image.count; j++)
			err = fail(removal, digests_add(needed, &image.layers[j]),
				   "list the layers");
		err = err == -ENOENT ? 0 : err;
	}
	return err;
}

typedef int list_needed_t(struct removal *removal, struct digests *needed);

/* The entries of @dir that nothing refers to and nobody has pinned. */
static int find_unused(struct removal *removal, const char *dir, list_needed_t *list_needed,
		       struct digests *unused)
{
	cleanup(digests_free) struct digests all = { 0 }, needed = { 0 };
	int err = image_store_list(&removal->image_store, dir, &all.items, &all.count);

	err = fail(removal, err, "list it") ?: list_needed(removal, &needed);
	for (size_t i = 0; !err && i < all.count; i++)
		if (!digests_have(&needed, &all.items[i]) &&
		    !image_store_is_pinned(&removal->image_store, &all.items[i]))
			err = fail(removal, digests_add(unused, &all.items[i]), "list it");
	return err;
}

/* A layer takes many steps to delete, so it first leaves its place in one. */
static int discard(struct removal *removal, struct store_obj *dir, const char *name)
{
	autoput struct store_obj *obj = NULL;
	struct attr attr;
	int err = store_walk(dir, name, &obj) ?: store_stat(obj, &attr);

	if (err)
		return err;
	if (!S_ISDIR(attr.mode))
		return store_remove(dir, name, false);
	return staging_abandon(&removal->image_store, dir, name);
}

static int sweep(struct removal *removal, const char *dir_name, const char *noun,
		 const struct digests *candidates, list_needed_t *list_needed)
{
	cleanup(digests_free) struct digests locked = { 0 }, needed = { 0 };
	autoput struct store_obj *dir = NULL;
	int err = candidates->count ? store_walk(removal->image_store.root, dir_name, &dir) : 0;

	for (size_t i = 0; !err && i < candidates->count; i++) {
		err = image_store_lock_exclusive(&removal->image_store, &candidates->items[i]);
		if (!err)
			err = digests_add(&locked, &candidates->items[i]);
		else if (err == -EAGAIN)
			err = 0;
	}
	if (err || !locked.count)
		return fail(removal, err, "lock what is unused");
	err = list_needed(removal, &needed);
	for (size_t i = 0; !err && i < locked.count; i++) {
		if (digests_have(&needed, &locked.items[i]))
			continue;
		err = discard(removal, dir, locked.items[i].hex);
		if (!err)
			printf("removed %s " DIGEST_PREFIX "%s\n", noun, locked.items[i].hex);
		err = err == -ENOENT ? 0 : fail(removal, err, "remove what is unused");
	}
	err = err ?: fail(removal, store_sync_dir(dir), "sync it");
	for (size_t i = 0; i < locked.count; i++)
		image_store_release(&removal->image_store, &locked.items[i]);
	return err;
}

static bool is_wanted(const struct removal *removal, const struct tag *tag)
{
	for (size_t i = 0; i < removal->wanted_count; i++) {
		const struct tag *wanted = &removal->wanted[i];

		if (!strcmp(wanted->id.hex, tag->id.hex) &&
		    (!*wanted->name || !strcmp(wanted->name, tag->name)))
			return true;
	}
	return false;
}

static const struct tag *find_wanted_image(const struct removal *removal, const struct digest *id)
{
	for (size_t i = 0; i < removal->wanted_count; i++)
		if (digest_equal(&removal->wanted[i].id, id))
			return &removal->wanted[i];
	return NULL;
}

/* From here on no mount can begin to need them, and no import can name them. */
static int lock_images(struct removal *removal)
{
	for (size_t i = removal->images.count; i--;) {
		const struct tag *wanted = find_wanted_image(removal, &removal->images.items[i]);
		int err = image_store_lock_exclusive(&removal->image_store,
						     &removal->images.items[i]);

		if (err && wanted)
			return refuse(removal, wanted, err);
		if (err && err != -EAGAIN)
			return fail(removal, err, "lock an image");
		if (err)
			digests_drop(&removal->images, i);
	}
	return 0;
}

static int list_still_named(struct removal *removal, struct digests *named)
{
	autofree struct tag *tags = NULL;
	size_t count;
	int err = tag_list(&removal->image_store, &tags, &count);

	for (size_t i = 0; !err && i < count; i++)
		if (!is_wanted(removal, &tags[i]))
			err = digests_add(named, &tags[i].id);
	return fail(removal, err, "list the names");
}

/* Returns whether any upper layer needs the image, and if so says which in @reason. */
static bool is_needed(const struct uppers *uppers, const struct digest *image, struct error *reason)
{
	const struct upper *first = NULL;
	char others[48] = "";
	size_t count = 0;

	for (size_t i = 0; i < uppers->count; i++)
		if (upper_keeps(&uppers->items[i], image) && !count++)
			first = &uppers->items[i];
	if (!first)
		return false;
	if (count > 1)
		snprintf(others, sizeof(others), ", and by %zu more", count - 1);
	error_set(reason, 0, "is needed by the upper layer %.300s%s%s", first->place,
		  first->state == UPPER_OUT_OF_REACH ? ", which cannot be checked from here" : "",
		  others);
	return true;
}

/* Leave out the images that keep a name. Should that name move meanwhile, they still stay. */
static int keep_named(struct removal *removal)
{
	cleanup(digests_free) struct digests named = { 0 };
	int err = list_still_named(removal, &named);

	for (size_t i = removal->images.count; !err && i--;)
		if (digests_have(&named, &removal->images.items[i]))
			digests_drop(&removal->images, i);
	return err;
}

/* Of the images that upper layers need, refuse one that the user named, and keep the others. */
static int keep_needed(struct removal *removal)
{
	const struct uppers_query query = { removal->connection, &removal->command->options,
					    &removal->image_store, .tidies = true };
	int err;

	uppers_free(&removal->uppers);
	err = fail(removal, uppers_find(&query, &removal->uppers), "list the upper layers");
	for (size_t i = removal->images.count; !err && i--;) {
		const struct digest *id = &removal->images.items[i];
		const struct tag *wanted = find_wanted_image(removal, id);
		struct error reason;

		if (!is_needed(&removal->uppers, id, &reason))
			continue;
		if (!wanted) {
			printf("kept image " DIGEST_PREFIX "%s: it %s\n", id->hex, reason.text);
			digests_drop(&removal->images, i);
		} else if (!removal->command->is_forced) {
			return error_set(removal->error, -EBUSY, "%s %s; see --force",
					 tag_describe(wanted).text, reason.text);
		}
	}
	return err;
}

static int remove_holds(struct removal *removal)
{
	int err = 0;

	for (size_t i = 0; !err && i < removal->uppers.count; i++) {
		const struct upper *upper = &removal->uppers.items[i];

		if (digests_have(&removal->images, &upper->image))
			err = fail(removal, hold_remove(&removal->image_store, upper->hold),
				   "forget an upper layer");
	}
	return err;
}

static int remove_names(struct removal *removal)
{
	autoput struct store_obj *dir = NULL;
	autofree struct tag *tags = NULL;
	size_t count;
	int err;

	if (!removal->wanted_count)
		return 0;
	err = tag_list(&removal->image_store, &tags, &count) ?:
		      store_walk(removal->image_store.root, IMAGE_STORE_NAMES, &dir);
	for (size_t i = 0; !err && i < count; i++) {
		if (!is_wanted(removal, &tags[i]))
			continue;
		err = names_remove(&removal->image_store, dir, &tags[i]);
		error_sanitize(tags[i].name);
		if (!err)
			printf("removed name %s\n", tags[i].name);
		err = err == -ENOENT ? 0 : err;
	}
	return fail(removal, err ?: store_sync_dir(dir), "remove a name");
}

static int wait_out_failover(struct removal *removal)
{
	struct timespec deadline = deadline_after(FAILOVER_MS);
	int err = 0;

	if (!store_traits(removal->image_store.root).is_cephfs)
		return 0;
	while (!deadline_passed(deadline) && !(err = progress_bar_tick(removal->error)))
		usleep(POLL_US);
	return err;
}

static int remove_images(struct removal *removal)
{
	int err;

	if (!removal->images.count)
		return remove_names(removal);
	err = wait_out_failover(removal) ?: lock_images(removal);
	err = err ?: keep_named(removal) ?: keep_needed(removal);
	err = err ?: remove_names(removal) ?: remove_holds(removal);
	return err ?: sweep(removal, IMAGE_STORE_IMAGES, "image", &removal->images, list_named);
}

static int remove_all(struct removal *removal, const struct command *command)
{
	cleanup(digests_free) struct digests layers = { 0 };
	struct timespec deadline = deadline_after(DRAIN_MS);
	int err = 0;

	for (size_t i = 0; !err && i < command->operand_count; i++)
		err = find_wanted(removal, command->operands[i], deadline);
	if (!err && command->wants_unused)
		err = find_unused(removal, IMAGE_STORE_IMAGES, list_named, &removal->images);
	/* Before the locks are waited for, so that a refusal comes at once. */
	err = err ?: keep_named(removal) ?: keep_needed(removal);
	err = err ?: remove_images(removal);
	err = err ?: find_unused(removal, IMAGE_STORE_LAYERS, list_needed_layers, &layers);
	err = err ?: sweep(removal, IMAGE_STORE_LAYERS, "layer", &layers, list_needed_layers);
	if (err)
		return err;
	return fail(removal, staging_sweep(&removal->image_store), "delete the unused files");
}

int remove_run(struct command *command, struct error *error)
{
	cleanup(removal_free) struct removal removal = { command, .error = error };
	int err;

	if (command->is_forced && !command->operand_count)
		return error_set(error, -EINVAL, "--force applies only to images that you name");
	progress_bar_init(true);
	err = connection_open(&command->options, false, &removal.connection, error);
	if (!err)
		err = image_store_open(&removal.image_store, connection_root(removal.connection),
				       error);
	return command_blame_store(command, err ?: remove_all(&removal, command), error);
}
