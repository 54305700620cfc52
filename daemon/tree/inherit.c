// SPDX-License-Identifier: Apache-2.0
#include "tree/inherit.h"

#include <linux/xattr.h>

void inherit_group(struct attr *attr, const struct attr *parent)
{
	if (!(parent->mode & S_ISGID))
		return;
	attr->gid = parent->gid;
	if (S_ISDIR(attr->mode))
		attr->mode |= S_ISGID;
}

ssize_t inherit_from(struct store_obj *dir, mode_t umask, struct attr *attr, char **acl)
{
	struct attr parent;
	ssize_t size = store_stat_rights(dir, &parent);

	*acl = NULL;
	if (size)
		return size;
	inherit_group(attr, &parent);
	if (S_ISLNK(attr->mode))
		return 0;
	size = store_load_xattr(dir, XATTR_NAME_POSIX_ACL_DEFAULT, acl);
	if (size == -ENODATA || size == -EOPNOTSUPP)
		size = 0;
	if (!size)
		attr->mode &= ~umask;
	return size;
}
