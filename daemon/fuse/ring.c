// SPDX-License-Identifier: Apache-2.0
/*
 * A queue gains an entry whenever it is short of idle ones, so a request that blocks holds up no
 * other. In libfuse's own rings it would, since they have one thread for each queue. The kernel
 * cannot be asked to give an entry back, so they all stay until the end.
 */
#include "fuse/ring.h"

#include <errno.h>
#include <linux/fuse.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/path.h"
#include "fuse/uring_cmd.h"
#include "host/cpus.h"

#define FIRST_ENTRIES 4
/* More than one, since a new entry does not take a request that has already found none idle. */
#define SPARE_ENTRIES 2
#define MAX_ENTRIES 32
#define DRAIN_US 1000

/* The protocol of Linux 6.14, which is newer than some systems' headers. */
enum {
	COMMAND_REGISTER = 1,
	COMMAND_COMMIT_AND_FETCH = 2,
};

struct ring_argument {
	uint64_t flags, commit_id;
	uint16_t queue;
	uint8_t padding[6];
};

struct ring_header {
	union {
		struct fuse_in_header in;
		struct fuse_out_header out;
		char in_out[128];
	};
	char operation[128]; /* the request's first argument */
	uint64_t flags, commit_id;
	uint32_t payload_size, padding;
	uint64_t reserved;
};

static_assert(sizeof(struct ring_header) == 288, "as struct fuse_uring_req_header");

struct buffer {
	struct ring_header header;
	/* A request's headers are copied to the end of this, so that its payload follows them. */
	char front[4096 - sizeof(struct ring_header)];
	char payload[POOL_MAX_WRITE];
};

struct entry {
	struct queue *queue;
	struct buffer *buffer;
	pthread_t thread;
	bool is_awaited; /* by ring_start() */
	atomic_bool is_busy, has_ended;
	_Atomic uint64_t idle_epoch; /* ring.epoch before the last wait that brought no request */
};

struct queue {
	struct ring *ring;
	atomic_uint idle;
	atomic_uint count; /* rises under ring.lock */
	struct entry entries[MAX_ENTRIES];
};

struct ring {
	struct pool_member *member;
	int wake_fd;
	_Atomic uint64_t epoch;
	sem_t registered;
	int register_error; /* of the entry that has posted @registered */
	atomic_bool has_failed;
	pthread_mutex_t lock;
	atomic_bool is_ending; /* changes under lock */
	unsigned int queue_count;
	struct queue queues[];
};

#define for_each_entry(entry, ring)                                                                \
	for (struct queue *queue_ = (ring)->queues; queue_ < (ring)->queues + (ring)->queue_count; \
	     queue_++)                                                                             \
		for ((entry) = queue_->entries; (entry) < queue_->entries + queue_->count;         \
		     (entry)++)

static thread_local struct entry *unanswered;

static void *work(void *argument);

static unsigned int cpu_of(const struct queue *queue)
{
	return queue - queue->ring->queues;
}

static int add_entry(struct queue *queue, bool is_awaited)
{
	struct entry *entry;
	void *buffer;
	int err;

	guard(&queue->ring->lock);
	if (queue->ring->is_ending || queue->count == MAX_ENTRIES)
		return -EAGAIN;
	/* Only the pages that requests reach take memory. */
	buffer = mmap(NULL, sizeof(struct buffer), PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer == MAP_FAILED)
		return -errno;
	madvise(buffer, sizeof(struct buffer), MADV_DONTFORK);
	madvise(buffer, sizeof(struct buffer), MADV_NOHUGEPAGE);
	entry = &queue->entries[queue->count];
	*entry = (struct entry){ queue, buffer, .is_awaited = is_awaited };
	/* First, or a drain could miss its first request. */
	queue->count++;
	queue->idle++;
	err = pthread_create(&entry->thread, NULL, work, entry);
	if (err) {
		queue->count--;
		queue->idle--;
		munmap(buffer, sizeof(struct buffer));
	}
	return -err;
}

bool ring_take_reply(int fd, const struct iovec *parts, int count)
{
	const struct fuse_out_header *reply;
	struct buffer *buffer;

	if (!unanswered || fd != unanswered->queue->ring->member->fd)
		return false;
	buffer = unanswered->buffer;
	reply = parts->iov_base;
	if (reply->unique != buffer->header.out.unique)
		return false;
	unanswered = NULL;
	if (reply->len - sizeof(*reply) > sizeof(buffer->payload))
		return true;
	buffer->header.out = *reply;
	for (int i = 1; i < count; i++) {
		if (parts[i].iov_len)
			memmove(buffer->payload + buffer->header.payload_size, parts[i].iov_base,
				parts[i].iov_len);
		buffer->header.payload_size += parts[i].iov_len;
	}
	return true;
}

/* A request that gets no other reply gets EIO. */
static void serve(struct entry *entry)
{
	struct pool_member *member = entry->queue->ring->member;
	struct ring_header *header = &entry->buffer->header;
	const struct fuse_in_header in = header->in;
	size_t operation_size = in.len - sizeof(in) - header->payload_size;
	char *request;

	header->out = (struct fuse_out_header){ sizeof(header->out), -EIO, in.unique };
	header->payload_size = 0;
	if (operation_size > sizeof(header->operation))
		return;
	request = entry->buffer->front + sizeof(entry->buffer->front) - operation_size - sizeof(in);
	memcpy(request, &in, sizeof(in));
	memcpy(request + sizeof(in), header->operation, operation_size);
	unanswered = entry;
	member->process(member, request, in.len);
	unanswered = NULL;
}

static void prepare(struct entry *entry, struct uring_cmd_queue *commands, uint32_t operation,
		    const struct iovec buffers[2])
{
	const struct ring_argument argument = { .commit_id = entry->buffer->header.commit_id,
						.queue = cpu_of(entry->queue) };

	uring_cmd_prepare(commands, &(struct uring_cmd){ entry->queue->ring->member->fd, operation,
							 buffers, 2, &argument, sizeof(argument) });
}

static int serve_all(struct entry *entry, struct uring_cmd_queue *commands,
		     const struct iovec buffers[2])
{
	struct queue *queue = entry->queue;

	for (;;) {
		uint64_t epoch = queue->ring->epoch;
		int err;

		/* A caller then sleeps where the thread wakes, and no other CPU is woken. */
		cpus_pin(cpu_of(queue));
		err = uring_cmd_await(commands);
		if (queue->ring->is_ending && (!err || err == -EINTR))
			return -ESHUTDOWN;
		if (err == -EINTR) {
			entry->idle_epoch = epoch;
			continue;
		}
		if (err)
			return err;
		entry->is_busy = true;
		if (--queue->idle < SPARE_ENTRIES && queue->count < MAX_ENTRIES)
			add_entry(queue, false);
		serve(entry);
		queue->idle++;
		entry->is_busy = false;
		prepare(entry, commands, COMMAND_COMMIT_AND_FETCH, buffers);
	}
}

/* After most failures the kernel takes no more replies, and only an abort frees the callers. */
static void fail(struct ring *ring, int err)
{
	/* These three are the usual ends. */
	if (err == -ESHUTDOWN || err == -ENOTCONN || err == -ECONNABORTED ||
	    atomic_exchange(&ring->has_failed, true))
		return;
	log_error("ending a mount, since its io_uring has failed: %s", strerror(-err));
	ring->member->end(ring->member);
}

static void *work(void *argument)
{
	struct entry *entry = argument;
	struct ring *ring = entry->queue->ring;
	const struct iovec buffers[2] = { { &entry->buffer->header, sizeof(struct ring_header) },
					  { entry->buffer->payload, POOL_MAX_WRITE } };
	struct uring_cmd_queue *commands = NULL;
	int err = uring_cmd_queue_new(ring->wake_fd, &commands);

	pthread_setname_np(pthread_self(), "tenantfs-ring");
	if (!err) {
		prepare(entry, commands, COMMAND_REGISTER, buffers);
		err = uring_cmd_send(commands);
	}
	if (entry->is_awaited) {
		ring->register_error = err;
		sem_post(&ring->registered);
	} else if (!commands) {
		/* The kernel does not know of this entry, so the others can go on. */
		log_warning("cannot add a thread to a mount's io_uring: %s", strerror(-err));
		entry->queue->idle--;
	} else if (err) {
		fail(ring, err);
	}
	if (!err)
		fail(ring, serve_all(entry, commands, buffers));
	uring_cmd_queue_free(commands);
	entry->has_ended = true;
	return NULL;
}

static bool read_cpus(const char *path, cpu_set_t *cpus)
{
	char list[4096];

	path_read(path, list, sizeof(list));
	list[strcspn(list, "\n")] = 0;
	return cpus_parse(list, cpus);
}

int ring_new(struct pool_member *member, struct ring **out, struct error *error)
{
	autoclose int wake_fd = eventfd(0, EFD_CLOEXEC);
	struct uring_cmd_queue *trial = NULL;
	int err = wake_fd < 0 ? -errno : uring_cmd_queue_new(wake_fd, &trial);
	struct ring *ring;
	cpu_set_t cpus;

	uring_cmd_queue_free(trial);
	if (err)
		return error_errno(error, err, "the daemon cannot use io_uring");
	if (!read_cpus("/sys/devices/system/cpu/possible", &cpus))
		return error_set(error, -EINVAL, "cannot count the CPUs, or there are over %d",
				 CPU_SETSIZE);
	ring = calloc(1, sizeof(*ring) + CPU_COUNT(&cpus) * sizeof(*ring->queues));
	if (!ring)
		return error_errno(error, -ENOMEM, "the daemon cannot use io_uring");
	ring->member = member;
	ring->wake_fd = take_fd(&wake_fd);
	ring->queue_count = CPU_COUNT(&cpus);
	sem_init(&ring->registered, 0, 0);
	pthread_mutex_init(&ring->lock, NULL);
	for (unsigned int i = 0; i < ring->queue_count; i++)
		ring->queues[i].ring = ring;
	*out = ring;
	return 0;
}

static int start_queue(struct queue *queue, unsigned int entries)
{
	while (queue->count < entries) {
		int err = add_entry(queue, true);

		if (err)
			return err;
		TEMP_FAILURE_RETRY(sem_wait(&queue->ring->registered));
		if (queue->ring->register_error)
			return queue->ring->register_error;
	}
	return 0;
}

int ring_start(struct ring *ring, struct error *error)
{
	cpu_set_t online;
	int err = 0;

	if (!read_cpus("/sys/devices/system/cpu/online", &online))
		CPU_ZERO(&online);
	/* Each possible CPU needs an entry, and a virtual machine may have hundreds offline. */
	for (unsigned int i = 0; !err && i < ring->queue_count; i++)
		err = start_queue(&ring->queues[i], CPU_ISSET(i, &online) ? FIRST_ENTRIES : 1);
	return err ? error_errno(error, err, "cannot start FUSE over io_uring") : 0;
}

void ring_free(struct ring *ring)
{
	struct entry *entry;

	if (!ring)
		return;
	ring_drain(ring);
	pthread_mutex_lock(&ring->lock);
	ring->is_ending = true;
	pthread_mutex_unlock(&ring->lock);
	eventfd_write(ring->wake_fd, 1);
	for_each_entry(entry, ring) {
		pthread_join(entry->thread, NULL);
		munmap(entry->buffer, sizeof(*entry->buffer));
	}
	close(ring->wake_fd);
	sem_destroy(&ring->registered);
	free(ring);
}

bool ring_has_failed(const struct ring *ring)
{
	return ring->has_failed;
}

bool ring_is_idle(struct ring *ring)
{
	struct entry *entry;

	for_each_entry(entry, ring) {
		if (entry->is_busy)
			return false;
	}
	return true;
}

/* It polls, so that a request takes no lock that other CPUs want. */
static void await_idle(struct ring *ring)
{
	uint64_t epoch = ++ring->epoch;
	struct entry *entry;

	for_each_entry(entry, ring) {
		while (entry->idle_epoch < epoch && !entry->has_ended) {
			if (!entry->is_busy)
				eventfd_write(ring->wake_fd, 1);
			usleep(DRAIN_US);
		}
	}
}

/*
 * Written pages may be queued for a CPU's busy entries while later requests pass them by. Once all
 * have been idle, each such request has an entry. Once they have been again, it is answered.
 */
void ring_drain(struct ring *ring)
{
	await_idle(ring);
	await_idle(ring);
}
