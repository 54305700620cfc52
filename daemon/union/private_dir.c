// SPDX-License-Identifier: Apache-2.0
/* The upper layer's own directories, which users cannot see. */
#include <errno.h>

#include "union/commit.h"

/* By way of the work area, so that the root keeps its mtime and passes on no group or ACL. */
static int make_parent(struct unionfs *fs, const struct attr *attr, struct store_obj **out)
{
	autocommit struct commit commit = { .fs = fs, .quiet = true };
	autostage struct stage stage = { 0 };
	int err = stage_create(&stage, &fs->work, attr, NULL);

	if (err)
		return err;
	commit_place(&commit, &stage, (struct place){ fs->root, NAME_PRIVATE, 0 }, S_IFDIR);
	err = commit_run(&commit);
	if (!err)
		*out = store_get(stage.obj);
	return err;
}

int private_dir_open(struct unionfs *fs, const char *name, struct store_obj **out)
{
	struct attr attr = work_own_attr(S_IFDIR | S_IRWXU);
	autoput struct store_obj *parent = NULL;
	int err = store_walk(fs->upper.root, NAME_PRIVATE, &parent);

	if (err == -ENOENT)
		err = make_parent(fs, &attr, &parent);
	if (err)
		return err;
	err = store_walk(parent, name, out);
	return err == -ENOENT ? store_create(parent, name, &attr, NULL, out) : err;
}
