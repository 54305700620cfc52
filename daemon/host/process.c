// SPDX-License-Identifier: Apache-2.0
#include "host/process.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/path.h"

static pthread_mutex_t keeper_lock = PTHREAD_MUTEX_INITIALIZER;
static struct process self; /* keeper_lock, for the keeper's fields */

/* Make @text one word, without the separator of the text form. */
static void make_word(char *text)
{
	text[strcspn(text, "\n")] = 0;
	if (!*text)
		memcpy(text, "-", 2);
	for (; *text; text++)
		if (*text == ',' || !isgraph((unsigned char)*text))
			*text = '_';
}

/* False if there is no such process, or only its zombie. */
static bool read_start(int pid, char start[24])
{
	char path[32], text[1024], state, threads[24];
	const char *fields;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	path_read(path, text, sizeof(text));
	fields = strrchr(text, ')');
	return fields &&
	       sscanf(fields,
		      ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %23s %*s %23s",
		      &state, threads, start) == 3 &&
	       (state != 'Z' || strcmp(threads, "1") != 0);
}

static void identify_self(void)
{
	struct stat st = { 0 };

	self.pid = getpid();
	gethostname(self.host, sizeof(self.host) - 1);
	path_read("/etc/machine-id", self.machine, sizeof(self.machine));
	path_read("/proc/sys/kernel/random/boot_id", self.boot, sizeof(self.boot));
	stat("/proc/self/ns/pid", &st);
	snprintf(self.pid_namespace, sizeof(self.pid_namespace), "%ju", (uintmax_t)st.st_ino);
	read_start(self.pid, self.start);
	make_word(self.host);
	make_word(self.machine);
	make_word(self.boot);
	make_word(self.start);
}

static void init_self(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, identify_self);
}

void process_set_keeper(pid_t pid)
{
	char start[sizeof(self.keeper_start)] = "";
	bool exists = pid > 0 && read_start(pid, start);

	guard(&keeper_lock);
	self.keeper_pid = exists ? pid : 0;
	memcpy(self.keeper_start, start, sizeof(start));
}

void process_lift_file_size_limit(void)
{
	struct rlimit size = { RLIM_INFINITY, RLIM_INFINITY };

	if (!setrlimit(RLIMIT_FSIZE, &size) || getrlimit(RLIMIT_FSIZE, &size))
		return;
	size.rlim_cur = size.rlim_max;
	setrlimit(RLIMIT_FSIZE, &size);
}

void process_format_self(char text[PROCESS_TEXT_SIZE])
{
	char keeper[40] = "";

	init_self();
	guard(&keeper_lock);
	if (self.keeper_pid)
		snprintf(keeper, sizeof(keeper), ",%s,%d", self.keeper_start, self.keeper_pid);
	snprintf(text, PROCESS_TEXT_SIZE, "%s,%s,%s,%s,%s,%d%s", self.host, self.machine, self.boot,
		 self.pid_namespace, self.start, self.pid, keeper);
}

bool process_parse(const char *text, struct process *process)
{
	char pid[10], keeper_pid[10] = "0";

	if (sscanf(text, "%64[^,],%39[^,],%39[^,],%23[^,],%23[^,],%9[0-9],%23[^,],%9[0-9]",
		   process->host, process->machine, process->boot, process->pid_namespace,
		   process->start, pid, process->keeper_start, keeper_pid) < 6)
		return false;
	process->pid = (int)strtol(pid, NULL, 10);
	process->keeper_pid = (int)strtol(keeper_pid, NULL, 10);
	return true;
}

static bool is_running(int pid, const char *start)
{
	char actual[24];

	return pid && read_start(pid, actual) && !strcmp(actual, start);
}

bool process_is_own(const struct process *process)
{
	init_self();
	if (strcmp(process->boot, self.boot) != 0 ||
	    strcmp(process->pid_namespace, self.pid_namespace) != 0)
		return false;
	guard(&keeper_lock);
	if (process->pid == self.pid && !strcmp(process->start, self.start))
		return true;
	return self.keeper_pid && process->keeper_pid == self.keeper_pid &&
	       !strcmp(process->keeper_start, self.keeper_start);
}

bool process_is_other(const struct process *process)
{
	init_self();
	/* Of another boot: it has ended if the host is this one. */
	if (strcmp(process->boot, self.boot) != 0)
		return strcmp(process->host, self.host) != 0 ||
		       strcmp(process->machine, self.machine) != 0 || !strcmp(self.machine, "-");
	if (strcmp(process->pid_namespace, self.pid_namespace) != 0)
		return true;
	return !process_is_own(process) && (is_running(process->pid, process->start) ||
					    is_running(process->keeper_pid, process->keeper_start));
}
