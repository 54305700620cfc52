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
#include "host/cgroup.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/path.h"
#include "host/process.h"

/* A keeper that takes longer is replaced. */
#define ANSWER_SECONDS 15

static int duplicate_fds(struct message *message)
{
	int err = 0;

	for (size_t i = 0; i < message->fd_count; i++) {
		message->fds[i] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0);
		if (message->fds[i] < 0)
			err = -errno;
	}
	return err;
}

int programs_open(const char *path, struct programs *programs, struct error *error)
{
	const char *slash = strrchr(path, '/');
	char keeper[PATH_MAX + sizeof(KEEPER_PROGRAM)];

	*programs = (struct programs){ { -1, -1 } };
	if (*path != '/' || strlen(path) >= PATH_MAX)
		return error_errno(error, -EINVAL, "cannot run %.500s", path);
	programs->fds[PROGRAM_DAEMON] = open(path, O_PATH | O_CLOEXEC);
	if (programs->fds[PROGRAM_DAEMON] < 0)
		return error_errno(error, -errno, "cannot run %.500s", path);
	snprintf(keeper, sizeof(keeper), "%.*s/" KEEPER_PROGRAM, (int)(slash - path), path);
	programs->fds[PROGRAM_KEEPER] = open(keeper, O_PATH | O_CLOEXEC);
	if (programs->fds[PROGRAM_KEEPER] < 0 || access(keeper, X_OK))
		return error_errno(error, -errno, "cannot run %.500s", keeper);
	return 0;
}

void programs_close(struct programs *programs)
{
	for (size_t i = 0; i < PROGRAM_FDS; i++)
		cleanup_close(&programs->fds[i]);
}

/* Its own file, and not the one that has its path by now. */
static int programs_open_own(struct programs *programs)
{
	char keeper[PATH_MAX];
	int err = path_of_sibling(KEEPER_PROGRAM, keeper);

	*programs = (struct programs){ { -1, -1 } };
	if (err)
		return err;
	programs->fds[PROGRAM_DAEMON] = open("/proc/self/exe", O_PATH | O_CLOEXEC);
	if (programs->fds[PROGRAM_DAEMON] < 0)
		return -errno;
	programs->fds[PROGRAM_KEEPER] = open(keeper, O_PATH | O_CLOEXEC);
	return programs->fds[PROGRAM_KEEPER] < 0 ? -errno : 0;
}

/* The item owns its descriptors. Free it whatever the result. */
static int programs_to_item(const struct programs *programs, struct message *item)
{
	struct programs copy = *programs;
	const struct message borrowed = {
		KEEPER_KEEP, { ITEM_PROGRAMS }, 1, copy.fds, .fd_count = PROGRAM_FDS
	};

	return message_copy(&borrowed, item) ?: duplicate_fds(item);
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
	cleanup(programs_close) struct programs programs;
	cleanup(message_free) struct message item = { 0 };
	int err = programs_open_own(&programs) ?: programs_to_item(&programs, &item);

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
	return err ?: duplicate_fds(copy);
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

int keeper_hand_over(struct keeper_client *keeper, const struct programs *programs)
{
	cleanup(message_free) struct message item = { 0 };
	int err = programs ? programs_to_item(programs, &item) : 0;

	guard(&keeper->lock);
	if (!err)
		err = keeper->is_armed ? ensure_keeper(keeper) : -ESRCH;
	/* The list keeps the old programs: if a call fails, so does the keeper that had the new. */
	if (!err && programs)
		err = call(keeper, &item);
	err = err ?: tell(keeper, KEEPER_RENEW, "");
	/* Nothing is put in order first: a successor must cope with any moment as it is. */
	if (!err)
		_exit(EXIT_SUCCESS);
	return err;
}
