// SPDX-License-Identifier: Apache-2.0
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "check.h"
#include "proto/message.h"
#include "scratch.h"

#define automessage cleanup(message_free)
#define autopair cleanup(pair_close)

struct pair {
	int near, far;
};

static struct pair pair_open(void)
{
	int fds[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	return (struct pair){ fds[0], fds[1] };
}

static void pair_close(struct pair *pair)
{
	cleanup_close(&pair->near);
	cleanup_close(&pair->far);
}

/* Descriptor i counts i + 1, which tells it from the others. */
static void send_counters(int socket, size_t count)
{
	int fds[MESSAGE_MAX_FDS];
	struct message message = { MESSAGE_PREPARE, { "a", "", "c" }, 3, fds, count, NULL };

	for (size_t i = 0; i < count; i++)
		fds[i] = eventfd(i + 1, EFD_NONBLOCK);
	assert_ok(message_send(socket, &message));
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
}

TEST(fields_and_descriptors_arrive_in_order)
{
	static const size_t counts[] = { 0, 1, 128, 129, MESSAGE_MAX_FDS };
	autopair struct pair pair = pair_open();
	size_t open_fds = scratch_open_fds();

	for (ROWS(counts)) {
		automessage struct message message = { 0 };
		eventfd_t value;

		send_counters(pair.near, *row);
		assert_ok(message_receive(pair.far, &message));
		assert_int_equal(message.kind, MESSAGE_PREPARE);
		assert_int_equal(message.field_count, 3);
		assert_string_equal(message.fields[1], "");
		assert_string_equal(message.fields[2], "c");
		assert_int_equal(message.fd_count, *row);
		for (size_t i = 0; i < message.fd_count; i++) {
			assert_ok(eventfd_read(message.fds[i], &value));
			assert_int_equal(value, i + 1);
			assert_int_equal(fcntl(message.fds[i], F_GETFD), FD_CLOEXEC);
		}
	}
	assert_int_equal(scratch_open_fds(), open_fds);
}

TEST(running_out_of_descriptors_is_reported_and_leaks_none)
{
	autopair struct pair pair = pair_open();
	size_t open_fds = scratch_open_fds();
	struct message message;
	struct rlimit limit;
	int err;

	send_counters(pair.near, 200);
	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 150, limit.rlim_max }));
	err = message_receive(pair.far, &message);
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	message_free(&message);
	assert_int_equal(err, -EMFILE);
	assert_int_equal(scratch_open_fds(), open_fds);
}

static char long_text[4 << 20];

static void *send_long_text(void *socket)
{
	return message_send_text(*(int *)socket, MESSAGE_OK, long_text) ? NULL : socket;
}

TEST(a_message_may_exceed_the_socket_buffer)
{
	autopair struct pair pair = pair_open();
	automessage struct message message = { 0 };
	pthread_t sender;
	void *sent;

	for (size_t i = 0; i < sizeof(long_text) - 1; i++)
		long_text[i] = (char)(1 + i % 127);
	assert_ok(pthread_create(&sender, NULL, send_long_text, &pair.near));
	assert_ok(message_receive(pair.far, &message));
	assert_ok(pthread_join(sender, &sent));
	assert_non_null(sent);
	assert_memory_equal(message.fields[0], long_text, sizeof(long_text));
}

TEST(a_malformed_message_is_refused)
{
	static const struct {
		const char *label;
		uint32_t header[4]; /* version, kind, length, descriptors */
		const char *body;
		size_t length;
		int err;
	} rows[] = {
		{ "most fields", { MESSAGE_VERSION, 0, 8, 0 }, BYTES("\0\0\0\0\0\0\0\0"), 0 },
		{ "more fields",
		  { MESSAGE_VERSION, 0, 9, 0 },
		  BYTES("\0\0\0\0\0\0\0\0\0"),
		  -EPROTO },
		{ "version", { MESSAGE_VERSION + 1, 0, 0, 0 }, BYTES(""), -EPROTONOSUPPORT },
		{ "long", { MESSAGE_VERSION, 0, MESSAGE_MAX_BYTES + 1, 0 }, BYTES(""), -EMSGSIZE },
		{ "many", { MESSAGE_VERSION, 0, 0, MESSAGE_MAX_FDS + 1 }, BYTES(""), -EMSGSIZE },
		{ "cut short", { MESSAGE_VERSION, 0, 4, 0 }, BYTES("a\0"), -ECONNRESET },
		{ "unterminated", { MESSAGE_VERSION, 0, 2, 0 }, BYTES("ab"), -EPROTO },
		{ "no batch", { MESSAGE_VERSION, 0, 0, 1 }, BYTES(""), -ECONNRESET },
		{ "empty batch", { MESSAGE_VERSION, 0, 0, 1 }, BYTES("\0"), -EPROTO },
	};

	for (ROWS(rows)) {
		autopair struct pair pair = pair_open();
		automessage struct message message = { 0 };

		assert_int_equal(write(pair.near, row->header, sizeof(row->header)), 16);
		assert_int_equal(write(pair.near, row->body, row->length), row->length);
		assert_ok(shutdown(pair.near, SHUT_WR));
		check_int(row->label, message_receive(pair.far, &message), row->err);
	}
}

TEST(a_call_reads_the_reply_of_a_daemon_that_has_hung_up)
{
	static const struct {
		struct message reply;
		int err;
		const char *text;
	} rows[] = {
		{ { MESSAGE_OK, { "result" }, .field_count = 1 }, 0, "result" },
		{ { MESSAGE_ERROR, { "two\nlines" }, .field_count = 1 }, -EREMOTEIO, "two?lines" },
		{ { MESSAGE_LAST_ERROR, { "cause" }, .field_count = 1 }, -EREMOTEIO, "cause" },
		{ { MESSAGE_OK, .field_count = 0 }, -EPROTO, "no answer" },
	};

	for (ROWS(rows)) {
		const struct message request = { .kind = MESSAGE_STATUS };
		autopair struct pair pair = pair_open();
		automessage struct message reply = { 0 };
		struct error error;

		assert_ok(message_send(pair.far, &row->reply));
		close(take_fd(&pair.far));
		check_int(row->text, message_call(pair.near, &request, &reply, &error), row->err);
		check_mentions(row->text, row->err ? error.text : reply.fields[0], row->text);
	}
}

int main(void)
{
	const struct CMUnitTest message[] = {
		cmocka_unit_test(fields_and_descriptors_arrive_in_order),
		cmocka_unit_test(running_out_of_descriptors_is_reported_and_leaks_none),
		cmocka_unit_test(a_message_may_exceed_the_socket_buffer),
		cmocka_unit_test(a_malformed_message_is_refused),
		cmocka_unit_test(a_call_reads_the_reply_of_a_daemon_that_has_hung_up),
	};

	return cmocka_run_group_tests(message, NULL, NULL);
}
