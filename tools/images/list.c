// SPDX-License-Identifier: Apache-2.0
#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "command.h"
#include "connection.h"
#include "image_store/tag.h"
#include "uppers.h"

#define NO_NAME "<none>"

static json_int_t layer_size(const struct image_store *image_store, const struct digest *id)
{
	char path[sizeof(IMAGE_STORE_LAYERS "//" IMAGE_STORE_SIZE) + DIGEST_LENGTH];
	autofree char *text = NULL;

	snprintf(path, sizeof(path), IMAGE_STORE_LAYERS "/%s/" IMAGE_STORE_SIZE, id->hex);
	return image_store_load(image_store->root, path, &text) > 0 ? strtoll(text, NULL, 10) : 0;
}

/* JSON holds only UTF-8, and a path may be any bytes. */
static json_t *path_to_json(char *path)
{
	json_t *text = json_string(path);

	for (char *at = path; !text && *at; at++)
		if (!isascii(*at))
			*at = '?';
	return text ?: json_string(path);
}

static json_t *list_uppers(const struct uppers *uppers, const struct digest *id)
{
	json_t *places = json_array();

	for (size_t i = 0; i < uppers->count; i++) {
		const struct upper *upper = &uppers->items[i];
		bool is_repeated = false;

		if (!upper_keeps(upper, id))
			continue;
		for (size_t j = 0; j < i; j++)
			is_repeated |= upper_keeps(&uppers->items[j], id) &&
				       !strcmp(uppers->items[j].place, upper->place);
		if (!is_repeated)
			json_array_append_new(places, path_to_json(upper->place));
	}
	return places;
}

static int add_image(struct image_store *image_store, const struct digest *id,
		     const struct tag *tags, size_t tag_count, const struct uppers *uppers,
		     json_t *images, struct error *error)
{
	cleanup(stored_image_free) struct stored_image image = { 0 };
	cleanup(json_decrefp) json_t *names = json_array(), *layers = json_array();
	json_int_t size = 0;
	int pinned, err = image_store_read_image(image_store, id, &image, error);

	if (err)
		return err == -ENOENT ? 0 : err;
	pinned = image_store_is_pinned(image_store, id);
	if (pinned < 0)
		return error_errno(error, pinned, "cannot tell whether image %.12s is in use",
				   id->hex);
	for (size_t i = 0; i < tag_count; i++)
		if (!strcmp(tags[i].id.hex, id->hex))
			json_array_append_new(names, json_string(tags[i].name));
	for (size_t i = 0; i < image.listed; i++) {
		json_array_append_new(layers,
				      json_sprintf(DIGEST_PREFIX "%s", image.layers[i].hex));
		size += layer_size(image_store, &image.layers[i]);
	}
	if (json_array_append_new(images,
				  json_pack("{s:s+, s:O, s:s?, s:I, s:O, s:b, s:o}", "id",
					    DIGEST_PREFIX, id->hex, "names", names, "created",
					    *image.created ? image.created : NULL, "size", size,
					    "layers", layers, "in_use", pinned, "upper_layers",
					    list_uppers(uppers, id))))
		return error_errno(error, -ENOMEM, "images");
	return 0;
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct digest));
}

/* An image that cannot be read does not hide the others. */
static int gather(struct image_store *image_store, const struct uppers *uppers, json_t *images,
		  struct error *error)
{
	autofree struct digest *ids = NULL;
	autofree struct tag *tags = NULL;
	size_t count = 0, tag_count;
	int err = tag_list(image_store, &tags, &tag_count) ?:
			  image_store_list(image_store, IMAGE_STORE_IMAGES, &ids, &count);

	if (err)
		return error_errno(error, err, "cannot list its images");
	if (ids)
		qsort(ids, count, sizeof(*ids), compare_ids);
	for (size_t i = 0; ids && i < count; i++) {
		struct error cause;
		int result =
			add_image(image_store, &ids[i], tags, tag_count, uppers, images, &cause);

		if (result)
			err = error_set(error, result, "%s", cause.text);
	}
	return err;
}

struct row {
	struct error name; /* a store's names may have been made by anything */
	json_t *image;
};

static int compare_rows(const void *first, const void *second)
{
	const struct row *a = first, *b = second;

	return strcmp(a->name.text, b->name.text);
}

static void print_row(const struct row *row, int width)
{
	json_t *image = row->image;

	printf("%-*s  %.12s  %-10.10s  %6zu  %8.1f MiB  %s\n", width, row->name.text,
	       json_string_value(json_object_get(image, "id")) + strlen(DIGEST_PREFIX),
	       json_string_value(json_object_get(image, "created")) ?: "-",
	       json_array_size(json_object_get(image, "layers")),
	       (double)json_integer_value(json_object_get(image, "size")) / (1 << 20),
	       json_is_true(json_object_get(image, "in_use")) ? "yes" : "no");
}

static int print_table(json_t *images)
{
	autofree struct row *rows = NULL;
	size_t index, count = 0, width = strlen("NAME");
	json_t *image;

	json_array_foreach(images, index, image) {
		json_t *names = json_object_get(image, "names");

		for (size_t i = 0; i < MAX(json_array_size(names), 1); i++) {
			struct row *row = array_push(&rows, &count);

			if (!row)
				return -ENOMEM;
			error_set(&row->name, 0, "%s",
				  json_string_value(json_array_get(names, i)) ?: NO_NAME);
			row->image = image;
			width = MAX(width, strlen(row->name.text));
		}
	}
	if (rows)
		qsort(rows, count, sizeof(*rows), compare_rows);
	printf("%-*s  %-12s  %-10s  %6s  %12s  IN USE\n", (int)width, "NAME", "ID", "CREATED",
	       "LAYERS", "SIZE");
	for (size_t i = 0; i < count; i++)
		print_row(&rows[i], (int)width);
	return 0;
}

int list_run(struct command *command, struct error *error)
{
	cleanup(json_decrefp) json_t *images = json_array();
	autoconnection struct connection *connection = NULL;
	cleanup(image_store_close) struct image_store image_store = { 0 };
	cleanup(uppers_free) struct uppers uppers = { 0 };
	int err = connection_open(&command->options, false, &connection, error);

	err = err ?: image_store_open(&image_store, connection_root(connection), error);
	/* A store is empty before its first import, but a path that leads nowhere is a mistake. */
	if (err && (err != -ENOENT || (!connection && command->has_store)))
		return command_blame_store(command, err, error);
	if (!err && command->as_json) {
		err = uppers_find(&(struct uppers_query){ connection, &command->options,
							  &image_store, .tidies = false },
				  &uppers);
		if (err)
			return command_blame_store(
				command, error_errno(error, err, "cannot list the upper layers"),
				error);
	}
	err = err ? 0 : gather(&image_store, &uppers, images, error);
	command_blame_store(command, err, error);
	if (!command->as_json)
		return print_table(images) ? error_errno(error, -ENOMEM, "images") : err;
	json_dumpf(images, stdout, JSON_INDENT(2));
	putchar('\n');
	return err;
}
