// SPDX-License-Identifier: Apache-2.0
/* Published values of extended attributes. */
#include <errno.h>
#include <string.h>

#include "state.h"

static struct xattr_key key_of(uint64_t node, const char *name)
{
	struct xattr_key key = { .node = node };

	memcpy(key.name, name, strnlen(name, sizeof(key.name)));
	return key;
}

uint64_t fusebpf_xattr_bit(const char *name)
{
	struct xattr_key key = key_of(0, name);

	return xattr_key_bit(&key);
}

int fusebpf_publish_xattr(struct fusebpf *fb, uint64_t node, const char *name, const void *value,
			  size_t size)
{
	struct xattr_key key = key_of(node, name);
	struct xattr xattr = { .size = size };

	if (!fb)
		return -EOPNOTSUPP;
	if (key.name[sizeof(key.name) - 1] || size > sizeof(xattr.value))
		return -E2BIG;
	if (size)
		memcpy(xattr.value, value, size);
	return facts_publish(&fb->xattrs, &key, &xattr, 0);
}
