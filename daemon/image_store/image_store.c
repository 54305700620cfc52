// SPDX-License-Identifier: Apache-2.0
#include "image_store/image_store.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/deadline.h"
#include "proto/options.h"

/* Of a digest, that give the offset of its byte in the lock file. */
#define LOCK_DIGITS 15
#define EMPTY_DIGEST "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define POLL_US 20000

bool digest_from_hex(const char *hex, struct digest *digest)
{
	if (strspn(hex, "0123456789abcdef") != DIGEST_LENGTH || hex[DIGEST_LENGTH])
		return false;
	memcpy(digest->hex, hex, sizeof(digest->hex));
	return true;
}

bool digest_parse(const char *text, struct digest *digest)
{
	return text && !strncmp(text, DIGEST_PREFIX, strlen(DIGEST_PREFIX)) &&
	       digest_from_hex(text + strlen(DIGEST_PREFIX), digest);
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
	return !strcmp(a->hex, b->hex);
}

ssize_t image_store_load(struct store_obj *dir, const char *path, char **text)
{
	autoput struct store_obj *obj = NULL;
	autoclose_file struct store_file *file = NULL;
	struct attr attr;
	ssize_t length;
	int err = store_walk(dir, path, &obj) ?: store_stat(obj, &attr);

	err = err ?: store_open(obj, false, &file);
	if (err)
		return err;
	if (attr.size > IMAGE_STORE_MAX_JSON)
		return -EFBIG;
	*text = malloc(attr.size + 1);
	if (!*text)
		return -ENOMEM;
	length = store_read(file, *text, attr.size, 0);
	(*text)[length < 0 ? 0 : length] = 0;
	return length;
}

static int check_format(struct store_obj *root, struct error *error)
{
	autofree char *text = NULL;
	ssize_t length = image_store_load(root, IMAGE_STORE_FORMAT, &text);
	unsigned long version = 0;
	char *end = NULL;

	if (length == -ENOENT)
		return error_set(error, -ENOENT, "nothing has been imported there");
	if (length < 0)
		return error_errno(error, (int)length, "cannot read its format");
	if (text && !strncmp(text, IMAGE_STORE_MAGIC, strlen(IMAGE_STORE_MAGIC)))
		version = strtoul(text + strlen(IMAGE_STORE_MAGIC), &end, 10);
	if (!version || *end != '\n')
		return error_set(error, -EIO, "its file '" IMAGE_STORE_FORMAT "' is damaged");
	if (version > IMAGE_STORE_VERSION)
		return error_set(error, -EPROTONOSUPPORT,
				 "its format version %lu is newer than this program's %d", version,
				 IMAGE_STORE_VERSION);
	return 0;
}

int image_store_open(struct image_store *image_store, struct store_obj *root, struct error *error)
{
	autoput struct store_obj *lock = NULL;
	int err = check_format(root, error);

	if (err)
		return err;
	err = store_walk(root, IMAGE_STORE_LOCK, &lock) ?:
		      store_locker_for_ranges(lock, &image_store->locker);
	if (err) {
		error_errno(error, err, "cannot open its file '" IMAGE_STORE_LOCK "'");
		return -EIO;
	}
	image_store->root = store_get(root);
	return 0;
}

void image_store_close(struct image_store *image_store)
{
	store_locker_free(take(&image_store->locker));
	store_put(take(&image_store->root));
}

int image_store_walk(const struct image_store *image_store, const char *dir, const char *name,
		     struct store_obj **out)
{
	autoput struct store_obj *parent = NULL;

	return store_walk(image_store->root, dir, &parent) ?: store_walk(parent, name, out);
}

int image_store_visit(const struct image_store *image_store, const char *dir, store_visit_t *visit,
		      void *context)
{
	autoput struct store_obj *obj = NULL;
	int err = store_walk(image_store->root, dir, &obj);

	if (err)
		return err == -ENOENT ? 0 : err;
	return store_list(obj, visit, context);
}

struct listing {
	struct digest **digests;
	size_t *count;
};

static int add_digest(void *context, const char *name, struct store_obj *obj,
		      const struct attr *attr)
{
	struct listing *listing = context;
	struct digest digest, *slot;

	(void)obj;
	(void)attr;
	if (!digest_from_hex(name, &digest))
		return 0;
	slot = array_push(listing->digests, listing->count);
	if (!slot)
		return -ENOMEM;
	*slot = digest;
	return 0;
}

int image_store_list(const struct image_store *image_store, const char *dir,
		     struct digest **digests, size_t *count)
{
	*digests = NULL;
	*count = 0;
	return image_store_visit(image_store, dir, add_digest, &(struct listing){ digests, count });
}

int image_store_parse_image(const char *text, size_t length, struct stored_image *image,
			    struct error *error)
{
	json_error_t cause;
	cleanup(json_decrefp) json_t *config =
		json_loadb(text, length, IMAGE_STORE_JSON_FLAGS, &cause);
	json_t *rootfs = json_object_get(config, "rootfs"),
	       *ids = json_object_get(rootfs, "diff_ids");
	const char *created = json_string_value(json_object_get(config, "created")) ?: "";
	size_t count = json_array_size(ids);

	*image = (struct stored_image){ 0 };
	if (!config)
		return error_set(error, -EINVAL, "the configuration is not JSON: %s", cause.text);
	if (!json_is_object(rootfs) || (ids && !json_is_null(ids) && !json_is_array(ids)))
		return error_set(error, -EINVAL, "the configuration describes no root filesystem");
	if (count > OPTIONS_MAX_LOWERS)
		return error_set(error, -E2BIG, "the image has %zu layers; the limit is %d", count,
				 OPTIONS_MAX_LOWERS);
	image->layers = calloc(count + 1, sizeof(*image->layers));
	if (!image->layers)
		return error_errno(error, -ENOMEM, "layers");
	for (; image->count < count; image->count++)
		if (!digest_parse(json_string_value(json_array_get(ids, image->count)),
				  &image->layers[image->count]))
			return error_set(error, -EINVAL,
					 "the configuration gives layer %zu no sha256 digest",
					 image->count + 1);
	image->listed = count;
	if (!count)
		image->layers[image->count++] = (struct digest){ EMPTY_DIGEST };
	if (!created[strspn(created, "0123456789-+:.TZ")])
		snprintf(image->created, sizeof(image->created), "%s", created);
	return 0;
}

int image_store_read_image(const struct image_store *image_store, const struct digest *id,
			   struct stored_image *image, struct error *error)
{
	char path[sizeof(IMAGE_STORE_IMAGES "/") + DIGEST_LENGTH];
	autofree char *text = NULL;
	struct error cause;
	ssize_t length;
	int err;

	*image = (struct stored_image){ 0 };
	snprintf(path, sizeof(path), IMAGE_STORE_IMAGES "/%s", id->hex);
	length = image_store_load(image_store->root, path, &text);
	if (length < 0)
		return error_errno(error, (int)length, "cannot read image %.12s", id->hex);
	err = image_store_parse_image(text, length, image, &cause);
	return err ? error_set(error, err, "image %.12s is damaged: %s", id->hex, cause.text) : 0;
}

void stored_image_free(struct stored_image *image)
{
	free(take(&image->layers));
}

static struct flock lock_of(const struct digest *digest, short type)
{
	char digits[LOCK_DIGITS + 1] = "";

	memcpy(digits, digest->hex, LOCK_DIGITS);
	return (struct flock){ .l_type = type, .l_start = strtoll(digits, NULL, 16), .l_len = 1 };
}

static int set_lock(struct image_store *image_store, const struct digest *digest, short type)
{
	const struct flock lock = lock_of(digest, type);

	return store_locker_set(image_store->locker, &lock);
}

int image_store_pin(struct image_store *image_store, const struct digest *digest,
		    struct timespec deadline)
{
	int err;

	while ((err = set_lock(image_store, digest, F_RDLCK)) == -EAGAIN &&
	       !deadline_passed(deadline))
		usleep(POLL_US);
	/* Where nothing can be locked, as in a snapshot, nothing can be removed. */
	return err == -EROFS ? 0 : err;
}

int image_store_lock_exclusive(struct image_store *image_store, const struct digest *digest)
{
	return set_lock(image_store, digest, F_WRLCK);
}

void image_store_release(struct image_store *image_store, const struct digest *digest)
{
	set_lock(image_store, digest, F_UNLCK);
}

int image_store_is_pinned(struct image_store *image_store, const struct digest *digest)
{
	struct flock lock = lock_of(digest, F_WRLCK);
	int err = store_locker_test(image_store->locker, &lock);

	return err ? err : lock.l_type != F_UNLCK;
}
