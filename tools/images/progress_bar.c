// SPDX-License-Identifier: Apache-2.0
#include "progress_bar.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/deadline.h"

#define TERMINAL_MS 200
#define LOG_MS 2000
#define MEBIBYTE ((double)(1 << 20))

static atomic_bool is_interrupted;
static bool is_silent, on_terminal;
static char step[128];
static struct timespec next_report;

static void show(void)
{
	next_report = deadline_after(on_terminal ? TERMINAL_MS : LOG_MS);
	if (is_silent)
		return;
	fprintf(stderr, "%s%s", on_terminal ? "\r" : "", step);
	if (progress_bar.files)
		fprintf(stderr, ", %ju of %ju files", (uintmax_t)progress_bar.files_done,
			(uintmax_t)progress_bar.files);
	if (progress_bar.bytes)
		fprintf(stderr, ", %.1f of %.1f MiB", (double)progress_bar.bytes_done / MEBIBYTE,
			(double)progress_bar.bytes / MEBIBYTE);
	if (!on_terminal)
		fputc('\n', stderr);
}

static int report(struct progress *progress)
{
	(void)progress;
	if (*step && deadline_passed(next_report))
		show();
	return is_interrupted ? -EINTR : 0;
}

struct progress progress_bar = { .report = report };

static void interrupt(int number)
{
	(void)number;
	is_interrupted = true;
}

void progress_bar_init(bool is_quiet)
{
	const struct sigaction action = { .sa_handler = interrupt,
					  .sa_flags = SA_RESTART | SA_RESETHAND };
	struct sigaction old;

	is_silent = is_quiet;
	on_terminal = isatty(STDERR_FILENO);
	/* One that is ignored, as under nohup, stays so. */
	for (const int *number = (const int[]){ SIGINT, SIGTERM, SIGHUP, 0 }; *number; number++)
		if (!sigaction(*number, NULL, &old) && old.sa_handler != SIG_IGN)
			sigaction(*number, &action, NULL);
}

void progress_bar_start(uint64_t files, uint64_t bytes, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(step, sizeof(step), format, args);
	va_end(args);
	progress_bar = (struct progress){ .files = files, .bytes = bytes, .report = report };
	next_report = deadline_after(on_terminal ? 0 : LOG_MS);
}

int progress_bar_tick(struct error *error)
{
	return report(&progress_bar) ? error_set(error, -EINTR, "interrupted") : 0;
}

void progress_bar_end(void)
{
	show();
	if (on_terminal && !is_silent)
		fputc('\n', stderr);
	*step = 0;
}

void progress_bar_note(const char *format, ...)
{
	va_list args;

	if (is_silent)
		return;
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
}
