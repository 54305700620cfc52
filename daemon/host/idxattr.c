// SPDX-License-Identifier: Apache-2.0
#include "host/idxattr.h"

#include <endian.h>
#include <errno.h>
#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>
#include <stdlib.h>
#include <string.h>

bool idxattr_has_ids(const char *name)
{
	return !strcmp(name, XATTR_NAME_CAPS) || !strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) ||
	       !strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT);
}

/*
 * An entry for an id that is not shown applies to nobody, and is left out: the kernel would refuse
 * the whole ACL, and with it every access to the file.
 */
static ssize_t translate_acl(const struct idmap *map, enum id_side to, char *acl, size_t size)
{
	const size_t start = sizeof(struct posix_acl_xattr_header);
	struct posix_acl_xattr_entry entry;
	size_t kept = start;

	if (size < start || (size - start) % sizeof(entry))
		return -EINVAL;
	for (size_t at = start; at < size; at += sizeof(entry)) {
		uint16_t tag;

		memcpy(&entry, acl + at, sizeof(entry));
		tag = le16toh(entry.e_tag);
		if (tag == ACL_USER || tag == ACL_GROUP) {
			uint32_t id = idmap_translate(map, tag == ACL_USER ? ID_USER : ID_GROUP, to,
						      le32toh(entry.e_id));

			if (id == IDMAP_NONE && to == ID_STORED)
				return -EOVERFLOW;
			if (id == IDMAP_NONE)
				continue;
			entry.e_id = htole32(id);
		}
		memcpy(acl + kept, &entry, sizeof(entry));
		kept += sizeof(entry);
	}
	return (ssize_t)kept;
}

/* A root that is not shown stays IDMAP_NONE, so that the capability counts in no namespace. */
static uint32_t translate_root(const struct idmap *map, enum id_side to, uint32_t root)
{
	uint32_t owner = idmap_show(map, ID_USER, root);

	if (to == ID_STORED)
		return idmap_store(map, ID_USER, root);
	if (idmap_squashes_to(map, ID_USER, owner))
		return owner;
	return idmap_translate(map, ID_USER, to, root);
}

/*
 * Revision 2 is revision 3 with the root 0. Shown as it is, it would count outside the container
 * too, whose root may have set it.
 */
static ssize_t translate_capability(const struct idmap *map, enum id_side to, char *value,
				    size_t size)
{
	struct vfs_ns_cap_data data = { 0 };
	uint32_t root, flags;

	if (size != XATTR_CAPS_SZ_2 && size != XATTR_CAPS_SZ_3)
		return -EINVAL;
	memcpy(&data, value, size);
	root = translate_root(map, to, le32toh(data.rootid));
	if (root == IDMAP_NONE && to == ID_STORED)
		return -EOVERFLOW;
	flags = le32toh(data.magic_etc) & VFS_CAP_FLAGS_MASK;
	data.magic_etc = htole32(flags | (root ? VFS_CAP_REVISION_3 : VFS_CAP_REVISION_2));
	data.rootid = htole32(root);
	memcpy(value, &data, sizeof(data));
	return root ? XATTR_CAPS_SZ_3 : XATTR_CAPS_SZ_2;
}

ssize_t idxattr_translate(const struct idmap *map, enum id_side to, const char *name,
			  const void *value, size_t size, char **out)
{
	/* A capability may gain a root. */
	*out = malloc(size + sizeof(uint32_t));
	if (!*out)
		return -ENOMEM;
	if (!size)
		return 0;
	memcpy(*out, value, size);
	if (!strcmp(name, XATTR_NAME_CAPS))
		return translate_capability(map, to, *out, size);
	return translate_acl(map, to, *out, size);
}
