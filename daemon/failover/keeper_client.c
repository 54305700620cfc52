// SPDX-License-Identifier: Apache-2.0
#include "failover/keeper_client.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/path.h"
#include "host/cgroup.h"
#include "host/process.h"

/* A keeper that takes longer is replaced. */
#define ANSWER_SECONDS 15

static int open_programs(const char *const paths[PROGRAM_FDS], struct message *item,
			 struct error *error)
{
	const struct message empty = {
		KEEPER_KEEP, { ITEM_PROGRAMS }, 1, (int[]){ -1, -1 }, .fd_count = PROGRAM_FDS
	};

	if (message_copy(&empty, item))
		return error_errno(error, -ENOMEM, "cannot run %.500s", paths[PROGRAM_DAEMON]);
	for (size_t i = 0; i < PROGRAM_FDS; i++) {
		item->fds[i] = open(paths[i], O_PATH | O_CLOEXEC);
		if (item->fds[i] < 0 || (i == PROGRAM_KEEPER && access(paths[i], X_OK)))
			return error_errno(error, -errno, "cannot run %.500s", paths[i]);
	}
	return 0;
}

int keeper_open_programs(const char *path, struct message *programs, struct error *error)
{
	char keeper[PATH_MAX + sizeof(KEEPER_PROGRAM)];

	if (*path != '/' || strlen(path) >= PATH_MAX)
		return error_errno(error, -EINVAL, "cannot run %.500s", path);
	snprintf(keeper, sizeof(keeper), "%.*s/" KEEPER_PROGRAM, (int)(strrchr(path, '/') - path),
		 path);
	return open_programs((const char *[]){ path, keeper }, programs, error);
}

void keeper_init(struct keeper_client *keeper, const char *tenant, const char *cgroup,
		 const char *home)
{
	*keeper = (struct keeper_client){ tenant, cgroup, home, .lock = PTHREAD_MUTEX_INITIALIZER,
					  .peer = NO_PEER };
	TAILQ_INIT(&keeper->items);
	sched_getaffinity(0, sizeof(keeper->cpus), &keeper->cpus);
}

/* Under keeper.lock, as are the next few. */
static void note_keeper(struct keeper_client *keeper)
{
	const struct timeval timeout = { .tv_sec = ANSWER_SECONDS };

	setsockopt(keeper->peer.socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(keeper->peer.socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	process_set_keeper(keeper->peer.pid);
}

static void end_keeper(struct keeper_client *keeper)
{
	if (keeper->peer.pidfd >= 0)
		pidfd_send_signal(keeper->peer.pidfd, SIGKILL, NULL, 0);
	peer_reap(&keeper->peer);
	keeper->pid = 0;
}

/* After any failure the keeper is gone, so it never holds other items than the list has. */
static int call(struct keeper_client *keeper, const struct message *request)
{
	cleanup(message_free) struct message reply = { 0 };
	struct error error;
	int err;

	if (keeper->peer.socket < 0)
		return -ESRCH;
	err = message_call(keeper->peer.socket, request, &reply, &error);
	if (err) {
		log_warning("the keeper has failed: %s",
			    err == -EREMOTEIO ? error.text : strerror(-err));
		end_keeper(keeper);
	}
	return err;
}

static int tell(struct keeper_client *keeper, uint32_t kind, const char *text)
{
	return call(keeper, &(struct message){ kind, { text }, .field_count = 1 });
}

/* The root cgroup, since that of the first mount's caller may be limited, or be taken away. */
static int launch_keeper(struct keeper_client *keeper)
{
	const char *argv[] = { KEEPER_PROGRAM, keeper->tenant, keeper->cgroup, NULL };
	struct item *item = items_find(&keeper->items, ITEM_PROGRAMS);
	autoclose int self = pidfd_open(getpid(), 0);
	char pid[16];
	int err;

	if (self < 0)
		return -errno;
	assert(item);
	err = peer_launch(item->message.fds[PROGRAM_KEEPER], argv, self, &keeper->peer);
	if (err)
		return err;
	snprintf(pid, sizeof(pid), "%d", keeper->peer.pid);
	if (cgroup_root() && cgroup_write(cgroup_root(), "cgroup.procs", pid) && *keeper->home)
		cgroup_write(keeper->home, "cgroup.procs", pid);
	sched_setaffinity(keeper->peer.pid, sizeof(keeper->cpus), &keeper->cpus);
	note_keeper(keeper);
	TAILQ_FOREACH(item, &keeper->items, link)
		err = err ?: call(keeper, &item->message);
	if (!err && keeper->is_armed)
		err = tell(keeper, KEEPER_ARM, "");
	if (!err)
		keeper->pid = keeper->peer.pid;
	return err;
}

int keeper_start(struct keeper_client *keeper)
{
	cleanup(message_free) struct message item = { 0 };
	char path[PATH_MAX];
	/* Its own file, and not the one that has its path by now. */
	const char *paths[] = { "/proc/self/exe", path };
	struct error ignored;
	int err = path_of_sibling(KEEPER_PROGRAM, path) ?: open_programs(paths, &item, &ignored);

	guard(&keeper->lock);
	err = err ?: items_put(&keeper->items, &item, false);
	err = err ?: launch_keeper(keeper);
	keeper->is_open = !err;
	return err;
}

int keeper_inherit(struct keeper_client *keeper)
{
	guard(&keeper->lock);
	keeper->peer = (struct peer){ getppid(), pidfd_open(getppid(), 0), KEEPER_SOCKET_FD };
	if (fcntl(KEEPER_SOCKET_FD, F_SETFD, FD_CLOEXEC))
		return -errno;
	for (;;) {
		cleanup(message_free) struct message message = { 0 };
		int err = message_receive(KEEPER_SOCKET_FD, &message);

		if (!err && message.kind == KEEPER_END)
			break;
		err = err ?: items_put(&keeper->items, &message, false);
		if (err)
			return err;
	}
	/* The keeper has spoken since, so that pidfd is not of some other parent. */
	note_keeper(keeper);
	keeper->pid = keeper->peer.pid;
	keeper->is_open = keeper->is_armed = true;
	return 0;
}

void keeper_close(struct keeper_client *keeper)
{
	guard(&keeper->lock);
	keeper->is_open = false;
	end_keeper(keeper);
	items_clear(&keeper->items);
}

static int ensure_keeper(struct keeper_client *keeper)
{
	struct pollfd ended = { .fd = keeper->peer.pidfd, .events = POLLIN };
	int err;

	if (!keeper->is_open)
		return -ESRCH;
	if (ended.fd >= 0 && !poll(&ended, 1, 0))
		return 0;
	end_keeper(keeper);
	err = launch_keeper(keeper);
	if (!err)
		log_warning("the keeper has been replaced");
	return err;
}

void keeper_watch(struct keeper_client *keeper)
{
	if (pthread_mutex_trylock(&keeper->lock))
		return;
	ensure_keeper(keeper);
	pthread_mutex_unlock(&keeper->lock);
}

int keeper_put(struct keeper_client *keeper, const struct message *item)
{
	struct message copy;
	int err;

	guard(&keeper->lock);
	err = keeper->is_open ? message_copy(item, &copy) : -ESRCH;
	if (err)
		return err;
	copy.kind = KEEPER_KEEP;
	/* A keeper that fails here is replaced by one that gets the whole list. */
	call(keeper, &copy);
	return items_put(&keeper->items, &copy, true) ?: ensure_keeper(keeper);
}

void keeper_drop(struct keeper_client *keeper, const char *name)
{
	guard(&keeper->lock);
	if (!items_find(&keeper->items, name))
		return;
	tell(keeper, KEEPER_DROP, name);
	items_drop(&keeper->items, name);
}

int keeper_get(struct keeper_client *keeper, const char *name, struct message *copy)
{
	const struct item *item;
	int err;

	guard(&keeper->lock);
	item = items_find(&keeper->items, name);
	err = item ? message_copy(&item->message, copy) : -ENOENT;
	if (err)
		return err;
	for (size_t i = 0; i < copy->fd_count; i++) {
		copy->fds[i] = fcntl(copy->fds[i], F_DUPFD_CLOEXEC, 0);
		if (copy->fds[i] < 0)
			err = -errno;
	}
	return err;
}

int keeper_get_fd(struct keeper_client *keeper, const char *name)
{
	cleanup(message_free) struct message item = { 0 };
	int err = keeper_get(keeper, name, &item);

	if (err)
		return err;
	return item.fd_count ? take_fd(item.fds) : -EPROTO;
}

ssize_t keeper_list(struct keeper_client *keeper, const char *prefix, uint64_t **numbers)
{
	struct item *item;
	size_t count = 0;

	guard(&keeper->lock);
	TAILQ_FOREACH(item, &keeper->items, link) {
		uint64_t *number;

		if (!item_has_prefix(item, prefix))
			continue;
		number = array_push(numbers, &count);
		if (!number)
			return -ENOMEM;
		*number = strtoull(item->message.fields[0] + strlen(prefix), NULL, 10);
	}
	return (ssize_t)count;
}

void keeper_arm(struct keeper_client *keeper)
{
	guard(&keeper->lock);
	keeper->is_armed = true;
	tell(keeper, KEEPER_ARM, "");
}

int keeper_hand_over(struct keeper_client *keeper, const struct message *programs)
{
	int err;

	guard(&keeper->lock);
	err = keeper->is_armed ? ensure_keeper(keeper) : -ESRCH;
	/* The list keeps the old programs: if a call fails, so does the keeper that had the new. */
	if (!err && programs)
		err = call(keeper, programs);
	err = err ?: tell(keeper, KEEPER_RENEW, "");
	/* Nothing is put in order first: a successor must cope with any moment as it is. */
	if (!err)
		_exit(EXIT_SUCCESS);
	return err;
}
