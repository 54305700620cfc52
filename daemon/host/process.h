/* SPDX-License-Identifier: Apache-2.0 */
/* Naming a process so that any host can tell, as far as is possible, whether it has ended. */
#ifndef HOST_PROCESS_H
#define HOST_PROCESS_H

#include <sys/types.h>

#define PROCESS_TEXT_SIZE 256

struct process {
	char host[65];
	char machine[40]; /* /etc/machine-id */
	char boot[40];
	char pid_namespace[24];
	char start[24]; /* tells it from a later process with its pid */
	int pid;
	char keeper_start[24];
	int keeper_pid; /* 0 if it has no keeper */
};

/* The process that would start the caller's successor, or 0. From any thread, at any time. */
void process_set_keeper(pid_t pid);

/* As far as the caller may. A daemon must not hold all containers to its first caller's limit. */
void process_lift_file_size_limit(void);

/* The text has no white space. */
void process_format_self(char text[PROCESS_TEXT_SIZE]);
bool process_parse(const char *text, struct process *process);
/* Whether it is the caller, or shares its keeper. */
bool process_is_own(const struct process *process);
/* False if process_is_own(), or if it and its keeper are known to have ended. */
bool process_is_other(const struct process *process);

#endif
