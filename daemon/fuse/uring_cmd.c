// SPDX-License-Identifier: Apache-2.0
#include "fuse/uring_cmd.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"

/* These are newer than some systems' headers. */
#define FEATURE_NO_IOWAIT (1U << 17)
#define ENTER_NO_IOWAIT (1U << 7)

enum {
	TAG_COMMAND,
	TAG_WAKE,
	TAGS
};

struct uring_cmd_queue {
	struct io_uring ring;
	int wake_fd;
};

static void watch(struct uring_cmd_queue *queue)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&queue->ring);

	io_uring_prep_poll_multishot(sqe, queue->wake_fd, POLLIN);
	io_uring_sqe_set_data64(sqe, TAG_WAKE);
}

int uring_cmd_queue_new(int wake_fd, struct uring_cmd_queue **out)
{
	/* Commands then complete only while the thread waits, and interrupt no other call. */
	const unsigned int deferred = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
	autofree struct uring_cmd_queue *queue = malloc(sizeof(*queue));
	int err;

	if (!queue)
		return -ENOMEM;
	err = io_uring_queue_init(TAGS, &queue->ring, IORING_SETUP_SQE128 | deferred);
	if (err)
		return err;
	io_uring_ring_dontfork(&queue->ring);
	queue->wake_fd = wake_fd;
	watch(queue);
	*out = take(&queue);
	return 0;
}

void uring_cmd_queue_free(struct uring_cmd_queue *queue)
{
	if (queue)
		io_uring_queue_exit(&queue->ring);
	free(queue);
}

void uring_cmd_prepare(struct uring_cmd_queue *queue, const struct uring_cmd *command)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&queue->ring);

	memset(sqe, 0, 2 * sizeof(*sqe));
	io_uring_prep_rw(IORING_OP_URING_CMD, sqe, command->fd, command->buffers,
			 command->buffer_count, 0);
	sqe->cmd_op = command->operation;
	memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), command->argument,
	       command->argument_size);
	io_uring_sqe_set_data64(sqe, TAG_COMMAND);
}

/* liburing's own calls would have a thread that only waits for work counted as waiting for I/O. */
static int enter(struct io_uring *ring, unsigned int awaited)
{
	unsigned int flags = ring->features & FEATURE_NO_IOWAIT ? ENTER_NO_IOWAIT : 0;
	int result;

	io_uring_smp_store_release(ring->sq.ktail, ring->sq.sqe_tail);
	result = io_uring_enter(ring->ring_fd, io_uring_sq_ready(ring), awaited,
				IORING_ENTER_GETEVENTS | flags, NULL);
	if (result == -EINTR || result == -EAGAIN)
		return 0;
	return MIN(result, 0);
}

int uring_cmd_send(struct uring_cmd_queue *queue)
{
	struct io_uring_cqe *cqe;
	unsigned int head;
	int err = 0;

	while (!err && io_uring_sq_ready(&queue->ring))
		err = enter(&queue->ring, 0);
	io_uring_for_each_cqe(&queue->ring, head, cqe) {
		if (!err && cqe->res < 0)
			err = cqe->res;
	}
	return err;
}

int uring_cmd_await(struct uring_cmd_queue *queue)
{
	struct io_uring *ring = &queue->ring;

	/* After a wake it looks once more, since the kernel may have posted that one first. */
	for (bool is_woken = false;; is_woken = true) {
		struct io_uring_cqe *cqe, seen;
		int err = is_woken ? enter(ring, 0) : 0;

		while (!err && (io_uring_sq_ready(ring) || (!is_woken && !io_uring_cq_ready(ring))))
			err = enter(ring, !is_woken);
		if (err)
			return err;
		if (io_uring_peek_cqe(ring, &cqe))
			return -EINTR;
		seen = *cqe;
		io_uring_cqe_seen(ring, cqe);
		if (seen.user_data == TAG_COMMAND || seen.res < 0)
			return seen.res;
		/* The kernel ends the watch when there is no room for another completion. */
		if (!(seen.flags & IORING_CQE_F_MORE))
			watch(queue);
	}
}
