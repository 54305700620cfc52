// SPDX-License-Identifier: Apache-2.0
#include "print.h"

#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "fields.h"

static void print_field(json_t *object, const char *key)
{
	autofree char *text = strdup(text_of(object, key));

	if (!text)
		return;
	error_sanitize(text);
	fputs(text, stdout);
}

void print_json(json_t *report)
{
	json_dumpf(report, stdout, JSON_INDENT(2));
	putchar('\n');
}

void print_check(json_t *report)
{
	json_t *problem, *problems = json_object_get(report, "problems");
	long long repaired = number_of(report, "repaired");
	long long remaining = number_of(report, "remaining");
	long long unlisted = repaired + remaining - (long long)json_array_size(problems);
	size_t index;

	json_array_foreach(problems, index, problem) {
		print_field(problem, "path");
		printf("%s: %s", *text_of(problem, "path") ? "" : "workdir",
		       text_of(problem, "message"));
		if (*text_of(problem, "repair"))
			fputs("; ", stdout);
		print_field(problem, "repair");
		putchar('\n');
	}
	if (unlisted)
		printf("and %lld more\n", unlisted);
	printf("objects: %lld, problems repaired: %lld, remaining: %lld\n",
	       number_of(report, "objects"), repaired, remaining);
}

static double mebibytes_of(json_t *object, const char *key)
{
	return (double)number_of(object, key) / (1 << 20);
}

static void print_settings(json_t *report)
{
	json_t *item, *problems = json_object_get(report, "not_in_effect");
	const char *name;

	json_object_foreach(json_object_get(report, "settings"), name, item) {
		printf("  %-22s ", name);
		if (json_is_integer(item))
			printf("%lld\n", json_integer_value(item));
		else if (json_is_boolean(item))
			puts(json_is_true(item) ? "on" : "off");
		else
			puts(json_string_value(item) ?: "none");
	}
	json_object_foreach(problems, name, item) {
		printf("  %-22s ", "not in effect");
		print_field(problems, name);
		putchar('\n');
	}
}

static void print_usage(json_t *usage)
{
	json_int_t bytes = json_integer_value(json_object_get(usage, "bytes_limit"));
	json_int_t inodes = json_integer_value(json_object_get(usage, "inodes_limit"));

	if (!json_is_object(usage))
		return;
	printf("  %-22s %lld", "  usage", json_integer_value(json_object_get(usage, "bytes")));
	if (bytes)
		printf(" of %lld", bytes);
	printf(" bytes, %lld", json_integer_value(json_object_get(usage, "inodes")));
	if (inodes)
		printf(" of %lld", inodes);
	puts(" inodes");
}

static void print_mounts(json_t *report)
{
	json_t *item;
	size_t index;

	json_array_foreach(json_object_get(report, "mounts"), index, item) {
		printf("  %-22s ", "mount");
		print_field(item, "mountpoint");
		printf(" (%s%s, share=", flag_of(item, "read_only") ? "ro" : "rw",
		       flag_of(item, "fast_path") ? ", fast path" : "");
		print_field(item, "share");
		if (flag_of(json_object_get(json_object_get(report, "features"), "bpf"),
			    "enabled") &&
		    *text_of(item, "no_fast_path")) {
			fputs(", no fast path: ", stdout);
			print_field(item, "no_fast_path");
		}
		if (flag_of(item, "io_uring"))
			fputs(", io_uring", stdout);
		if (*text_of(item, "no_io_uring"))
			fputs(", no io_uring: ", stdout);
		print_field(item, "no_io_uring");
		fputs(")", stdout);
		if (strcmp(text_of(item, "state"), "served") != 0)
			printf(" %s%s", text_of(item, "state"),
			       *text_of(item, "cause") ? ": " : "");
		print_field(item, "cause");
		putchar('\n');
		print_usage(json_object_get(item, "usage"));
	}
	json_array_foreach(json_object_get(report, "disconnected"), index, item) {
		printf("  %-22s ", "disconnected");
		print_field(item, "mountpoint");
		puts(" (it used io_uring, and its daemon ended)");
	}
}

static void print_backlog(json_t *backlog)
{
	printf("%.1f s old, %.1f MiB unshipped", (double)number_of(backlog, "age_ms") / 1000,
	       mebibytes_of(backlog, "unshipped_bytes"));
}

static void print_backlogs(json_t *total)
{
	json_t *item, *mounts = json_object_get(total, "mounts");
	size_t index;

	if (!json_array_size(mounts))
		return;
	printf("  %-22s %.1f of %.1f MiB, ", "backlog", mebibytes_of(total, "bytes"),
	       mebibytes_of(total, "limit"));
	print_backlog(total);
	putchar('\n');
	json_array_foreach(mounts, index, item) {
		if (!has_backlog(item))
			continue;
		printf("  %-22s ", "backlog of");
		print_field(item, "mountpoint");
		printf("%s: %.1f MiB, ", flag_of(item, "unmounted") ? " (unmounted)" : "",
		       mebibytes_of(item, "bytes"));
		print_backlog(item);
		if (*text_of(item, "obstacle"))
			fputs("; held up: ", stdout);
		print_field(item, "obstacle");
		putchar('\n');
	}
}

void print_status(json_t *report)
{
	const char *name;
	json_t *item;

	fputs("tenant ", stdout);
	print_field(report, "tenant");
	printf(", pid %lld\n", number_of(report, "pid"));
	printf("  %-22s %s\n", "version",
	       json_string_value(json_object_get(report, "version")) ?: "unknown");
	json_object_foreach(json_object_get(report, "features"), name, item) {
		printf("  %-22s %s", name, flag_of(item, "enabled") ? "on" : "off: ");
		print_field(item, "reason");
		putchar('\n');
	}
	if (number_of(report, "keeper_pid"))
		printf("  %-22s pid %lld, restarts: %lld\n", "keeper",
		       number_of(report, "keeper_pid"), number_of(report, "restarts"));
	item = json_object_get(report, "ceph");
	if (json_is_object(item)) {
		printf("  %-22s %s", "ceph",
		       flag_of(item, "reachable") ? "reachable" : "unreachable: ");
		print_field(item, "cause");
		putchar('\n');
	}
	item = json_object_get(report, "cgroup");
	if (json_is_object(item)) {
		printf("  %-22s ", "lives in");
		print_field(item, "path");
		putchar('\n');
	}
	print_settings(report);
	item = json_object_get(report, "cache");
	printf("  %-22s %.1f of %.1f MiB, in %lld files\n", "cached", mebibytes_of(item, "bytes"),
	       mebibytes_of(item, "limit"), number_of(item, "files"));
	item = json_object_get(report, "memory");
	printf("  %-22s %.1f of %.1f MiB, in the ", "memory", mebibytes_of(item, "used"),
	       mebibytes_of(item, "limit"));
	print_field(item, "of");
	putchar('\n');
	print_mounts(report);
	print_backlogs(json_object_get(report, "backlog"));
}

void print_stats(json_t *report)
{
	const char *name;
	json_t *item;
	size_t index;

	fputs("tenant ", stdout);
	print_field(report, "tenant");
	putchar('\n');
	json_object_foreach(report, name, item)
		if (json_is_integer(item))
			printf("  %-20s %14lld\n", name, number_of(report, name));
	printf("\n  %-20s %14s %14s\n", "operation", "upcalls", "bpf_answers");
	json_object_foreach(json_object_get(report, "ops"), name, item)
		if (number_of(item, "upcalls") || number_of(item, "bpf_answers"))
			printf("  %-20s %14lld %14lld\n", name, number_of(item, "upcalls"),
			       number_of(item, "bpf_answers"));
	json_array_foreach(json_object_get(report, "containers"), index, item) {
		if (!index)
			printf("\n  %14s %14s  %s\n", "upcalls", "bpf_answers", "cgroup, mount");
		printf("  %14lld %14lld  ", number_of(item, "upcalls"),
		       number_of(item, "bpf_answers"));
		print_field(item, "cgroup");
		fputs(*text_of(item, "cgroup") ? ", " : "(others), ", stdout);
		print_field(item, "mountpoint");
		puts(*text_of(item, "mountpoint") ? "" : "(unmounted)");
	}
}

static bool progress_line_open;

static double mebibytes(const char *number)
{
	return (double)strtoull(number, NULL, 10) / (1 << 20);
}

void print_progress(const struct message *progress)
{
	const char *const *fields = progress->fields;

	printf("%s%llu of %llu files, %.1f of %.1f MiB", progress_line_open ? "\r" : "",
	       strtoull(fields[PROGRESS_FILES_DONE], NULL, 10),
	       strtoull(fields[PROGRESS_FILES], NULL, 10), mebibytes(fields[PROGRESS_BYTES_DONE]),
	       mebibytes(fields[PROGRESS_BYTES]));
	progress_line_open = isatty(STDOUT_FILENO);
	if (!progress_line_open)
		putchar('\n');
	fflush(stdout);
}

void print_progress_end(void)
{
	if (progress_line_open)
		putchar('\n');
	progress_line_open = false;
}
