// SPDX-License-Identifier: Apache-2.0
/*
 * Making names, without following a symbolic link that is in the way.
 *
 * Newer versions of libcephfs take each name for a path and walk it. In 20.2 mkdir, mknod, symlink
 * and link follow a link at its end, and make the link's target if that is missing. Only create
 * does not. A lookup beforehand is enough in a directory that has one writer. Elsewhere another
 * client may make the link just after the lookup. But a walk follows only MAXSYMLINKS links, so
 * there the path first leads that many times through a link to ".", and any other link gives ELOOP.
 */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "store/ceph/tracker.h"

/* What to give libcephfs for a new name. */
struct new_name {
	struct store_obj *dir;
	struct hidden_name loop; /* the link to ".", or empty */
	char path[MAXSYMLINKS * sizeof(struct hidden_name) + NAME_MAX + 1];
};

static thread_local const struct hidden_name *temporary_name;

void cephfs_use_temporary_name(const struct hidden_name *name)
{
	temporary_name = name;
}

/* A version that does not walk finds this too long for a name. Neither asks the MDS. */
bool cephfs_walks_names(struct cephfs *client)
{
	char path[NAME_MAX + 3] = "";
	struct ceph_statx stx;
	struct Inode *inode;
	int err;

	for (size_t i = 0; i < sizeof(path) - 1; i++)
		path[i] = i % 2 ? '/' : '.';
	err = ceph_ll_lookup(client->mount, client->top, path, &inode, &stx, 0, AT_STATX_DONT_SYNC,
			     client->root);
	if (!err)
		ceph_ll_put(client->mount, inode);
	return err != -ENAMETOOLONG;
}

static bool needs_loop(struct store_obj *dir)
{
	return cephfs_obj(dir)->client->walks_names && tracker_is_for(dir, CEPHFS_VOLUME);
}

static int make_loop(struct new_name *entry)
{
	struct store_obj *dir = entry->dir;
	struct ceph_statx stx;
	struct Inode *inode;
	int err;

	entry->loop = temporary_name ? *temporary_name : hidden_name_random();
	cephfs_charge();
	err = ASK_MDS(dir, ceph_ll_symlink(ON(dir), entry->loop.text, ".", &inode, &stx, 0, 0,
					   AS_ROOT(dir)));
	if (err)
		*entry->loop.text = 0;
	else
		ceph_ll_put(cephfs_obj(dir)->client->mount, inode);
	return err;
}

static int new_name_begin(struct new_name *entry, struct store_obj *dir, const char *name)
{
	autoput struct store_obj *found = NULL;
	char *end = entry->path;
	int err = 0;

	entry->dir = dir;
	*entry->loop.text = 0;
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (cephfs_obj(dir)->client->walks_names) {
		err = store_walk(dir, name, &found);
		if (err != -ENOENT)
			return err ?: -EEXIST;
		err = needs_loop(dir) ? make_loop(entry) : 0;
	}
	for (int i = 0; *entry->loop.text && i < MAXSYMLINKS; i++)
		end = stpcpy(stpcpy(end, entry->loop.text), "/");
	stpcpy(end, name);
	return err;
}

static int new_name_end(const struct new_name *entry, int result)
{
	if (!*entry->loop.text)
		return result;
	store_remove(entry->dir, entry->loop.text, false);
	return result == -ELOOP ? -EEXIST : result;
}

/* Opened for writing, so that the MDS grants at once what mknod would have got. */
static int create_file(struct store_obj *dir, const char *name, mode_t mode, UserPerm *owner,
		       struct Inode **inode)
{
	struct ceph_statx stx;
	struct Fh *handle;
	int err = ceph_ll_create(ON(dir), name, mode, O_RDWR | O_CREAT | O_EXCL, inode, &handle,
				 &stx, 0, 0, owner);

	if (!err)
		ceph_ll_close(cephfs_obj(dir)->client->mount, handle);
	return err;
}

static int create_other(struct store_obj *dir, const char *path, const struct attr *attr,
			const char *target, UserPerm *owner, struct Inode **inode)
{
	dev_t device = major(attr->rdev) << MINOR_BITS | minor(attr->rdev);
	struct ceph_statx stx;

	if (S_ISDIR(attr->mode))
		return ceph_ll_mkdir(ON(dir), path, attr->mode, inode, &stx, 0, 0, owner);
	if (S_ISLNK(attr->mode))
		return ceph_ll_symlink(ON(dir), path, target, inode, &stx, 0, 0, owner);
	return ceph_ll_mknod(ON(dir), path, attr->mode, device, inode, &stx, 0, 0, owner);
}

static int create_as(struct store_obj *dir, const char *name, const struct attr *attr,
		     const char *target, UserPerm *owner, struct Inode **inode)
{
	struct new_name entry;
	int err;

	/* That saves making the loop, but stores no device number. */
	if (S_ISREG(attr->mode) && !attr->rdev && needs_loop(dir))
		return CHANGE_MDS(dir, CHANGES_ENTRIES,
				  create_file(dir, name, attr->mode, owner, inode));
	err = new_name_begin(&entry, dir, name);
	if (err)
		return err;
	err = CHANGE_MDS(dir, CHANGES_ENTRIES,
			 create_other(dir, entry.path, attr, target, owner, inode));
	return new_name_end(&entry, err);
}

int cephfs_create(struct store_obj *dir, const char *name, const struct attr *attr,
		  const char *target, struct store_obj **out)
{
	UserPerm *owner = ceph_userperm_new(attr->uid, attr->gid, 0, NULL);
	struct Inode *inode = NULL;
	int err;

	if (!owner)
		return -ENOMEM;
	err = create_as(dir, name, attr, target, owner, &inode);
	ceph_userperm_destroy(owner);
	/* The tracker may fail after the object has been made. */
	if (err && inode)
		ceph_ll_put(cephfs_obj(dir)->client->mount, inode);
	return err ?: cephfs_wrap(dir, inode, out);
}

int cephfs_link(struct store_obj *obj, struct store_obj *dir, const char *name)
{
	struct new_name entry;
	int err = new_name_begin(&entry, dir, name);

	if (err)
		return err;
	err = CHANGE_MDS(dir, CHANGES_ENTRIES,
			 ceph_ll_link(ON(obj), cephfs_obj(dir)->inode, entry.path, AS_ROOT(obj)));
	return new_name_end(&entry, err);
}
