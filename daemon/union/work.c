// SPDX-License-Identifier: Apache-2.0
#include "union/work.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "layer/blocks.h"
#include "staged/staged.h"
#include "store/names.h"

#define RESERVE_FILES 16U
#define RESERVE_FILE_SIZE 8192
#define RESERVE_XATTR_SIZE 128
#define MARK_RESERVE "tenantfs.reserve"
#define RESERVE_PORTION 4
/* Refill only when that leaves the user most of what is free. */
#define RESERVE_MARGIN 8ULL

struct attr work_own_attr(mode_t mode)
{
	return (struct attr){ .mode = mode, .uid = geteuid(), .gid = getegid() };
}

int work_open_dir(struct store_obj *parent, const char *name, struct store_obj **out)
{
	struct attr attr = work_own_attr(S_IFDIR | S_IRWXU);
	int err = store_walk(parent, name, out);

	if (err == -ENOENT)
		err = store_create(parent, name, &attr, NULL, out);
	err = err ?: store_stat(*out, &attr);
	if (err)
		return err;
	return S_ISDIR(attr.mode) ? 0 : -ENOTDIR;
}

struct leftovers {
	struct store_names *names;
	work_keep_t *keeps;
	void *context;
};

static int note_leftover(void *context, const char *name, struct store_obj *obj,
			 const struct attr *attr)
{
	struct leftovers *leftovers = context;

	(void)obj;
	if (!strcmp(name, WORK_RESERVE) && S_ISDIR(attr->mode))
		return 0;
	/* A repair has rescued it from a log, and has yet to give it a name. */
	if (!strncmp(name, STAGED_HELD_PREFIX, strlen(STAGED_HELD_PREFIX)))
		return 0;
	if (leftovers->keeps &&
	    leftovers->keeps(leftovers->context, strtoull(name, NULL, 16), attr))
		return 0;
	return store_names_add(leftovers->names, name, 0, attr);
}

int work_clear(struct work *work)
{
	return work_clear_except(work, NULL, NULL);
}

int work_clear_except(struct work *work, work_keep_t *keeps, void *context)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	int err =
		store_list(work->dir, note_leftover, &(struct leftovers){ &names, keeps, context });

	for (size_t i = 0; !err && i < names.count; i++)
		err = blocks_remove_file(work->upper, work->dir, names.items[i].text);
	return err;
}

int work_move_out(struct work *work, struct store_obj *dir, const char *except)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	int err = store_list(work->dir, note_leftover, &(struct leftovers){ .names = &names });

	for (size_t i = 0; !err && i < names.count; i++)
		if (strcmp(names.items[i].text, except) != 0)
			err = store_rename(work->dir, names.items[i].text, dir,
					   names.items[i].text);
	return err;
}

work_name work_new_name(struct work *work)
{
	return ++work->last_name;
}

struct work_text work_text(work_name name)
{
	struct work_text text;

	snprintf(text.text, sizeof(text.text), "%jx", (uintmax_t)name);
	return text;
}

int work_remove(struct work *work, work_name name)
{
	return store_remove_tree(work->dir, work_text(name).text);
}

/* The reserve's files are numbered from 1, and the highest go first. */
bool work_spend_reserve(struct work *work)
{
	autoput struct store_obj *dir = NULL;
	unsigned int spent = 0;

	guard(&work->reserve_lock);
	if (store_walk(work->dir, WORK_RESERVE, &dir))
		return false;
	for (; spent < RESERVE_PORTION && work->reserve_missing < RESERVE_FILES;
	     work->reserve_missing++)
		spent += !store_remove(dir, work_text(RESERVE_FILES - work->reserve_missing).text,
				       false);
	return spent;
}

bool work_spend_spare_reserve(struct work *work)
{
	return work->reserve_missing < RESERVE_FILES / 2 && work_spend_reserve(work);
}

static int add_reserve_file(struct store_obj *dir, work_name name)
{
	struct attr attr = work_own_attr(S_IFREG | S_IRUSR | S_IWUSR);
	autoclose_file struct store_file *file = NULL;
	autoput struct store_obj *obj = NULL;
	int err = store_create(dir, work_text(name).text, &attr, NULL, &obj);

	/* Without its blocks the inode is still of use. */
	if (!err && !store_open(obj, true, &file))
		store_allocate(file, 0, 0, RESERVE_FILE_SIZE);
	return err == -EEXIST ? 0 : err;
}

void work_refill_reserve(struct work *work)
{
	autoput struct store_obj *dir = NULL;
	struct statvfs st;

	if (!work->reserve_missing || store_statfs(work->dir, &st) ||
	    st.f_bfree * st.f_frsize < RESERVE_MARGIN * RESERVE_FILES * RESERVE_FILE_SIZE ||
	    (st.f_files && st.f_ffree < RESERVE_MARGIN * RESERVE_FILES))
		return;
	guard(&work->reserve_lock);
	if (work_open_dir(work->dir, WORK_RESERVE, &dir))
		return;
	while (work->reserve_missing &&
	       !add_reserve_file(dir, RESERVE_FILES - work->reserve_missing + 1))
		work->reserve_missing--;
}

/*
 * An intent record seldom fits in the inode. ext4 would allocate a block for each and free it again,
 * which may wait for the disk to discard it. This xattr keeps the block, and its value is unique
 * because ext4 shares equal blocks.
 */
static void reserve_xattr_block(struct work *work)
{
	char text[RESERVE_XATTR_SIZE + 1];

	snprintf(text, sizeof(text), "%0*jx", RESERVE_XATTR_SIZE, (uintmax_t)work->upper->ino);
	layer_set_mark(work->upper, work->dir, MARK_RESERVE, text);
}

void work_check_reserve(struct work *work)
{
	autoput struct store_obj *dir = NULL, *last = NULL;

	/* A quota of bytes in CephFS does not count what deleting takes. */
	if (store_traits(work->dir).is_cephfs)
		return;
	reserve_xattr_block(work);
	work->reserve_missing = RESERVE_FILES;
	if (!store_walk(work->dir, WORK_RESERVE, &dir))
		for (unsigned int i = RESERVE_FILES; i && !last; i--)
			if (!store_walk(dir, work_text(i).text, &last))
				work->reserve_missing = RESERVE_FILES - i;
	work_refill_reserve(work);
}

static int stage_identify(struct stage *stage)
{
	struct attr attr;
	int err = store_stat(stage->obj, &attr);

	stage->ino = err ? 0 : layer_ino(stage->work->upper, &attr);
	return err;
}

static int stage_make(struct stage *stage, struct work *work, const struct attr *attr,
		      const char *target)
{
	work_name name = work_new_name(work);
	int err = store_create(work->dir, work_text(name).text, attr, target, &stage->obj);

	if (err)
		return err;
	stage->work = work;
	stage->name = name;
	return stage_identify(stage);
}

int stage_create(struct stage *stage, struct work *work, const struct attr *attr,
		 const char *target)
{
	struct attr stand_in = *attr;

	if (!S_ISCHR(attr->mode) || attr->rdev)
		return stage_make(stage, work, attr, target);
	stand_in.rdev = ZERO_DEVICE_STAND_IN;
	return stage_make(stage, work, &stand_in, NULL) ?:
		       layer_set_mark(work->upper, stage->obj, MARK_ZERO_DEVICE, "y");
}

int stage_inherit_layout(struct stage *stage, struct store_obj *dir)
{
	int err = store_inherit_layout(stage->obj, stage->work->dir, dir);

	if (err != -EACCES && err != -EPERM)
		return err;
	if (!atomic_exchange(&stage->work->was_refused_layout, true))
		log_warning(
			"the Ceph key may not set layouts (the MDS capability 'p'), so copies get the layout of the upper layer's root and not of their own directory");
	return 0;
}

int stage_whiteout(struct stage *stage, struct work *work)
{
	struct attr attr = work_own_attr(S_IFCHR);

	return stage_make(stage, work, &attr, NULL);
}

int stage_link(struct stage *stage, struct work *work, struct store_obj *obj)
{
	work_name name = work_new_name(work);
	int err = store_link(obj, work->dir, work_text(name).text);

	if (err)
		return err;
	*stage = (struct stage){ work, name, store_get(obj), 0 };
	return stage_identify(stage);
}

work_name stage_take(struct stage *stage)
{
	work_name name = stage->name;

	stage->name = 0;
	return name;
}

void stage_drop(struct stage *stage)
{
	store_put(stage->obj);
	if (stage->name)
		work_remove(stage->work, stage->name);
	*stage = (struct stage){ 0 };
}
