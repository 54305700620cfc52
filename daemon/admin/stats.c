// SPDX-License-Identifier: Apache-2.0
/* The report of `tenantctl stats`. */
#include "admin/commands.h"

#include <string.h>

#include "admin/report.h"
#include "base/path.h"
#include "base/throttle.h"
#include "host/cgroup.h"
#include "tenant/mount/mount.h"

static void set_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new(object, key, json_integer((json_int_t)count));
}

/* Sets the totals and "ops". A container's leave out the operations that it has not made. */
static void set_requests(json_t *object, const struct fusebpf_usage *usage, bool with_unused)
{
	uint64_t upcalls[FUSEBPF_MAX_OPCODE] = { 0 }, all_upcalls = 0, all_answers = 0;
	json_t *ops = json_object();

	for (unsigned int opcode = 0; opcode < FUSEBPF_MAX_OPCODE; opcode++)
		upcalls[session_opcode_name(opcode) ? opcode : 0] += usage->upcalls[opcode];
	for (unsigned int opcode = 0; opcode < FUSEBPF_MAX_OPCODE; opcode++) {
		uint64_t answers = usage->answers[opcode];

		if (!session_opcode_name(opcode) || !(with_unused || upcalls[opcode] || answers))
			continue;
		json_object_set_new(ops, session_opcode_name(opcode),
				    json_pack("{s:I, s:I}", "upcalls", (json_int_t)upcalls[opcode],
					      "bpf_answers", (json_int_t)answers));
		all_upcalls += session_is_awaited(opcode) ? upcalls[opcode] : 0;
		all_answers += answers;
	}
	set_count(object, "upcalls", all_upcalls);
	set_count(object, "bpf_answers", all_answers);
	set_count(object, "bpf_read_bytes", usage->bpf_read_bytes);
	json_object_set_new(object, "ops", ops);
}

static json_t *describe_latency(const struct fusebpf_latency *latency)
{
	json_t *buckets = json_array();

	for (size_t i = 0; i < FUSEBPF_LATENCY_BUCKETS; i++)
		json_array_append_new(buckets, json_integer((json_int_t)latency->buckets[i]));
	return json_pack("{s:I, s:o}", "sum_ns", (json_int_t)latency->sum_ns, "buckets", buckets);
}

/* What only the meter knows. */
static void set_metered(json_t *object, const struct fusebpf_usage *usage)
{
	set_count(object, "upcall_read_bytes", usage->upcall_read_bytes);
	set_count(object, "write_bytes", usage->write_bytes);
	set_count(object, "passthrough_reads", usage->passthrough_reads);
	set_count(object, "passthrough_maps", usage->passthrough_maps);
	json_object_set_new(object, "upcall_latency", describe_latency(&usage->upcall_latency));
	json_object_set_new(object, "bpf_latency", describe_latency(&usage->bpf_latency));
}

struct listing {
	struct tenant *tenant;
	json_t *containers;
	struct fusebpf_usage sum;
};

static json_t *mountpoint_of(struct tenant *tenant, uint64_t account)
{
	struct mount *mount;

	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED && mount->account == account)
			return report_text(mount_point(mount));
	return json_null();
}

static json_t *cgroup_of(uint64_t id)
{
	char name[PATH_MAX];

	if (id == FUSEBPF_CGROUP_UNKNOWN || id == FUSEBPF_CGROUP_GONE || cgroup_name_of(id, name))
		return json_null();
	return report_text(name);
}

static void add_container(void *context, const struct fusebpf_usage_key *key,
			  const struct fusebpf_usage *usage)
{
	static const struct fusebpf_usage nothing;
	struct listing *listing = context;
	json_t *row;

	if (!memcmp(usage, &nothing, sizeof(nothing)))
		return;
	fusebpf_usage_add(&listing->sum, usage);
	row = json_pack("{s:o, s:I, s:o, s:I}", "cgroup", cgroup_of(key->cgroup), "cgroup_id",
			(json_int_t)key->cgroup, "mountpoint",
			key->mount ? mountpoint_of(listing->tenant, key->mount) : json_null(),
			"mount_id", (json_int_t)key->mount);
	set_requests(row, usage, false);
	set_metered(row, usage);
	json_array_append_new(listing->containers, row);
}

static void set_containers(json_t *report, struct tenant *tenant)
{
	struct listing listing = { tenant, .containers = json_array() };

	accounts_sweep(&tenant->accounts);
	if (tenant->accounts.meter)
		fusebpf_meter_read(tenant->accounts.meter, add_container, &listing);
	set_metered(report, &listing.sum);
	json_object_set_new(report, "containers", listing.containers);
}

/* These are the daemon's own counts, so that they go on where the kernel allows no accounting. */
static void set_own_requests(json_t *report, struct tenant *tenant)
{
	struct fusebpf_usage usage = tenant->accounts.inherited;
	struct fusebpf_stats fast = { .size = sizeof(fast) };

	if (tenant->fb)
		fusebpf_get_stats(tenant->fb, &fast);
	for (unsigned int opcode = 0; opcode < FUSEBPF_MAX_OPCODE; opcode++) {
		usage.upcalls[opcode] += session_upcalls(opcode);
		usage.answers[opcode] += fast.answers[opcode];
	}
	usage.bpf_read_bytes += fast.read_bytes;
	set_requests(report, &usage, true);
	set_count(report, "map_evictions", fast.evictions);
	set_count(report, "map_overflows", fast.overflows);

	guard(&tenant->lock);
	if (tenant->has_served && !tenant->stopping)
		path_replace(tenant->run_fd, ACCOUNTS_TOTALS_FILE, &usage, sizeof(usage));
}

char *stats_report(struct daemon *daemon)
{
	struct tenant *tenant = &daemon->tenant;
	json_t *report = json_pack("{s:s}", "tenant", tenant->name);
	struct traffic traffic = accounts_traffic(&tenant->accounts);
	struct throttle_totals ceph = throttle_totals();
	struct store_counters stores = store_counters();

	set_own_requests(report, tenant);
	set_count(report, "backend_read_bytes", stores.read_bytes);
	set_count(report, "backend_write_bytes", stores.write_bytes);
	set_count(report, "net_rx_bytes", traffic.received);
	set_count(report, "net_tx_bytes", traffic.sent);
	set_count(report, "ceph_bytes", ceph.taken[THROTTLE_BYTES]);
	set_count(report, "ceph_ops", ceph.taken[THROTTLE_OPS]);
	set_count(report, "throttled_ns", ceph.waited_ns);
	set_count(report, "cache_evictions", cache_usage(tenant->cache).evictions);
	set_count(report, "memory_reliefs", daemon->pressure.reliefs);
	set_containers(report, tenant);
	return report_finish(report, daemon);
}
