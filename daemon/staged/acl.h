/* SPDX-License-Identifier: Apache-2.0 */
/* POSIX ACLs in the form of their xattrs. An access ACL and the mode say the same of three classes. */
#ifndef STAGED_ACL_H
#define STAGED_ACL_H

#include <sys/types.h>

/* The other calls need one that is. */
bool acl_is_valid(const void *acl, size_t size);
/* False if a mode says as much, and then it is not stored as an access ACL. */
bool acl_is_extended(size_t size);
/* The nine permission bits. */
mode_t acl_get_mode(const void *acl, size_t size);
void acl_set_mode(void *acl, size_t size, mode_t mode);

#endif
