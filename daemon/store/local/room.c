// SPDX-License-Identifier: Apache-2.0
#include "store/local/room.h"

#include <linux/magic.h>
#include <sys/param.h>
#include <sys/quota.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "store/local/local.h"

/* Others write to the filesystem too. So this much must stay free, and this share of the rest. */
#define FREE_BYTES (256ULL << 20)
#define FREE_INODES 8192
#define SHARE_DIVISOR 4
#define MAX_FILE_SIZE (1ULL << 40)

bool local_has_owner_quotas(struct store_obj *root)
{
	struct dqinfo info;

	return !syscall(SYS_quotactl_fd, local_fd(root), QCMD(Q_GETINFO, USRQUOTA), 0, &info) ||
	       !syscall(SYS_quotactl_fd, local_fd(root), QCMD(Q_GETINFO, GRPQUOTA), 0, &info);
}

/* Others, such as Btrfs, count links differently or can refuse a write with space to spare. */
static bool is_foreseeable(const struct statfs *st)
{
	return st->f_type == EXT4_SUPER_MAGIC || st->f_type == XFS_SUPER_MAGIC ||
	       st->f_type == TMPFS_MAGIC;
}

static uint64_t share_of(uint64_t total, uint64_t available, uint64_t kept)
{
	return total ? (available - MIN(available, kept)) / SHARE_DIVISOR : UINT64_MAX;
}

struct store_room local_get_room(struct store_obj *root)
{
	struct store_room room = { .file_size = MAX_FILE_SIZE };
	struct statfs st;
	struct attr attr;

	/* ext4 has birth times where it has nanoseconds, and room in its inodes for a number. */
	if (fstatfs(local_fd(root), &st) || (st.f_flags & ST_RDONLY) || !is_foreseeable(&st) ||
	    local_has_owner_quotas(root) || store_stat(root, &attr) || !attr.btime.tv_sec)
		return (struct store_room){ 0 };
	room.block_size = st.f_bsize;
	room.bytes = share_of(st.f_blocks, st.f_bavail * st.f_bsize, FREE_BYTES);
	room.inodes = share_of(st.f_files, st.f_ffree, FREE_INODES);
	return room;
}
