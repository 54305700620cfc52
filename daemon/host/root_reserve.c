// SPDX-License-Identifier: Apache-2.0
#include "host/root_reserve.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/deadline.h"
#include "host/idmap.h"
#include "host/rundir.h"

/*
 * A thread that has seen a disk this far from full trusts that for so long, and for so many bytes.
 * Those bytes are all that it can take of the reserve, if the disk fills up within that time.
 */
#define AMPLE_BYTES (1ULL << 30)
#define TRUST_NS 1000000
#define TRUST_BYTES (256 << 10)

static bool can_leave_root;
static thread_local bool is_allowed;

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

void root_reserve_allow(bool allows)
{
	is_allowed = allows;
}

bool root_reserve_is_near(int fd, uint64_t dev, size_t size)
{
	static thread_local struct sample {
		uint64_t dev, until_ns, bytes_left;
		bool is_ample;
	} last;
	struct statfs st;
	uint64_t now;

	if (is_allowed)
		return false;
	/* A filesystem without a device may have to ask a server for its space. */
	if (!can_leave_root || !major(dev) || size > TRUST_BYTES)
		return true;
	now = monotonic_ns();
	if (dev != last.dev || now > last.until_ns || size > last.bytes_left) {
		last = (struct sample){ dev, now + TRUST_NS, TRUST_BYTES, false };
		last.is_ample = !fstatfs(fd, &st) && st.f_bavail * st.f_frsize >= AMPLE_BYTES;
	}
	last.bytes_left -= size;
	return !last.is_ample;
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
