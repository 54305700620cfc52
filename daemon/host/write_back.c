// SPDX-License-Identifier: Apache-2.0
#include "host/write_back.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "host/mounts.h"

#define UNMOUNT_MS 8000
#define SYNCFS_SECONDS 1

static int call_on_root(const char *path, int (*call)(int fd))
{
	autoclose int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	/* A runtime may have unmounted it just now, and removed the mount point. */
	if (fd < 0 && errno == ENOENT)
		return 0;
	return fd < 0 || call(fd) ? -errno : 0;
}

static int statfs_only(int fd)
{
	struct statvfs st;

	return fstatvfs(fd, &st);
}

/* The STATFS queues behind the pages. */
static int await_pages(const char *path)
{
	return call_on_root(path, statfs_only);
}

/* In a child of queue_pages(). */
static bool heeds_syncfs;

/* After an earlier sync has run into its deadline, the kernel queues the pages and gives up. */
static int syncfs_briefly(int fd)
{
	alarm(SYNCFS_SECONDS);
	return syncfs(fd) && heeds_syncfs && errno != ETIMEDOUT ? -1 : 0;
}

static int queue_pages_at(const char *path)
{
	return call_on_root(path, syncfs_briefly);
}

/* Returns the child's id, or an error. */
static pid_t start_queuer(dev_t device, bool heeds_errors)
{
	pid_t child = fork();
	sigset_t none;

	if (child)
		return child < 0 ? -errno : child;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGALRM, SIG_DFL);
	heeds_syncfs = heeds_errors;
	_exit(-mounts_visit(device, queue_pages_at));
}

static int await_queuer(pid_t child)
{
	int status;

	if (child < 0)
		return child;
	if (waitpid(child, &status, 0) != child)
		return -errno;
	if (WIFEXITED(status))
		return -WEXITSTATUS(status);
	return WTERMSIG(status) == SIGALRM ? 0 : -EINTR;
}

/*
 * Only syncfs() makes the kernel send the dirty pages, and no signal ends that first step. With the
 * module it then waits for the daemon, which may be waiting for Ceph, and a fatal signal does
 * end that. So a child calls it for each mount, and is killed if it takes long. They cannot be
 * threads of one child: after the daemon has forked, starting a thread may deadlock.
 */
static int queue_pages(const dev_t *devices, size_t count, bool heeds_errors)
{
	autofree pid_t *children = calloc(count + 1, sizeof(*children));
	int err = 0;

	if (!children)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		children[i] = start_queuer(devices[i], heeds_errors);
	while (count--)
		err = await_queuer(children[count]) ?: err;
	return err;
}

static int await_pages_and_detach(const char *path)
{
	int err = await_pages(path);

	return mounts_detach(path) ?: err;
}

/* @visit is called even after an error. */
static int visit_all(const dev_t *devices, size_t count, int (*visit)(const char *path))
{
	int err = 0;

	while (count--)
		err = mounts_visit(devices[count], visit) ?: err;
	return err;
}

/*
 * What syncfs() gives is left out. It may be the error of an earlier sync whose changes have been
 * saved since, and a call that is cut short swallows any. The daemon knows what was lost.
 */
int write_back_mounts(const dev_t *devices, size_t count, struct error *error)
{
	int err = queue_pages(devices, count, false);

	err = visit_all(devices, count, await_pages) ?: err;
	return err ? error_errno(error, err, "cannot write back the pages of a mount") : 0;
}

/* The daemon forgets a refused page with its mount, so here an error of syncfs() counts. */
static int write_back_and_detach(const dev_t *devices, size_t count)
{
	int err = queue_pages(devices, count, true);

	return visit_all(devices, count, await_pages_and_detach) ?: err;
}

/*
 * In a child without descriptors. Waiting for a request cannot be interrupted, and a daemon that
 * waited for its own would never close the connection, which is what ends the wait.
 */
int write_back_and_unmount(const dev_t *devices, size_t count, struct error *error)
{
	struct pollfd ended = { .events = POLLIN };
	int ends[2], status = 0;
	pid_t child;

	if (!count)
		return 0;
	if (pipe2(ends, O_CLOEXEC))
		return error_errno(error, -errno, "cannot unmount");
	child = fork();
	if (!child) {
		for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
			dup2(ends[1], fd);
		closefrom(STDERR_FILENO + 1);
		_exit(-write_back_and_detach(devices, count));
	}
	status = child < 0 ? errno : ETIMEDOUT;
	close(ends[1]);
	ended.fd = ends[0];
	if (child > 0 && poll(&ended, 1, UNMOUNT_MS) == 1 && waitpid(child, &status, 0) == child)
		status = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	close(ends[0]);
	if (status)
		return error_errno(error, -status, "cannot write back and unmount every mount");
	return 0;
}
