// SPDX-License-Identifier: Apache-2.0
#include "tree/change.h"

#include <linux/capability.h>
#include <linux/xattr.h>

#include "tree/caller.h"

/* On a file that its group cannot execute, setgid depends on the caller's groups. */
static mode_t strip_noexec_setgid(const struct tree_caller *caller, const struct attr *old,
				  mode_t mode)
{
	if ((mode & (S_ISGID | S_IXGRP)) == S_ISGID && !caller_may_setgid(caller, old))
		return mode & ~S_ISGID;
	return mode;
}

mode_t change_strip_mode(const struct tree_caller *caller, const struct attr *old, mode_t mode)
{
	mode_t bits = mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID;

	return strip_noexec_setgid(caller, old, mode & ~bits);
}

bool change_may_strip(const struct attr *attr, unsigned int what)
{
	return !what || (what & (CHANGE_SIZE | CHANGE_UID | CHANGE_GID)) ||
	       ((what & CHANGE_MODE) && (attr->mode & S_ISGID));
}

/*
 * The kernel sends an empty request, with no flag, both for chown(-1, -1) and before a write that
 * takes privileges away. It has not checked that the caller of chown() may change the mode. To
 * mistake one for the other leaves no bits on a file that an unprivileged caller has written.
 */
static int strip_for_empty_request(const struct tree_caller *caller, bool may_be_writing,
				   const struct attr *old, mode_t *mode)
{
	mode_t stripped = change_strip_mode(caller, old, old->mode);

	if (stripped == old->mode)
		return 0;
	if (may_be_writing && !caller_is_in_chown(caller)) {
		if (!caller_is_capable(caller, CAP_FSETID))
			*mode = stripped;
		return 0;
	}
	*mode = stripped;
	return caller_may_chmod(caller, old) ? 0 : -EPERM;
}

int change_strip_setid(const struct tree_caller *caller, bool may_be_writing,
		       const struct attr *old, struct attr *attr, unsigned int *what)
{
	mode_t mode = *what & CHANGE_MODE ? attr->mode : old->mode;
	/* Without tree.strips_setid the kernel sets no flag, and takes the other bits itself. */
	bool kernel_strips =
		(*what & (CHANGE_SIZE | CHANGE_UID | CHANGE_GID)) || (old->mode ^ mode) == S_ISUID;
	int err = 0;

	if (S_ISDIR(old->mode))
		return 0;
	if (!*what)
		err = strip_for_empty_request(caller, may_be_writing, old, &mode);
	else if (caller->kills_setid)
		mode = change_strip_mode(caller, old, mode);
	else if (kernel_strips)
		mode = strip_noexec_setgid(caller, old, mode);
	if (err || (mode == old->mode && !(*what & CHANGE_MODE)))
		return err;
	/* To take the bits is to change the mode, which CAP_CHOWN alone does not allow. */
	if ((*what & (CHANGE_UID | CHANGE_GID)) && mode != old->mode &&
	    caller_may_only_chown(caller, old))
		return -EPERM;
	attr->mode = mode;
	*what |= CHANGE_MODE;
	return 0;
}

unsigned int change_add_times(const struct attr *old, struct attr *attr, unsigned int what)
{
	if ((what & CHANGE_SIZE) && !(what & CHANGE_MTIME)) {
		attr->mtime.tv_nsec = UTIME_NOW;
		return what | CHANGE_MTIME;
	}
	if (what)
		return what;
	/* Even then, the ctime moves. */
	attr->uid = old->uid;
	attr->mode = old->mode;
	return S_ISLNK(old->mode) ? CHANGE_UID : CHANGE_MODE;
}

bool change_is_privileged(struct store_obj *obj)
{
	struct attr attr;

	return store_stat(obj, &attr) || (attr.mode & (S_ISUID | S_ISGID)) ||
	       store_getxattr(obj, XATTR_NAME_CAPS, NULL, 0) >= 0;
}

ssize_t change_write_quietly(struct store_file *file, const void *buffer, size_t size,
			     uint64_t offset)
{
	int err = store_write_quietly(file, buffer, size, offset);

	return err ? err : (ssize_t)size;
}
