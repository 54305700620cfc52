// SPDX-License-Identifier: Apache-2.0
/*
 * A descriptor's event goes to one thread, which reads one request and arms the event again. So
 * mounts take turns, and the threads grow with the requests in progress and not with the mounts.
 *
 * Waking a thread can take longer than serving the request. So one that is alone with its mount
 * disarms the event just before it replies, and looks for the next request itself. Afterwards would
 * be too late: the reply may give its CPU to the caller, whose next request then wakes another.
 *
 * If that was the pool's only request, it goes on looking for a moment. On a busy host it does not:
 * the caller would wait for the CPU that the polling takes.
 */
#include "fuse/pool.h"

#include <assert.h>
#include <errno.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/cleanup.h"
#include "base/deadline.h"
#include "host/cpus.h"

#define QUIT_KEY 0
#define EXTRA_THREADS 256
#define IDLE_MS 10000
/* After each poll that finds nothing, twice as many requests go without one. */
#define MAX_BACKOFF 6U
/* Requests that a thread serves in a row before it lets another thread read. */
#define MAX_BRIEFS 4
#define LOAD_SAMPLE_NS 1000000
/* The host counts as busy while this many of the last 8 samples say so. */
#define BUSY_SAMPLES 6

struct worker {
	struct pool *pool;
	pthread_t thread;
	void *buffer; /* NULL while it has no thread, or one that is leaving */
	bool joinable;
};

struct pool {
	int epoll_fd, quit_fd;
	unsigned int usual_threads;
	uint64_t poll_ns;
	_Atomic uint64_t sampled_ns;
	_Atomic uint8_t load_samples;
	pthread_mutex_t lock;
	pthread_cond_t drained;
	struct table members; /* lock; events carry keys, since one may outlive its member */
	uint64_t last_key; /* lock */
	unsigned int max_threads, threads, busy; /* lock */
	struct worker workers[]; /* lock */
};

/* A thread's time with one member, from its event until the thread waits for another. */
struct turn {
	struct worker *worker;
	struct pool_member *member;
	unsigned int phase;
	bool is_paused; /* the member has no room for another thread */
	bool has_served; /* a request, so the caller's next one may be worth polling for */
	bool has_disarmed; /* for its reply, so it must look for the next request or arm again */
};

/* While the thread serves a request with the member's event armed. */
static thread_local struct turn *serving;

static void *work(void *argument);

/*
 * All of it is present, and stays so across a fork. Were the daemon killed during a page fault in
 * the middle of a read, the kernel would fail that request and not leave it to a successor.
 */
static void *map_buffer(void)
{
	void *buffer = mmap(NULL, POOL_BUFFER_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (buffer == MAP_FAILED)
		return NULL;
	madvise(buffer, POOL_BUFFER_SIZE, MADV_DONTFORK);
	return buffer;
}

/* Under pool.lock. */
static int add_worker(struct pool *pool)
{
	struct worker *worker = pool->workers;
	int err;

	while (worker->buffer)
		worker++;
	if (worker->joinable)
		pthread_join(worker->thread, NULL);
	*worker = (struct worker){ pool, .buffer = map_buffer() };
	if (!worker->buffer)
		return -ENOMEM;
	err = pthread_create(&worker->thread, NULL, work, worker);
	if (err) {
		munmap(take(&worker->buffer), POOL_BUFFER_SIZE);
		return -err;
	}
	worker->joinable = true;
	pool->threads++;
	return 0;
}

static int watch(struct pool *pool, struct pool_member *member, int operation, uint32_t events)
{
	struct epoll_event event = { events | EPOLLONESHOT, { .u64 = member->link.key } };

	return epoll_ctl(pool->epoll_fd, operation, member->fd, &event) ? -errno : 0;
}

static int arm(struct pool *pool, struct pool_member *member, int operation)
{
	return watch(pool, member, operation, EPOLLIN);
}

/* These two under pool.lock. A mount takes no more threads than it leaves free for the others. */
static bool has_room(const struct pool *pool, const struct pool_member *member)
{
	unsigned int users = member->users[0] + member->users[1];

	return !users || users + pool->busy < pool->max_threads;
}

static void resume(struct pool *pool, struct pool_member *member)
{
	if (!member->paused || !has_room(pool, member))
		return;
	if (member->joined)
		arm(pool, member, EPOLL_CTL_MOD);
	member->paused = false;
}

/* Whether it may take another request. Not while anyone waits for the thread to leave. */
static bool may_stay(const struct turn *turn)
{
	const struct pool_member *member = turn->member;
	struct pool *pool = turn->worker->pool;

	guard(&pool->lock);
	return member->users[0] + member->users[1] == 1 && has_room(pool, member) &&
	       pool->busy < pool->threads && !member->paused && member->joined &&
	       turn->phase == member->phase;
}

/* False if the member has gone. */
static bool enter(struct turn *turn, uint64_t key)
{
	struct pool *pool = turn->worker->pool;
	struct pool_member *member;

	guard(&pool->lock);
	member = table_find_entry(&pool->members, key, struct pool_member, link);
	if (!member)
		return false;
	turn->member = member;
	turn->phase = member->phase;
	member->users[turn->phase]++;
	if (++pool->busy == pool->threads && pool->threads < pool->max_threads)
		add_worker(pool);
	turn->is_paused = !has_room(pool, member);
	return true;
}

/* Under pool.lock. The thread must end next. */
static void retire(struct worker *worker)
{
	worker->pool->threads--;
	munmap(take(&worker->buffer), POOL_BUFFER_SIZE);
}

/* An event goes to the thread that began to wait last, so those that a burst has left stay idle. */
static bool retire_if_spare(struct worker *worker)
{
	struct pool *pool = worker->pool;

	guard(&pool->lock);
	/* With only one left, each request would start a thread. */
	if (pool->threads <= pool->busy + 2)
		return false;
	retire(worker);
	return true;
}

/* False if the thread is one too many, now that a stall is over. */
static bool leave(struct worker *worker, struct pool_member *member, unsigned int phase)
{
	struct pool *pool = worker->pool;

	guard(&pool->lock);
	assert(pool->busy && member->users[phase]);
	pool->busy--;
	member->users[phase]--;
	/* One that took its threads before others came gives them back. */
	resume(pool, member);
	if (!member->users[phase] && (phase != member->phase || !member->joined))
		pthread_cond_broadcast(&pool->drained);
	if (pool->threads <= pool->max_threads)
		return true;
	retire(worker);
	return false;
}

/* Its event is armed again when enough of its requests have ended. */
static void pause_member(struct pool *pool, struct pool_member *member)
{
	guard(&pool->lock);
	member->paused = true;
}

/*
 * The size of a request, 0 if there is none yet, or -1 if the connection has ended. It must not
 * yield: on a busy host the request would then wait for a whole time slice.
 */
static ssize_t receive(struct worker *worker, struct pool_member *member, uint64_t poll_ns)
{
	uint64_t deadline = poll_ns ? monotonic_ns() + poll_ns : 0;

	for (;;) {
		ssize_t size = read(member->fd, worker->buffer, POOL_BUFFER_SIZE);

		/* ENOENT: the request was interrupted before it could be read. */
		if (size >= 0 || (errno != EAGAIN && errno != EINTR && errno != ENOENT))
			return size;
		if (!deadline || monotonic_ns() > deadline)
			return 0;
	}
}

static bool host_is_busy(struct pool *pool)
{
	uint64_t now = monotonic_ns();

	/* Threads that race here take one sample more, or lose one. */
	if (now - pool->sampled_ns > LOAD_SAMPLE_NS) {
		pool->sampled_ns = now;
		pool->load_samples = pool->load_samples << 1 | !cpus_suffice();
	}
	return __builtin_popcount(pool->load_samples) >= BUSY_SAMPLES;
}

static bool should_poll(struct pool *pool, struct pool_member *member)
{
	if (!pool->poll_ns || host_is_busy(pool))
		return false;
	guard(&pool->lock);
	if (pool->busy > 1)
		return false;
	if (!member->polls_to_skip)
		return true;
	member->polls_to_skip--;
	return false;
}

static void note_poll(struct pool *pool, struct pool_member *member, bool found_request)
{
	guard(&pool->lock);
	if (found_request) {
		member->backoff -= member->backoff > 0;
		return;
	}
	member->polls_to_skip = (1U << member->backoff) - 1;
	member->backoff = MIN(member->backoff + 1, MAX_BACKOFF);
}

/* As receive(). The load is sampled only when no request waits, so that it counts the caller. */
static ssize_t next_request(struct turn *turn)
{
	struct pool *pool = turn->worker->pool;
	ssize_t size = receive(turn->worker, turn->member, 0);

	if (size || !turn->has_served || !should_poll(pool, turn->member))
		return size;
	size = receive(turn->worker, turn->member, pool->poll_ns);
	note_poll(pool, turn->member, size);
	return size;
}

/* With the member's event disarmed. False if there was no request. */
static bool serve(struct turn *turn)
{
	struct pool_member *member = turn->member;
	struct worker *worker = turn->worker;
	ssize_t size = next_request(turn);
	unsigned int briefs = 0;

	turn->has_disarmed = false;
	/* Nobody waits for such a request, so the next is close behind and would wake a thread. */
	while (size > 0 && briefs++ < MAX_BRIEFS && member->is_brief &&
	       member->is_brief(member, worker->buffer)) {
		member->process(member, worker->buffer, size);
		size = next_request(turn);
	}
	if (size < 0) {
		member->end(member);
		return false;
	}
	if (turn->is_paused)
		pause_member(worker->pool, member);
	else
		arm(worker->pool, member, EPOLL_CTL_MOD);
	if (!size)
		return false;
	serving = turn;
	member->process(member, worker->buffer, size);
	serving = NULL;
	return true;
}

/* After the replies to these, their handlers may go on to wait for a store. */
static bool ends_with_reply(uint32_t opcode)
{
	return opcode != FUSE_RELEASE && opcode != FUSE_SETLK && opcode != FUSE_SETLKW &&
	       opcode != FUSE_INTERRUPT;
}

static bool is_last_step(struct turn *turn, const struct fuse_out_header *reply)
{
	const struct fuse_in_header *request = turn->worker->buffer;

	return reply->unique && reply->unique == request->unique &&
	       ends_with_reply(request->opcode) && may_stay(turn);
}

ssize_t pool_reply(int fd, const struct iovec *parts, int count)
{
	struct turn *turn = serving;
	ssize_t size;
	int err;

	if (!turn || fd != turn->member->fd || !is_last_step(turn, parts[0].iov_base))
		return writev(fd, parts, count);
	watch(turn->worker->pool, turn->member, EPOLL_CTL_MOD, 0);
	size = writev(fd, parts, count);
	turn->has_disarmed = size >= 0;
	if (turn->has_disarmed)
		return size;
	/* The handler has yet to undo what the kernel never heard of. */
	err = errno;
	arm(turn->worker->pool, turn->member, EPOLL_CTL_MOD);
	errno = err;
	return size;
}

/* Each disarming is followed by this thread's own arming, so no event is lost. */
static void take_turn(struct turn *turn)
{
	struct pool *pool = turn->worker->pool;

	while (serve(turn)) {
		if (!may_stay(turn)) {
			if (turn->has_disarmed)
				arm(pool, turn->member, EPOLL_CTL_MOD);
			return;
		}
		if (!turn->has_disarmed)
			watch(pool, turn->member, EPOLL_CTL_MOD, 0);
		turn->is_paused = false;
		turn->has_served = true;
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct pool *pool = worker->pool;

	pthread_setname_np(pthread_self(), "tenantfs-fuse");
	for (;;) {
		struct turn turn = { .worker = worker };
		struct epoll_event event;
		int count = epoll_wait(pool->epoll_fd, &event, 1, IDLE_MS);

		if (!count && retire_if_spare(worker))
			return NULL;
		if (count != 1)
			continue;
		if (event.data.u64 == QUIT_KEY)
			return NULL;
		if (!enter(&turn, event.data.u64))
			continue;
		take_turn(&turn);
		if (!leave(worker, turn.member, turn.phase))
			return NULL;
	}
}

static int start(struct pool *pool)
{
	struct epoll_event quit = { EPOLLIN, { .u64 = QUIT_KEY } };

	pool->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	pool->quit_fd = eventfd(0, EFD_CLOEXEC);
	if (pool->epoll_fd < 0 || pool->quit_fd < 0 ||
	    epoll_ctl(pool->epoll_fd, EPOLL_CTL_ADD, pool->quit_fd, &quit))
		return -errno;
	guard(&pool->lock);
	return add_worker(pool);
}

int pool_new(unsigned int max_threads, unsigned int poll_us, struct pool **out)
{
	struct pool *pool =
		calloc(1, sizeof(*pool) + (max_threads + EXTRA_THREADS) * sizeof(*pool->workers));
	int err;

	if (!pool)
		return -ENOMEM;
	pool->max_threads = pool->usual_threads = max_threads;
	pool->poll_ns = poll_us * 1000ULL;
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->drained, NULL);
	err = start(pool);
	if (err)
		pool_free(pool);
	else
		*out = pool;
	return err;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	eventfd_write(pool->quit_fd, 1);
	for (unsigned int i = 0; i < pool->usual_threads + EXTRA_THREADS; i++) {
		if (pool->workers[i].joinable)
			pthread_join(pool->workers[i].thread, NULL);
		if (pool->workers[i].buffer)
			munmap(pool->workers[i].buffer, POOL_BUFFER_SIZE);
	}
	table_clear(&pool->members, NULL, NULL);
	cleanup_close(&pool->epoll_fd);
	cleanup_close(&pool->quit_fd);
	free(pool);
}

int pool_add(struct pool *pool, struct pool_member *member)
{
	int err;

	guard(&pool->lock);
	table_add(&pool->members, &member->link, ++pool->last_key);
	err = arm(pool, member, EPOLL_CTL_ADD);
	if (err)
		table_remove(&pool->members, &member->link);
	member->joined = !err;
	return err;
}

void pool_allow_extra_threads(struct pool *pool, bool allowed)
{
	guard(&pool->lock);
	pool->max_threads = pool->usual_threads + (allowed ? EXTRA_THREADS : 0);
	if (pool->busy == pool->threads && pool->threads < pool->max_threads)
		add_worker(pool);
}

void pool_resume(struct pool *pool, struct pool_member *member)
{
	guard(&pool->lock);
	resume(pool, member);
}

bool pool_is_idle(struct pool *pool, struct pool_member *member)
{
	/* In this order, since a request is counted before it is read. */
	if (poll(&(struct pollfd){ .fd = member->fd, .events = POLLIN }, 1, 0))
		return false;
	guard(&pool->lock);
	return !member->users[0] && !member->users[1];
}

void pool_drain(struct pool *pool, struct pool_member *member)
{
	unsigned int phase;

	guard(&pool->lock);
	/* Another drain may still be waiting for the phase before. */
	while (member->users[!member->phase])
		pthread_cond_wait(&pool->drained, &pool->lock);
	phase = member->phase;
	member->phase = !phase;
	while (member->users[phase] && member->phase != phase)
		pthread_cond_wait(&pool->drained, &pool->lock);
}

void pool_remove(struct pool *pool, struct pool_member *member)
{
	guard(&pool->lock);
	if (!member->joined)
		return;
	member->joined = false;
	table_remove(&pool->members, &member->link);
	while (member->users[0] || member->users[1])
		pthread_cond_wait(&pool->drained, &pool->lock);
	epoll_ctl(pool->epoll_fd, EPOLL_CTL_DEL, member->fd, NULL);
}
