// SPDX-License-Identifier: Apache-2.0
#include "image_store/tag.h"

#include <stdio.h>
#include <string.h>

#include "base/array.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define STORED_SLASH '%'
#define SHORTEST_ID 12

struct tag_text tag_describe(const struct tag *tag)
{
	struct tag_text result;

	if (*tag->name)
		snprintf(result.text, sizeof(result.text), "image %.12s (%s)", tag->id.hex,
			 tag->name);
	else
		snprintf(result.text, sizeof(result.text), "image %.12s", tag->id.hex);
	return result;
}

int tag_complete(const char *given, char name[NAME_MAX + 1], struct error *error)
{
	const char *last = strrchr(given, '/') ?: given;
	bool has_version = strchr(last, ':');

	if (strspn(given, ALPHANUMERIC) && !given[strspn(given, ALPHANUMERIC "._-+:@/")] &&
	    snprintf(name, NAME_MAX + 1, "%s%s", given, has_version ? "" : ":latest") <= NAME_MAX)
		return 0;
	return error_set(
		error, -EINVAL,
		"bad image name '%.300s': use up to %d letters, digits and ._-+:@/, starting with a letter or digit",
		given, NAME_MAX);
}

static void translate(const char *text, char from, char to, char result[NAME_MAX + 1])
{
	snprintf(result, NAME_MAX + 1, "%s", text);
	for (char *at = result; (at = strchr(at, from));)
		*at = to;
}

void tag_encode(const char *name, char stored[NAME_MAX + 1])
{
	translate(name, '/', STORED_SLASH, stored);
}

/* -EINVAL: it is not a link to an image. */
static int read_link(struct store_obj *link, struct digest *id)
{
	char target[sizeof(TAG_TARGET_PREFIX) + DIGEST_LENGTH + 1] = "";
	struct attr attr;
	ssize_t length = store_stat(link, &attr);

	if (!length && S_ISLNK(attr.mode))
		length = store_readlink(link, target, sizeof(target) - 1);
	if (length < 0)
		return (int)length;
	if (strncmp(target, TAG_TARGET_PREFIX, strlen(TAG_TARGET_PREFIX)) != 0)
		return -EINVAL;
	return digest_from_hex(target + strlen(TAG_TARGET_PREFIX), id) ? 0 : -EINVAL;
}

struct listing {
	struct tag **tags;
	size_t *count;
};

static int add_tag(void *context, const char *stored, struct store_obj *obj,
		   const struct attr *attr)
{
	struct listing *listing = context;
	struct digest id;
	struct tag *tag;
	int err = read_link(obj, &id);

	(void)attr;
	if (err)
		return err == -EINVAL || err == -ENOENT ? 0 : err;
	tag = array_push(listing->tags, listing->count);
	if (!tag)
		return -ENOMEM;
	translate(stored, STORED_SLASH, '/', tag->name);
	tag->id = id;
	return 0;
}

static int compare_tags(const void *first, const void *second)
{
	const struct tag *a = first, *b = second;

	return strcmp(a->name, b->name);
}

int tag_list(const struct image_store *image_store, struct tag **tags, size_t *count)
{
	int err;

	*tags = NULL;
	*count = 0;
	err = image_store_visit(image_store, IMAGE_STORE_NAMES, add_tag,
				&(struct listing){ tags, count });
	if (*tags)
		qsort(*tags, *count, sizeof(**tags), compare_tags);
	return err;
}

int tag_read(const struct image_store *image_store, struct tag *tag)
{
	autoput struct store_obj *link = NULL;
	char stored[NAME_MAX + 1];

	tag_encode(tag->name, stored);
	return image_store_walk(image_store, IMAGE_STORE_NAMES, stored, &link) ?:
		       read_link(link, &tag->id);
}

static bool ends_after_slash(const char *name, const char *ending)
{
	size_t length = strlen(ending);
	const char *end = strchr(name, 0);

	return strlen(name) > length && *(end - length - 1) == '/' && !strcmp(end - length, ending);
}

bool tag_answers_to(const struct tag *tag, const char *wanted)
{
	char name[NAME_MAX + 1];
	struct error ignored;

	return !tag_complete(wanted, name, &ignored) &&
	       (!strcmp(tag->name, name) || ends_after_slash(tag->name, name));
}

static int find_by_ending(const struct image_store *image_store, struct tag *tag,
			  struct error *error)
{
	autofree struct tag *tags = NULL;
	size_t count;
	const struct tag *found = NULL;
	int err = tag_list(image_store, &tags, &count);

	for (size_t i = 0; !err && tags && i < count; i++) {
		if (!ends_after_slash(tags[i].name, tag->name))
			continue;
		if (found)
			return error_set(error, -ENOTUNIQ, "'%s' could be %s or %s", tag->name,
					 found->name, tags[i].name);
		found = &tags[i];
	}
	if (err)
		return err;
	if (!found)
		return -ENOENT;
	*tag = *found;
	return 0;
}

static int find_by_id(const struct image_store *image_store, const char *start, struct tag *tag,
		      struct error *error)
{
	autofree struct digest *ids = NULL;
	size_t count, found = 0;
	int err;

	if (!strncmp(start, DIGEST_PREFIX, strlen(DIGEST_PREFIX)))
		start += strlen(DIGEST_PREFIX);
	if (strlen(start) < SHORTEST_ID)
		return -ENOENT;
	err = image_store_list(image_store, IMAGE_STORE_IMAGES, &ids, &count);
	for (size_t i = 0; !err && i < count; i++) {
		if (strncmp(ids[i].hex, start, strlen(start)) != 0)
			continue;
		if (found++)
			return error_set(error, -ENOTUNIQ, "several ids start with %s", start);
		*tag = (struct tag){ .id = ids[i] };
	}
	return !err && !found ? -ENOENT : err;
}

int tag_find(const struct image_store *image_store, const char *wanted, struct tag *tag,
	     struct error *error)
{
	bool is_id = !strncmp(wanted, DIGEST_PREFIX, strlen(DIGEST_PREFIX));
	int err = tag_complete(wanted, tag->name, error);

	if (err)
		return err;
	err = tag_read(image_store, tag);
	/* No name may pass itself off as an id. */
	if (err == -ENOENT || is_id)
		err = find_by_id(image_store, wanted, tag, error);
	if (err == -ENOENT && !is_id)
		err = find_by_ending(image_store, tag, error);
	if (err == -ENOENT)
		return error_set(error, err, "it has no image '%s'; see tenantctl images", wanted);
	if (err && err != -ENOTUNIQ)
		error_errno(error, err, "cannot look up '%s'", wanted);
	return err;
}
