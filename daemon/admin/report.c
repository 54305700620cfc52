// SPDX-License-Identifier: Apache-2.0
#include "admin/report.h"

#include <string.h>

#include "host/memory.h"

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
	return report_dump(report);
}
