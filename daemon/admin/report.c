// SPDX-License-Identifier: Apache-2.0
#include "admin/report.h"

#include <string.h>
#include <sys/param.h>

#include "host/memory.h"
#include "tenant/mount/mount.h"

/* JSON is UTF-8, and a path need not be. */
json_t *report_text(const char *text)
{
	json_t *string = json_string(text);
	autofree char *copy = string ? NULL : strdup(text);

	for (char *at = copy; at && *at; at++)
		if (*at & 0x80)
			*at = '?';
	return string ?: json_string(copy);
}

json_t *report_text_or_null(const char *text)
{
	return text && *text ? report_text(text) : json_null();
}

char *report_dump(json_t *object)
{
	char *text = json_dumps(object, JSON_COMPACT);

	json_decref(object);
	return text;
}

static json_t *number_or_null(uint64_t number)
{
	return number ? json_integer((json_int_t)number) : json_null();
}

static json_t *describe_settings(struct settings *settings)
{
	const struct config *config = &settings->current;

	guard(&settings->lock);
	return json_pack(
		"{s:s?, s:o, s:o, s:I, s:I, s:o, s:o, s:b}", "cpus",
		*config->cpus ? config->cpus : NULL, "cpu_weight",
		number_or_null(config->cpu_weight), "memory_limit",
		number_or_null(config->memory_limit), "cache_size", (json_int_t)config->cache_size,
		"backlog_size", (json_int_t)config->backlog_size, "ceph_bytes_per_second",
		number_or_null(config->ceph_bytes_per_second), "ceph_ops_per_second",
		number_or_null(config->ceph_ops_per_second), "accounting", (int)config->accounting);
}

static json_t *describe_backlog(const struct staged_backlog *backlog)
{
	return json_pack("{s:I, s:I, s:I, s:I, s:o}", "bytes", (json_int_t)backlog->bytes, "age_ms",
			 (json_int_t)backlog->age_ms, "unshipped_bytes",
			 (json_int_t)backlog->unshipped_bytes, "unshipped_age_ms",
			 (json_int_t)backlog->unshipped_age_ms, "obstacle",
			 report_text_or_null(backlog->obstacle.text));
}

static void add_backlog(struct staged_backlog *sum, const struct staged_backlog *backlog)
{
	sum->bytes += backlog->bytes;
	sum->unshipped_bytes += backlog->unshipped_bytes;
	sum->age_ms = MAX(sum->age_ms, backlog->age_ms);
	sum->unshipped_age_ms = MAX(sum->unshipped_age_ms, backlog->unshipped_age_ms);
	if (*backlog->obstacle.text)
		sum->obstacle = backlog->obstacle;
}

static json_t *describe_backlogs(struct tenant *tenant)
{
	json_t *total, *mounts = json_array();
	struct staged_backlog sum = { 0 };
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link) {
		struct staged_backlog backlog = { 0 };
		json_t *row;

		/* An unmounted layer stays listed until it is released, and any loss is counted. */
		if (mount->staged)
			backlog = staged_backlog(mount->staged);
		else if (mount->state != MOUNT_ENDED || !mount->options.upper.ceph)
			continue;
		add_backlog(&sum, &backlog);
		row = json_pack("{s:o, s:o, s:b}", "mountpoint", report_text(mount_point(mount)),
				"upperdir", report_text(mount->options.upper.path), "unmounted",
				mount->state == MOUNT_ENDED);
		json_object_update_new(row, describe_backlog(&backlog));
		json_array_append_new(mounts, row);
	}
	total = describe_backlog(&sum);
	json_object_update_new(total,
			       json_pack("{s:I, s:o}", "limit",
					 (json_int_t)tenant->staged_room.limit, "mounts", mounts));
	return total;
}

char *report_finish(json_t *report, struct daemon *daemon)
{
	struct cache_usage cache = cache_usage(daemon->tenant.cache);
	struct memory memory = memory_sample();

	json_object_update_new(
		report, json_pack("{s:{s:I, s:I, s:I}, s:{s:I, s:I, s:s}, s:o}", "cache", "bytes",
				  (json_int_t)cache.bytes, "files", (json_int_t)cache.files,
				  "limit", (json_int_t)cache.limit, "memory", "used",
				  (json_int_t)memory.used, "limit", (json_int_t)memory.limit, "of",
				  memory.of_cgroup ? "cgroup" : "host", "settings",
				  describe_settings(&daemon->settings)));
	json_object_set_new(report, "backlog", describe_backlogs(&daemon->tenant));
	return report_dump(report);
}
