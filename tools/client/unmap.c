// SPDX-License-Identifier: Apache-2.0
#include "client/unmap.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "host/mounts.h"
#include "host/rundir.h"

static int reopen_on(int mount_fd, int fd)
{
	autofree struct file_handle *handle = malloc(sizeof(*handle) + MAX_HANDLE_SZ);
	autoclose int plain = -1;
	int mount_id;

	if (!handle)
		return -ENOMEM;
	handle->handle_bytes = MAX_HANDLE_SZ;
	if (name_to_handle_at(fd, "", handle, &mount_id, AT_EMPTY_PATH))
		return -errno;
	plain = open_by_handle_at(mount_fd, handle, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return plain < 0 || dup3(plain, fd, O_CLOEXEC) < 0 ? -errno : 0;
}

int unmap_dir(struct unmap *unmap, int fd)
{
	struct statx stx;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &stx))
		return -errno;
	if (stx.stx_mnt_id != unmap->mount_id && rundir_is_privileged()) {
		unmap_free(unmap);
		*unmap = (struct unmap){ stx.stx_mnt_id, mounts_open_unmapped(stx.stx_mnt_id) };
	}
	return unmap->plain_fd < 0 ? 0 : reopen_on(unmap->plain_fd, fd);
}

void unmap_free(struct unmap *unmap)
{
	cleanup_close(&unmap->plain_fd);
}
