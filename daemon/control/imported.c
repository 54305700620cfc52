// SPDX-License-Identifier: Apache-2.0
#include "control/imported.h"

#include <stdio.h>
#include <string.h>

#include "depot/tag.h"
#include "store/local.h"

/* What follows the store in the path of a layer. */
#define LAYER_PATH_LENGTH (strlen(DEPOT_LAYERS "//" DEPOT_TREE) + DIGEST_LENGTH)

int imported_pin(struct imported *imported, struct store_obj *root, const char *name,
		 const struct digest *id, struct timespec deadline, struct error *error)
{
	struct tag tag = { .id = id ? *id : (struct digest){ "" } };
	int err = depot_open(&imported->depot, root, error);

	if (!err && !id)
		err = tag_find(&imported->depot, name, &tag, error);
	if (!err && (err = depot_pin(&imported->depot, &tag.id, deadline)))
		error_errno(error, err, "cannot lock image '%s'%s", name,
			    err == -EAGAIN ? ", which is being removed" : "");
	if (err)
		imported_close(imported);
	imported->id = tag.id;
	return err;
}

int imported_open(struct imported *imported, struct options *options, struct error *error)
{
	cleanup(depot_image_free) struct depot_image image = { 0 };
	cleanup(options_free) struct options spare = { 0 };
	const struct layer_spec *store = options->lowers;
	struct layer_spec *layers;
	/* Only now that it is pinned is it known to stay. */
	int err = depot_read_image(&imported->depot, &imported->id, &image, error);

	if (err)
		return err;
	spare.lowers = layers = calloc(image.count, sizeof(*layers));
	if (!layers)
		return error_errno(error, -ENOMEM, "layers");
	for (size_t i = 0; i < image.count; i++, spare.lower_count++) {
		layers[i].ceph = store->ceph;
		if (asprintf(&layers[i].path, "%s/" DEPOT_LAYERS "/%s/" DEPOT_TREE, store->path,
			     image.layers[image.count - 1 - i].hex) < 0)
			return error_errno(error, -ENOMEM, "layers");
	}
	spare.lowers = options->lowers;
	spare.lower_count = options->lower_count;
	options->lowers = layers;
	options->lower_count = image.count;
	return 0;
}

int imported_open_layer(struct imported *imported, const struct options *options, size_t index,
			struct store_obj **out)
{
	const char *path = strchr(options->lowers[index].path, 0) - LAYER_PATH_LENGTH;
	autoput struct store_obj *tree = NULL;
	int err = store_walk(imported->depot.root, path, &tree);

	if (err || store_traits(tree).remote) {
		*out = take(&tree);
		return err;
	}
	/* A layer's root is locked, which takes more than a path's descriptor. */
	return local_reopen(tree, out);
}

void imported_close(struct imported *imported)
{
	depot_close(&imported->depot);
}

void imported_describe(const struct imported *imported, int fds[IMPORTED_FDS])
{
	fds[0] = local_fd(imported->depot.root);
	fds[1] = store_locker_fd(imported->depot.locker);
}
