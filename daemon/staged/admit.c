// SPDX-License-Identifier: Apache-2.0
#include "staged/admit.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "staged/allowance.h"
#include "staged/numbering.h"
#include "staged/promise.h"

int admit_change(struct staged *store)
{
	return store->shipper.err == -ESHUTDOWN ? -ESHUTDOWN : store->broken;
}

int admit_inode(struct staged *store)
{
	int err = admit_change(store);

	if (err || promise_is_made())
		return err;
	return allowance_has(store, STORE_INODES, 1) ? 0 : -EDQUOT;
}

int admit_data(struct inode *inode, size_t size, uint64_t end)
{
	struct staged *store = inode->store;
	int err;

	if (end > MAX(store->allowance.file_size, inode->attr.size))
		return -EFBIG;
	err = admit_change(store);
	if (err || promise_is_made())
		return err;
	if (size && staged_lacks_space(store))
		return -ENOSPC;
	if (end > inode->attr.size && !allowance_has(store, STORE_BYTES, end - inode->attr.size))
		return -EDQUOT;
	return 0;
}

int admit_xattr(struct inode *inode, const char *name, size_t size)
{
	size_t total = NUMBER_XATTR_BYTES + strlen(name) + size;
	int err = admit_change(inode->store);

	if (err)
		return err;
	for (struct xattr xattr = { 0 }; xattrs_next(&inode->xattrs, &xattr);)
		if (strcmp(xattr.name, name) != 0)
			total += strlen(xattr.name) + xattr.size;
	return allowance_fits_xattrs(inode->store, total) ? 0 : -ENOSPC;
}

int admit_statfs(struct staged *store, struct statvfs *st)
{
	const double *left = &store->allowance.left[STORE_BYTES];
	int err = store_statfs(store->upper->root, st);

	guard(&store->lock);
	if (err || isinf(*left))
		return err;
	err = allowance_read(store);
	if (!err && *left < (double)(st->f_bavail * st->f_frsize))
		st->f_bfree = st->f_bavail = (uint64_t)MAX(*left, 0) / st->f_frsize;
	return err;
}
