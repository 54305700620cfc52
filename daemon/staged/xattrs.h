/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A set of xattrs, packed as the log stores it. Each is the size of its value in 32 little-endian
 * bits, its name with a NUL, and its value.
 */
#ifndef STAGED_XATTRS_H
#define STAGED_XATTRS_H

#include <stddef.h>

/* It starts zeroed. */
struct xattrs {
	char *bytes;
	size_t size;
};

struct xattr {
	const char *name;
	const char *value;
	size_t size;
};

/* Start with a zeroed @xattr. False after the last one. */
bool xattrs_next(const struct xattrs *xattrs, struct xattr *xattr);
/* @xattr may be NULL. */
bool xattrs_find(const struct xattrs *xattrs, const char *name, struct xattr *xattr);
int xattrs_set(struct xattrs *xattrs, const char *name, const void *value, size_t size);
void xattrs_remove(struct xattrs *xattrs, const char *name);
/* Replace them with a copy of packed ones, which may be their own. -EBADMSG if malformed. */
int xattrs_assign(struct xattrs *xattrs, const void *bytes, size_t size);
void xattrs_free(struct xattrs *xattrs);

#endif
