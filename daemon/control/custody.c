// SPDX-License-Identifier: Apache-2.0
#include "control/custody.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/cgroup.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/path.h"
#include "base/process.h"
#include "keeper/protocol.h"

/* A keeper that takes longer is replaced. */
#define ANSWER_SECONDS 15

void custody_init(struct custody *custody, const char *tenant, const char *cgroup, const char *home)
{
	*custody = (struct custody){ tenant, cgroup, home, .lock = PTHREAD_MUTEX_INITIALIZER,
				     .keeper = NO_PEER };
	TAILQ_INIT(&custody->items);
	sched_getaffinity(0, sizeof(custody->cpus), &custody->cpus);
	path_of_sibling("tenantfsd", custody->program);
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
	const char *argv[] = { KEEPER_PROGRAM, custody->program, custody->tenant, custody->cgroup,
			       NULL };
	autoclose int self = pidfd_open(getpid(), 0);
	char path[PATH_MAX], pid[16];
	struct item *item;
	int err = self < 0 ? -errno : path_of_sibling(KEEPER_PROGRAM, path);

	err = err ?: peer_launch(path, argv, self, &custody->keeper);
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
	int err;

	guard(&custody->lock);
	err = launch_keeper(custody);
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
	if (err)
		return err;
	for (size_t i = 0; i < copy->fd_count; i++)
		if ((copy->fds[i] = fcntl(copy->fds[i], F_DUPFD_CLOEXEC, 0)) < 0)
			err = -errno;
	return err;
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

int custody_hand_over(struct custody *custody, const char *program)
{
	int err;

	guard(&custody->lock);
	err = custody->is_steady ? ensure_keeper(custody) : -ESRCH;
	err = err ?: tell(custody, KEEPER_RENEW, program ?: custody->program);
	/* Nothing is put in order first: a successor must cope with any moment as it is. */
	if (!err)
		_exit(EXIT_SUCCESS);
	return err;
}
