// SPDX-License-Identifier: Apache-2.0
/*
 * The retry note identifies the new object in the cheapest way that the store allows:
 * - A verifier, which the object is made with.
 * - Its identity, which is learnt while the object has only a hidden name.
 * - For a directory that cannot be renamed safely, its identity, learnt while it is unfinished.
 */
#include "volume/names/create_once.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/deadline.h"

/* A live daemon needs one more round trip to finish making a directory. */
#define UNFINISHED_MS 1000
#define POLL_US 2000
/* Enough for hosts whose clocks differ a little. */
#define FRESH_NS (5 * 1000000000LL)
/* The retry note of a directory whose identity is not known yet. */
#define ATTEMPTED UINT64_MAX

static bool is_unfinished(const struct attr *attr)
{
	return S_ISDIR(attr->mode) && (attr->mode & S_ISUID);
}

int unfinished_dir_create(const struct vref *dir, const char *name, struct attr attr,
			  struct store_obj **out)
{
	attr.mode |= S_ISUID;
	return names_create(dir, name, &attr, NULL, out);
}

int unfinished_dir_finish(struct store_obj *obj)
{
	struct attr attr;
	int err = store_stat_rights(obj, &attr);

	if (err || !is_unfinished(&attr))
		return err;
	attr.mode &= ~S_ISUID;
	return store_change(obj, &attr, CHANGE_MODE) ?: store_barrier(obj);
}

int unfinished_dir_find(const struct vref *dir, const char *name, struct found *found)
{
	struct timespec deadline = deadline_after(UNFINISHED_MS);

	for (;;) {
		int err;

		found_clear(found);
		err = names_find(dir, name, found);
		if (err || !is_unfinished(&found->attr))
			return err;
		if (deadline_passed(deadline))
			return 1;
		usleep(POLL_US);
	}
}

bool unfinished_dir_is_fresh(const struct volume *volume, const struct attr *attr)
{
	int64_t born = nanoseconds_of(attr->btime);

	/* A user who sets the bit moves the ctime. */
	return volume->tree.is_shared && !volume_traits(volume).has_rename_flags &&
	       is_unfinished(attr) && nanoseconds_of(attr->ctime) == born &&
	       llabs(volume_now() - born) < FRESH_NS;
}

/* The identity goes first, since nothing else tells a directory that is no longer unfinished. */
static int claim_unfinished(struct store_obj *obj, const struct tree_retry_note *retry_note)
{
	struct attr attr;
	int err = store_stat(obj, &attr);

	if (err)
		return err;
	retry_note->set(attr_identity(&attr));
	return unfinished_dir_finish(obj);
}

/* A directory cannot be linked to its name, and a rename would replace another's empty one. */
static int create_unfinished(const struct vref *dir, const char *name, struct attr attr,
			     const struct tree_retry_note *retry_note, struct store_obj **out)
{
	retry_note->set(ATTEMPTED);
	return unfinished_dir_create(dir, name, attr, out) ?: claim_unfinished(*out, retry_note);
}

/* The MDS keeps the device number that mknod gives it, though the object is no device. */
static int create_with_verifier(const struct vref *dir, const char *name, struct attr attr,
				const struct tree_retry_note *retry_note, struct store_obj **out)
{
	attr.rdev = makedev(1 + arc4random_uniform((1U << 11) - 1), arc4random_uniform(1U << 20));
	retry_note->set(attr.rdev);
	return names_create(dir, name, &attr, NULL, out);
}

static int give_name(const struct vref *dir, const char *hidden, const char *name, bool is_dir,
		     struct store_obj *obj)
{
	int err;

	if (is_dir)
		err = store_rename_with(dir->obj, hidden, dir->obj, name, RENAME_NOREPLACE);
	else
		err = names_link(obj, dir, name);
	if (err || !is_dir)
		store_remove(dir->obj, hidden, is_dir);
	return err;
}

/* The host's inotify names a file by the path through which it was opened. */
static void reopen_by_name(const struct vref *dir, const char *name, uint64_t identity,
			   struct store_obj **obj)
{
	autofound struct found found = { 0 };

	if (names_find(dir, name, &found) || attr_identity(&found.attr) != identity)
		return;
	store_put(*obj);
	*obj = take(&found.ref.obj);
}

/* Under a hidden name first, so that its identity is known before it takes the real one. */
static int create_hidden(const struct vref *dir, const char *name, const struct attr *attr,
			 const struct tree_object *object, struct store_obj **out)
{
	struct hidden_name hidden = hidden_name_random();
	autoput struct store_obj *obj = NULL;
	struct attr made;
	int err;

	guard_temporary_name(dir->node, hidden.text);
	err = names_create(dir, hidden.text, attr, object->target, &obj);
	if (err)
		return err;
	err = store_stat(obj, &made);
	if (err) {
		store_remove(dir->obj, hidden.text, S_ISDIR(attr->mode));
		return err;
	}
	object->retry_note->set(attr_identity(&made));
	err = give_name(dir, hidden.text, name, S_ISDIR(attr->mode), obj);
	/* The filesystem lacks links or the flag, or is nearly full. A repeat then gives EEXIST. */
	if (err && err != -EEXIST)
		return names_create(dir, name, attr, object->target, out);
	if (err)
		return err;
	reopen_by_name(dir, name, attr_identity(&made), &obj);
	*out = take(&obj);
	return 0;
}

static bool takes_verifier(const struct vref *dir, mode_t mode)
{
	return volume_traits(dir->node->volume).is_cephfs &&
	       (S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode));
}

/* -ENOENT if the name is free, and -EEXIST if another client has taken it. */
static int find_own(const struct vref *dir, const char *name, mode_t mode, uint64_t retry_note,
		    struct store_obj **out)
{
	autofound struct found found = { 0 };
	bool is_own;
	int result;

	if (retry_note == ATTEMPTED)
		result = unfinished_dir_find(dir, name, &found);
	else
		result = names_find(dir, name, &found);
	if (result < 0)
		return result;
	if (retry_note == ATTEMPTED)
		is_own = result;
	else if (takes_verifier(dir, mode))
		is_own = found.attr.rdev == retry_note;
	else
		is_own = attr_identity(&found.attr) == retry_note;
	if (!is_own)
		return -EEXIST;
	*out = take(&found.ref.obj);
	return 0;
}

int create_once(const struct vref *dir, const char *name, struct attr attr,
		const struct tree_object *object, struct store_obj **out)
{
	bool starts_unfinished =
		S_ISDIR(attr.mode) && !volume_traits(dir->node->volume).has_rename_flags;
	const struct tree_retry_note *retry_note = object->retry_note;
	int err = -ENOENT;

	if (retry_note->value)
		err = find_own(dir, name, attr.mode, retry_note->value, out);
	if (!err && starts_unfinished)
		return claim_unfinished(*out, retry_note);
	if (err != -ENOENT)
		return err;
	if (starts_unfinished)
		return create_unfinished(dir, name, attr, retry_note, out);
	if (takes_verifier(dir, attr.mode))
		return create_with_verifier(dir, name, attr, retry_note, out);
	return create_hidden(dir, name, &attr, object, out);
}
