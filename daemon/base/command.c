// SPDX-License-Identifier: Apache-2.0
#include "base/command.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <string.h>

#include "base/cleanup.h"

/* These are newer than some systems' headers. */
#define FEATURE_NO_IOWAIT (1U << 17)
#define ENTER_NO_IOWAIT (1U << 7)

enum {
	TAG_COMMAND,
	TAG_QUIT,
	TAGS
};

struct command_port {
	struct io_uring ring;
};

int command_port_new(int quit_fd, struct command_port **out)
{
	/* The kernel then finishes commands only while the thread waits, and interrupts no other call. */
	const unsigned int deferred = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
	autofree struct command_port *port = malloc(sizeof(*port));
	int err = port ? io_uring_queue_init(TAGS, &port->ring, IORING_SETUP_SQE128 | deferred) :
			 -ENOMEM;
	struct io_uring_sqe *sqe;

	if (err)
		return err;
	io_uring_ring_dontfork(&port->ring);
	sqe = io_uring_get_sqe(&port->ring);
	io_uring_prep_poll_add(sqe, quit_fd, POLLIN);
	io_uring_sqe_set_data64(sqe, TAG_QUIT);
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

static int result_of(const struct io_uring_cqe *cqe)
{
	return cqe->user_data == TAG_QUIT && cqe->res >= 0 ? -ESHUTDOWN : cqe->res;
}

int command_send(struct command_port *port)
{
	struct io_uring_cqe *cqe;
	int err = 0;

	while (!err && io_uring_sq_ready(&port->ring))
		err = enter(&port->ring, 0);
	if (err || io_uring_peek_cqe(&port->ring, &cqe))
		return err;
	return result_of(cqe) < 0 ? result_of(cqe) : 0;
}

int command_await(struct command_port *port)
{
	struct io_uring *ring = &port->ring;
	struct io_uring_cqe *cqe;
	int result = 0;

	while (!result && (io_uring_sq_ready(ring) || !io_uring_cq_ready(ring)))
		result = enter(ring, 1);
	result = result ?: io_uring_peek_cqe(ring, &cqe);
	if (result)
		return result;
	result = result_of(cqe);
	io_uring_cqe_seen(ring, cqe);
	return result;
}
