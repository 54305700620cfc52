// SPDX-License-Identifier: Apache-2.0
/* The report of `tenantctl status`. */
#include "admin/commands.h"

#include <sys/mount.h>
#include <sys/sysmacros.h>

#include "admin/report.h"
#include "base/version.h"
#include "host/rundir.h"
#include "image/backing.h"
#include "tenant/mount/teardown.h"

#define UNREACHABLE_MS 3000

static json_t *feature(bool enabled, const char *reason)
{
	if (enabled)
		return json_pack("{s:b}", "enabled", true);
	return json_pack("{s:b, s:o}", "enabled", false, "reason", report_text(reason));
}

static const char *share_name(const struct mount *mount)
{
	if (mount->sharing == BACKING_ANY || (mount->mappings & FUSEBPF_MAP_SHARED))
		return "all";
	return mount->sharing || mount->mappings ? "mapped" : "none";
}

/* Why BPF does not answer for a mount that is served, or NULL. */
static const char *why_slow(const struct mount *mount)
{
	if (mount->fast_path && fusebpf_is_answering(mount->fast_path))
		return NULL;
	if (mount->fast_path)
		return "its changes have outgrown map_withdrawals";
	if (mount->options.override_xattr)
		return OPTIONS_OVERRIDE_IS_SLOW;
	if (mount->options.bpf == BPF_OFF)
		return "it was mounted with bpf=off";
	if (mount->tree->is_shared)
		return "other clients may change the volume";
	return mount->tenant->fb ? "the BPF program is not attached; see the log" :
				   mount->tenant->no_fast_path.text;
}

static json_t *limit_or_null(uint64_t limit)
{
	return limit ? json_integer((json_int_t)limit) : json_null();
}

static json_t *describe_usage(const struct mount *mount)
{
	struct union_usage used;

	if (mount->state != MOUNT_SERVED || !mount->fs || !union_usage(mount->fs, &used))
		return json_null();
	return json_pack("{s:I, s:I, s:o, s:o}", "bytes", (json_int_t)used.bytes, "inodes",
			 (json_int_t)used.inodes, "bytes_limit", limit_or_null(mount->options.size),
			 "inodes_limit", limit_or_null(mount->options.inodes));
}

/* Under tenant.lock. A mount that is recovering may be changing all but its request. */
static json_t *describe(const struct mount *mount)
{
	static const char *const states[] = { [MOUNT_RECOVERING] = "recovering",
					      [MOUNT_SERVED] = "served",
					      [MOUNT_FAILED] = "failed" };
	bool served = mount->state == MOUNT_SERVED;
	const char *cause =
		mount->state == MOUNT_FAILED ? mount->cell->cause : mount->obstacle.text;
	const char *slow = served ? why_slow(mount) : "it is not served";

	return json_pack("{s:o, s:o, s:o, s:o, s:b, s:b, s:o, s:s, s:i, s:s, s:o, s:b, s:o}",
			 "mountpoint", report_text(mount_point(mount)), "device",
			 json_sprintf("%u:%u", major(mount->device), minor(mount->device)),
			 "options", report_text(mount->request.fields[PREPARE_OPTIONS]), "usage",
			 describe_usage(mount), "read_only", !!(mount->options.flags & MS_RDONLY),
			 "fast_path", !slow, "no_fast_path", report_text_or_null(slow), "share",
			 served ? share_name(mount) : "none", "id",
			 served ? (int)mount->account : 0, "state", states[mount->state], "cause",
			 report_text_or_null(served ? NULL : cause), "io_uring",
			 served && session_has_ring(mount->session), "no_io_uring",
			 report_text_or_null(served ? mount->no_ring.text : NULL));
}

static json_t *list_disconnected(struct tenant *tenant)
{
	json_t *mounts = json_array();

	guard(&tenant->lock);
	for (size_t i = 0; i < tenant->disconnected_count; i++)
		json_array_append_new(mounts, json_pack("{s:o}", "mountpoint",
							report_text(tenant->disconnected[i])));
	return mounts;
}

static json_t *list_mounts(struct tenant *tenant)
{
	json_t *mounts = json_array();
	struct mount *mount;

	mount_notice_unmounts(tenant);
	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state != MOUNT_ENDED)
			json_array_append_new(mounts, describe(mount));
	return mounts;
}

static json_t *describe_ceph(struct tenant *tenant)
{
	const char *cause = NULL;
	struct mount *mount;

	if (cephfs_stalled_ms(&cause) < UNREACHABLE_MS)
		cause = NULL;
	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_RECOVERING && *mount->obstacle.text)
			cause = mount->obstacle.text;
	if (!cause && !tenant->cluster.is_used)
		return json_null();
	return json_pack("{s:b, s:o}", "reachable", !cause, "cause", report_text_or_null(cause));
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

static json_t *feature_unless(const struct error *reason)
{
	return feature(!*reason->text, reason->text);
}

static json_t *list_features(struct daemon *daemon)
{
	struct tenant *tenant = &daemon->tenant;
	struct accounts *accounts = &tenant->accounts;
	json_t *passthrough = describe_passthrough(tenant);

	guard(&accounts->lock);
	guard(&tenant->lock);
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "bpf",
			 feature(tenant->fb, tenant->no_fast_path.text), "cache",
			 feature(daemon->cache_fd >= 0, daemon->no_cache.text), "passthrough",
			 passthrough, "cgroup", feature_unless(&tenant->cgroup.missing),
			 "traffic_accounting", feature_unless(&accounts->no_traffic),
			 "request_accounting", feature_unless(&accounts->no_requests),
			 "passthrough_accounting", feature_unless(&accounts->no_passthrough),
			 "failover", feature_unless(&tenant->no_failover));
}

static json_t *describe_cgroup(const struct tenant_cgroup *cgroup)
{
	if (!*cgroup->dir)
		return json_null();
	return json_pack("{s:o, s:b}", "path", report_text(cgroup->dir), "created", cgroup->is_own);
}

static json_t *list_problems(struct settings *settings)
{
	json_t *problems = json_object();

	guard(&settings->lock);
	for (int key = 0; key < CONFIG_LIVE_KEYS; key++)
		if (*settings->unenforced[key].text)
			json_object_set_new(problems, config_name(key),
					    report_text(settings->unenforced[key].text));
	if (*settings->file_problem.text)
		json_object_set_new(problems, "file", report_text(settings->file_problem.text));
	return problems;
}

char *status_report(struct daemon *daemon)
{
	struct tenant *tenant = &daemon->tenant;
	json_int_t restarts = tenant->ledger ? (json_int_t)ledger_generation(tenant->ledger) : 0;
	pid_t keeper = tenant->keeper.pid;
	json_t *report = json_pack(
		"{s:s, s:s, s:i, s:o, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o}", "tenant",
		tenant->name, "version", tenantfs_version, "pid", getpid(), "keeper_pid",
		keeper ? json_integer(keeper) : json_null(), "restarts", restarts, "losses",
		(json_int_t)atomic_load(tenant_losses(tenant)), "ceph", describe_ceph(tenant),
		"mounts", list_mounts(tenant), "disconnected", list_disconnected(tenant),
		"features", list_features(daemon), "cgroup", describe_cgroup(&tenant->cgroup),
		"not_in_effect", list_problems(&daemon->settings));

	return report_finish(report, daemon);
}
