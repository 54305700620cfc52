// SPDX-License-Identifier: Apache-2.0
/* The parts of their operations that unions and volumes have in common. */
#include "tree/tree.h"

#include <linux/xattr.h>
#include <string.h>

bool tree_visit_dots(uint64_t offset, uint64_t ino, uint64_t parent_ino, tree_visit_t *visit,
		     void *context)
{
	const struct tree_dirent dots[] = { { ".", ino, S_IFDIR, .next = 1 },
					    { "..", parent_ino, S_IFDIR, .next = 2 } };

	for (; offset < ARRAY_SIZE(dots); offset++)
		if (!visit(context, &dots[offset]))
			return false;
	return true;
}

ssize_t tree_decode_xattr_names(char *names, ssize_t length, tree_decode_xattr_t *decode)
{
	ssize_t kept = 0;

	if (length < 0)
		return length;
	for (ssize_t at = 0, size; at < length; at += size) {
		char shown[XATTR_NAME_MAX + 1];

		size = (ssize_t)strlen(names + at) + 1;
		if (decode(names + at, shown))
			kept = stpcpy(names + kept, shown) + 1 - names;
	}
	return kept;
}

int tree_removexattr_result(const char *name, int err)
{
	bool is_acl = !strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) ||
		      !strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT);

	return err == -ENODATA && is_acl ? 0 : err;
}
