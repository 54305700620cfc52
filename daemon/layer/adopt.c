// SPDX-License-Identifier: Apache-2.0
/*
 * In this format ".wh." means nothing, so such markers are rewritten in overlayfs's way. A new
 * marker comes before the old one goes, and the version comes last: a crash only repeats work.
 */
#include "layer/adopt.h"

#include <errno.h>
#include <string.h>

#include "base/array.h"

struct survey {
	struct layer *layer;
	struct error *error;
	char **names; /* of markers and of directories */
	size_t count;
};

static bool is_marker(const char *name)
{
	return !strncmp(name, NAME_WHITEOUT_PREFIX, strlen(NAME_WHITEOUT_PREFIX));
}

static int note_entry(void *context, const char *name, struct store_obj *obj,
		      const struct attr *attr)
{
	struct survey *survey = context;
	char stored[NAME_MAX + 1], **slot;

	(void)obj;
	if (marker_encode_name(name, stored) || strcmp(name, stored) != 0)
		return error_set(
			survey->error, -EEXIST,
			"it holds the reserved name '%s' but no format version (copied without xattrs?)",
			name);
	if (is_marker(name) && (attr->size || S_ISDIR(attr->mode)))
		return error_set(
			survey->error, -EEXIST,
			"it holds '%s', which is named like a whiteout but is not an empty file",
			name);
	if (!is_marker(name) && !S_ISDIR(attr->mode))
		return 0;
	slot = array_push(&survey->names, &survey->count);
	return slot && (*slot = strdup(name)) ? 0 : -ENOMEM;
}

static int rewrite_marker(struct layer *layer, struct store_obj *dir, const char *marker)
{
	const char *name = marker + strlen(NAME_WHITEOUT_PREFIX);
	autoput struct store_obj *obj = NULL;
	char stored[NAME_MAX + 1];
	struct attr attr;
	int err;

	if (!strcmp(marker, NAME_OPAQUE))
		return layer_set_mark(layer, dir, MARK_OPAQUE, "y");
	/* No lower layer shows such a name, or the whiteout would be taken for a marker itself. */
	if (!marker_check_redirect(name, strlen(name)) || is_marker(name))
		return 0;
	err = marker_encode_name(name, stored) ?: store_walk(dir, stored, &obj);
	if (err == -ENOENT)
		return layer_make_whiteout(dir, stored);
	err = err ?: store_stat(obj, &attr);
	if (!err && S_ISDIR(attr.mode))
		err = layer_set_mark(layer, obj, MARK_OPAQUE, "y");
	return err;
}

static int rewrite_dir(struct layer *layer, struct store_obj *dir, unsigned int depth,
		       struct error *error)
{
	struct survey survey = { layer, error, NULL, 0 };
	bool changed = false;
	struct attr times;
	int err;

	if (depth > STORE_MAX_DEPTH)
		return error_set(error, -ELOOP, "it is deeper than %d directories",
				 STORE_MAX_DEPTH);
	err = store_stat(dir, &times) ?: store_list(dir, note_entry, &survey);
	for (size_t i = 0; i < survey.count; i++) {
		autofree char *name = survey.names[i];
		autoput struct store_obj *child = NULL;

		if (err)
			continue;
		changed |= is_marker(name);
		if (is_marker(name))
			err = rewrite_marker(layer, dir, name) ?: store_remove(dir, name, false);
		else
			err = store_walk(dir, name, &child) ?:
				      rewrite_dir(layer, child, depth + 1, error);
	}
	free(survey.names);
	if (!err && changed)
		err = store_change(dir, &times, CHANGE_TIMES);
	return err;
}

int adopt_layer(struct layer *layer, struct error *error)
{
	int err;

	if (layer->native)
		return 0;
	*error->text = 0;
	err = rewrite_dir(layer, layer->root, 0, error);
	if (err)
		return *error->text ? err : error_errno(error, err, "cannot convert its markers");
	/* Others cannot see trusted xattrs, and would take borrowed bytes for zeros. */
	if (!strcmp(layer->prefix, TRUSTED_PREFIX))
		store_setxattr(layer->root, USER_PREFIX MARK_NEEDS_ROOT, "y", 1, 0);
	err = layer_set_number(layer, layer->root, MARK_FORMAT, FORMAT_VERSION);
	if (err)
		return error_errno(error, err, "cannot set the xattr %s",
				   layer_mark_name(layer, MARK_FORMAT).text);
	layer->native = true;
	return 0;
}
