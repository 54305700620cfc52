// SPDX-License-Identifier: Apache-2.0
#include "failover/custody.h"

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

	for (size_t i = 0; i < message->fd_count; i++)
		if ((message->fds[i] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0)) < 0)
			err = -errno;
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
	int err = message_copy(
		&(struct message){
			KEEPER_KEEP, { ITEM_PROGRAMS }, 1, copy.fds, .fd_count = PROGRAM_FDS },
		item);

	return err ?: duplicate_fds(item);
}

void custody_init(struct custody *custody, const char *tenant, const char *cgroup, const char *home)
{
	*custody = (struct custody){ tenant, cgroup, home, .lock = PTHREAD_MUTEX_INITIALIZER,
				     .keeper = NO_PEER };
	TAILQ_INIT(&custody->items);
	sched_getaffinity(0, sizeof(custody->cpus), &custody->cpus);
}

/* Under custody.lock, as are the next few. */
static void note_keeper(struct custody *custody)
{
	const struct timeval patience = { .tv_sec = ANSWER_SECONDS };

	setsockopt(custody->keeper.socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(custody->keeper.socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	process_set_keeper(custody->keeper.pid);
}

static void end_keeper(struct custody *custody)
{
	if (custody->keeper.pidfd >= 0)
		pidfd_send_signal(custody->keeper.pidfd, SIGKILL, NULL, 0);
	peer_reap(&custody->keeper);
	custody->keeper_pid = 0;
}

/* After any failure the keeper is gone, so it never holds other items than the list has. */
static int call(struct custody *custody, const struct message *request)
{
	cleanup(message_free) struct message reply = { 0 };
	struct error error;
	int err;

	if (custody->keeper.socket < 0)
		return -ESRCH;
	err = message_call(custody->keeper.socket, request, &reply, &error);
	if (err) {
		log_warning("the keeper has failed: %s",
			    err == -EREMOTEIO ? error.text : strerror(-err));
		end_keeper(custody);
	}
	return err;
}

static int tell(struct custody *custody, uint32_t kind, const char *text)
{
	return call(custody, &(struct message){ kind, { text }, .field_count = 1 });
}

/* The root cgroup, since that of the first mount's caller may be limited, or be taken away. */
static int launch_keeper(struct custody *custody)
{
	const char *argv[] = { KEEPER_PROGRAM, custody->tenant, custody->cgroup, NULL };
	struct item *item = items_find(&custody->items, ITEM_PROGRAMS);
	autoclose int self = pidfd_open(getpid(), 0);
	char pid[16];
	int err;

	if (self < 0)
		return -errno;
	if (!item || item->message.fd_count != PROGRAM_FDS)
		return -EPROTO;
	err = peer_launch(item->message.fds[PROGRAM_KEEPER], argv, self, &custody->keeper);
	if (err)
		return err;
	snprintf(pid, sizeof(pid), "%d", custody->keeper.pid);
	if (cgroup_root() && cgroup_write(cgroup_root(), "cgroup.procs", pid) && *custody->home)
		cgroup_write(custody->home, "cgroup.procs", pid);
	sched_setaffinity(custody->keeper.pid, sizeof(custody->cpus), &custody->cpus);
	note_keeper(custody);
	TAILQ_FOREACH(item, &custody->items, link)
		err = err ?: call(custody, &item->message);
	if (!err && custody->is_steady)
		err = tell(custody, KEEPER_STEADY, "");
	if (!err)
		custody->keeper_pid = custody->keeper.pid;
	return err;
}

int custody_start(struct custody *custody)
{
	cleanup(programs_close) struct programs programs;
	cleanup(message_free) struct message item = { 0 };
	int err = programs_open_own(&programs) ?: programs_to_item(&programs, &item);

	guard(&custody->lock);
	err = err ?: items_put(&custody->items, &item, false) ?: launch_keeper(custody);
	custody->is_open = !err;
	return err;
}

int custody_inherit(struct custody *custody)
{
	guard(&custody->lock);
	custody->keeper = (struct peer){ getppid(), pidfd_open(getppid(), 0), KEEPER_SOCKET_FD };
	if (fcntl(KEEPER_SOCKET_FD, F_SETFD, FD_CLOEXEC))
		return -errno;
	for (;;) {
		cleanup(message_free) struct message message = { 0 };
		int err = message_receive(KEEPER_SOCKET_FD, &message);

		if (!err && message.kind == KEEPER_END)
			break;
		err = err ?: items_put(&custody->items, &message, false);
		if (err)
			return err;
	}
	/* The keeper has spoken since, so that pidfd is not of some other parent. */
	note_keeper(custody);
	custody->keeper_pid = custody->keeper.pid;
	custody->is_open = custody->is_steady = true;
	return 0;
}

void custody_close(struct custody *custody)
{
	guard(&custody->lock);
	custody->is_open = false;
	end_keeper(custody);
	items_clear(&custody->items);
}

static int ensure_keeper(struct custody *custody)
{
	struct pollfd ended = { .fd = custody->keeper.pidfd, .events = POLLIN };
	int err;

	if (!custody->is_open || (ended.fd >= 0 && !poll(&ended, 1, 0)))
		return custody->is_open ? 0 : -ESRCH;
	end_keeper(custody);
	err = launch_keeper(custody);
	if (!err)
		log_warning("the keeper has been replaced");
	return err;
}

void custody_watch(struct custody *custody)
{
	if (pthread_mutex_trylock(&custody->lock))
		return;
	ensure_keeper(custody);
	pthread_mutex_unlock(&custody->lock);
}

int custody_keep(struct custody *custody, const struct message *item)
{
	struct message copy;
	int err;

	guard(&custody->lock);
	err = custody->is_open ? message_copy(item, &copy) : -ESRCH;
	if (err)
		return err;
	copy.kind = KEEPER_KEEP;
	call(custody, &copy);
	return items_put(&custody->items, &copy, true) ?: ensure_keeper(custody);
}

void custody_drop(struct custody *custody, const char *name)
{
	guard(&custody->lock);
	if (!items_find(&custody->items, name))
		return;
	tell(custody, KEEPER_DROP, name);
	items_drop(&custody->items, name);
}

int custody_get(struct custody *custody, const char *name, struct message *copy)
{
	const struct item *item;
	int err;

	guard(&custody->lock);
	item = items_find(&custody->items, name);
	err = item ? message_copy(&item->message, copy) : -ENOENT;
	return err ?: duplicate_fds(copy);
}

ssize_t custody_list(struct custody *custody, const char *prefix, uint64_t **numbers)
{
	struct item *item;
	size_t count = 0;

	guard(&custody->lock);
	TAILQ_FOREACH(item, &custody->items, link) {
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

void custody_steady(struct custody *custody)
{
	guard(&custody->lock);
	custody->is_steady = true;
	tell(custody, KEEPER_STEADY, "");
}

int custody_hand_over(struct custody *custody, const struct programs *programs)
{
	cleanup(message_free) struct message item = { 0 };
	int err = programs ? programs_to_item(programs, &item) : 0;

	guard(&custody->lock);
	if (!err)
		err = custody->is_steady ? ensure_keeper(custody) : -ESRCH;
	/* The list keeps the old programs: if a call fails, so does the keeper that had the new. */
	if (!err && programs)
		err = call(custody, &item);
	err = err ?: tell(custody, KEEPER_RENEW, "");
	/* Nothing is put in order first: a successor must cope with any moment as it is. */
	if (!err)
		_exit(EXIT_SUCCESS);
	return err;
}
