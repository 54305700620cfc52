// SPDX-License-Identifier: Apache-2.0
#include "tree/caller.h"

#include <linux/capability.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/syscall.h>

#include "host/task.h"

/* The request may be read before its caller has gone to sleep. */
#define SLEEP_POLLS 1000
#define SLEEP_POLL_US 100

/*
 * With other ids, the thread is acting for somebody else, as under overlayfs, or its number is of
 * another pid namespace.
 */
static struct task_rights rights_of(const struct tree_caller *caller, gid_t group)
{
	struct task_rights rights;

	if (task_read_rights(caller->pid, group, &rights) || rights.fsuid != caller->uid ||
	    rights.fsgid != caller->gid)
		return (struct task_rights){ 0 };
	return rights;
}

static bool has_capability(struct task_rights rights, int capability)
{
	return rights.capabilities & (1ULL << capability);
}

bool caller_is_capable(const struct tree_caller *caller, int capability)
{
	return has_capability(rights_of(caller, caller->gid), capability) &&
	       task_is_in_initial_namespace(caller->pid);
}

bool caller_may_chmod(const struct tree_caller *caller, const struct attr *attr)
{
	if (caller->uid == attr->uid)
		return true;
	return has_capability(rights_of(caller, attr->gid), CAP_FOWNER) &&
	       task_maps_id(caller->pid, ID_USER, attr->uid);
}

bool caller_may_setgid(const struct tree_caller *caller, const struct attr *attr)
{
	struct task_rights rights;

	if (caller->gid == attr->gid)
		return true;
	rights = rights_of(caller, attr->gid);
	if (rights.has_group)
		return true;
	return has_capability(rights, CAP_FSETID) &&
	       task_maps_id(caller->pid, ID_USER, attr->uid) &&
	       task_maps_id(caller->pid, ID_GROUP, attr->gid);
}

bool caller_is_in_chown(const struct tree_caller *caller)
{
	long call = task_sleeping_call(caller->pid);

	for (int polls = 0; call == -EAGAIN && polls < SLEEP_POLLS; polls++) {
		usleep(SLEEP_POLL_US);
		call = task_sleeping_call(caller->pid);
	}
#ifdef SYS_chown
	if (call == SYS_chown || call == SYS_lchown)
		return true;
#endif
	return call == SYS_fchown || call == SYS_fchownat;
}

static bool is_trusted(const char *name)
{
	return !strncmp(name, XATTR_TRUSTED_PREFIX, XATTR_TRUSTED_PREFIX_LEN);
}

static bool show_untrusted(const char *name, char shown[XATTR_NAME_MAX + 1])
{
	return !is_trusted(name) && memccpy(shown, name, 0, XATTR_NAME_MAX + 1);
}

size_t caller_filter_xattrs(const struct tree_caller *caller, char *names, size_t length)
{
	size_t at = 0;

	while (at < length && !is_trusted(names + at))
		at += strlen(names + at) + 1;
	if (at == length || caller_is_capable(caller, CAP_SYS_ADMIN))
		return length;
	return tree_decode_xattr_names(names, (ssize_t)length, show_untrusted);
}
