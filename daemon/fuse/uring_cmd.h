/* SPDX-License-Identifier: Apache-2.0 */
/* Commands to a device through io_uring, one at a time. A queue belongs to one thread. */
#ifndef FUSE_URING_CMD_H
#define FUSE_URING_CMD_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct uring_cmd_queue;

struct uring_cmd {
	int fd;
	uint32_t operation;
	const struct iovec *buffers;
	unsigned int buffer_count;
	const void *argument;
	size_t argument_size; /* at most 80 */
};

/* Each write to the eventfd @wake_fd, which nobody reads, ends a wait. */
int uring_cmd_queue_new(int wake_fd, struct uring_cmd_queue **out);
/* The kernel cancels a command that has not ended, a little later, and leaves its buffers alone. */
void uring_cmd_queue_free(struct uring_cmd_queue *queue);

/* It is sent by the next of the two calls below. */
void uring_cmd_prepare(struct uring_cmd_queue *queue, const struct uring_cmd *command);
/* Fails if the device refuses the command at once. */
int uring_cmd_send(struct uring_cmd_queue *queue);
/* Returns the command's result, or -EINTR if it was woken and the command has not ended. */
int uring_cmd_await(struct uring_cmd_queue *queue);

#endif
