// SPDX-License-Identifier: Apache-2.0
/*
 * Process 1 of tools/vm-run's guest: runs the command and relays its streams and status.
 *
 * usage: vm-agent PORT <JOB
 *
 * JOB is a row of NUL-terminated strings: the directory, the number of arguments, the arguments
 * and the environment. Everything crosses PORT in frames. The status is the last of them, so
 * a host that has read it has all of the output, and may end the machine.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* tools/vm-run has the same constants. An empty STREAM_IN frame ends the input. */
enum stream {
	STREAM_IN,
	STREAM_OUT,
	STREAM_ERR,
	STREAM_STATUS
};
#define FRAME_DATA_MAX 32760

struct frame {
	uint32_t stream;
	uint32_t size;
	char data[FRAME_DATA_MAX];
};
#define FRAME_HEADER_SIZE (sizeof(struct frame) - FRAME_DATA_MAX)

static int port;

static bool read_all(int fd, void *buf, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = read(fd, (char *)buf + done, size - done);

		if (n <= 0)
			return false;
		done += n;
	}
	return true;
}

static bool write_all(int fd, const void *buf, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)buf + done, size - done);

		if (n < 0)
			return false;
		done += n;
	}
	return true;
}

static void frame_send(const struct frame *frame)
{
	if (!write_all(port, frame, FRAME_HEADER_SIZE + frame->size))
		err(1, "writing to the host");
}

/* Returns the job's strings as a NULL-terminated array. */
static char **job_read(void)
{
	size_t count = 0;
	struct stat st;
	char **strings;
	char *text;

	if (fstat(STDIN_FILENO, &st))
		err(1, "job");
	text = malloc(st.st_size);
	strings = calloc(st.st_size + 1, sizeof(*strings));
	if (!text || !strings || !read_all(STDIN_FILENO, text, st.st_size))
		err(1, "job");
	for (char *s = text; s < text + st.st_size; s += strlen(s) + 1)
		strings[count++] = s;
	if (count < 3)
		errx(1, "the job has no command");
	return strings;
}

static pid_t job_start(char **job, int in, int out, int error)
{
	size_t argc = strtoul(job[1], NULL, 10);
	pid_t pid = fork();
	sigset_t none;
	char **argv;

	if (pid < 0)
		err(1, "fork");
	if (pid)
		return pid;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
	dup2(in, STDIN_FILENO);
	dup2(out, STDOUT_FILENO);
	dup2(error, STDERR_FILENO);
	if (chdir(job[0]))
		err(125, "%s", job[0]);

	/* Moving the arguments over their count makes room for the NULL that ends them. */
	argv = job + 1;
	memmove(argv, argv + 1, argc * sizeof(*argv));
	argv[argc] = NULL;
	environ = argv + argc + 1;
	execvp(argv[0], argv);
	err(errno == ENOENT ? 127 : 126, "%s", argv[0]);
}

/* A process of its own, since a command that does not read must not hold up the output. */
static int input_start(void)
{
	struct frame frame;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		err(1, "pipe");
	pid = fork();
	if (pid < 0)
		err(1, "fork");
	if (pid) {
		close(ends[1]);
		return ends[0];
	}
	close(ends[0]);
	while (read_all(port, &frame, FRAME_HEADER_SIZE) && frame.size &&
	       frame.size <= FRAME_DATA_MAX && read_all(port, frame.data, frame.size) &&
	       write_all(ends[1], frame.data, frame.size))
		;
	_exit(0);
}

/* Relays what the pipe holds now. A process that the command left may hold it open for ever. */
static void output_relay(int fd, enum stream stream)
{
	struct frame frame;
	int pending;

	if (ioctl(fd, FIONREAD, &pending))
		err(1, "FIONREAD");
	while (pending > 0) {
		ssize_t n = read(fd, frame.data, sizeof(frame.data));

		if (n <= 0)
			err(1, "reading the command's output");
		frame.stream = stream;
		frame.size = n;
		frame_send(&frame);
		pending -= (int)n;
	}
}

/* Reaps orphans too. Returns the command's status as a shell would, or -1 while it runs. */
static int children_reap(pid_t command)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		if (pid == command)
			return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	return -1;
}

static int job_run(char **job)
{
	int in, out[2], error[2], exits, status = -1;
	sigset_t sigchld;
	pid_t command;

	sigemptyset(&sigchld);
	sigaddset(&sigchld, SIGCHLD);
	sigprocmask(SIG_BLOCK, &sigchld, NULL);
	in = input_start();
	exits = signalfd(-1, &sigchld, SFD_CLOEXEC);
	if (exits < 0 || pipe2(out, O_CLOEXEC) || pipe2(error, O_CLOEXEC))
		err(1, "descriptors for the command");

	/* The write ends stay open here, so poll() never reports a hang-up. */
	command = job_start(job, in, out[1], error[1]);
	while (status < 0) {
		struct pollfd fds[] = { { .fd = exits, .events = POLLIN },
					{ .fd = out[0], .events = POLLIN },
					{ .fd = error[0], .events = POLLIN } };
		struct signalfd_siginfo info;

		if (poll(fds, 3, -1) < 0 && errno != EINTR)
			err(1, "poll");
		if (fds[0].revents && read_all(exits, &info, sizeof(info)))
			status = children_reap(command);
		output_relay(out[0], STREAM_OUT);
		output_relay(error[0], STREAM_ERR);
	}
	return status;
}

/* Give what is left two seconds to die, so that a warning from its exit reaches the log. */
static void leftovers_kill(void)
{
	kill(-1, SIGKILL);
	for (int waits = 0; waits < 200;) {
		pid_t pid = waitpid(-1, NULL, WNOHANG);

		if (pid < 0)
			return;
		if (!pid) {
			usleep(10000);
			waits++;
		}
	}
}

int main(int argc, char **argv)
{
	struct frame last = { .stream = STREAM_STATUS, .size = 1 };
	int cached, live;

	if (argc != 2 || getpid() != 1)
		errx(2, "only tools/vm-run's guest runs this");
	program_invocation_short_name = "vm-run";
	port = open(argv[1], O_RDWR | O_CLOEXEC);
	cached = open("/", O_RDONLY | O_CLOEXEC);
	live = open("/tmp", O_RDONLY | O_CLOEXEC);
	if (port < 0 || cached < 0 || live < 0)
		err(1, "open");

	last.data[0] = (char)job_run(job_read());
	leftovers_kill();

	/* Not sync(), which would wait for whatever the command left mounted. */
	if (syncfs(cached) || syncfs(live))
		err(1, "writing back to the host");
	frame_send(&last);
	for (;;)
		pause();
}
