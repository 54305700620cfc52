// SPDX-License-Identifier: Apache-2.0
/* An outbox's life: made for a mount that is being changed, emptied by a thread, and freed. */
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "base/log.h"
#include "fuse/posting/state.h"

#define MAX_OUTBOXES 64
/* An outbox is worth a change for so many bytes of its ring, each within a second of the last. */
#define BYTES_PER_CHANGE (1 << 20)
#define MAX_GAP_NS NS_PER_SECOND
/* It goes after this long with fewer posts than that. */
#define IDLE_NS (10 * NS_PER_SECOND)
/* Others may fill the store, so its room is measured this often even with no posts. */
#define RENEWAL_MS 250
/* Only a post to an empty ring wakes the thread, so this lets a burst pay for that once. */
#define GATHER_US 1000

void posting_fit_room(struct posting_room *room, uint64_t size, uint64_t memory)
{
	size_t ring = getpagesize();

	while (2 * ring <= size)
		ring *= 2;
	room->outbox_size = ring;
	/* A table takes half as much as its ring. */
	room->max_outboxes = size ? MIN(memory / (ring + ring / 2), MAX_OUTBOXES) : 0;
}

static unsigned int min_changes(const struct posting *posting)
{
	return howmany(posting->setup.room->outbox_size, BYTES_PER_CHANGE);
}

void worker_retire(struct posting *posting, struct fusebpf_outbox *box)
{
	if (!box)
		return;
	/* In this order, since a successor would have to take it out of BPF's maps. */
	fusebpf_outbox_free(box);
	posting->setup.keep(posting->setup.context, -1);
}

/* False if its last posts cannot be applied. */
static bool close_outbox(struct posting *posting)
{
	bool is_empty;

	posting_pause(posting);
	is_empty = !posting_flush(posting);
	if (is_empty)
		worker_retire(posting, posting_take_outbox(posting));
	posting_resume(posting);
	return is_empty;
}

/* False once the mount is being taken down. */
static bool await_posts(struct posting *posting, bool has_failed)
{
	struct pollfd events[] = {
		{ .fd = posting->stop_fd, .events = POLLIN },
		{ .fd = has_failed ? -1 : fusebpf_outbox_get_fd(posting->box), .events = POLLIN },
	};
	bool is_behind = !has_failed && posting_has_posts(posting);

	poll(events, ARRAY_SIZE(events), is_behind ? 0 : RENEWAL_MS);
	if (events[1].revents && !is_behind)
		usleep(GATHER_US);
	return !events[0].revents;
}

static void serve(struct posting *posting)
{
	uint64_t checked_ns = monotonic_ns(), checked_count = posting->count;
	int err = 0;

	while (await_posts(posting, err)) {
		err = posting->has_lost ? posting_reset(posting) : posting_flush(posting);
		posting_renew(posting);
		if (monotonic_ns() < checked_ns + IDLE_NS)
			continue;
		if (posting->count < checked_count + min_changes(posting) && close_outbox(posting))
			return;
		checked_ns = monotonic_ns();
		checked_count = posting->count;
	}
}

static void *work(void *argument)
{
	struct posting *posting = argument;
	int err = fusebpf_outbox_install(posting->box);

	pthread_setname_np(pthread_self(), "tenantfs-posts");
	throttle_enter(&posting->flow);
	if (err)
		log_warning("%s: cannot give BPF an outbox: %s", posting->setup.name,
			    strerror(-err));
	serve(posting);
	posting->setup.room->outboxes--;
	guard(&posting->lock);
	cleanup_close(&posting->stop_fd);
	posting->worker = WORKER_DONE;
	return NULL;
}

/* It takes @box, unless it fails. */
static int start_thread(struct posting *posting, struct fusebpf_outbox *box)
{
	int err;

	guard(&posting->lock);
	posting->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (posting->stop_fd < 0)
		return -errno;
	posting->box = box;
	err = -pthread_create(&posting->thread, NULL, work, posting);
	if (err) {
		posting->box = NULL;
		cleanup_close(&posting->stop_fd);
		return err;
	}
	posting->serial++;
	posting->worker = WORKER_RUNNING;
	return 0;
}

static int open_outbox(struct posting *posting)
{
	const struct posting_setup *setup = &posting->setup;
	struct fusebpf_outbox *box = NULL;
	int err = fusebpf_outbox_new(setup->fast_path, setup->room->outbox_size, &box);

	err = err ?: setup->keep(setup->context, fusebpf_outbox_get_fd(box));
	err = err ?: start_thread(posting, box);
	if (err)
		worker_retire(posting, box);
	else
		posting_renew(posting);
	return err;
}

/* Under lock. */
static void join_if_done(struct posting *posting)
{
	if (posting->worker != WORKER_DONE)
		return;
	pthread_join(posting->thread, NULL);
	posting->worker = WORKER_NONE;
}

static void *retry(void *argument)
{
	struct posting *posting = argument;

	throttle_enter(&posting->flow);
	posting_flush(posting);
	guard(&posting->lock);
	posting->worker = WORKER_DONE;
	return NULL;
}

void worker_retry_inherited(struct posting *posting)
{
	guard(&posting->lock);
	if (posting->is_stopped)
		return;
	join_if_done(posting);
	if (posting->worker == WORKER_NONE &&
	    !pthread_create(&posting->thread, NULL, retry, posting))
		posting->worker = WORKER_RETRYING;
}

/* True if the caller is now the one to make an outbox. */
static bool count_change(struct posting *posting)
{
	uint64_t now = monotonic_ns();

	guard(&posting->lock);
	join_if_done(posting);
	if (posting->worker != WORKER_NONE || posting->inherited)
		return false;
	if (now > posting->last_change_ns + MAX_GAP_NS)
		posting->recent_changes = 0;
	posting->last_change_ns = now;
	if (++posting->recent_changes < min_changes(posting))
		return false;
	posting->recent_changes = 0;
	posting->worker = WORKER_STARTING;
	return true;
}

static bool would_be_used(struct posting *posting, uint64_t node)
{
	struct tree_grant grant;
	struct tree_room room;

	if (!posting->ops->get_grant(posting->tree, node, &grant))
		return false;
	posting->ops->get_room(posting->tree, &room);
	guard(&posting->lock);
	/* Before any room is granted, for the requests that are in progress. */
	posting->is_limited = room.is_limited;
	return room.granted.bytes && room.granted.inodes;
}

void worker_note_change(struct posting *posting, uint64_t node)
{
	struct posting_room *room = posting->setup.room;

	if (!room->max_outboxes || !posting->setup.fast_path || !count_change(posting))
		return;
	if (room->outboxes++ < room->max_outboxes && would_be_used(posting, node) &&
	    !open_outbox(posting))
		return;
	room->outboxes--;
	guard(&posting->lock);
	posting->worker = WORKER_NONE;
}

void worker_stop(struct posting *posting)
{
	pthread_mutex_lock(&posting->lock);
	if (posting->worker == WORKER_RUNNING)
		eventfd_write(posting->stop_fd, 1);
	pthread_mutex_unlock(&posting->lock);
	if (posting->worker != WORKER_NONE)
		pthread_join(posting->thread, NULL);
	posting->worker = WORKER_NONE;
}
