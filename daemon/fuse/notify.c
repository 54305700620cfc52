// SPDX-License-Identifier: Apache-2.0
#include "fuse/notify.h"

#include <errno.h>
#include <linux/fuse.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/task.h"

/* Newer than some systems' headers. What is mounted on such a name stays. */
#define EXPIRE_ONLY 1
#define POLL_US 100

/* Through the child's only descriptor. The kernel refuses it if it has nothing to forget. */
static ssize_t send_notification(int code, const void *head, size_t head_size, const char *name)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	struct fuse_out_header header = { sizeof(header) + head_size + name_size, code, 0 };
	const struct iovec parts[] = { { &header, sizeof(header) },
				       { (void *)head, head_size },
				       { (void *)name, name_size } };

	return writev(STDIN_FILENO, parts, name ? 3 : 2);
}

/* Drop the node's attributes and its pages in the range. With the @size 0 that has no end. */
static void drop_range(uint64_t node, uint64_t offset, uint64_t size)
{
	const struct fuse_notify_inval_inode_out inode = { node, (int64_t)offset, (int64_t)size };

	send_notification(FUSE_NOTIFY_INVAL_INODE, &inode, sizeof(inode), NULL);
}

static void expire_name(uint64_t dir, const char *name)
{
	const struct {
		uint64_t parent;
		uint32_t length, flags;
	} entry = { dir, strlen(name), EXPIRE_ONLY };

	send_notification(FUSE_NOTIFY_INVAL_ENTRY, &entry, sizeof(entry), name);
}

/* A sanitizer does not know of _Fork(), and its _exit() would blame the child for the threads. */
[[noreturn]] static void end_child(void)
{
	for (;;)
		syscall(SYS_exit_group, EXIT_SUCCESS);
}

/* As fork(). The child has only the connection, and the parent has waited for it. */
static pid_t fork_notifier(int fd)
{
	pid_t child = _Fork();

	if (child > 0)
		waitpid(child, NULL, 0);
	if (!child) {
		dup2(fd, STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
	}
	return child;
}

void notify_expire(int fd, const uint64_t nodes[2], const char *names)
{
	/* The arguments may be in memory that the child shares, and be used again meanwhile. */
	const uint64_t ids[] = { nodes[0], nodes[1] };
	const char *second = names + strlen(names) + 1;
	char copy[2 * (NAME_MAX + 1)], *name = copy;

	memcpy(copy, names, second + strlen(second) + 1 - names);
	if (fork_notifier(fd))
		return;
	if (_Fork() > 0)
		end_child();
	for (size_t i = 0; i < 2 && ids[i]; i++, name += strlen(name) + 1) {
		if (*name)
			expire_name(ids[i], name);
		drop_range(ids[i], 0, 0);
	}
	end_child();
}

void notify_drop_pages(int fd, const uint64_t *nodes, size_t count)
{
	if (!count || fork_notifier(fd))
		return;
	while (count--)
		drop_range(*nodes++, 0, 0);
	end_child();
}

static bool is_making_progress(pid_t sender)
{
	long call = task_sleeping_call(sender);

	return call == -EAGAIN || (call >= 0 && call != SYS_writev);
}

/*
 * The kernel drops the pages in order. A writer keeps its last one locked until the reply, but only
 * if that is not up to date, and then nobody reads it. Nothing in the request says so. Hence this
 * waits until the notification has either ended or gone to sleep.
 */
void notify_drop_refused(int fd, uint64_t node, uint64_t offset, uint64_t size)
{
	pid_t sender;

	if (fork_notifier(fd))
		return;
	sender = _Fork();
	if (!sender)
		drop_range(node, offset, size);
	while (sender > 0 && !waitpid(sender, NULL, WNOHANG) && is_making_progress(sender))
		usleep(POLL_US);
	end_child();
}
