// SPDX-License-Identifier: Apache-2.0
#include "image_store/record.h"

#include <stdio.h>
#include <string.h>

static int stop_at_change(void *context, const char *name, struct store_obj *obj,
			  const struct attr *attr)
{
	(void)context;
	(void)obj;
	(void)attr;
	return strcmp(name, NAME_PRIVATE) != 0;
}

/* A changed file that has several names may be in the index alone. */
static int has_changes(struct store_obj *root)
{
	autoput struct store_obj *index = NULL;
	int result = store_list(root, stop_at_change, NULL);

	if (result)
		return result;
	result = store_walk(root, PATH_INDEX, &index);
	if (result)
		return result == -ENOENT ? 0 : result;
	return store_list(index, stop_at_change, NULL);
}

static bool parse(char *text, struct tag *image)
{
	const char *id = strsep(&text, " ");
	struct error ignored;

	if (!id || !digest_from_hex(id, &image->id))
		return false;
	return !text || !tag_complete(text, image->name, &ignored);
}

int image_record_read(struct image_record *record, struct store_obj *root, struct error *error)
{
	autofree char *text = NULL;
	ssize_t length;
	int result;

	*record = (struct image_record){ 0 };
	result = layer_init(&record->layer, root);
	if (result)
		return error_errno(error, result, "cannot open");
	result = layer_read_format(&record->layer, error);
	if (result)
		return result;
	result = has_changes(root);
	if (result < 0)
		return error_errno(error, result, "cannot list");
	record->has_empty_tree = !result;
	record->is_empty = !result && !record->layer.has_log;

	length = layer_get_mark(&record->layer, root, MARK_IMAGE, &text);
	if (length == -ENODATA || length == -EOPNOTSUPP)
		return 0;
	if (length < 0)
		return error_errno(error, (int)length, "cannot read which image it belongs to");
	if (!parse(text, &record->image)) {
		record->image = (struct tag){ 0 };
		return error_set(error, -EBADMSG,
				 "its record of its image is damaged; see tenantctl rebase");
	}
	return 0;
}

int image_record_look_through(struct image_record *record, struct store_obj *view,
			      struct error *error)
{
	int result = has_changes(view);

	record->is_empty = !result;
	return result < 0 ? error_errno(error, result, "cannot list") : 0;
}

int image_record_write(struct image_record *record, const struct tag *image)
{
	const struct layer *layer = &record->layer;
	char text[DIGEST_LENGTH + 1 + NAME_MAX + 1];
	int err;

	snprintf(text, sizeof(text), "%s%s%s", image->id.hex, *image->name ? " " : "", image->name);
	if (*image->id.hex)
		err = layer_set_mark(layer, layer->root, MARK_IMAGE, text);
	else
		err = layer_clear_mark(layer, layer->root, MARK_IMAGE);
	/* A sync of the layer's log does not cover it. */
	if (!err && store_traits(layer->root).is_cephfs)
		err = store_sync_dir(layer->root);
	if (!err)
		record->image = *image;
	return err;
}

const struct tag *image_record_needs(const struct image_record *record)
{
	return *record->image.id.hex && !record->is_empty ? &record->image : NULL;
}
