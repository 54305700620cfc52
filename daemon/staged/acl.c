// SPDX-License-Identifier: Apache-2.0
#include "staged/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

#define HEADER_SIZE sizeof(struct posix_acl_xattr_header)
#define ENTRY_SIZE sizeof(struct posix_acl_xattr_entry)
#define REQUIRED (ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER)
#define NAMED (ACL_USER | ACL_GROUP)

static struct posix_acl_xattr_entry entry_at(const void *acl, size_t at)
{
	struct posix_acl_xattr_entry entry;

	memcpy(&entry, (const char *)acl + at, sizeof(entry));
	return entry;
}

/* Each tag is one bit, and they come in ascending order. */
bool acl_is_valid(const void *acl, size_t size)
{
	struct posix_acl_xattr_header header;
	unsigned int seen = 0;

	if (size < HEADER_SIZE || (size - HEADER_SIZE) % ENTRY_SIZE)
		return false;
	memcpy(&header, acl, sizeof(header));
	for (size_t at = HEADER_SIZE; at < size; at += ENTRY_SIZE) {
		unsigned int tag = le16toh(entry_at(acl, at).e_tag);

		if ((tag & (tag - 1)) || tag > ACL_OTHER || seen >= 2 * tag ||
		    (seen & tag & ~NAMED))
			return false;
		seen |= tag;
	}
	return le32toh(header.a_version) == POSIX_ACL_XATTR_VERSION &&
	       (seen & REQUIRED) == REQUIRED && (!(seen & NAMED) || (seen & ACL_MASK));
}

bool acl_is_extended(size_t size)
{
	return size > HEADER_SIZE + 3 * ENTRY_SIZE;
}

/* The entry for an octal digit of the mode, from the last. The group's is the mask, if there is one. */
static size_t digit_entry(size_t size, unsigned int digit)
{
	return digit == 2 ? HEADER_SIZE : size - (digit + 1) * ENTRY_SIZE;
}

mode_t acl_get_mode(const void *acl, size_t size)
{
	mode_t mode = 0;

	for (unsigned int digit = 0; digit < 3; digit++)
		mode |= (le16toh(entry_at(acl, digit_entry(size, digit)).e_perm) & S_IRWXO)
			<< (3 * digit);
	return mode;
}

void acl_set_mode(void *acl, size_t size, mode_t mode)
{
	for (unsigned int digit = 0; digit < 3; digit++) {
		struct posix_acl_xattr_entry entry = entry_at(acl, digit_entry(size, digit));

		entry.e_perm = htole16(mode >> (3 * digit) & S_IRWXO);
		memcpy((char *)acl + digit_entry(size, digit), &entry, sizeof(entry));
	}
}
