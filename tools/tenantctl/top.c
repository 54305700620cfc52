// SPDX-License-Identifier: Apache-2.0
#include "top.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include "arguments.h"
#include "fields.h"
#include "host/rundir.h"
#include "tenants.h"

#define TIMEOUT_MS 2000
#define NAME_WIDTH 28
#define COLUMNS "%9s %8s %8s %4s %7s %8s %8s %9s"
#define BACKLOG_COLUMNS " %8s %6s"
#define HOME_AND_CLEAR "\033[H\033[J"

struct sample {
	json_t *reports, *silent;
	double time;
};

struct cell {
	char text[24];
};

/* One line of the table: the same tenant or container in two samples. @before may be NULL. */
struct change {
	json_t *before, *after;
	double seconds;
};

static double growth(const struct change *change, const char *key)
{
	long long delta = number_of(change->after, key) - number_of(change->before, key);

	/* Some counts start anew with the daemon. */
	return delta > 0 ? (double)delta : 0;
}

static double requests(const struct change *change)
{
	return growth(change, "upcalls") + growth(change, "bpf_answers");
}

static struct cell cell_of(double number, const char *unit)
{
	struct cell cell;

	snprintf(cell.text, sizeof(cell.text), "%.*f%s", number && number < 9.95 ? 1 : 0, number,
		 unit);
	return cell;
}

static struct cell size_cell(double bytes)
{
	static const char *const units[] = { "", "K", "M", "G", "T" };
	size_t unit = 0;

	for (; bytes >= 1000 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	return cell_of(bytes, units[unit]);
}

static struct cell share_cell(double part, double whole)
{
	struct cell cell = { "-" };

	if (whole > 0)
		snprintf(cell.text, sizeof(cell.text), "%.0f%%",
			 part < whole ? 100 * part / whole : 100);
	return cell;
}

static long long in_bucket(const struct change *change, size_t i)
{
	return bucket_of(change->after, "upcall_latency", i) -
	       bucket_of(change->before, "upcall_latency", i) +
	       FUSEBPF_LATENCY_SAMPLE * (bucket_of(change->after, "bpf_latency", i) -
					 bucket_of(change->before, "bpf_latency", i));
}

/* The limit of the bucket that holds the 99th percentile. */
static struct cell p99_cell(const struct change *change)
{
	long long total = 0, within = 0;
	size_t bucket = 0;
	double limit;

	for (size_t i = 0; i < FUSEBPF_LATENCY_BUCKETS; i++)
		total += in_bucket(change, i);
	if (total <= 0)
		return (struct cell){ "-" };
	for (; bucket + 1 < FUSEBPF_LATENCY_BUCKETS; bucket++) {
		within += in_bucket(change, bucket);
		if (within * 100 >= total * 99)
			break;
	}
	if (bucket + 1 == FUSEBPF_LATENCY_BUCKETS)
		return cell_of(bucket_limit(bucket - 1), "s+");
	limit = bucket_limit(bucket);
	if (limit < 1e-3)
		return cell_of(limit * 1e6, "us");
	return limit < 1 ? cell_of(limit * 1e3, "ms") : cell_of(limit, "s");
}

/* The end of a cgroup's name tells most, so a long one loses its start. */
static void print_name(const char *indent, const char *name)
{
	size_t room = NAME_WIDTH - strlen(indent), length = strlen(name);
	char text[2 * NAME_WIDTH];

	if (length > room)
		snprintf(text, sizeof(text), "%s..%s", indent, name + length - room + 2);
	else
		snprintf(text, sizeof(text), "%s%s", indent, name);
	/* ASCII only, since other characters have no known width and one may have been cut. */
	for (char *at = text; *at; at++)
		if (*at < ' ' || *at > '~')
			*at = '?';
	printf("%-*s ", NAME_WIDTH, text);
}

static void print_rates(const struct change *change, bool is_tenant)
{
	double seconds = change->seconds;
	double read = growth(change, "upcall_read_bytes") + growth(change, "bpf_read_bytes");
	double net = growth(change, "net_rx_bytes") + growth(change, "net_tx_bytes");
	double cached = (double)number_of(json_object_get(change->after, "cache"), "bytes");

	printf(COLUMNS, cell_of(requests(change) / seconds, "").text,
	       size_cell(read / seconds).text,
	       size_cell(growth(change, "write_bytes") / seconds).text,
	       share_cell(growth(change, "bpf_answers"), requests(change)).text,
	       p99_cell(change).text, is_tenant ? size_cell(net / seconds).text : "",
	       is_tenant ? size_cell(cached).text : "",
	       is_tenant ? share_cell(growth(change, "throttled_ns"), seconds * 1e9).text : "");
}

/* @backlog may be NULL. One that is held up gets a mark. */
static void print_backlog(json_t *backlog)
{
	const char *unit = *text_of(backlog, "obstacle") ? "s!" : "s";

	printf(BACKLOG_COLUMNS, backlog ? size_cell((double)number_of(backlog, "bytes")).text : "",
	       backlog ? cell_of((double)number_of(backlog, "age_ms") / 1000, unit).text : "");
}

static void print_mountpoint(json_t *row)
{
	autofree char *mountpoint = strdup(text_of(row, "mountpoint"));

	if (mountpoint)
		error_sanitize(mountpoint);
	printf("  %s\n", mountpoint ?: "");
}

static json_t *find_backlog(json_t *backlogs, json_t *container)
{
	json_t *row;
	size_t index;

	json_array_foreach(backlogs, index, row)
		if (!flag_of(row, "unmounted") &&
		    !strcmp(text_of(row, "mountpoint"), text_of(container, "mountpoint")))
			return row;
	return NULL;
}

/* It prints at most @room of them. */
static void print_unmounted(json_t *backlogs, size_t room)
{
	json_t *row;
	size_t index;

	json_array_foreach(backlogs, index, row) {
		if (!flag_of(row, "unmounted") || !room)
			continue;
		room--;
		print_name("  ", "(unmounted)");
		printf(COLUMNS, "", "", "", "", "", "", "", "");
		print_backlog(row);
		print_mountpoint(row);
	}
}

static void print_container(const struct change *change, json_t *backlogs)
{
	const char *name = text_of(change->after, "cgroup");

	print_name("  ", *name ? name : "(others)");
	print_rates(change, false);
	print_backlog(find_backlog(backlogs, change->after));
	print_mountpoint(change->after);
}

static json_t *find_container(json_t *report, json_t *like)
{
	json_t *row;
	size_t index;

	json_array_foreach(json_object_get(report, "containers"), index, row)
		if (number_of(row, "cgroup_id") == number_of(like, "cgroup_id") &&
		    number_of(row, "mount_id") == number_of(like, "mount_id"))
			return row;
	return NULL;
}

static int busiest_first(const void *first, const void *second)
{
	return (requests(first) < requests(second)) - (requests(first) > requests(second));
}

/* It prints at most @room containers. */
static void print_tenant(const struct change *tenant, size_t room)
{
	json_t *row, *rows = json_object_get(tenant->after, "containers");
	json_t *backlog = json_object_get(tenant->after, "backlog");
	json_t *backlogs = json_object_get(backlog, "mounts");
	autofree struct change *changes = calloc(json_array_size(rows) + 1, sizeof(*changes));
	size_t index, count = 0;

	print_name("", text_of(tenant->after, "tenant"));
	print_rates(tenant, true);
	print_backlog(backlog);
	putchar('\n');
	if (!changes)
		return;
	json_array_foreach(rows, index, row)
		if (is_live_container(row))
			changes[count++] = (struct change){ find_container(tenant->before, row),
							    row, tenant->seconds };
	qsort(changes, count, sizeof(*changes), busiest_first);
	for (size_t i = 0; i < count && i < room; i++)
		print_container(&changes[i], backlogs);
	print_unmounted(backlogs, room > count ? room - count : 0);
}

static json_t *find_tenant(json_t *reports, json_t *like)
{
	json_t *report;
	size_t index;

	json_array_foreach(reports, index, report)
		if (!strcmp(text_of(report, "tenant"), text_of(like, "tenant")))
			return report;
	return NULL;
}

/* On a terminal, tenants get equal shares of the lines. */
static size_t room_for_containers(const struct sample *sample)
{
	size_t tenants = json_array_size(sample->reports);
	size_t taken = 2 + tenants + json_array_size(sample->silent);
	struct winsize size;

	if (!tenants || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_row)
		return SIZE_MAX;
	return size.ws_row > taken ? (size.ws_row - taken) / tenants : 0;
}

static void print_table(const struct sample *before, const struct sample *after)
{
	json_t *item;
	size_t index;

	print_name("", "TENANT, CGROUP");
	printf(COLUMNS BACKLOG_COLUMNS "  MOUNT\n", "OPS/S", "READ/S", "WRITE/S", "BPF", "P99",
	       "CEPH/S", "CACHE", "THROTTLED", "BACKLOG", "AGE");
	/* A tenant that is new has no rates yet, whatever its counts are. */
	json_array_foreach(after->reports, index, item)
		print_tenant(&(struct change){ find_tenant(before->reports, item) ?: item, item,
					       after->time - before->time },
			     room_for_containers(after));
	json_array_foreach(after->silent, index, item) {
		print_name("", json_string_value(item));
		puts("does not answer");
	}
}

static void sample_free(struct sample *sample)
{
	json_decref(sample->reports);
	json_decref(sample->silent);
}

static int sample_take(struct sample *sample, const char *tenant, struct error *error)
{
	struct timespec now;
	int err;

	clock_gettime(CLOCK_MONOTONIC, &now);
	*sample = (struct sample){ json_array(), json_array(),
				   (double)now.tv_sec + (double)now.tv_nsec / 1e9 };
	err = tenants_survey(&(struct survey){ MESSAGE_STATS, tenant, TIMEOUT_MS, 0,
					       sample->reports, sample->silent },
			     error);
	return json_array_size(sample->silent) && err != -ESRCH ? 0 : err;
}

struct arguments {
	const char *tenant;
	double interval;
	double count;
};

static bool parse_within(const char *text, double least, double most, double *number)
{
	char *rest;

	*number = strtod(text, &rest);
	return !*rest && *number >= least && *number <= most;
}

static int parse_arguments(int argc, char **argv, struct arguments *arguments, struct error *error)
{
	static const struct option options[] = { { "interval", required_argument, NULL, 'd' },
						 { "count", required_argument, NULL, 'n' },
						 { 0 } };

	opterr = 0;
	for (int letter; (letter = getopt_long(argc, argv, "d:n:", options, NULL)) != -1;) {
		if (letter == 'd' && !parse_within(optarg, 0.1, 3600, &arguments->interval))
			return error_set(error, -EINVAL,
					 "the interval must be from 0.1 to 3600 seconds, not '%s'",
					 optarg);
		if (letter == 'n' && (!parse_within(optarg, 1, INT_MAX, &arguments->count) ||
				      arguments->count != (int)arguments->count))
			return error_set(error, -EINVAL,
					 "the count must be a whole number above 0, not '%s'",
					 optarg);
		if (letter == '?')
			return bad_argument(argv[optind - 1], error);
	}
	if (argc - optind > 1)
		return bad_argument(argv[argc - 1], error);
	arguments->tenant = argv[optind];
	return arguments->tenant ? rundir_check_name(arguments->tenant, error) : 0;
}

int top_run(int argc, char **argv, struct error *error)
{
	bool is_live = isatty(STDOUT_FILENO);
	struct arguments arguments = { .interval = 1, .count = is_live ? INT_MAX : 1 };
	cleanup(sample_free) struct sample before = { 0 };
	int err = parse_arguments(argc, argv, &arguments, error);

	err = err ?: sample_take(&before, arguments.tenant, error);
	for (int frame = 0; !err && frame < arguments.count; frame++) {
		struct sample after;

		usleep((useconds_t)(arguments.interval * 1e6));
		err = sample_take(&after, arguments.tenant, error);
		if (!err) {
			if (is_live)
				fputs(HOME_AND_CLEAR, stdout);
			else if (frame)
				putchar('\n');
			print_table(&before, &after);
			err = fflush(stdout) ? error_errno(error, -errno, "output") : 0;
		}
		sample_free(&before);
		before = after;
	}
	return err;
}
