// SPDX-License-Identifier: Apache-2.0
#include "host/cpus.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"

/* A thread that was missed may have started another with its old CPUs. */
#define PASSES 8

static atomic_uint confinements = 1;

static bool parse_cpu(const char **text, unsigned long *cpu)
{
	char *rest;

	*text += strspn(*text, " \t");
	if (!isdigit((unsigned char)**text))
		return false;
	*cpu = strtoul(*text, &rest, 10);
	*text = rest + strspn(rest, " \t");
	return *cpu < CPU_SETSIZE;
}

bool cpus_parse(const char *list, cpu_set_t *cpus)
{
	CPU_ZERO(cpus);
	for (;; list++) {
		unsigned long first, last;

		if (!parse_cpu(&list, &first))
			return false;
		last = first;
		if (*list == '-') {
			list++;
			if (!parse_cpu(&list, &last) || last < first)
				return false;
		}
		for (; first <= last; first++)
			CPU_SET(first, cpus);
		if (*list != ',')
			return !*list;
	}
}

static bool is_confined(pid_t thread, const cpu_set_t *cpus)
{
	cpu_set_t actual;

	return !sched_getaffinity(thread, sizeof(actual), &actual) && CPU_EQUAL(&actual, cpus);
}

/* Returns how many threads it has moved. */
static int confine_threads(const cpu_set_t *cpus)
{
	DIR *dir = opendir("/proc/self/task");
	int moved = 0;

	if (!dir)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(dir));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		if (thread && !is_confined(thread, cpus) &&
		    !sched_setaffinity(thread, sizeof(*cpus), cpus))
			moved++;
	}
	closedir(dir);
	return moved;
}

int cpus_confine(const cpu_set_t *cpus)
{
	int moved = 1;

	for (int pass = 0; moved > 0 && pass < PASSES; pass++)
		moved = confine_threads(cpus);
	confinements++;
	if (moved < 0)
		return moved;
	/* The kernel leaves out those that are offline or beyond the cpuset, and says nothing. */
	return is_confined(0, cpus) ? 0 : -EINVAL;
}

/* cpus_confine() moves the main thread first, so a second look at that one catches a race. */
static void follow_process(unsigned int preferred)
{
	pid_t process = getpid();
	cpu_set_t allowed, one;

	CPU_ZERO(&one);
	CPU_SET(preferred, &one);
	do {
		if (sched_getaffinity(process, sizeof(allowed), &allowed))
			return;
		sched_setaffinity(0, sizeof(one), CPU_ISSET(preferred, &allowed) ? &one : &allowed);
	} while (!is_confined(process, &allowed));
}

void cpus_pin(unsigned int cpu)
{
	static thread_local unsigned int seen;

	if (seen == confinements)
		return;
	seen = confinements;
	follow_process(cpu);
}

void cpus_unpin(void)
{
	follow_process(CPU_SETSIZE);
}

bool cpus_suffice(void)
{
	static atomic_long online;
	char text[128], *slash;

	if (!online)
		online = sysconf(_SC_NPROCESSORS_ONLN);
	/* Three averages, then RUNNABLE/ALL. */
	path_read("/proc/loadavg", text, sizeof(text));
	slash = strchr(text, '/');
	while (slash && slash > text && isdigit((unsigned char)slash[-1]))
		slash--;
	return slash && strtol(slash, NULL, 10) <= online;
}
