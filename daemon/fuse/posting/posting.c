// SPDX-License-Identifier: Apache-2.0
/* Taking turns to apply a mount's posts, and keeping its outbox supplied with room. */
#include <string.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "base/log.h"
#include "fuse/posting/state.h"

/* Room is granted again after so many posts, if it is also this old. */
#define RENEWAL_POSTS 16
#define RENEWAL_NS (NS_PER_SECOND / 200)
#define HOLD_OFF_NS (3 * NS_PER_SECOND)

int posting_new(const struct posting_setup *setup, struct posting **out)
{
	autofree struct posting *posting = malloc(sizeof(*posting));
	struct fusebpf_outbox *box = NULL;
	int err = posting ? 0 : -ENOMEM;

	if (!err && setup->inherited_fd >= 0)
		err = fusebpf_outbox_inherit(setup->fb, setup->inherited_fd, &box);
	if (err)
		return err;
	*posting = (struct posting){ *setup,
				     setup->tree,
				     setup->tree->post_ops,
				     .dev_fd = -1,
				     .stop_fd = -1,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .progressed = PTHREAD_COND_INITIALIZER,
				     .box = box,
				     .inherited = box,
				     .is_repeat = box };
	*out = take(&posting);
	return 0;
}

void posting_connect(struct posting *posting, int dev_fd)
{
	if (!posting)
		return;
	guard(&posting->lock);
	posting->dev_fd = dev_fd;
}

void posting_update(struct posting *posting)
{
	bool is_paused = posting->pauses || (posting->is_limited && posting->takers) ||
			 posting->is_stopped || posting->has_lost;

	if (posting->box)
		fusebpf_outbox_set_open(posting->box,
					posting->has_room && !is_paused &&
						monotonic_ns() >= posting->held_off_until);
}

/* These three under lock. */
static void wake_waiters(struct posting *posting)
{
	posting->awaited_end = 0;
	pthread_cond_broadcast(&posting->progressed);
}

static void await_free_turn(struct posting *posting)
{
	while (posting->is_turn_taken)
		pthread_cond_wait(&posting->progressed, &posting->lock);
}

static void end_turn(struct posting *posting)
{
	posting->is_turn_taken = false;
	wake_waiters(posting);
}

/* With the turn. Ids that are left over are not used, so it waits until few are. */
static void renew_ids(struct posting *posting)
{
	uint64_t slots = posting->setup.room->outbox_size / FUSEBPF_BYTES_PER_SLOT;
	/* The daemon's own ids follow these, and are to take the slots of old nodes, not of new ones. */
	uint64_t count = 2 * slots - slots / 4;
	struct tree_ids ids;

	if (fusebpf_get_ids_left(posting->box) < slots / 2 &&
	    !posting->ops->reserve_ids(posting->tree, count, &ids))
		fusebpf_grant_ids(posting->box, ids.first_id, ids.first_ino, ids.ino_step, count);
}

/* With the turn, so that no post is dropped between measuring the room and granting it. */
static void renew(struct posting *posting)
{
	struct tree_room room;
	bool has_room;

	if (posting->worker != WORKER_RUNNING)
		return;
	posting->ops->get_room(posting->tree, &room);
	has_room = room.granted.bytes && room.granted.inodes && !posting->obstacle;
	if (has_room)
		renew_ids(posting);
	/* Without room it is closed instead, since BPF might see only part of these zeros. */
	if (has_room)
		fusebpf_grant_room(posting->box, &room.granted);
	posting->renewed_count = posting->count;
	posting->renewed_ns = monotonic_ns();
	guard(&posting->lock);
	posting->has_room = has_room;
	posting->is_limited = room.is_limited;
	posting_update(posting);
}

void posting_renew(struct posting *posting)
{
	guard(&posting->lock);
	await_free_turn(posting);
	if (!posting->box)
		return;
	posting->is_turn_taken = true;
	pthread_mutex_unlock(&posting->lock);
	renew(posting);
	pthread_mutex_lock(&posting->lock);
	end_turn(posting);
}

static void note_obstacle(struct posting *posting, int err)
{
	if (err && err != posting->obstacle)
		log_error("%s: cannot apply a change that has been acknowledged, and keeps it: %s",
			  posting->setup.name, strerror(-err));
	posting->obstacle = err;
	posting->is_repeat = err;
}

/* With the turn. */
static int apply_first(struct posting *posting, uint64_t end)
{
	struct fusebpf_post post = { .size = sizeof(post) };
	int err;

	if (fusebpf_outbox_peek(posting->box, end, &post))
		return 0;
	err = post_apply(posting, &post);
	posting->count++;
	note_obstacle(posting, post_may_succeed_later(err) ? err : 0);
	if (err && !posting->obstacle)
		post_give_up(posting, &post, err);
	if (!posting->obstacle)
		fusebpf_outbox_drop(posting->box);
	if (err || (posting->count >= posting->renewed_count + RENEWAL_POSTS &&
		    monotonic_ns() > posting->renewed_ns + RENEWAL_NS))
		renew(posting);
	return posting->obstacle;
}

/* Under lock, with the turn. To wake the others at each post would cost a tenth of its time. */
static int apply_until(struct posting *posting, uint64_t end)
{
	int err = 0;

	while (!err && fusebpf_outbox_has(posting->box, end)) {
		/* Stop where a request waits, so that it finds the times of its posts set. */
		uint64_t stop = MIN(posting->awaited_end ?: end, end);

		pthread_mutex_unlock(&posting->lock);
		err = apply_first(posting, stop);
		pthread_mutex_lock(&posting->lock);
		if (posting->awaited_end && !fusebpf_outbox_has(posting->box, posting->awaited_end))
			wake_waiters(posting);
	}
	return err;
}

struct position posting_end_of_posts(const struct posting *posting)
{
	return (struct position){ posting->serial,
				  posting->box ? fusebpf_outbox_end(posting->box) : 0 };
}

bool posting_has_posts_before(const struct posting *posting, struct position end)
{
	/* An outbox goes only when it is empty. */
	return posting->box && end.serial == posting->serial &&
	       fusebpf_outbox_has(posting->box, end.offset);
}

static int apply_all(struct posting *posting)
{
	struct position end;
	int err = 0;

	guard(&posting->lock);
	end = posting_end_of_posts(posting);
	while (!err && posting_has_posts_before(posting, end)) {
		if (posting->is_turn_taken) {
			posting->awaited_end = MIN(posting->awaited_end ?: end.offset, end.offset);
			pthread_cond_wait(&posting->progressed, &posting->lock);
			continue;
		}
		posting->is_turn_taken = true;
		err = apply_until(posting, end.offset);
		end_turn(posting);
	}
	return err;
}

int posting_flush(struct posting *posting)
{
	int err;

	if (!posting)
		return 0;
	err = apply_all(posting);
	deferred_apply(posting);
	return err;
}

uint64_t posting_count(const struct posting *posting)
{
	return posting ? posting->count : 0;
}

bool posting_has_posts(struct posting *posting)
{
	if (!posting || !posting->box)
		return false;
	guard(&posting->lock);
	return posting_has_posts_before(posting, posting_end_of_posts(posting));
}

void posting_pause(struct posting *posting)
{
	guard(&posting->lock);
	posting->pauses++;
	posting_update(posting);
}

void posting_resume(struct posting *posting)
{
	posting_renew(posting);
	guard(&posting->lock);
	posting->pauses--;
	posting_update(posting);
}

void posting_hold_off(struct posting *posting)
{
	if (!posting)
		return;
	guard(&posting->lock);
	posting->held_off_until = monotonic_ns() + HOLD_OFF_NS;
	posting_update(posting);
}

int posting_reset(struct posting *posting)
{
	int err;

	posting_pause(posting);
	err = posting_flush(posting);
	pthread_mutex_lock(&posting->lock);
	if (!err && posting->box && !posting->inherited) {
		fusebpf_revoke_all(posting->box);
		posting->has_lost = false;
	}
	pthread_mutex_unlock(&posting->lock);
	posting_resume(posting);
	return err;
}

struct fusebpf_outbox *posting_take_outbox(struct posting *posting)
{
	struct fusebpf_outbox *box;

	guard(&posting->lock);
	await_free_turn(posting);
	box = posting->box;
	/* BPF must not answer from grants that nobody revokes any more. */
	if (box && !posting->inherited)
		fusebpf_revoke_all(box);
	posting->box = NULL;
	posting->has_room = posting->has_lost = posting->is_repeat = false;
	return box;
}

void posting_tend_inherited(struct posting *posting)
{
	if (!posting || !posting->inherited)
		return;
	if (posting_has_posts(posting)) {
		worker_retry_inherited(posting);
		return;
	}
	fusebpf_enable(posting->setup.fast_path);
	worker_retire(posting, posting_take_outbox(posting));
	posting->inherited = false;
}

int posting_stop(struct posting *posting)
{
	if (!posting)
		return 0;
	if (posting->is_stopped)
		return posting->stop_err;
	pthread_mutex_lock(&posting->lock);
	posting->is_stopped = true;
	posting_update(posting);
	pthread_mutex_unlock(&posting->lock);
	worker_stop(posting);
	posting->stop_err = posting_flush(posting);
	return posting->stop_err;
}

void posting_free(struct posting *posting)
{
	if (!posting)
		return;
	worker_retire(posting, posting_take_outbox(posting));
	free(posting->deferred);
	free(posting);
}
