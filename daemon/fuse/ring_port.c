// SPDX-License-Identifier: Apache-2.0
#include "fuse/ring_port.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdbool.h>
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

struct command_port {
	struct io_uring ring;
	int wake_fd;
};

static void watch(struct command_port *port)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&port->ring);

	io_uring_prep_poll_multishot(sqe, port->wake_fd, POLLIN);
	io_uring_sqe_set_data64(sqe, TAG_WAKE);
}

int command_port_new(int wake_fd, struct command_port **out)
{
	/* The kernel then finishes commands only while the thread waits, and interrupts no other call. */
	const unsigned int deferred = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
	autofree struct command_port *port = malloc(sizeof(*port));
	int err = port ? io_uring_queue_init(TAGS, &port->ring, IORING_SETUP_SQE128 | deferred) :
			 -ENOMEM;

	if (err)
		return err;
	io_uring_ring_dontfork(&port->ring);
	port->wake_fd = wake_fd;
	watch(port);
	*out = take(&port);
	return 0;
}

void command_port_free(struct command_port *port)
{
	if (port)
		io_uring_queue_exit(&port->ring);
	free(port);
}

void command_prepare(struct command_port *port, const struct command *command)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&port->ring);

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
	return result < 0 && result != -EINTR && result != -EAGAIN ? result : 0;
}

int command_send(struct command_port *port)
{
	struct io_uring_cqe *cqe;
	unsigned int head;
	int err = 0;

	while (!err && io_uring_sq_ready(&port->ring))
		err = enter(&port->ring, 0);
	io_uring_for_each_cqe(&port->ring, head, cqe) err = err ?: MIN(cqe->res, 0);
	return err;
}

int command_await(struct command_port *port)
{
	struct io_uring *ring = &port->ring;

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
			watch(port);
	}
}
