// SPDX-License-Identifier: Apache-2.0
#include "tree/caller.h"

#include <linux/capability.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/syscall.h>

#include "host/task.h"
#include "host/task_mounts.h"

/* The request may be read before its caller has gone to sleep. */
#define SLEEP_POLLS 1000
#define SLEEP_POLL_US 100
/* A caller that has used up its cgroup's CPU time takes longer, and must not lose its rights. */
#define WAIT_POLLS 20000

/* A connection that allows id-mapped mounts has them only in requests that create something. */
static bool has_ids(const struct tree_caller *caller)
{
	return caller->uid != IDMAP_NONE;
}

/*
 * The number may be of another pid namespace, and here belong to a stranger, who is then not
 * waiting for a reply. A thread that the daemon may not trace gets no capabilities in any case.
 */
static bool is_waiting(const struct tree_caller *caller)
{
	int waits = task_waits_for_fuse(caller->pid);

	for (int polls = 0; waits == -EAGAIN && polls < WAIT_POLLS; polls++) {
		usleep(SLEEP_POLL_US);
		waits = task_waits_for_fuse(caller->pid);
	}
	return waits > 0 || waits == -EACCES;
}

/* Whether the rights that /proc has under the caller's number are those behind its request. */
static bool are_callers(const struct tree_caller *caller, const struct task_rights *rights)
{
	/*
	 * With other ids, the thread is acting for somebody else, as under overlayfs, or its number
	 * is of another pid namespace.
	 */
	if (has_ids(caller))
		return rights->fsuid == caller->uid && rights->fsgid == caller->gid;
	/* The kernel's file servers act for their clients, which /proc does not show. */
	return !rights->is_kernel_thread && is_waiting(caller);
}

static struct task_rights rights_of(const struct tree_caller *caller, gid_t group)
{
	struct task_rights rights;

	if (task_read_rights(caller->pid, group, &rights) || !are_callers(caller, &rights))
		return (struct task_rights){ .fsuid = IDMAP_NONE, .fsgid = IDMAP_NONE };
	return rights;
}

static bool has_capability(struct task_rights rights, int capability)
{
	return rights.capabilities & (1ULL << capability);
}

bool caller_is_capable(const struct tree_caller *caller, int capability)
{
	return task_is_in_initial_namespace(caller->pid) &&
	       has_capability(rights_of(caller, IDMAP_NONE), capability);
}

typedef bool right_t(const struct tree_caller *caller, struct owners owners);

/*
 * No request says through which mount it came, and so which id map applies to the object's owners.
 * The caller therefore has a right if any of the mounts that it could have used would give it.
 */
static bool has_right(const struct tree_caller *caller, const struct attr *attr, right_t *right)
{
	const struct owners unmapped = { attr->uid, attr->gid };
	autofree struct owners *mapped = NULL;
	size_t count = has_ids(caller) ? 0 : task_mounts_map_owners(caller->pid, unmapped, &mapped);

	if (!count)
		return right(caller, unmapped);
	for (size_t i = 0; i < count; i++)
		if (right(caller, mapped[i]))
			return true;
	return false;
}

static bool may_chmod(const struct tree_caller *caller, struct owners owners)
{
	struct task_rights rights;

	if (owners.uid == IDMAP_NONE)
		return false;
	if (caller->uid == owners.uid)
		return true;
	rights = rights_of(caller, IDMAP_NONE);
	if (rights.fsuid == owners.uid)
		return true;
	return has_capability(rights, CAP_FOWNER) && task_maps_id(caller->pid, ID_USER, owners.uid);
}

bool caller_may_chmod(const struct tree_caller *caller, const struct attr *attr)
{
	return has_right(caller, attr, may_chmod);
}

/* Without CAP_CHOWN it is the owner. With it, the kernel has found the owners in its namespace. */
bool caller_may_only_chown(const struct tree_caller *caller, const struct attr *attr)
{
	struct task_rights rights = rights_of(caller, IDMAP_NONE);

	return has_capability(rights, CAP_CHOWN) && !has_capability(rights, CAP_FOWNER) &&
	       !caller_may_chmod(caller, attr);
}

static bool may_setgid(const struct tree_caller *caller, struct owners owners)
{
	struct task_rights rights;

	if (owners.gid == IDMAP_NONE)
		return false;
	if (caller->gid == owners.gid)
		return true;
	rights = rights_of(caller, owners.gid);
	if (rights.fsgid == owners.gid || rights.has_group)
		return true;
	return has_capability(rights, CAP_FSETID) &&
	       task_maps_id(caller->pid, ID_USER, owners.uid) &&
	       task_maps_id(caller->pid, ID_GROUP, owners.gid);
}

bool caller_may_setgid(const struct tree_caller *caller, const struct attr *attr)
{
	return has_right(caller, attr, may_setgid);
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
