// SPDX-License-Identifier: Apache-2.0
/*
 * Preloaded into the daemon, this stops it before a chosen call of bpf(2). TENANTFS_BPF_CALLS names
 * a file with a mask of the commands that count, the number of the call, and "kill" or "hold". The
 * order holds once: it is void if the file has gone, and carrying it out removes the file. A held
 * call then makes the file anew, and waits for the test to remove it.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ARGUMENTS 6

static const char *path;
static char order[64], *action;
static unsigned long long commands;
static atomic_long calls_left;

__attribute__((constructor)) static void read_order(void)
{
	FILE *file;

	path = getenv("TENANTFS_BPF_CALLS");
	if (!path || strcmp(program_invocation_short_name, "tenantfsd") != 0)
		return;
	file = fopen(path, "re");
	if (!file)
		return;
	if (!fgets(order, sizeof(order), file))
		abort();
	commands = strtoull(order, &action, 10);
	calls_left = strtol(action, &action, 10);
	fclose(file);
}

static void stop(void)
{
	if (!strcmp(action, " kill"))
		kill(getpid(), SIGKILL);
	close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
	while (!access(path, F_OK))
		usleep(1000);
}

long syscall(long number, ...)
{
	long words[ARGUMENTS];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < ARGUMENTS; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_bpf && (commands >> (int)words[0] & 1) && !--calls_left && !unlink(path))
		stop();
	return ((typeof(&syscall))dlsym(RTLD_NEXT, "syscall"))(number, words[0], words[1], words[2],
							       words[3], words[4], words[5]);
}
