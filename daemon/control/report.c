// SPDX-License-Identifier: Apache-2.0
#include "control/report.h"

#include <jansson.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include "base/memory.h"
#include "base/rundir.h"
#include "base/traffic.h"
#include "control/mount.h"
#include "image/backing.h"

/* JSON is UTF-8, and a path need not be. */
static json_t *text_of(const char *text)
{
	json_t *string = json_string(text);
	autofree char *copy = string ? NULL : strdup(text);

	for (char *at = copy; at && *at; at++)
		if (*at & 0x80)
			*at = '?';
	return string ?: json_string(copy);
}

static char *dump(json_t *object)
{
	char *text = json_dumps(object, JSON_COMPACT);

	json_decref(object);
	return text;
}

static json_t *feature(bool enabled, const char *reason)
{
	if (enabled)
		return json_pack("{s:b}", "enabled", true);
	return json_pack("{s:b, s:o}", "enabled", false, "reason", text_of(reason));
}

static const char *share_name(uint32_t sharing)
{
	return !sharing ? "none" : sharing == BACKING_ELF ? "mapped" : "all";
}

static json_t *describe(const struct mount *mount)
{
	return json_pack("{s:o, s:o, s:o, s:b, s:b, s:s}", "mountpoint",
			 text_of(mount->request.fields[PREPARE_MOUNTPOINT]), "device",
			 json_sprintf("%u:%u", major(mount->device), minor(mount->device)),
			 "options", text_of(mount->request.fields[PREPARE_OPTIONS]), "read_only",
			 !!(mount->options.flags & MS_RDONLY), "fast_path",
			 mount->fast_path && fusebpf_is_answering(mount->fast_path), "share",
			 share_name(mount->sharing));
}

static json_t *list_mounts(struct tenant *tenant)
{
	json_t *mounts = json_array();
	struct mount *mount;

	mount_notice_unmounts(tenant);
	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED)
			json_array_append_new(mounts, describe(mount));
	return mounts;
}

static json_t *describe_passthrough(const struct tenant *tenant)
{
	if (!rundir_is_privileged())
		return feature(false, "passthrough needs root");
	if (session_lacks_passthrough())
		return feature(false,
			       "this kernel's FUSE has no passthrough (CONFIG_FUSE_PASSTHROUGH)");
	return feature(
		cache_can_back(tenant->cache),
		"only local layers can be shared: the cache is off, or on overlayfs or FUSE");
}

static json_t *describe_cache(const struct tenant *tenant)
{
	struct cache_usage usage = cache_usage(tenant->cache);

	return json_pack("{s:I, s:I, s:I}", "bytes", (json_int_t)usage.bytes, "files",
			 (json_int_t)usage.files, "limit", (json_int_t)usage.limit);
}

static json_t *describe_memory(void)
{
	struct memory memory = memory_sample();

	return json_pack("{s:I, s:I, s:s}", "used", (json_int_t)memory.used, "limit",
			 (json_int_t)memory.limit, "of", memory.of_cgroup ? "cgroup" : "host");
}

char *report_status(struct tenant *tenant)
{
	json_t *features =
		json_pack("{s:o, s:o, s:o}", "bpf", feature(tenant->fb, tenant->no_fast_path.text),
			  "cache", feature(tenant->cache_fd >= 0, tenant->no_cache.text),
			  "passthrough", describe_passthrough(tenant));

	return dump(json_pack("{s:s, s:i, s:o, s:o, s:o, s:o}", "tenant", tenant->name, "pid",
			      getpid(), "mounts", list_mounts(tenant), "features", features,
			      "cache", describe_cache(tenant), "memory", describe_memory()));
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new(object, key, json_integer((json_int_t)count));
}

char *report_stats(struct tenant *tenant)
{
	json_t *report = json_pack("{s:s}", "tenant", tenant->name), *ops = json_object();
	struct fusebpf_stats fast = { .size = sizeof(fast) };
	struct store_counters stores = store_counters();
	struct traffic traffic = traffic_sample();
	uint64_t upcalls = 0, answers = 0;

	if (tenant->fb)
		fusebpf_get_stats(tenant->fb, &fast);
	for (unsigned int opcode = 0; opcode < FUSEBPF_MAX_OPCODE; opcode++) {
		uint64_t count = session_upcalls(opcode);

		if (!session_opcode_name(opcode))
			continue;
		json_object_set_new(ops, session_opcode_name(opcode),
				    json_pack("{s:I, s:I}", "upcalls", (json_int_t)count,
					      "bpf_answers", (json_int_t)fast.answers[opcode]));
		upcalls += session_is_awaited(opcode) ? count : 0;
		answers += fast.answers[opcode];
	}
	set_count(report, "upcalls", upcalls);
	set_count(report, "bpf_answers", answers);
	set_count(report, "bpf_read_bytes", fast.read_bytes);
	set_count(report, "backend_read_bytes", stores.read_bytes);
	set_count(report, "backend_write_bytes", stores.write_bytes);
	set_count(report, "net_rx_bytes", traffic.received);
	set_count(report, "net_tx_bytes", traffic.sent);
	set_count(report, "cache_evictions", cache_usage(tenant->cache).evictions);
	set_count(report, "memory_reliefs", tenant->pressure.reliefs);
	set_count(report, "map_evictions", fast.evictions);
	set_count(report, "map_overflows", fast.overflows);
	json_object_set_new(report, "ops", ops);
	return dump(report);
}
