// SPDX-License-Identifier: Apache-2.0
/* Mounting with whichever FUSE has the hook. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "state.h"

/* The kernel reads one page of options. */
#define OPTIONS_SIZE 4096

const char *fusebpf_get_driver(const struct fusebpf *fb)
{
	return fb && fb->hook.is_in_module ? FUSEBPF_MODULE : "fuse";
}

int fusebpf_mount(const struct fusebpf *fb, const char *name, const char *mountpoint,
		  unsigned long flags, const char *options)
{
	char device[sizeof("/dev/" FUSEBPF_MODULE)], type[NAME_MAX], data[OPTIONS_SIZE];
	int fd, err = -E2BIG;

	snprintf(device, sizeof(device), "/dev/%s", fusebpf_get_driver(fb));
	fd = open(device, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (snprintf(type, sizeof(type), "%s.%s", fusebpf_get_driver(fb), name) < NAME_MAX &&
	    snprintf(data, sizeof(data),
		     "fd=%d,rootmode=%o,user_id=%u,group_id=%u,default_permissions,%s", fd, S_IFDIR,
		     geteuid(), getegid(), options ?: "") < OPTIONS_SIZE)
		err = mount(name, mountpoint, type, flags, data) ? -errno : 0;
	if (err)
		close(fd);
	return err ?: fd;
}
