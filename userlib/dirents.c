// SPDX-License-Identifier: Apache-2.0
/* Published listings. Each name is a fact of its own, so a listing may be known in any part. */
#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "sized.h"
#include "state.h"

static int value_of(const struct fusebpf_dirent *dirent, struct dirent_value *value)
{
	size_t length;

	if (!is_understood(dirent) || !*dirent->name)
		return -EINVAL;
	length = strlen(dirent->name);
	if (length > sizeof(value->name))
		return -E2BIG;
	*value = (struct dirent_value){ dirent->node, dirent->ino, dirent->next, length,
					.type = IFTODT(dirent->type) };
	memcpy(value->name, dirent->name, length);
	return 0;
}

int fusebpf_publish_dirent(struct fusebpf *fb, uint64_t dir, uint64_t offset,
			   const struct fusebpf_dirent *dirent)
{
	struct dirent_key key = { dir, offset };
	struct dirent_value value = {};
	int err = dirent ? value_of(dirent, &value) : 0;

	if (err)
		return err;
	return fb ? facts_publish(&fb->dirents, &key, &value, 0) : -EOPNOTSUPP;
}
