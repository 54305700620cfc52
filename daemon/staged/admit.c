// SPDX-License-Identifier: Apache-2.0
#include "staged/admit.h"

#include <string.h>

#include "staged/numbering.h"
#include "staged/pace.h"

/* Ceph's defaults */
#define MAX_FILE_SIZE (1ULL << 40)
#define MAX_XATTR_BYTES 65536

int admit_change(struct staged *store, size_t size)
{
	return store->shipper.err == -ESHUTDOWN ? -ESHUTDOWN : pace_change(store, size);
}

int admit_inode(struct inode *dir, const struct attr *attr)
{
	return admit_change(dir->store, attr ? attr->size + DELTA_BYTES : 0);
}

int admit_data(struct inode *inode, size_t size, uint64_t end)
{
	return end > MAX_FILE_SIZE ? -EFBIG : admit_change(inode->store, size);
}

int admit_xattr(struct inode *inode, const char *name, size_t size)
{
	size_t total = NUMBER_XATTR_BYTES + strlen(name) + size;

	for (struct xattr xattr = { 0 }; xattrs_next(&inode->xattrs, &xattr);)
		if (strcmp(xattr.name, name) != 0)
			total += strlen(xattr.name) + xattr.size;
	return total > MAX_XATTR_BYTES ? -ENOSPC : admit_change(inode->store, size);
}

int admit_statfs(struct staged *store, struct statvfs *st)
{
	return store_statfs(store->upper->root, st);
}
