// SPDX-License-Identifier: Apache-2.0
#include "union/area.h"

#include <errno.h>
#include <string.h>

#include "staged/staged.h"
#include "union/work.h"

#define AREA "tenantfs"
#define PATH_IN_LAYER NAME_PRIVATE "/" NAME_WORK

static int find_name(void *context, const char *name, struct store_obj *obj,
		     const struct attr *attr)
{
	(void)context;
	(void)obj;
	(void)attr;
	return strcmp(name, WORK_RESERVE) != 0;
}

/* Whether there is such an area, with objects or with the record of an unfinished change. */
static bool is_in_use(const struct layer *upper, struct store_obj *dir, const char *path)
{
	autoput struct store_obj *area = NULL;

	if (store_walk(dir, path, &area))
		return false;
	return store_getxattr(area, layer_mark_name(upper, MARK_INTENT).text, NULL, 0) >= 0 ||
	       store_list(area, find_name, NULL) > 0;
}

static bool exists(struct store_obj *dir, const char *path)
{
	autoput struct store_obj *obj = NULL;

	return !store_walk(dir, path, &obj);
}

/*
 * In CephFS an object cannot be renamed from one quota to another, and a file keeps the pool of the
 * directory in which it was made. So the area may have to be inside the layer. But quotas and
 * layouts may have changed since a crash, or while a predecessor ran.
 */
enum area_place area_locate(const struct layer *upper, struct store_obj *workdir, bool expects_log)
{
	bool in_layer;

	if (!store_traits(workdir).is_cephfs)
		return AREA_IN_WORKDIR;
	/* Even a stale log keeps the area there, so the one in use is never the second found. */
	if (exists(upper->root, PATH_IN_LAYER "/" STAGED_LOG_DIR))
		return AREA_IN_LAYER;
	if (expects_log && exists(workdir, AREA "/" STAGED_LOG_DIR))
		return store_can_rename(workdir, upper->root) ? AREA_IN_WORKDIR : AREA_STRANDED;
	if (!store_can_rename(workdir, upper->root))
		return AREA_IN_LAYER;
	if (store_same_layout(workdir, upper->root))
		in_layer = is_in_use(upper, upper->root, PATH_IN_LAYER);
	else
		in_layer = !is_in_use(upper, workdir, AREA);
	return in_layer ? AREA_IN_LAYER : AREA_IN_WORKDIR;
}

static int open_in_layer(const struct layer *upper, struct store_obj **out)
{
	autoput struct store_obj *private = NULL;
	struct attr times;
	int err = store_walk(upper->root, NAME_PRIVATE, &private);

	if (err == -ENOENT) {
		err = store_stat(upper->root, &times) ?:
			      work_open_dir(upper->root, NAME_PRIVATE, &private);
		err = err ?: store_change(upper->root, &times, CHANGE_MTIME);
	}
	return err ?: work_open_dir(private, NAME_WORK, out);
}

/* What is prepared here must not inherit a group or an ACL. */
static int disinherit(struct store_obj *dir)
{
	struct attr attr;
	int err = store_stat(dir, &attr);

	if (!err && store_getxattr(dir, XATTR_DEFAULT_ACL, NULL, 0) > 0)
		err = store_removexattr(dir, XATTR_DEFAULT_ACL);
	if (!err && (attr.mode & ALLPERMS) != S_IRWXU)
		err = store_change(dir, &(struct attr){ .mode = S_IRWXU }, CHANGE_MODE);
	return err;
}

int area_open(const struct layer *upper, struct store_obj *workdir, enum area_place place,
	      struct store_obj **out)
{
	int err = place == AREA_IN_LAYER ? open_in_layer(upper, out) :
					   work_open_dir(workdir, AREA, out);

	return err ?: disinherit(*out);
}

int area_find(const struct layer *upper, struct store_obj *workdir, enum area_place place,
	      struct store_obj **out)
{
	int err = place == AREA_IN_LAYER ? store_walk(upper->root, PATH_IN_LAYER, out) :
					   store_walk(workdir, AREA, out);

	return err == -ENOENT ? 0 : err;
}
