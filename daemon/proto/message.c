// SPDX-License-Identifier: Apache-2.0
#include "proto/message.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/cleanup.h"

/* The kernel takes at most 253 in one go. */
#define FDS_PER_BATCH 128

struct header {
	uint32_t version;
	uint32_t kind;
	uint32_t length;
	uint32_t fd_count;
};

struct batch {
	struct msghdr header;
	struct iovec vector;
	char byte;
	alignas(struct cmsghdr) char control[CMSG_SPACE(FDS_PER_BATCH * sizeof(int))];
};

static void batch_init(struct batch *batch, size_t count)
{
	*batch = (struct batch){ .vector = { &batch->byte, 1 } };
	batch->header.msg_iov = &batch->vector;
	batch->header.msg_iovlen = 1;
	batch->header.msg_control = batch->control;
	batch->header.msg_controllen = CMSG_SPACE(count * sizeof(int));
}

static int socket_error(void)
{
	if (errno == EPIPE)
		return -ECONNRESET;
	return errno == EAGAIN ? -ETIMEDOUT : -errno;
}

static int transfer(int socket, void *bytes, size_t length, bool sending)
{
	while (length) {
		ssize_t done = sending ? send(socket, bytes, length, MSG_NOSIGNAL) :
					 recv(socket, bytes, length, 0);

		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return done ? socket_error() : -ECONNRESET;
		bytes = (char *)bytes + done;
		length -= done;
	}
	return 0;
}

static int send_fds(int socket, const int *fds, size_t count)
{
	struct cmsghdr *control;
	struct batch batch;

	batch_init(&batch, count);
	control = (struct cmsghdr *)batch.control;
	control->cmsg_level = SOL_SOCKET;
	control->cmsg_type = SCM_RIGHTS;
	control->cmsg_len = CMSG_LEN(count * sizeof(int));
	memcpy(CMSG_DATA(control), fds, count * sizeof(int));
	if (TEMP_FAILURE_RETRY(sendmsg(socket, &batch.header, MSG_NOSIGNAL)) < 0)
		return socket_error();
	return 0;
}

static int receive_fds(int socket, struct message *message)
{
	struct cmsghdr *control;
	struct batch batch;
	ssize_t length;
	size_t count;

	batch_init(&batch, FDS_PER_BATCH);
	length = TEMP_FAILURE_RETRY(recvmsg(socket, &batch.header, MSG_CMSG_CLOEXEC));
	if (length <= 0)
		return length ? socket_error() : -ECONNRESET;
	control = CMSG_FIRSTHDR(&batch.header);
	if (control && control->cmsg_type == SCM_RIGHTS) {
		count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds + message->fd_count, CMSG_DATA(control), count * sizeof(int));
		message->fd_count += count;
	}
	if (batch.header.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	return control ? 0 : -EPROTO;
}

int message_send(int socket, const struct message *message)
{
	struct header header = { MESSAGE_VERSION, message->kind, 0, message->fd_count };
	size_t length = 0;
	int err;

	for (size_t i = 0; i < message->field_count; i++)
		length += strlen(message->fields[i]) + 1;
	if (length > MESSAGE_MAX_BYTES)
		return -EMSGSIZE;
	header.length = length;

	err = transfer(socket, &header, sizeof(header), true);
	for (size_t i = 0; !err && i < message->field_count; i++)
		err = transfer(socket, (void *)message->fields[i], strlen(message->fields[i]) + 1,
			       true);
	for (size_t i = 0; !err && i < message->fd_count; i += FDS_PER_BATCH)
		err = send_fds(socket, message->fds + i, MIN(message->fd_count - i, FDS_PER_BATCH));
	return err;
}

int message_send_text(int socket, enum message_kind kind, const char *text)
{
	struct message message = { .kind = kind, .fields = { text }, .field_count = 1 };

	return message_send(socket, &message);
}

static int split_fields(struct message *message, size_t length)
{
	if (length && message->storage[length - 1])
		return -EPROTO;
	for (size_t at = 0; at < length; at += strlen(message->storage + at) + 1) {
		if (message->field_count == MESSAGE_MAX_FIELDS)
			return -EPROTO;
		message->fields[message->field_count++] = message->storage + at;
	}
	return 0;
}

int message_receive(int socket, struct message *message)
{
	struct header header;
	int err;

	*message = (struct message){ 0 };
	err = transfer(socket, &header, sizeof(header), false);
	if (err)
		return err;
	if (header.version != MESSAGE_VERSION)
		return -EPROTONOSUPPORT;
	if (header.length > MESSAGE_MAX_BYTES || header.fd_count > MESSAGE_MAX_FDS)
		return -EMSGSIZE;

	message->kind = header.kind;
	message->storage = malloc(header.length + 1);
	/* With room for a last batch that brings more than was announced. */
	message->fds = calloc(header.fd_count + FDS_PER_BATCH, sizeof(int));
	if (!message->storage || !message->fds)
		return -ENOMEM;
	err = transfer(socket, message->storage, header.length, false);
	while (!err && message->fd_count < header.fd_count)
		err = receive_fds(socket, message);
	if (!err && message->fd_count != header.fd_count)
		err = -EPROTO;
	return err ?: split_fields(message, header.length);
}

int message_copy(const struct message *message, struct message *copy)
{
	size_t length = 0;
	char *end;

	for (size_t i = 0; i < message->field_count; i++)
		length += strlen(message->fields[i]) + 1;
	*copy = (struct message){ .kind = message->kind,
				  .fds = calloc(message->fd_count + 1, sizeof(int)),
				  .storage = malloc(length + 1) };
	if (!copy->fds || !copy->storage) {
		message_free(copy);
		return -ENOMEM;
	}
	for (end = copy->storage; copy->field_count < message->field_count; copy->field_count++) {
		copy->fields[copy->field_count] = end;
		end = stpcpy(end, message->fields[copy->field_count]) + 1;
	}
	for (; copy->fd_count < message->fd_count; copy->fd_count++)
		copy->fds[copy->fd_count] = message->fds[copy->fd_count];
	return 0;
}

void message_free(struct message *message)
{
	for (size_t i = 0; i < message->fd_count; i++)
		cleanup_close(&message->fds[i]);
	free(message->fds);
	free(message->storage);
	*message = (struct message){ 0 };
}

int message_call(int socket, const struct message *request, struct message *reply,
		 struct error *error)
{
	return message_call_watching(socket, request, NULL, reply, error);
}

static int check_reply(int err, const struct message *reply, struct error *error)
{
	if (!err && reply->field_count != 1)
		err = -EPROTO;
	if (err == -EPROTONOSUPPORT)
		return error_set(error, err, "the tenant's daemon is of another version");
	if (err)
		return error_errno(error, err, "no answer from the tenant's daemon");
	if (reply->kind != MESSAGE_OK && reply->kind != MESSAGE_LAST_OK)
		return error_set(error, -EREMOTEIO, "%s", reply->fields[0]);
	return 0;
}

int message_await_reply(int socket, struct message *reply, struct error *error)
{
	return check_reply(message_receive(socket, reply), reply, error);
}

int message_call_watching(int socket, const struct message *request,
			  void (*show)(const struct message *progress), struct message *reply,
			  struct error *error)
{
	int err;

	*reply = (struct message){ 0 };
	err = message_send(socket, request);
	/* A daemon that refuses a caller says why and hangs up, perhaps before it has asked. */
	if (!err || err == -ECONNRESET)
		err = message_receive(socket, reply);
	while (!err && show && reply->kind == MESSAGE_PROGRESS &&
	       reply->field_count == PROGRESS_FIELDS) {
		show(reply);
		message_free(reply);
		err = message_receive(socket, reply);
	}
	return check_reply(err, reply, error);
}
