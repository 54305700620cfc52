// SPDX-License-Identifier: Apache-2.0
#include "metrics.h"

#include <stdio.h>

#include "fields.h"
#include "tenants.h"

/* Within Prometheus's usual limit on a scrape. */
#define TIMEOUT_MS 5000

/* Every family has a tenant's total, and may have the same for each container or mount. */
struct family {
	const char *name, *help;
	enum {
		COUNTER,
		NANOSECONDS, /* a counter that is shown in seconds */
		GAUGE, /* left out if it is null */
		AGE, /* a gauge in milliseconds that is shown in seconds */
		PRESENCE, /* a gauge that is 0 if the field is null, and else 1 */
		BY_OPERATION,
		HISTOGRAM
	} kind;
	bool by_container;
	const char *field, *within;
};

static const struct family families[] = {
	{ "upcalls_total", "Requests that reached the daemon.", BY_OPERATION, true, "upcalls",
	  NULL },
	{ "bpf_answers_total", "Requests that BPF answered.", BY_OPERATION, true, "bpf_answers",
	  NULL },
	{ "upcall_read_bytes_total", "File data in the daemon's replies.", COUNTER, true,
	  "upcall_read_bytes", NULL },
	{ "bpf_read_bytes_total", "File data in BPF's replies.", COUNTER, true, "bpf_read_bytes",
	  NULL },
	{ "write_bytes_total", "File data written.", COUNTER, true, "write_bytes", NULL },
	{ "passthrough_reads_total", "Reads of shared files.", COUNTER, true, "passthrough_reads",
	  NULL },
	{ "passthrough_maps_total", "Mappings of shared files.", COUNTER, true, "passthrough_maps",
	  NULL },
	{ "upcall_duration_seconds", "Time from a request to the daemon's reply.", HISTOGRAM, true,
	  "upcall_latency", NULL },
	{ "bpf_duration_seconds", "Time that BPF took, for one answer in 64.", HISTOGRAM, true,
	  "bpf_latency", NULL },
	{ "backend_read_bytes_total", "File data read from layers.", COUNTER, false,
	  "backend_read_bytes", NULL },
	{ "backend_write_bytes_total", "File data written to layers.", COUNTER, false,
	  "backend_write_bytes", NULL },
	{ "network_receive_bytes_total", "Traffic from Ceph.", COUNTER, false, "net_rx_bytes",
	  NULL },
	{ "network_transmit_bytes_total", "Traffic to Ceph.", COUNTER, false, "net_tx_bytes",
	  NULL },
	{ "ceph_bytes_total", "What counts against ceph_bytes_per_second.", COUNTER, false,
	  "ceph_bytes", NULL },
	{ "ceph_operations_total", "What counts against ceph_ops_per_second.", COUNTER, false,
	  "ceph_ops", NULL },
	{ "throttled_seconds_total", "Time in which a limit on Ceph held something back.",
	  NANOSECONDS, false, "throttled_ns", NULL },
	{ "cache_evictions_total", "Files evicted from the cache.", COUNTER, false,
	  "cache_evictions", NULL },
	{ "memory_reliefs_total", "Times that memory was given back.", COUNTER, false,
	  "memory_reliefs", NULL },
	{ "map_evictions_total", "Entries evicted from the maps.", COUNTER, false, "map_evictions",
	  NULL },
	{ "map_overflows_total", "Withdrawals that had to be widened.", COUNTER, false,
	  "map_overflows", NULL },
	{ "cache_bytes", "File data in the cache.", GAUGE, false, "bytes", "cache" },
	{ "cache_limit_bytes", "The most that the cache may hold.", GAUGE, false, "limit",
	  "cache" },
	{ "memory_used_bytes", "Memory in use in the limiting cgroup, or else on the host.", GAUGE,
	  false, "used", "memory" },
	{ "memory_limit_bytes", "The limit of that memory.", GAUGE, false, "limit", "memory" },
	{ "backlog_limit_bytes", "The most memory that all backlogs may take.", GAUGE, false,
	  "limit", "backlog" },
	{ "ceph_bytes_per_second_limit", "The setting ceph_bytes_per_second.", GAUGE, false,
	  "ceph_bytes_per_second", "settings" },
	{ "ceph_operations_per_second_limit", "The setting ceph_ops_per_second.", GAUGE, false,
	  "ceph_ops_per_second", "settings" },
};

static const struct family backlog_families[] = {
	{ "backlog_bytes", "Memory of changes that upper layers in CephFS have yet to get.", GAUGE,
	  false, "bytes", NULL },
	{ "backlog_age_seconds", "The age of the oldest such change.", AGE, false, "age_ms", NULL },
	{ "backlog_unshipped_bytes", "Changes that only this host has.", GAUGE, false,
	  "unshipped_bytes", NULL },
	{ "backlog_unshipped_age_seconds", "The age of the oldest of those.", AGE, false,
	  "unshipped_age_ms", NULL },
	{ "backlog_held_up", "Whether the last attempt to ship or apply changes failed.", PRESENCE,
	  false, "obstacle", NULL },
};

struct series {
	const struct family *family;
	json_t *report, *row;
	enum {
		TENANT,
		CONTAINER,
		MOUNT
	} scope;
};

/* The value is UTF-8, since it came as JSON. The format has no escape for other controls. */
static void print_label(const char *before, const char *name, const char *value)
{
	printf("%s%s=\"", before, name);
	for (; *value; value++) {
		if (*value == '\n')
			fputs("\\n", stdout);
		else if (*value == '"' || *value == '\\')
			printf("\\%c", *value);
		else
			putchar((unsigned char)*value < ' ' ? '?' : *value);
	}
	putchar('"');
}

/* @label may be NULL. Names need not be unique, so the ids are labels too. */
static void print_series(const struct series *series, const char *suffix, const char *label,
			 const char *value)
{
	static const char *const prefixes[] = { [TENANT] = "",
						[CONTAINER] = "container_",
						[MOUNT] = "mount_" };

	printf("tenantfs_%s%s%s", prefixes[series->scope], series->family->name, suffix);
	print_label("{", "tenant", text_of(series->report, "tenant"));
	if (series->scope == MOUNT) {
		print_label(",", "mountpoint", text_of(series->row, "mountpoint"));
		print_label(",", "upperdir", text_of(series->row, "upperdir"));
	} else if (series->scope == CONTAINER) {
		print_label(",", "cgroup", text_of(series->row, "cgroup"));
		print_label(",", "mountpoint", text_of(series->row, "mountpoint"));
		printf(",cgroup_id=\"%lld\",mount_id=\"%lld\"", number_of(series->row, "cgroup_id"),
		       number_of(series->row, "mount_id"));
	}
	if (label)
		print_label(",", label, value);
	fputs("} ", stdout);
}

static void print_seconds(long long nanoseconds)
{
	printf("%lld.%09lld\n", nanoseconds / 1000000000, nanoseconds % 1000000000);
}

static void print_histogram(const struct series *series)
{
	const char *field = series->family->field;
	long long count = 0;

	for (size_t i = 0; i < FUSEBPF_LATENCY_BUCKETS; i++) {
		char limit[32] = "+Inf";

		if (i + 1 < FUSEBPF_LATENCY_BUCKETS)
			snprintf(limit, sizeof(limit), "%.8g", bucket_limit(i));
		count += bucket_of(series->row, field, i);
		print_series(series, "_bucket", "le", limit);
		printf("%lld\n", count);
	}
	print_series(series, "_sum", NULL, NULL);
	print_seconds(number_of(json_object_get(series->row, field), "sum_ns"));
	print_series(series, "_count", NULL, NULL);
	printf("%lld\n", count);
}

static void print_samples(const struct series *series)
{
	const struct family *family = series->family;
	json_t *counts, *object = series->row;
	const char *operation;

	if (family->within)
		object = json_object_get(object, family->within);
	if (family->kind == HISTOGRAM) {
		print_histogram(series);
	} else if (family->kind == BY_OPERATION) {
		json_object_foreach(json_object_get(object, "ops"), operation, counts) {
			print_series(series, "", "operation", operation);
			printf("%lld\n", number_of(counts, family->field));
		}
	} else if (family->kind == PRESENCE) {
		print_series(series, "", NULL, NULL);
		printf("%d\n", json_is_string(json_object_get(object, family->field)));
	} else if (json_is_integer(json_object_get(object, family->field))) {
		print_series(series, "", NULL, NULL);
		if (family->kind == NANOSECONDS)
			print_seconds(number_of(object, family->field));
		else if (family->kind == AGE)
			print_seconds(number_of(object, family->field) * 1000000);
		else
			printf("%lld\n", number_of(object, family->field));
	}
}

static void print_heading(const char *prefix, const char *name, const char *help, const char *type)
{
	printf("# HELP tenantfs_%s%s %s\n# TYPE tenantfs_%s%s %s\n", prefix, name, help, prefix,
	       name, type);
}

static const char *type_of(const struct family *family)
{
	if (family->kind == HISTOGRAM)
		return "histogram";
	return family->kind == GAUGE || family->kind == AGE || family->kind == PRESENCE ? "gauge" :
											  "counter";
}

static void print_family(const struct family *family, json_t *reports)
{
	const char *type = type_of(family);
	json_t *report, *row;
	size_t i, j;

	print_heading("", family->name, family->help, type);
	json_array_foreach(reports, i, report)
		print_samples(&(struct series){ family, report, report, TENANT });
	if (!family->by_container)
		return;
	print_heading("container_", family->name, family->help, type);
	json_array_foreach(reports, i, report)
		json_array_foreach(json_object_get(report, "containers"), j, row)
			if (is_live_container(row))
				print_samples(&(struct series){ family, report, row, CONTAINER });
}

static void print_backlog_family(const struct family *family, json_t *reports)
{
	json_t *report, *row;
	size_t i, j;

	print_heading("", family->name, family->help, type_of(family));
	json_array_foreach(reports, i, report)
		print_samples(&(struct series){ family, report, json_object_get(report, "backlog"),
						TENANT });
	print_heading("mount_", family->name, family->help, type_of(family));
	json_array_foreach(reports, i, report) {
		json_t *mounts = json_object_get(json_object_get(report, "backlog"), "mounts");

		json_array_foreach(mounts, j, row)
			print_samples(&(struct series){ family, report, row, MOUNT });
	}
}

static void print_up(const char *tenant, bool is_up)
{
	print_label("tenantfs_up{", "tenant", tenant);
	printf("} %d\n", is_up);
}

int metrics_run(const char *tenant, struct error *error)
{
	autojson json_t *reports = json_array();
	autojson json_t *silent = json_array();
	const struct survey survey = { MESSAGE_STATS, tenant, TIMEOUT_MS, 0, reports, silent };
	int err = tenants_survey(&survey, error);
	json_t *item;
	size_t index;

	if (err && !json_array_size(silent))
		return err;
	print_heading("", "up", "Whether the tenant's daemon gave a report.", "gauge");
	json_array_foreach(reports, index, item)
		print_up(text_of(item, "tenant"), true);
	json_array_foreach(silent, index, item)
		print_up(json_string_value(item), false);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		print_family(&families[i], reports);
	for (size_t i = 0; i < ARRAY_SIZE(backlog_families); i++)
		print_backlog_family(&backlog_families[i], reports);
	return 0;
}
