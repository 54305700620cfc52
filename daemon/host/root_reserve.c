// SPDX-License-Identifier: Apache-2.0
#include "host/root_reserve.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "host/idmap.h"
#include "host/rundir.h"

static bool can_leave_root;

int root_reserve_give_up(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	can_leave_root =
		rundir_is_privileged() && (prctl(PR_GET_SECUREBITS) & SECBIT_NO_SETUID_FIXUP);
	if (syscall(SYS_capget, &header, sets))
		return -errno;
	sets[CAP_TO_INDEX(CAP_SYS_RESOURCE)].effective &= ~CAP_TO_MASK(CAP_SYS_RESOURCE);
	return syscall(SYS_capset, &header, sets) ? -errno : 0;
}

bool root_reserve_is_ext4(int fd)
{
	struct statfs st;

	return !fstatfs(fd, &st) && st.f_type == EXT4_SUPER_MAGIC;
}

bool root_reserve_leave_root(void)
{
	if (can_leave_root)
		setfsuid(IDMAP_NOBODY);
	return can_leave_root;
}

void root_reserve_return_to_root(const bool *has_left)
{
	if (*has_left)
		setfsuid(0);
}
