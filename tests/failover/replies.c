// SPDX-License-Identifier: Apache-2.0
/*
 * Preloaded beside crash/faults.c, this makes a step of each reply to the kernel. So the daemon can
 * also die when a change is made and its caller does not know. Traces show a reply as "fdatasync".
 */
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

/* The module's device has no fixed number. The daemon writes to no other of this kind. */
#define MISC_MAJOR 10

ssize_t writev(int fd, const struct iovec *parts, int count)
{
	struct stat status;

	if (!fstat(fd, &status) && S_ISCHR(status.st_mode) && major(status.st_rdev) == MISC_MAJOR)
		fdatasync(-1); /* NOLINT(*StdCLibraryFunctions): it is only to be counted. */
	return ((typeof(&writev))dlsym(RTLD_NEXT, "writev"))(fd, parts, count);
}
