// SPDX-License-Identifier: Apache-2.0
#include "tenantfs/channel.h"

#define FUSE_USE_VERSION FUSE_MAKE_VERSION(3, 18)
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "fusebpf.h"
#include "host/mounts.h"

/* As in mount(8), contexts mean nothing to a kernel without SELinux, which would refuse them. */
static const char *contexts_of(const struct options *options)
{
	char filesystems[8192];

	if (!options->security ||
	    (path_read("/proc/filesystems", filesystems, sizeof(filesystems)) > 0 &&
	     !strstr(filesystems, "\tselinuxfs\n")))
		return "";
	return options->security;
}

/* A container may have been given only the kernel's own device, and then gets no fast path. */
static int open_device(const char **type)
{
	int fd = strcmp(*type, MOUNTS_TYPE) ? open("/dev/" FUSEBPF_MODULE, O_RDWR | O_CLOEXEC) : -1;

	if (fd >= 0)
		return fd;
	*type = MOUNTS_TYPE;
	return open("/dev/fuse", O_RDWR | O_CLOEXEC);
}

static int mount_directly(const char *type, const char *source, const char *mountpoint,
			  const struct options *options, struct error *error)
{
	autoclose int fd = open_device(&type);
	autofree char *data = NULL;

	if (fd < 0)
		return error_errno(error, -errno, "/dev/fuse");
	if (asprintf(&data, "fd=%d,rootmode=%o,user_id=%u,group_id=%u,default_permissions%s%s", fd,
		     S_IFDIR, geteuid(), getegid(),
		     options->allow_other || !geteuid() ? ",allow_other" : "",
		     contexts_of(options)) < 0) {
		data = NULL;
		return error_errno(error, -ENOMEM, "cannot mount on %s", mountpoint);
	}
	if (mount(source, mountpoint, type, options->flags, data))
		return error_errno(error, -errno, "cannot mount on %s", mountpoint);
	return take_fd(&fd);
}

static char *fusermount_options(const char *source, const struct options *options)
{
	static const struct {
		unsigned long flag;
		const char *word;
	} flags[] = {
		{ MS_RDONLY, "ro" },	   { MS_NOEXEC, "noexec" },   { MS_SYNCHRONOUS, "sync" },
		{ MS_DIRSYNC, "dirsync" }, { MS_NOATIME, "noatime" },
	};
	autofree char *text = NULL;
	char name[256];
	int err = fuse_opt_add_opt(&text, "subtype=tenantfs,default_permissions");

	snprintf(name, sizeof(name), "fsname=%s", source);
	err = err ?: fuse_opt_add_opt_escaped(&text, name);
	for (size_t i = 0; !err && i < ARRAY_SIZE(flags); i++)
		if (options->flags & flags[i].flag)
			err = fuse_opt_add_opt(&text, flags[i].word);
	if (!err && options->allow_other)
		err = fuse_opt_add_opt(&text, "allow_other");
	if (!err && *contexts_of(options))
		err = fuse_opt_add_opt(&text, options->security + 1);
	return err ? NULL : take(&text);
}

/* fusermount3 reports a failure on standard error, which is captured for @error. */
static int mount_through_fusermount(const char *source, const char *mountpoint,
				    const struct options *options, struct error *error)
{
	autofree char *text = fusermount_options(source, options);
	autoclose int caught = memfd_create("fusermount3", MFD_CLOEXEC);
	autoclose int saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	char cause[512] = "";
	int fd;

	if (!text || caught < 0 || saved < 0)
		return error_errno(error, -errno, "cannot run fusermount3");
	dup2(caught, STDERR_FILENO);
	fd = fuse_open_channel(mountpoint, text);
	dup2(saved, STDERR_FILENO);
	if (fd >= 0)
		return fd;
	if (pread(caught, cause, sizeof(cause) - 1, 0) > 0)
		cause[strcspn(cause, "\n")] = 0;
	return error_set(error, -EPERM, "cannot mount on %s without root: %s", mountpoint, cause);
}

int channel_mount(const char *driver, const char *source, const char *mountpoint,
		  const struct options *options, struct error *error)
{
	/* The module's mounts show as MOUNTS_TYPE too. */
	const char *type =
		strcmp(driver, FUSEBPF_MODULE) ? MOUNTS_TYPE : FUSEBPF_MODULE ".tenantfs";
	int fd = mount_directly(type, source, mountpoint, options, error);

	if (fd == -EPERM && geteuid())
		return mount_through_fusermount(source, mountpoint, options, error);
	return fd;
}
