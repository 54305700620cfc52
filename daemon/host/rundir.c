// SPDX-License-Identifier: Apache-2.0
#include "host/rundir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "host/task.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define MAX_NAME 64
#define NEW_SOCKET RUNDIR_SOCKET ".new"

bool rundir_is_privileged(void)
{
	struct stat st;

	return !geteuid() && (stat("/proc/self/ns/user", &st) || st.st_ino == USER_NS_INIT_INO);
}

/* No dots: bpffs refuses them in the name of the tenant's directory. */
int rundir_check_name(const char *tenant, struct error *error)
{
	if (strspn(tenant, ALPHANUMERIC) && !tenant[strspn(tenant, ALPHANUMERIC "_-")] &&
	    strlen(tenant) <= MAX_NAME)
		return 0;
	return error_set(
		error, -EINVAL,
		"bad tenant name '%.200s': use up to %d letters, digits, '_' and '-', starting with a letter or digit",
		tenant, MAX_NAME);
}

int rundir_path(const char *tenant, char path[PATH_MAX], struct error *error)
{
	const char *base = rundir_is_privileged() ? "/run" : getenv("XDG_RUNTIME_DIR");

	if (!base || *base != '/')
		return error_set(
			error, -EPERM,
			"without root, XDG_RUNTIME_DIR must name a directory for the tenant's state");
	if (snprintf(path, PATH_MAX, "%s/tenantfs/%s", base, tenant ?: "") >= PATH_MAX)
		return error_errno(error, -ENAMETOOLONG, "XDG_RUNTIME_DIR");
	return 0;
}

/* Through the directory's descriptor, since its path may not fit in an address. */
static struct sockaddr_un address_in(int dir_fd, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir_fd, name);
	return address;
}

int rundir_connect(const char *tenant, struct error *error)
{
	/* A frozen daemon's queue of callers fills up, and then connecting would wait too. */
	autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	autoclose int dir_fd = -1;
	struct sockaddr_un address;
	char path[PATH_MAX];
	int err;

	if (fd < 0)
		return error_errno(error, -errno, "socket");
	err = rundir_path(tenant, path, error);
	if (err)
		return err;
	dir_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	address = address_in(dir_fd, RUNDIR_SOCKET);
	if (dir_fd >= 0 && !connect(fd, (struct sockaddr *)&address, sizeof(address)) &&
	    !fcntl(fd, F_SETFL, 0))
		return take_fd(&fd);
	if (errno == EAGAIN)
		return error_set(error, -ETIMEDOUT, "the daemon of tenant '%s' does not answer",
				 tenant);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return error_set(error, errno == ENOENT ? -ESRCH : -EOWNERDEAD,
				 "tenant '%s' is not running", tenant);
	return error_errno(error, -errno, "%s/" RUNDIR_SOCKET, path);
}

int rundir_listen(int dir_fd)
{
	autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = address_in(dir_fd, NEW_SOCKET);

	if (fd < 0)
		return -errno;
	/* Named last, so that a socket which refuses callers is always a dead daemon's. */
	unlinkat(dir_fd, NEW_SOCKET, 0);
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    fchmodat(dir_fd, NEW_SOCKET, 0600, 0) || listen(fd, SOMAXCONN) ||
	    renameat(dir_fd, NEW_SOCKET, dir_fd, RUNDIR_SOCKET))
		return -errno;
	return take_fd(&fd);
}

/* A file that a killed daemon had yet to rename. */
static int is_draft(const struct dirent *entry)
{
	return !fnmatch("*.new", entry->d_name, 0);
}

void rundir_remove(int dir_fd, const char *path)
{
	autofree struct dirent **drafts = NULL;
	int count = scandirat(dir_fd, ".", &drafts, is_draft, NULL);

	for (int i = 0; i < count; i++) {
		unlinkat(dir_fd, drafts[i]->d_name, 0);
		free(drafts[i]);
	}
	unlinkat(dir_fd, RUNDIR_SOCKET, 0);
	rmdir(path);
}

int rundir_peer_pidfd(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int fd;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return -errno;
	fd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
	return fd < 0 ? -errno : fd;
}

int rundir_wait_exit(int pidfd, int seconds)
{
	struct pollfd ended = { .fd = pidfd, .events = POLLIN };

	if (pidfd < 0)
		return pidfd;
	return poll(&ended, 1, seconds * 1000) == 1 ? 0 : -ETIMEDOUT;
}
