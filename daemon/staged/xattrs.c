// SPDX-License-Identifier: Apache-2.0
#include "staged/xattrs.h"

#include <endian.h>
#include <errno.h>
#include <linux/limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SIZE_BYTES sizeof(uint32_t)

/* The offset after @xattr. */
static size_t end_of(const struct xattrs *xattrs, const struct xattr *xattr)
{
	return xattr->name ? xattr->value + xattr->size - xattrs->bytes : 0;
}

bool xattrs_next(const struct xattrs *xattrs, struct xattr *xattr)
{
	size_t at = end_of(xattrs, xattr) + SIZE_BYTES, length;
	uint32_t size;

	if (at >= xattrs->size)
		return false;
	memcpy(&size, xattrs->bytes + at - SIZE_BYTES, SIZE_BYTES);
	length = strnlen(xattrs->bytes + at, xattrs->size - at);
	if (length > XATTR_NAME_MAX || length + 1 + le32toh(size) > xattrs->size - at)
		return false;
	*xattr = (struct xattr){ xattrs->bytes + at, xattrs->bytes + at + length + 1,
				 le32toh(size) };
	return true;
}

bool xattrs_find(const struct xattrs *xattrs, const char *name, struct xattr *xattr)
{
	for (struct xattr at = { 0 }; xattrs_next(xattrs, &at);) {
		if (strcmp(at.name, name) != 0)
			continue;
		if (xattr)
			*xattr = at;
		return true;
	}
	return false;
}

static void take_out(struct xattrs *xattrs, const char *name)
{
	struct xattr xattr;
	size_t start, end;

	if (!xattrs_find(xattrs, name, &xattr))
		return;
	start = xattr.name - SIZE_BYTES - xattrs->bytes;
	end = end_of(xattrs, &xattr);
	memmove(xattrs->bytes + start, xattrs->bytes + end, xattrs->size - end);
	xattrs->size -= end - start;
}

/* Its size is what counts against the limits on memory. */
static void shrink(struct xattrs *xattrs)
{
	if (xattrs->size)
		xattrs->bytes = realloc(xattrs->bytes, xattrs->size) ?: xattrs->bytes;
	else
		xattrs_free(xattrs);
}

void xattrs_remove(struct xattrs *xattrs, const char *name)
{
	take_out(xattrs, name);
	shrink(xattrs);
}

int xattrs_set(struct xattrs *xattrs, const char *name, const void *value, size_t size)
{
	size_t added = SIZE_BYTES + strlen(name) + 1 + size;
	char *at = realloc(xattrs->bytes, xattrs->size + added);
	uint32_t stored_size = htole32(size);

	if (!at)
		return -ENOMEM;
	xattrs->bytes = at;
	take_out(xattrs, name);
	at = mempcpy(at + xattrs->size, &stored_size, SIZE_BYTES);
	at = stpcpy(at, name) + 1;
	if (size)
		memcpy(at, value, size);
	xattrs->size += added;
	shrink(xattrs);
	return 0;
}

int xattrs_assign(struct xattrs *xattrs, const void *bytes, size_t size)
{
	struct xattrs copy = { size ? malloc(size) : NULL, size };
	struct xattr last = { 0 };

	if (size && !copy.bytes)
		return -ENOMEM;
	if (size)
		memcpy(copy.bytes, bytes, size);
	free(xattrs->bytes);
	*xattrs = copy;
	while (xattrs_next(xattrs, &last))
		;
	return end_of(xattrs, &last) == size ? 0 : -EBADMSG;
}

void xattrs_free(struct xattrs *xattrs)
{
	free(xattrs->bytes);
	*xattrs = (struct xattrs){ 0 };
}
