// SPDX-License-Identifier: Apache-2.0
/*
 * Within the daemon a list of claims decides. Between daemons, flock() decides on a local store,
 * and the record in the layer's root only names the holder. On CephFS, whose locks do not survive
 * a reclaim, the record decides: it is an xattr whose name ends in an epoch, the highest epoch
 * counts, and whoever creates the next one has won.
 *
 * A mount that need not wait for a leaving owner's log says so: in the list of waiters, or to
 * another daemon by an xattr. That names the owner's epoch, so it means nothing to a later one.
 */
#include "layer/owner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/xattr.h>

#include "base/deadline.h"
#include "base/throttle.h"
#include "host/process.h"

/* How long another daemon may take to notice that its mount is gone. */
#define NOTICE_MS 3000
#define POLL_US 5000
#define WATCH_US 10000
#define PROGRESS_MS 1000
#define RECORD_SIZE 1024
#define MARK_WANTED "tenantfs.wanted"

#define SERVING "serving"
#define LEAVING "leaving"
#define FREE "free"

#define STILL_APPLYING ", whose last changes are not getting into it"

struct claim {
	LIST_ENTRY(claim) link; /* lock */
	const struct layer *layer;
	bool shared;
	bool resumes;
	uint64_t token;
	bool retired; /* lock */
	uint32_t epoch; /* of its record, or 0 */
	bool is_unlocked; /* it is shared, and keeps no other daemon out */
	uint32_t seen_epoch; /* then, the newest when it was made */
	char holder[512];
	struct owner_note found, left;

	_Atomic uint64_t progress; /* of its log, once it is leaving */
	struct watch *watch; /* then, shared with the claim of the other directory */

	/* While it waits for the layer. */
	LIST_ENTRY(claim) waiter_link; /* lock */
	uint64_t work_ino; /* where it could take over a log, or 0 */
	uint64_t seen_progress;
	bool has_asked;
};

/* A thread that talks to other daemons for a leaving owner, which must not wait for Ceph. */
struct watch {
	struct claim *upper, *work;
	pthread_t thread;
	atomic_bool is_wanted, must_end;
};

struct record {
	uint32_t epoch; /* 0 if there is none */
	char state[16];
	uint64_t ino; /* of the root, to tell a copy of the layer from the layer */
	struct process process;
	char holder[512];
	uint64_t token; /* 0 if there is none */
	char address[STORE_ADDRESS_SIZE]; /* of the owner's client, or empty */
	uint64_t progress; /* of a leaving owner's log, or 0 */
	struct owner_note note; /* of a free one */
};

/* Why an attempt did not get the layer. */
enum {
	HELD_FOR_GOOD = 1,
	HELD_ELSEWHERE, /* by another daemon, whose mount may be gone without its knowing */
	BEING_RELEASED
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, claim) claims = LIST_HEAD_INITIALIZER(claims);
static LIST_HEAD(, claim) waiters = LIST_HEAD_INITIALIZER(waiters);

static struct mark_name record_name(const struct layer *layer, uint32_t epoch)
{
	char key[64];

	snprintf(key, sizeof(key), MARK_OWNER "%u", epoch);
	return layer_mark_name(layer, key);
}

/* The second line, with the token, the address and the progress, is optional. */
static void record_parse(const char *text, struct record *record)
{
	char process[PROCESS_TEXT_SIZE], ino[24], token[17] = "0", progress[24] = "0";

	if (sscanf(text, FREE " %127s", record->note.text) == 1)
		return;
	if (sscanf(text, "%15s %23s %255s %511[^\n] %16s %159s %23s", record->state, ino, process,
		   record->holder, token, record->address, progress) < 4 ||
	    !process_parse(process, &record->process))
		return;
	record->ino = strtoull(ino, NULL, 10);
	record->token = strtoull(token, NULL, 16);
	record->progress = strtoull(progress, NULL, 10);
}

/* Read the newest record, and remove those of epochs below @keep. */
static int record_read(const struct layer *layer, uint32_t keep, struct record *record)
{
	struct mark_name prefix = layer_mark_name(layer, MARK_OWNER);
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(layer->root, &names);
	char text[RECORD_SIZE] = "";

	*record = (struct record){ .state = FREE };
	for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
		const char *number = names + at + strlen(prefix.text);
		uint32_t epoch;

		if (strncmp(names + at, prefix.text, strlen(prefix.text)) != 0 ||
		    !marker_parse_number(number, strlen(number), &epoch))
			continue;
		if (epoch < keep)
			store_removexattr(layer->root, names + at);
		if (epoch > record->epoch)
			record->epoch = epoch;
	}
	if (length < 0)
		return (int)length;
	if (!record->epoch)
		return 0;

	length = store_getxattr(layer->root, record_name(layer, record->epoch).text, text,
				sizeof(text) - 1);
	if (length < 0)
		return length == -ENODATA ? -EAGAIN : (int)length;
	record_parse(text, record);
	return 0;
}

static int record_write(const struct claim *claim, const char *state, int flags)
{
	char text[RECORD_SIZE], process[PROCESS_TEXT_SIZE];
	int length;

	process_format_self(process);
	if (!strcmp(state, FREE))
		length = snprintf(text, sizeof(text), *claim->left.text ? FREE " %s" : FREE "%s",
				  claim->left.text);
	else
		length = snprintf(text, sizeof(text), "%s %ju %s %s\n%016jx %s", state,
				  (uintmax_t)claim->layer->ino, process, claim->holder,
				  (uintmax_t)claim->token, store_address(claim->layer->root));
	if (claim->progress && !strcmp(state, LEAVING))
		length += snprintf(text + length, sizeof(text) - length, " %ju",
				   (uintmax_t)claim->progress);
	return store_setxattr(claim->layer->root, record_name(claim->layer, claim->epoch).text,
			      text, length, flags);
}

/* A record of this process is left over: the list of claims has already been asked. */
static bool record_is_live(const struct layer *layer, const struct record *record)
{
	return record->ino == layer->ino && process_is_other(&record->process);
}

struct description {
	char text[OWNER_TEXT_SIZE];
};

static struct description describe(const struct record *record)
{
	struct description description;

	snprintf(description.text, sizeof(description.text), "%s (host %s, pid %d)", record->holder,
		 record->process.host, record->process.pid);
	error_sanitize(description.text);
	return description;
}

static int refuse_in_use(const struct layer *layer, const struct record *record,
			 struct error *error)
{
	if (!record_is_live(layer, record))
		return error_set(error, HELD_ELSEWHERE,
				 "it is in use, as a lower layer of another tenant");
	return error_set(error, strcmp(record->state, LEAVING) ? HELD_ELSEWHERE : BEING_RELEASED,
			 "it is in use by %s%s%s", describe(record).text,
			 record->progress ? STILL_APPLYING : "",
			 store_traits(layer->root).has_flock ?
				 "" :
				 "; if that owner is dead, 'tenantctl takeover' frees it");
}

static int refuse_taken_over(const struct layer *layer, const struct record *record,
			     struct error *error)
{
	if (record->ino != layer->ino)
		return error_set(error, HELD_FOR_GOOD,
				 "it has been taken over, and has no owner now");
	return error_set(error, HELD_FOR_GOOD, "it has been taken over by %s",
			 describe(record).text);
}

/* -EAGAIN if someone else has come after @last first. */
static int record_succeed(struct claim *claim, const struct record *last, const char *state)
{
	struct record newest;
	int err;

	claim->epoch = last->epoch + 1;
	err = record_write(claim, state, XATTR_CREATE);
	if (err) {
		claim->epoch = 0;
		return err == -EEXIST ? -EAGAIN : err;
	}
	/* The name was also free if later owners have come, and have removed it. */
	err = record_read(claim->layer, claim->epoch, &newest);
	if (!err && newest.epoch != claim->epoch)
		return -EAGAIN;
	return err;
}

struct request {
	char text[48];
};

static struct request request_for(uint32_t epoch, uint64_t work_ino)
{
	struct request request;

	snprintf(request.text, sizeof(request.text), "%u %ju", epoch, (uintmax_t)work_ino);
	return request;
}

static bool is_requested(const struct layer *layer, struct request request)
{
	autofree char *text = NULL;

	return layer_get_mark(layer, layer->root, MARK_WANTED, &text) > 0 &&
	       !strcmp(text, request.text);
}

/* If this fails, the claim only waits for longer. */
static void ask_to_make_way(struct claim *claim, const struct record *record)
{
	struct request request = request_for(record->epoch, claim->work_ino);

	if (!claim->work_ino || is_requested(claim->layer, request))
		return;
	claim->has_asked = true;
	layer_set_mark(claim->layer, claim->layer->root, MARK_WANTED, request.text);
}

static void note_progress(struct claim *claim, uint64_t progress)
{
	if (progress && progress != claim->seen_progress)
		deadline_renew(OWNER_STALL_MS);
	claim->seen_progress = progress;
}

static int await_owner(struct claim *claim, const struct record *record, struct error *error)
{
	int result = refuse_in_use(claim->layer, record, error);

	if (result == BEING_RELEASED) {
		note_progress(claim, record->progress);
		ask_to_make_way(claim, record);
	}
	return result;
}

static int try_store(struct claim *claim, struct error *error)
{
	const struct layer *layer = claim->layer;
	bool by_record = !store_traits(layer->root).has_flock;
	int locked = store_lock(layer->root, claim->shared ? LOCK_SH : LOCK_EX);
	struct record record;
	int err;

	/* A filesystem without locks is no worse off than CephFS. */
	by_record |= locked && locked != -EWOULDBLOCK;
	if (!locked && claim->shared)
		return 0;
	err = record_read(layer, 0, &record);
	if (err && (by_record || locked))
		return err;
	if (claim->resumes && (by_record ? record.token != claim->token : locked))
		return refuse_taken_over(layer, &record, error);
	if (!claim->resumes && (by_record ? record_is_live(layer, &record) : locked))
		return await_owner(claim, &record, error);
	if (claim->shared) {
		claim->is_unlocked = true;
		claim->seen_epoch = record.epoch;
		return 0;
	}

	claim->found = record.note;
	err = record_succeed(claim, &record, SERVING);
	/* The note must not outlast a change to the layer. */
	if (err && !by_record && *record.note.text)
		store_removexattr(layer->root, record_name(layer, record.epoch).text);
	/* A full local store must still mount, or nothing could be deleted from it. */
	return by_record ? err : 0;
}

static int try_list(struct claim *claim, struct error *error)
{
	struct claim *other;

	guard(&lock);
	LIST_FOREACH(other, &claims, link) {
		if (!layer_equal(other->layer, claim->layer) || (other->shared && claim->shared))
			continue;
		note_progress(claim, other->progress);
		return error_set(error, other->retired ? BEING_RELEASED : HELD_FOR_GOOD,
				 "it is in use by %s%s", other->holder,
				 other->progress ? STILL_APPLYING : "");
	}
	LIST_INSERT_HEAD(&claims, claim, link);
	return 0;
}

static int keep_trying(int (*try)(struct claim *claim, struct error *error), struct claim *claim,
		       struct timespec deadline, struct error *error)
{
	struct timespec noticed = deadline_after(NOTICE_MS);

	for (;; usleep(POLL_US)) {
		int result = try(claim, error);

		deadline = deadline_renewed(deadline);
		if (result == -EAGAIN && !deadline_passed(deadline))
			continue;
		if (result <= 0)
			return result ? error_errno(error, result, "cannot record its owner") : 0;
		if (result == BEING_RELEASED)
			noticed = deadline_after(NOTICE_MS);
		if (result == HELD_FOR_GOOD || deadline_passed(noticed) ||
		    deadline_passed(deadline))
			return -EBUSY;
	}
}

static void set_waiting(struct claim *claim, bool waits)
{
	guard(&lock);
	if (waits)
		LIST_INSERT_HEAD(&waiters, claim, waiter_link);
	else
		LIST_REMOVE(claim, waiter_link);
}

static int claim_new(const struct claim *wanted, const char *holder, struct timespec deadline,
		     struct claim **out, struct error *error)
{
	struct claim *claim = malloc(sizeof(*claim));
	int err;

	if (!claim)
		return error_errno(error, -ENOMEM, "cannot claim it");
	*claim = *wanted;
	snprintf(claim->holder, sizeof(claim->holder), "%s", holder);
	error_sanitize(claim->holder);

	set_waiting(claim, true);
	err = keep_trying(try_list, claim, deadline, error);
	set_waiting(claim, false);
	if (err) {
		free(claim);
		return err;
	}
	err = keep_trying(try_store, claim, deadline, error);
	if (claim->has_asked)
		layer_clear_mark(claim->layer, claim->layer->root, MARK_WANTED);
	if (err)
		owner_release(claim);
	else
		*out = claim;
	return err;
}

int owner_claim_upper(const struct layer *layer, struct store_obj *work, const char *holder,
		      struct timespec deadline, struct claim **out, struct error *error)
{
	struct claim wanted = { .layer = layer };
	struct attr attr;

	if (work && store_traits(work).is_cephfs && !store_stat_rights(work, &attr))
		wanted.work_ino = attr.ino;
	while (!wanted.token)
		if (getrandom(&wanted.token, sizeof(wanted.token), 0) < 0)
			return error_errno(error, -errno, "cannot claim it");
	return claim_new(&wanted, holder, deadline, out, error);
}

int owner_claim(const struct layer *layer, const char *holder, struct timespec deadline,
		struct claim **out, struct error *error)
{
	return owner_claim_upper(layer, NULL, holder, deadline, out, error);
}

int owner_claim_shared(const struct layer *layer, const char *holder, struct timespec deadline,
		       struct claim **out, struct error *error)
{
	const struct claim wanted = { .layer = layer, .shared = true };

	return claim_new(&wanted, holder, deadline, out, error);
}

bool owner_was_passed(const struct claim *claim)
{
	struct record record;

	return claim->is_unlocked &&
	       (record_read(claim->layer, 0, &record) || record.epoch != claim->seen_epoch);
}

struct owner_note owner_found_note(const struct claim *claim)
{
	return claim->found;
}

void owner_leave_note(struct claim *claim, struct owner_note note)
{
	claim->left = note;
}

uint64_t owner_token(const struct claim *claim)
{
	return claim ? claim->token : 0;
}

int owner_resume(const struct layer *layer, const char *holder, uint64_t token,
		 struct timespec deadline, struct claim **out, struct error *error)
{
	const struct claim wanted = { .layer = layer, .resumes = true, .token = token };
	int err;

	/* It would match a record that is free. */
	if (!token)
		return error_set(error, -ESTALE, "it was never claimed");
	err = claim_new(&wanted, holder, deadline, out, error);
	return err == -EBUSY ? -ESTALE : err;
}

/* @fenced is the record of the last attempt that got as far as the fence. */
static int try_depose(const struct layer *layer, owner_fence_t *fence, struct timespec deadline,
		      struct record *fenced, struct error *error)
{
	struct record record;
	int err = record_read(layer, 0, &record);

	if (err)
		return error_errno(error, err, "cannot read its owner");
	/* The record in a copy of a layer names the owner of the original. */
	if (record.ino != layer->ino)
		return 0;
	if (process_is_own(&record.process))
		return error_set(error, -EBUSY,
				 "this very tenant owns it, as %s; unmount that instead",
				 describe(&record).text);
	if (fenced->epoch && record.token != fenced->token)
		return error_set(error, -EBUSY, "it has meanwhile been claimed by %s",
				 describe(&record).text);
	err = fence(layer->root, record.address, deadline, error);
	if (err)
		return err;
	*fenced = record;
	err = record_succeed(&(struct claim){ .layer = layer }, &record, FREE);
	err = err ?: store_sync_dir(layer->root);
	return err ? error_errno(error, err, "cannot record that it is free") : 0;
}

/* An owner that is alive answers a fence with a successor, which may get the next epoch first. */
int owner_depose(const struct layer *layer, owner_fence_t *fence, struct timespec deadline,
		 char former[OWNER_TEXT_SIZE], struct error *error)
{
	struct record fenced = { 0 };
	int err;

	do
		err = try_depose(layer, fence, deadline, &fenced, error);
	while (err == -EAGAIN && !deadline_passed(deadline));
	snprintf(former, OWNER_TEXT_SIZE, "%s", fenced.epoch ? describe(&fenced).text : "");
	return err;
}

static void *keep_watch(void *argument)
{
	struct watch *watch = argument;
	const struct claim *upper = watch->upper;
	struct request request = request_for(upper->epoch, watch->work->layer->ino);
	struct timespec next = deadline_after(PROGRESS_MS);
	uint64_t told = 0;

	throttle_enter(&throttle_exempt);
	for (; !watch->must_end; usleep(WATCH_US)) {
		if (is_requested(upper->layer, request)) {
			watch->is_wanted = true;
			/* Whoever asked may be gone. If not, it asks again, and clears that itself. */
			layer_clear_mark(upper->layer, upper->layer->root, MARK_WANTED);
			break;
		}
		if (upper->progress == told || !deadline_passed(next))
			continue;
		told = upper->progress;
		owner_announce(watch->upper);
		owner_announce(watch->work);
		next = deadline_after(PROGRESS_MS);
	}
	return NULL;
}

/* After a failure the next call tries again. */
static void start_watch(struct claim *upper, struct claim *work)
{
	autofree struct watch *watch = malloc(sizeof(*watch));

	if (!watch)
		return;
	*watch = (struct watch){ .upper = upper, .work = work };
	if (!pthread_create(&watch->thread, NULL, keep_watch, watch))
		upper->watch = work->watch = take(&watch);
}

static void end_watch(struct watch *watch)
{
	if (!watch)
		return;
	watch->must_end = true;
	pthread_join(watch->thread, NULL);
	watch->upper->watch = watch->work->watch = NULL;
	free(watch);
}

static bool has_waiter(const struct claim *upper, const struct claim *work)
{
	struct claim *waiter;

	guard(&lock);
	LIST_FOREACH(waiter, &waiters, waiter_link)
		if (layer_equal(waiter->layer, upper->layer) &&
		    waiter->work_ino == work->layer->ino)
			return true;
	return false;
}

bool owner_is_wanted(struct claim *upper, struct claim *work, uint64_t progress)
{
	/* 0 stands for an owner that has no log to apply. */
	upper->progress = work->progress = progress + 1;
	if (has_waiter(upper, work))
		return true;
	if (!upper->watch)
		start_watch(upper, work);
	return upper->watch && upper->watch->is_wanted;
}

void owner_show_progress(struct claim *claim)
{
	guard(&lock);
	if (claim->retired)
		claim->progress++;
}

void owner_retire(struct claim *claim)
{
	guard(&lock);
	if (claim)
		claim->retired = true;
}

void owner_announce(struct claim *claim)
{
	if (claim && claim->epoch)
		record_write(claim, LEAVING, XATTR_REPLACE);
}

void owner_release(struct claim *claim)
{
	if (!claim)
		return;
	end_watch(claim->watch);
	if (claim->epoch)
		record_write(claim, FREE, XATTR_REPLACE);
	store_lock(claim->layer->root, LOCK_UN);
	guard(&lock);
	LIST_REMOVE(claim, link);
	free(claim);
}
