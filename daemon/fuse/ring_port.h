/* SPDX-License-Identifier: Apache-2.0 */
/* Commands to a device through io_uring, one at a time. Only the thread that made a port uses it. */
#ifndef FUSE_RING_PORT_H
#define FUSE_RING_PORT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct command_port;

struct command {
	int fd;
	uint32_t operation;
	const struct iovec *buffers;
	unsigned int buffer_count;
	const void *argument;
	size_t argument_size; /* at most 80 */
};

/* Each write to the eventfd @wake_fd, which nobody reads, ends a wait. */
int command_port_new(int wake_fd, struct command_port **out);
/* The kernel cancels a command that has not ended, a little later, and leaves its buffers alone. */
void command_port_free(struct command_port *port);

/* It is sent by the next of the two calls below. */
void command_prepare(struct command_port *port, const struct command *command);
/* Fails if the device refuses the command at once. */
int command_send(struct command_port *port);
/* Returns the command's result, or -EINTR if it was woken and the command has not ended. */
int command_await(struct command_port *port);

#endif
