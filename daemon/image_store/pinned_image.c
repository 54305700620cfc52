// SPDX-License-Identifier: Apache-2.0
#include "image_store/pinned_image.h"

#include <stdio.h>
#include <string.h>

#include "store/local/local.h"

/* What follows the image store in the path of a layer. */
#define LAYER_PATH_LENGTH (strlen(IMAGE_STORE_LAYERS "//" IMAGE_STORE_TREE) + DIGEST_LENGTH)

static int find_image(struct pinned_image *pinned, const struct pinned_image_request *request,
		      struct error *error)
{
	const struct tag *recorded = request->recorded;
	struct tag *tag = &pinned->tag;
	autoput struct store_obj *config = NULL;
	bool means_recorded;
	int err;

	if (request->resumed) {
		*tag = (struct tag){ .id = *request->resumed };
		return 0;
	}
	err = tag_find(&pinned->image_store, request->name, tag, error);
	if (!recorded || !*recorded->name)
		return err;
	if (err == -ENOENT || err == -ENOTUNIQ)
		means_recorded = tag_answers_to(recorded, request->name);
	else
		means_recorded = !err && !strcmp(tag->name, recorded->name);
	if (!means_recorded)
		return err;

	*tag = *recorded;
	if (image_store_walk(&pinned->image_store, IMAGE_STORE_IMAGES, tag->id.hex, &config) ==
	    -ENOENT)
		return error_set(
			error, -ENOENT,
			"it does not have %s, which the upper layer was written over; import that again, or see tenantctl rebase",
			tag_describe(tag).text);
	return 0;
}

int pinned_image_find(struct pinned_image *pinned, struct store_obj *root,
		      const struct pinned_image_request *request, struct error *error)
{
	int err = image_store_open(&pinned->image_store, root, error) ?:
			  find_image(pinned, request, error);

	if (!err) {
		err = image_store_pin(&pinned->image_store, &pinned->tag.id, request->deadline);
		if (err)
			error_errno(error, err, "cannot lock image '%s'%s", request->name,
				    err == -EAGAIN ? ", which is being removed" : "");
	}
	if (err)
		image_store_close(&pinned->image_store);
	return err;
}

int pinned_image_open(struct pinned_image *pinned, struct options *options, struct error *error)
{
	cleanup(stored_image_free) struct stored_image image = { 0 };
	cleanup(options_free) struct options spare = { 0 };
	const struct layer_spec *store = options->lowers;
	struct layer_spec *layers;
	/* Only now that it is pinned is it known to stay. */
	int err = image_store_read_image(&pinned->image_store, &pinned->tag.id, &image, error);

	if (err)
		return err;
	spare.lowers = layers = calloc(image.count, sizeof(*layers));
	if (!layers)
		return error_errno(error, -ENOMEM, "layers");
	for (size_t i = 0; i < image.count; i++, spare.lower_count++) {
		layers[i].ceph = store->ceph;
		if (asprintf(&layers[i].path, "%s/" IMAGE_STORE_LAYERS "/%s/" IMAGE_STORE_TREE,
			     store->path, image.layers[image.count - 1 - i].hex) < 0)
			return error_errno(error, -ENOMEM, "layers");
	}
	spare.lowers = options->lowers;
	spare.lower_count = options->lower_count;
	options->lowers = layers;
	options->lower_count = image.count;
	return 0;
}

int pinned_image_open_layer(struct pinned_image *pinned, const struct options *options,
			    size_t index, struct store_obj **out)
{
	const char *path = strchr(options->lowers[index].path, 0) - LAYER_PATH_LENGTH;
	autoput struct store_obj *tree = NULL;
	int err = store_walk(pinned->image_store.root, path, &tree);

	if (err || !store_traits(tree).has_fds) {
		*out = take(&tree);
		return err;
	}
	/* A layer's root is locked, which takes more than a path's descriptor. */
	return local_reopen(tree, out);
}
