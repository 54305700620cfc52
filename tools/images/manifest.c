// SPDX-License-Identifier: Apache-2.0
#include "manifest.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "hash.h"
#include "platform.h"

#define DOCKER_MANIFEST "manifest.json"
#define OCI_INDEX "index.json"
#define BLOBS "blobs/sha256/"
#define MAX_IMAGES 256
#define MAX_NAMES 256
#define MAX_DESCRIPTORS 4096
#define MAX_NESTING 4

#define autojson cleanup(json_decrefp)

struct reader {
	struct source *source;
	struct manifests *manifests;
	const char *name;
	struct platform platform;
	struct error *error;
};

/* A file that a manifest refers to. */
struct reference {
	const char *path;
	struct digest digest; /* empty if it is not known */
	char storage[sizeof(BLOBS) + DIGEST_LENGTH];
};

static const char *text_of(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static bool has_file(struct reader *reader, const char *path)
{
	cleanup(blob_close) struct blob blob = { .fd = -1 };

	return source_find(reader->source, path, &blob, reader->error) != -ENOENT;
}

/* The caller frees @text, whatever the result. */
static ssize_t load(struct reader *reader, const struct reference *file, char **text)
{
	cleanup(blob_close) struct blob blob = { .fd = -1 };
	struct hash hash = { 0 };
	ssize_t length = source_find(reader->source, file->path, &blob, reader->error);

	if (length)
		return length;
	if (blob.size > IMAGE_STORE_MAX_JSON)
		return error_set(reader->error, -EFBIG, "%.300s is larger than the limit of %d MiB",
				 file->path, IMAGE_STORE_MAX_JSON >> 20);
	*text = malloc(blob.size + 1);
	length = *text ? blob_read(&blob, *text, blob.size, 0) : -ENOMEM;
	if (length < 0)
		return error_errno(reader->error, (int)length, "%.300s", file->path);
	if (!*file->digest.hex)
		return length;
	hash_add(&hash, *text, length);
	return hash_verify(&hash, &file->digest, file->path, reader->error) ?: length;
}

static int load_json(struct reader *reader, const struct reference *file, json_t **json)
{
	autofree char *text = NULL;
	ssize_t length = load(reader, file, &text);
	json_error_t cause;

	if (length < 0)
		return (int)length;
	*json = json_loadb(text, length, JSON_DECODE_INT_AS_REAL, &cause);
	return *json ? 0 :
		       error_set(reader->error, -EINVAL, "%.300s is not JSON: %s", file->path,
				 cause.text);
}

/* Its layers get their diff ids, and are otherwise left to the caller. */
static int add_image(struct reader *reader, const struct reference *config, size_t layers,
		     struct manifest **out)
{
	cleanup(stored_image_free) struct stored_image image = { 0 };
	struct manifest *manifest;
	struct hash hash = { 0 };
	ssize_t length;
	int err;

	if (reader->manifests->count == MAX_IMAGES)
		return error_set(reader->error, -EFBIG, "it has more than the limit of %d images",
				 MAX_IMAGES);
	*out = manifest = array_push(&reader->manifests->items, &reader->manifests->count);
	if (!manifest)
		return error_errno(reader->error, -ENOMEM, "images");
	length = load(reader, config, &manifest->config);
	if (length < 0)
		return (int)length;
	manifest->config_size = length;
	err = image_store_parse_image(manifest->config, length, &image, reader->error);
	if (err)
		return err;
	if (image.listed != layers)
		return error_set(reader->error, -EINVAL,
				 "the manifest lists %zu layers, and the configuration %zu", layers,
				 image.listed);
	hash_add(&hash, manifest->config, length);
	manifest->id = hash_finish(&hash);
	manifest->layers = calloc(image.count, sizeof(*manifest->layers));
	if (!manifest->layers || !*manifest->id.hex)
		return error_errno(reader->error, -ENOMEM, "layers");
	for (; manifest->layer_count < image.count; manifest->layer_count++)
		manifest->layers[manifest->layer_count].diff_id =
			image.layers[manifest->layer_count];
	return 0;
}

static int set_layer(struct reader *reader, struct manifest_layer *layer,
		     const struct reference *file)
{
	layer->digest = file->digest;
	layer->path = strdup(file->path);
	return layer->path ? 0 : error_errno(reader->error, -ENOMEM, "layers");
}

static int add_name(struct reader *reader, struct manifest *manifest, const char *name)
{
	struct tag *tag;

	if (manifest->tag_count == MAX_NAMES)
		return error_set(reader->error, -EFBIG,
				 "an image has more than the limit of %d names", MAX_NAMES);
	tag = array_push(&manifest->tags, &manifest->tag_count);
	if (!tag)
		return error_errno(reader->error, -ENOMEM, "names");
	tag->id = manifest->id;
	return tag_complete(name, tag->name, reader->error);
}

/* Docker's manifest has no digests, but most files are named after theirs. */
static int refer_by_path(struct reader *reader, json_t *path, bool is_config,
			 struct reference *file)
{
	const char *name = json_string_value(path);
	char hex[DIGEST_LENGTH + 1];

	*file = (struct reference){ .path = name };
	if (!name || strlen(name) >= PATH_MAX)
		return error_set(reader->error, -EINVAL, DOCKER_MANIFEST " lacks the path of a %s",
				 is_config ? "configuration" : "layer");
	snprintf(hex, sizeof(hex), "%.*s", DIGEST_LENGTH, name);
	if (!strncmp(name, BLOBS, strlen(BLOBS)))
		digest_from_hex(name + strlen(BLOBS), &file->digest);
	else if (is_config && !digest_parse(name, &file->digest))
		digest_from_hex(hex, &file->digest);
	return 0;
}

static int read_docker_image(struct reader *reader, json_t *item)
{
	json_t *layers = json_object_get(item, "Layers"), *tags = json_object_get(item, "RepoTags");
	struct manifest *manifest = NULL;
	struct reference file;
	int err = refer_by_path(reader, json_object_get(item, "Config"), true, &file);

	err = err ?: add_image(reader, &file, json_array_size(layers), &manifest);
	for (size_t i = 0; !err && manifest && i < json_array_size(layers); i++)
		err = refer_by_path(reader, json_array_get(layers, i), false, &file) ?:
			      set_layer(reader, &manifest->layers[i], &file);
	for (size_t i = 0; !err && manifest && !reader->name && i < json_array_size(tags); i++)
		err = add_name(reader, manifest, json_string_value(json_array_get(tags, i)) ?: "");
	return err;
}

static int read_docker(struct reader *reader)
{
	autojson json_t *items = NULL;
	int err = load_json(reader, &(struct reference){ .path = DOCKER_MANIFEST }, &items);

	if (!err && !json_is_array(items))
		return error_set(
			reader->error, -EINVAL,
			DOCKER_MANIFEST
			" is not that of docker save; save it as docker-archive, oci-archive or oci-dir");
	for (size_t i = 0; !err && i < json_array_size(items); i++)
		err = read_docker_image(reader, json_array_get(items, i));
	return err;
}

static int refer_by_digest(struct reader *reader, json_t *descriptor, struct reference *file)
{
	const char *digest = text_of(descriptor, "digest");

	*file = (struct reference){ .path = file->storage };
	if (!digest_parse(digest, &file->digest))
		return error_set(reader->error, -EINVAL, "'%.200s' is not a sha256 digest",
				 digest ?: "");
	snprintf(file->storage, sizeof(file->storage), BLOBS "%s", file->digest.hex);
	return 0;
}

/* Signatures and attestations are listed beside images, as artifacts or for an unknown platform. */
static int rank(const struct reader *reader, json_t *descriptor)
{
	json_t *platform = json_object_get(descriptor, "platform");
	const char *artifact = text_of(descriptor, "artifactType");

	if (artifact && !strstr(artifact, ".image."))
		return PLATFORM_UNFIT;
	return json_is_object(platform) ? platform_rank(&reader->platform, platform) :
					  PLATFORM_UNFIT - 1;
}

/* NULL if it has none. */
static const char *name_of(json_t *descriptor)
{
	json_t *notes = json_object_get(descriptor, "annotations");

	return text_of(notes, "io.containerd.image.name") ?:
		       text_of(notes, "org.opencontainers.image.ref.name");
}

/* The first of the best. With a @name, even an empty one, only those that have it count. */
static json_t *choose(const struct reader *reader, json_t *descriptors, const char *name)
{
	int best_rank = PLATFORM_UNFIT;
	json_t *best = NULL, *descriptor;
	size_t index;

	json_array_foreach(descriptors, index, descriptor) {
		if (name && strcmp(name, name_of(descriptor) ?: "") != 0)
			continue;
		if (rank(reader, descriptor) < best_rank) {
			best = descriptor;
			best_rank = rank(reader, descriptor);
		}
	}
	return best;
}

/* A layout's own index may list several images, and several variants under one name. */
static bool is_wanted(const struct reader *reader, json_t *descriptors, json_t *descriptor)
{
	json_t *best;

	if (rank(reader, descriptor) == PLATFORM_UNFIT)
		return false;
	best = choose(reader, descriptors, name_of(descriptor) ?: "");
	return rank(reader, descriptor) == rank(reader, best);
}

static int refuse_platform(struct reader *reader)
{
	return error_set(reader->error, -ENOEXEC, "it has no image for %s; see --platform",
			 reader->platform.text);
}

/* From a descriptor, through any indexes, to the manifest of one image. */
static int descend(struct reader *reader, json_t *descriptor, unsigned int depth, json_t **out)
{
	autojson json_t *document = NULL;
	struct reference file;
	json_t *choices;
	int err = refer_by_digest(reader, descriptor, &file) ?: load_json(reader, &file, &document);

	if (err)
		return err;
	choices = json_object_get(document, "manifests");
	if (!choices) {
		*out = take(&document);
		return 0;
	}
	if (depth == MAX_NESTING)
		return error_set(reader->error, -ELOOP, "its indexes are nested more than %d deep",
				 MAX_NESTING);
	descriptor = choose(reader, choices, NULL);
	return descriptor ? descend(reader, descriptor, depth + 1, out) : refuse_platform(reader);
}

static int read_oci_image(struct reader *reader, json_t *descriptor)
{
	const char *name = name_of(descriptor);
	json_t *layers;
	autojson json_t *document = NULL;
	struct manifest *manifest = NULL;
	struct reference file;
	int err = descend(reader, descriptor, 0, &document);

	layers = json_object_get(document, "layers");
	err = err ?: refer_by_digest(reader, json_object_get(document, "config"), &file);
	err = err ?: add_image(reader, &file, json_array_size(layers), &manifest);
	for (size_t i = 0; !err && manifest && i < json_array_size(layers); i++)
		err = refer_by_digest(reader, json_array_get(layers, i), &file) ?:
			      set_layer(reader, &manifest->layers[i], &file);
	if (!err && manifest && name && !reader->name)
		err = add_name(reader, manifest, name);
	return err;
}

/* An image that stands alone is taken whatever it is for, unless the user has chosen. */
static int read_oci(struct reader *reader, bool has_platform)
{
	autojson json_t *index = NULL;
	int err = load_json(reader, &(struct reference){ .path = OCI_INDEX }, &index);
	json_t *items = json_object_get(index, "manifests");
	size_t count = json_array_size(items);

	if (count > MAX_DESCRIPTORS)
		return error_set(reader->error, -EFBIG,
				 OCI_INDEX " has more than the limit of %d entries",
				 MAX_DESCRIPTORS);
	for (size_t i = 0; !err && i < count; i++)
		if ((count == 1 && !has_platform) ||
		    is_wanted(reader, items, json_array_get(items, i)))
			err = read_oci_image(reader, json_array_get(items, i));
	if (!err && count && !reader->manifests->count)
		return refuse_platform(reader);
	return err;
}

/* Only an index has said what an image is for. */
static int check_platforms(struct reader *reader)
{
	for (size_t i = 0; i < reader->manifests->count; i++) {
		const struct manifest *image = &reader->manifests->items[i];
		autojson json_t *config =
			json_loadb(image->config, image->config_size, IMAGE_STORE_JSON_FLAGS, NULL);

		if (!platform_has_architecture(&reader->platform, config))
			return refuse_platform(reader);
	}
	return 0;
}

static int choose_names(struct reader *reader)
{
	struct manifests *manifests = reader->manifests;

	if (!manifests->count)
		return error_set(reader->error, -EINVAL, "its manifest lists no image");
	for (size_t i = 0; i < manifests->count; i++) {
		if (reader->name &&
		    strcmp(manifests->items[i].id.hex, manifests->items->id.hex) != 0)
			return error_set(reader->error, -EINVAL,
					 "it has several images, so --name cannot be used");
		if (!reader->name && !manifests->items[i].tag_count)
			return error_set(reader->error, -EINVAL,
					 "image %.12s has no name; give it one with --name",
					 manifests->items[i].id.hex);
	}
	return reader->name ? add_name(reader, manifests->items, reader->name) : 0;
}

int manifests_read(struct source *source, const char *name, const char *platform,
		   struct manifests *manifests, struct error *error)
{
	struct reader reader = { source, manifests, name, platform_parse(platform), error };
	bool has_index = has_file(&reader, OCI_INDEX);
	int err;

	/* Docker 25 writes both. Its own has all the names, and only images that are complete. */
	if (has_file(&reader, DOCKER_MANIFEST) && !(has_index && platform))
		err = read_docker(&reader);
	else if (has_index)
		err = read_oci(&reader, platform);
	else if (has_file(&reader, "repositories"))
		err = error_set(error, -EINVAL,
				"it is from before Docker 1.10, and has no digests to verify");
	else
		err = error_set(error, -EINVAL,
				"it has neither " OCI_INDEX " nor " DOCKER_MANIFEST
				", so it is no OCI layout and not from docker save");
	if (!err && platform)
		err = check_platforms(&reader);
	return err ?: choose_names(&reader);
}

void manifests_free(struct manifests *manifests)
{
	for (size_t i = 0; i < manifests->count; i++) {
		struct manifest *manifest = &manifests->items[i];

		for (size_t j = 0; j < manifest->layer_count; j++)
			free(manifest->layers[j].path);
		free(manifest->layers);
		free(manifest->config);
		free(manifest->tags);
	}
	free(manifests->items);
}
