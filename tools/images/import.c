// SPDX-License-Identifier: Apache-2.0
/* Layers are published first, then images, then names, so that each finds what it refers to. */
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "command.h"
#include "connection.h"
#include "layer/inventory.h"
#include "names.h"
#include "progress_bar.h"
#include "staging.h"
#include "unpack.h"
#include "upgrade.h"

/* A removal has its locks only for a few renames. */
#define PIN_MS 60000
/* One with no such file is of version 1, which does not mark implied directories. */
#define LAYER_VERSION "2\n"

struct wanted_layer {
	const struct manifest_layer *layer;
	struct plan plan;
	uint64_t ino, offset; /* of its file in the source */
	bool is_stored, is_outdated;
};

struct import {
	struct command *command;
	struct source *source;
	struct manifests manifests;
	struct wanted_layer *layers; /* each once */
	size_t layer_count;
	struct connection *connection;
	struct image_store image_store;
	struct staging staging;
	struct error *error;
};

static void import_free(struct import *import)
{
	if (!connection_is_stuck()) {
		staging_close(&import->staging);
		image_store_close(&import->image_store);
	}
	connection_close_scoped(&import->connection);
	for (size_t i = 0; i < import->layer_count; i++)
		plan_free(&import->layers[i].plan);
	free(import->layers);
	manifests_free(&import->manifests);
	source_free(import->source);
}

static int blame_source(struct import *import, const struct wanted_layer *wanted, int err)
{
	const char *source = import->command->operands[0];
	struct error cause = *import->error;

	if (!err || err == -EINTR)
		return err;
	if (!wanted)
		return error_set(import->error, err, "%.200s: %s", source, cause.text);
	return error_set(import->error, err, "%.200s: layer %.12s: %s", source,
			 wanted->layer->diff_id.hex, cause.text);
}

static int blame_store(struct import *import, int err, const char *what)
{
	if (err)
		error_errno(import->error, err, "cannot %s", what);
	return command_blame_store(import->command, err, import->error);
}

static int add_layer(struct import *import, const struct manifest_layer *layer, uint64_t *bytes)
{
	cleanup(blob_close) struct blob blob = { .fd = -1 };
	struct wanted_layer *wanted;
	struct stat st = { 0 };
	int err;

	for (size_t i = 0; i < import->layer_count; i++)
		if (!strcmp(import->layers[i].layer->diff_id.hex, layer->diff_id.hex))
			return 0;
	err = layer->path ? source_find(import->source, layer->path, &blob, import->error) : 0;
	if (err)
		return err;
	if (layer->path && fstat(blob.fd, &st))
		return error_errno(import->error, -errno, "%.300s", layer->path);
	/* The limit grows with the source, so one file must not count as many. */
	for (size_t i = 0; i < import->layer_count; i++)
		if (import->layers[i].ino == st.st_ino && import->layers[i].offset == blob.offset)
			blob.size = 0;
	*bytes += blob.size;
	wanted = array_push(&import->layers, &import->layer_count);
	if (!wanted)
		return error_errno(import->error, -ENOMEM, "layers");
	*wanted = (struct wanted_layer){ layer, .ino = st.st_ino, .offset = blob.offset };
	return 0;
}

static int read_source(struct import *import)
{
	struct command *command = import->command;
	struct manifests *manifests = &import->manifests;
	uint64_t bytes = 0;
	int err =
		source_open(command->operands[0], &command->budget, &import->source, import->error);

	if (!err)
		err = manifests_read(import->source, command->name, command->platform, manifests,
				     import->error);
	for (size_t i = 0; !err && i < manifests->count; i++)
		for (size_t j = 0; !err && j < manifests->items[i].layer_count; j++)
			err = add_layer(import, &manifests->items[i].layers[j], &bytes);
	/* A directory has no size of its own. */
	command->budget.input = command->budget.input ?: bytes;
	return blame_source(import, NULL, err);
}

/* What is found once it is pinned stays until the names are published. */
static int pin_all(struct import *import)
{
	int err = 0;

	for (size_t i = 0; !err && i < import->manifests.count; i++)
		err = image_store_pin(&import->image_store, &import->manifests.items[i].id,
				      deadline_after(PIN_MS));
	for (size_t i = 0; !err && i < import->layer_count; i++) {
		const struct digest *id = &import->layers[i].layer->diff_id;
		autoput struct store_obj *dir = NULL, *version = NULL;

		err = image_store_pin(&import->image_store, id, deadline_after(PIN_MS));
		if (err)
			break;
		err = image_store_walk(&import->image_store, IMAGE_STORE_LAYERS, id->hex, &dir);
		import->layers[i].is_stored = !err;
		if (!err)
			err = store_walk(dir, IMAGE_STORE_LAYER_VERSION, &version);
		import->layers[i].is_outdated = dir && !version;
		err = err == -ENOENT ? 0 : err;
	}
	return blame_store(import, err, "lock the images and layers");
}

static int open_store(struct import *import)
{
	struct command *command = import->command;
	int err = connection_open(&command->options, true, &import->connection, import->error);

	if (!err)
		err = staging_open_image_store(&import->image_store,
					       connection_root(import->connection), import->error);
	if (err)
		return command_blame_store(command, err, import->error);
	/* Leftovers that will not go are no reason to fail, and rmi reports them. */
	staging_sweep(&import->image_store);
	err = staging_open(&import->staging, &import->image_store);
	return err ? blame_store(import, err, "write to it") : pin_all(import);
}

static void start_step(struct import *import, const struct wanted_layer *wanted, const char *step)
{
	progress_bar_start(0, 0, "layer %zu of %zu, %.12s: %s", wanted - import->layers + 1,
			   import->layer_count, wanted->layer->diff_id.hex, step);
}

static int verify_layer(struct import *import, struct wanted_layer *wanted)
{
	bool is_ready = wanted->is_stored && !wanted->is_outdated;
	int err = 0;

	start_step(import, wanted, is_ready ? "already stored" : "verifying");
	if (!is_ready)
		err = plan_make(&wanted->plan, import->source, wanted->layer,
				&import->command->budget, import->error);
	progress_bar_end();
	if (wanted->plan.dropped_xattrs)
		progress_bar_note("layer %.12s: left out %ju xattrs that a mount could not show",
				  wanted->layer->diff_id.hex,
				  (uintmax_t)wanted->plan.dropped_xattrs);
	return blame_source(import, wanted, err);
}

static int stage_layer(struct import *import, struct connection *writer,
		       struct wanted_layer *wanted)
{
	autoput struct store_obj *own = NULL, *dir = NULL, *tree = NULL;
	char size[24];
	int length = snprintf(size, sizeof(size), "%ju\n", (uintmax_t)wanted->plan.size);
	int err = image_store_walk(&(struct image_store){ .root = connection_root(writer) },
				   IMAGE_STORE_STAGING, import->staging.name.hex, &own);

	err = err ?: connection_make_dir(own, wanted->layer->diff_id.hex, &dir);
	err = err ?: connection_make_dir(dir, IMAGE_STORE_TREE, &tree);
	if (!err)
		err = staging_write(dir, IMAGE_STORE_LAYER_VERSION, LAYER_VERSION,
				    strlen(LAYER_VERSION));
	err = err ?: staging_write(dir, IMAGE_STORE_SIZE, size, length);
	if (err)
		return blame_store(import, err, "write to it");
	start_step(import, wanted, "unpacking");
	err = unpack_layer(&wanted->plan, import->source, wanted->layer, tree, import->error);
	progress_bar_end();
	plan_free(&wanted->plan);
	return blame_source(import, wanted, err);
}

/*
 * When a client dies, the MDS raises the mtime of the files that it may still write. So these are
 * written by a second client, which has gone before any of them is published.
 */
static int stage_layers(struct import *import)
{
	autoconnection struct connection *writer = NULL;
	int err = 0;

	for (size_t i = 0; !err && i < import->layer_count; i++) {
		if (import->layers[i].is_stored)
			continue;
		if (!writer)
			err = connection_open(&import->command->options, false, &writer,
					      import->error);
		if (err)
			return command_blame_store(import->command, err, import->error);
		err = stage_layer(import, writer, &import->layers[i]);
	}
	connection_close_scoped(&writer);
	if (!err && connection_is_stuck())
		return blame_store(import, -ETIMEDOUT, "close a Ceph session");
	return err;
}

static int index_layer(struct import *import, const struct wanted_layer *wanted,
		       struct store_obj *dir, struct store_obj *tree)
{
	int err;

	start_step(import, wanted, "indexing");
	err = inventory_write(dir, tree, &progress_bar);
	progress_bar_end();
	if (err == -EINTR)
		return progress_bar_tick(import->error);
	/* Without root a mode may keep its own owner out, and a local layer can do without. */
	if (err == -EACCES && !store_traits(tree).is_cephfs)
		return 0;
	return blame_store(import, err, "index a layer");
}

static int publish_layer(struct import *import, const struct wanted_layer *wanted)
{
	const char *name = wanted->layer->diff_id.hex;
	autoput struct store_obj *dir = NULL, *tree = NULL;
	int err = store_walk(import->staging.dir, name, &dir) ?:
			  store_walk(dir, IMAGE_STORE_TREE, &tree);

	err = blame_store(import, err, "index a layer") ?: index_layer(import, wanted, dir, tree);
	if (err)
		return err;
	err = staging_publish(&import->staging, name, IMAGE_STORE_LAYERS);
	/* Another import has been faster, with the same bytes. */
	if (err == -ENOTEMPTY || err == -EEXIST)
		return 0;
	return blame_store(import, err, "publish a layer");
}

/* The version comes last, so that the next import repeats what an interrupted one has begun. */
static int upgrade_locked(struct import *import, const struct wanted_layer *wanted)
{
	autoput struct store_obj *dir = NULL, *tree = NULL, *version = NULL;
	int err = image_store_walk(&import->image_store, IMAGE_STORE_LAYERS,
				   wanted->layer->diff_id.hex, &dir);

	err = err ?: store_walk(dir, IMAGE_STORE_TREE, &tree);
	if (err)
		return blame_store(import, err, "open a layer");
	if (!store_walk(dir, IMAGE_STORE_LAYER_VERSION, &version))
		return 0;
	start_step(import, wanted, "upgrading");
	err = upgrade_layer(&wanted->plan, tree, import->error);
	progress_bar_end();
	err = blame_source(import, wanted, err) ?: index_layer(import, wanted, dir, tree);
	if (err)
		return err;
	err = staging_write(dir, IMAGE_STORE_LAYER_VERSION, LAYER_VERSION, strlen(LAYER_VERSION));
	return blame_store(import, err ?: store_sync_dir(dir), "upgrade a layer");
}

/* Others may have pinned the layer, so the lock is that of a name which no image can have. */
static int upgrade_stored(struct import *import, const struct wanted_layer *wanted)
{
	char name[sizeof("/" IMAGE_STORE_LAYERS "/") + DIGEST_LENGTH];
	struct digest lock;
	int err;

	snprintf(name, sizeof(name), "/" IMAGE_STORE_LAYERS "/%s", wanted->layer->diff_id.hex);
	err = names_lock(&import->image_store, name, &lock);
	if (err)
		return blame_store(import, err, "lock a layer that another import is upgrading");
	err = upgrade_locked(import, wanted);
	image_store_release(&import->image_store, &lock);
	return err;
}

static int publish_config(struct import *import, const struct manifest *manifest)
{
	cleanup(stored_image_free) struct stored_image known = { 0 };
	int err;

	if (!image_store_read_image(&import->image_store, &manifest->id, &known, import->error))
		return 0;
	err = staging_write(import->staging.dir, manifest->id.hex, manifest->config,
			    manifest->config_size);
	return err ?: staging_publish(&import->staging, manifest->id.hex, IMAGE_STORE_IMAGES);
}

static int publish_image(struct import *import, const struct manifest *manifest)
{
	int err = publish_config(import, manifest);

	for (size_t i = 0; !err && i < manifest->tag_count; i++) {
		err = names_set(&import->staging, &manifest->tags[i]);
		if (!err)
			printf("%s " DIGEST_PREFIX "%s\n", manifest->tags[i].name,
			       manifest->id.hex);
	}
	return blame_store(import, err, "publish an image");
}

int import_run(struct command *command, struct error *error)
{
	cleanup(import_free) struct import import = { command, .error = error };
	int err = read_source(&import);

	if (err)
		return err;
	progress_bar_init(command->is_quiet);
	err = open_store(&import);
	for (size_t i = 0; !err && i < import.layer_count; i++)
		err = verify_layer(&import, &import.layers[i]);
	for (size_t i = 0; !err && i < import.layer_count; i++)
		if (import.layers[i].is_outdated)
			err = upgrade_stored(&import, &import.layers[i]);
	err = err ?: stage_layers(&import);
	for (size_t i = 0; !err && i < import.layer_count; i++)
		if (!import.layers[i].is_stored)
			err = publish_layer(&import, &import.layers[i]);
	for (size_t i = 0; !err && i < import.manifests.count; i++)
		err = publish_image(&import, &import.manifests.items[i]);
	return err;
}
