// SPDX-License-Identifier: Apache-2.0
/*
 * A descriptor's event goes to one thread, which reads one request and arms the event again. So
 * mounts take turns, and the threads grow with the requests in progress and not with the mounts.
 *
 * Waking a thread can take longer than serving the request. So one that has served the pool's only
 * request polls that descriptor for a moment, with its event disarmed so that no other is woken.
 * On a busy host it does not: the caller would wait for the CPU that the polling takes.
 */
#include "fuse/pool.h"

#include <assert.h>
#include <errno.h>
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
/* Requests that a polling thread serves in a row before it lets another thread read. */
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

static struct pool_member *enter(struct pool *pool, uint64_t key, unsigned int *phase, bool *paused)
{
	struct pool_member *member;

	guard(&pool->lock);
	member = table_find_entry(&pool->members, key, struct pool_member, link);
	if (!member)
		return NULL;
	*phase = member->phase;
	member->users[*phase]++;
	if (++pool->busy == pool->threads && pool->threads < pool->max_threads)
		add_worker(pool);
	*paused = !has_room(pool, member);
	return member;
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

/* False if there was no request. */
static bool serve(struct worker *worker, struct pool_member *member, bool paused, uint64_t poll_ns)
{
	ssize_t size = receive(worker, member, poll_ns);
	unsigned int briefs = 0;

	/* Nobody waits for such a request, so the next is close behind and would wake a thread. */
	while (size > 0 && poll_ns && member->is_brief &&
	       member->is_brief(member, worker->buffer) && briefs++ < MAX_BRIEFS) {
		member->process(member, worker->buffer, size);
		size = receive(worker, member, poll_ns);
	}
	if (size < 0) {
		member->end(member);
		return false;
	}
	if (paused)
		pause_member(worker->pool, member);
	else
		arm(worker->pool, member, EPOLL_CTL_MOD);
	if (size)
		member->process(member, worker->buffer, size);
	return size;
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

/* Whether to poll for its next request. Not while anyone waits for the thread to leave. */
static bool should_poll(struct pool *pool, struct pool_member *member, unsigned int phase,
			bool had_request)
{
	if (!pool->poll_ns || host_is_busy(pool))
		return false;
	guard(&pool->lock);
	if (had_request && member->backoff)
		member->backoff--;
	if (pool->busy > 1 || member->paused || !member->joined || phase != member->phase)
		return false;
	if (!member->polls_to_skip)
		return true;
	member->polls_to_skip--;
	return false;
}

static void back_off(struct pool *pool, struct pool_member *member)
{
	guard(&pool->lock);
	member->polls_to_skip = (1U << member->backoff) - 1;
	member->backoff = MIN(member->backoff + 1, MAX_BACKOFF);
}

/* Each disarming is followed by this thread's own arming, so no event is lost. */
static void poll_for_more(struct worker *worker, struct pool_member *member, unsigned int phase)
{
	struct pool *pool = worker->pool;

	for (bool had_request = false; should_poll(pool, member, phase, had_request);
	     had_request = true) {
		watch(pool, member, EPOLL_CTL_MOD, 0);
		if (!serve(worker, member, false, pool->poll_ns)) {
			back_off(pool, member);
			return;
		}
	}
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct pool *pool = worker->pool;

	pthread_setname_np(pthread_self(), "tenantfs-fuse");
	for (;;) {
		struct pool_member *member;
		struct epoll_event event;
		unsigned int phase;
		bool paused;
		int count = epoll_wait(pool->epoll_fd, &event, 1, IDLE_MS);

		if (!count && retire_if_spare(worker))
			return NULL;
		if (count != 1)
			continue;
		if (event.data.u64 == QUIT_KEY)
			return NULL;
		member = enter(pool, event.data.u64, &phase, &paused);
		if (member) {
			if (serve(worker, member, paused, 0))
				poll_for_more(worker, member, phase);
			if (!leave(worker, member, phase))
				return NULL;
		}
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
