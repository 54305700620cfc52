// SPDX-License-Identifier: Apache-2.0
/*
 * The first byte is a number of descriptors, which travel with the last. The rest is what a peer
 * sends. A message that is accepted survives a round trip, and no descriptor is ever leaked.
 */
#include <fcntl.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "proto/message.h"

/* The most that the kernel passes in one go. */
#define MAX_FDS 253

static void send_with_copies(int socket, const uint8_t *byte, int fd, size_t count)
{
	alignas(struct cmsghdr) char buffer[CMSG_SPACE(MAX_FDS * sizeof(int))] = "";
	struct cmsghdr *control = (struct cmsghdr *)buffer;
	struct msghdr header = {
		.msg_iov = &(struct iovec){ (void *)byte, 1 },
		.msg_iovlen = 1,
		.msg_control = buffer,
		.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0,
	};

	control->cmsg_len = CMSG_LEN(count * sizeof(int));
	control->cmsg_level = SOL_SOCKET;
	control->cmsg_type = SCM_RIGHTS;
	for (size_t i = 0; i < count; i++)
		memcpy(CMSG_DATA(control) + i * sizeof(int), &fd, sizeof(int));
	assert(sendmsg(socket, &header, 0) == 1);
}

static void check_round_trip(const struct message *message, int from, int to)
{
	cleanup(message_free) struct message again = { 0 };

	assert(message->field_count <= MESSAGE_MAX_FIELDS);
	assert(!message_send(from, message) && !message_receive(to, &again));
	assert(again.kind == message->kind && again.fd_count == message->fd_count);
	assert(again.field_count == message->field_count);
	for (size_t i = 0; i < again.field_count; i++)
		assert(!strcmp(again.fields[i], message->fields[i]));
}

static void exchange(const uint8_t *bytes, size_t size, int fd, size_t copies)
{
	cleanup(message_free) struct message message = { 0 };
	int pair[2];

	assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	assert(write(pair[0], bytes, size - 1) == (ssize_t)size - 1);
	send_with_copies(pair[0], bytes + size - 1, fd, copies);
	shutdown(pair[0], SHUT_WR);
	if (!message_receive(pair[1], &message))
		check_round_trip(&message, pair[1], pair[0]);
	close(pair[0]);
	close(pair[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int ends[2];
	char byte;

	if (size < 2 || data[0] > MAX_FDS)
		return -1;
	assert(!pipe2(ends, O_NONBLOCK));
	exchange(data + 1, size - 1, ends[1], data[0]);
	/* The pipe ends only if every copy has been closed. */
	close(ends[1]);
	assert(read(ends[0], &byte, 1) == 0);
	close(ends[0]);
	return 0;
}
