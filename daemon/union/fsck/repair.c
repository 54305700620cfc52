// SPDX-License-Identifier: Apache-2.0
/*
 * A repair deletes no byte of a user's, and never lets other bytes pass for a file's own. What
 * cannot be put right in its place is set aside, and a whiteout takes that place in the same
 * commit. It loses its markers last, so after a crash it is still damaged and the next check finds
 * it.
 */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "union/commit.h"
#include "union/fsck/damage.h"
#include "union/proof.h"

#define LOST "lost+found"
#define KEPT_NAME_BYTES 200

struct lost_file {
	struct table_link link;
	uint32_t names;
};

struct object {
	struct store_obj *obj;
	struct attr attr;
	struct marks marks;
	const struct image_entry *origin; /* if it matches */
	bool has_lower_names; /* it may have, whichever image this is */
};

static void object_free(struct object *object)
{
	store_put(take(&object->obj));
	marks_free(&object->marks);
	object->origin = NULL;
}

static int read_links(const struct layer *upper, struct object *object)
{
	autofree char *text = NULL;
	ssize_t length = layer_get_mark(upper, object->obj, MARK_LINKS, &text);
	uint32_t links;

	object->has_lower_names = false;
	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;
	if (!S_ISDIR(object->attr.mode))
		object->has_lower_names = !marker_parse_number(text ?: "", length, &links) || links;
	return 0;
}

static int object_read(struct unionfs *fs, const char *path, struct object *object)
{
	int err;

	object_free(object);
	err = store_walk(fs->upper.root, path, &object->obj);
	err = err ?: store_stat(object->obj, &object->attr);
	err = err ?: layer_inspect(&fs->upper, object->obj, &object->attr, &object->marks);
	err = err ?: read_links(&fs->upper, object);
	if (err || !object->marks.origin_text)
		return err;
	return image_find_origin(fs->image, &object->marks, object->attr.mode, &object->origin);
}

static __attribute__((format(printf, 2, 3))) int format(char **text, const char *pattern, ...)
{
	va_list args;

	va_start(args, pattern);
	if (vasprintf(text, pattern, args) < 0)
		*text = NULL;
	va_end(args);
	return *text ? 0 : -ENOMEM;
}

/* Under a name that no layer has, so that it merges with nothing and only its owner can enter. */
static int make_lost(struct repair *repair)
{
	const struct attr attr = work_own_attr(S_IFDIR | S_IRWXU);
	struct unionfs *fs = repair->fs;
	int err = *repair->lost ? 0 : -EEXIST;

	for (unsigned int number = 0; err == -EEXIST; number++) {
		char name[sizeof(repair->lost)] = LOST;
		const struct image_entry *lower;

		if (number)
			snprintf(name, sizeof(name), LOST ".%u", number);
		err = image_find(fs->image, image_root(fs->image), name, &lower);
		if (!err && lower)
			err = -EEXIST;
		err = err ?: store_create(fs->upper.root, name, &attr, NULL, NULL);
		if (!err)
			memcpy(repair->lost, name, sizeof(name));
	}
	return err;
}

/* @moved, which may be NULL, first goes from @path to @to. */
static int put_whiteout(struct unionfs *fs, const char *path, const struct object *moved,
			const char *to)
{
	autocommit struct commit commit = { .fs = fs, .quiet = true };
	autostage struct stage whiteout = { 0 };
	int err = stage_whiteout(&whiteout, &fs->work);

	if (err)
		return err;
	if (moved)
		commit_move(&commit, place_at(path), place_at(to), moved->attr.ino,
			    moved->attr.mode);
	commit_place(&commit, &whiteout, place_at(path), S_IFCHR);
	return commit_run(&commit);
}

static int move_from_index(struct unionfs *fs, const char *path, const struct object *object,
			   const char *to)
{
	autocommit struct commit commit = { .fs = fs };

	commit_move(&commit, place_at(path), place_at(to), object->attr.ino, object->attr.mode);
	return commit_run(&commit);
}

/* The first of these steps decides, so no state between them shows anything from below. */
static int detach(const struct layer *upper, const struct object *object)
{
	static const char *const keys[] = { MARK_METACOPY, MARK_REDIRECT, MARK_BLOCKS, MARK_ORIGIN,
					    MARK_UNSIZED,  MARK_MTIME,	  MARK_LINKS };
	int err = 0;

	if (S_ISDIR(object->attr.mode))
		err = layer_set_mark(upper, object->obj, MARK_OPAQUE, "y");
	for (size_t i = 0; !err && i < ARRAY_SIZE(keys); i++)
		err = layer_clear_mark(upper, object->obj, keys[i]);
	return err;
}

static struct lost_file *lost_file_of(struct repair *repair, uint64_t ino)
{
	struct table_link *link = table_find(&repair->names, ino);
	struct lost_file *file =
		link ? container_of(link, struct lost_file, link) : calloc(1, sizeof(*file));

	if (file && !link)
		table_add(&repair->names, &file->link, ino);
	return file;
}

static int set_aside(struct repair *repair, const char *path, const struct object *object,
		     char **remedy)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	struct lost_file *file = lost_file_of(repair, object->attr.ino);
	struct unionfs *fs = repair->fs;
	autofree char *stem = NULL, *to = NULL;
	int err;

	/* Its names in the image would show the old bytes again. */
	if (object->has_lower_names)
		return 0;
	err = file ? make_lost(repair) : -ENOMEM;
	err = err ?: format(&stem, "%s/%ju.", repair->lost, (uintmax_t)object->attr.ino);
	/* A name that is there already waits for the others. */
	if (err || !strncmp(path, stem, strlen(stem)))
		return err;
	err = format(&to, "%s%u-%.*s", stem, file->names + 1, KEPT_NAME_BYTES, name);
	if (!err)
		err = path_below(PATH_INDEX, path) ? move_from_index(fs, path, object, to) :
						     put_whiteout(fs, path, object, to);
	if (err)
		return err;
	file->names++;
	err = format(remedy, "moved to /%s", to);
	/* Without its markers, a name that stayed would show holes for its borrowed bytes. */
	if (err || (!S_ISDIR(object->attr.mode) && file->names < object->attr.nlink))
		return err;
	return commit_sync(fs) ?: detach(&fs->upper, object);
}

static bool is_sound(const char *key, const char *text, size_t length)
{
	if (!strcmp(key, MARK_MTIME))
		return marker_parse_time(text, length, &(struct timespec){ 0 });
	if (!strcmp(key, MARK_LINKS))
		return marker_parse_number(text, length, &(uint32_t){ 0 });
	if (!strcmp(key, MARK_ORIGIN))
		return marker_parse_origin(text, length, &(struct origin){ 0 });
	if (!strcmp(key, MARK_BLOCKS))
		return marker_parse_blocks(text, length, &(struct blocks_head){ 0 });
	return marker_check_redirect(text, length);
}

static bool is_needed(const struct object *object, const char *key)
{
	const struct marks *marks = &object->marks;

	if (S_ISDIR(object->attr.mode))
		return !strcmp(key, MARK_REDIRECT) && !marks->opaque;
	if (!strcmp(key, MARK_LINKS))
		return !object->origin;
	if (!strcmp(key, MARK_ORIGIN))
		return marks->metacopy || object->has_lower_names;
	if (!strcmp(key, MARK_REDIRECT))
		return marks->metacopy && !marks->origin_text;
	return marks->metacopy && !strcmp(key, MARK_BLOCKS);
}

static int reset_marker(const struct layer *upper, const struct object *object, const char *key)
{
	autofree char *text = NULL;
	ssize_t length = layer_get_mark(upper, object->obj, key, &text);

	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;
	if (is_sound(key, text ?: "", length) || is_needed(object, key))
		return 0;
	/* The most that it can have been: with too few the copy would go while it has names. */
	if (!strcmp(key, MARK_LINKS) && object->origin)
		return layer_set_number(upper, object->obj, key, object->origin->attr.nlink);
	if (!strcmp(key, MARK_REDIRECT) && object->marks.metacopy)
		return layer_set_mark(upper, object->obj, key, object->marks.origin.path);
	return layer_clear_mark(upper, object->obj, key);
}

static int repair_marker(struct repair *repair, const char *path, struct object *object,
			 char **remedy)
{
	static const char *const keys[] = { MARK_MTIME, MARK_LINKS, MARK_ORIGIN, MARK_BLOCKS,
					    MARK_REDIRECT };
	int err = 0;

	for (size_t i = 0; !err && i < ARRAY_SIZE(keys); i++)
		err = reset_marker(&repair->fs->upper, object, keys[i]);
	err = err ?: object_read(repair->fs, path, object);
	if (err)
		return err;
	return object->marks.damaged ? set_aside(repair, path, object, remedy) :
				       format(remedy, "reset the marker");
}

static int remove_map(struct unionfs *fs, const char *path, char **remedy)
{
	autoput struct store_obj *maps = NULL;
	int err = store_walk(fs->upper.root, PATH_MAPS, &maps) ?:
			  store_remove(maps, strrchr(path, '/') + 1, false);

	return err ?: format(remedy, "removed");
}

static int trust_origin(struct unionfs *fs, const struct object *object, char **remedy)
{
	if (!object->origin || !proof_is_possible(fs, object->origin))
		return 0;
	return proof_store(fs, object->obj, object->origin) ?: format(remedy, "trusted its origin");
}

int repair_damage(struct repair *repair, const struct damage *damage, char **remedy)
{
	cleanup(object_free) struct object object = { 0 };
	int err;

	/* The image may only be the wrong one, and the store may only be failing for now. */
	if (damage->kind == DAMAGE_ORIGIN || damage->kind == DAMAGE_UNREADABLE)
		return 0;
	if (damage->kind == DAMAGE_UNPROVEN && repair->fs->purpose != UNION_TRUST)
		return 0;
	if (damage->kind == DAMAGE_STRAY_MAP)
		return remove_map(repair->fs, damage->path, remedy);
	if (damage->uncovered)
		return put_whiteout(repair->fs, damage->uncovered, NULL, NULL) ?:
			       format(remedy, "hid /%s", damage->uncovered);
	err = object_read(repair->fs, damage->path, &object);
	if (err)
		return err;
	if (damage->kind == DAMAGE_UNPROVEN)
		return trust_origin(repair->fs, &object, remedy);
	if (damage->kind == DAMAGE_MARKER)
		return repair_marker(repair, damage->path, &object, remedy);
	return set_aside(repair, damage->path, &object, remedy);
}

int repair_open_lost(struct repair *repair, struct store_obj **lost)
{
	return make_lost(repair) ?: store_walk(repair->fs->upper.root, repair->lost, lost);
}

int repair_work_area(struct repair *repair, char **remedy)
{
	autoput struct store_obj *lost = NULL;
	struct unionfs *fs = repair->fs;
	int err = repair_open_lost(repair, &lost);

	err = err ?: commit_abandon(fs, lost);
	return err ?: format(remedy, "moved what the work area held to /%s", repair->lost);
}

void repair_free(struct repair *repair)
{
	table_free_all(&repair->names);
}
