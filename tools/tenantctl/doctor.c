// SPDX-License-Identifier: Apache-2.0
#include "doctor.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "arguments.h"
#include "fields.h"
#include "print.h"
#include "probe.h"
#include "tenants.h"

#define NAME_WIDTH 22

/* One that `tenantctl status` also reports has the same name there. */
static const struct feature {
	const char *name;
	int (*probe)(struct error *error);
	const char *purpose, *remedy;
	bool is_essential;
	/* For a feature whose remedy depends on the cause. */
	void (*explain)(int err, struct error *reason, struct error *remedy);
} features[] = {
	{ "fuse", probe_fuse, "Mounting at all",
	  "Run 'modprobe fuse'. Give a container /dev/fuse and CAP_SYS_ADMIN.",
	  .is_essential = true },
	{ "daemon", probe_daemon, "The daemon and its libraries",
	  "Install tenantfs's programs in one directory, and Debian's libcephfs2.",
	  .is_essential = true },
	{ "configuration", probe_configuration, "Tenants' configuration files",
	  "Correct the file: see tenantfs.conf(5).", .is_essential = false },
	{ "ceph", probe_ceph, "A configuration for layers in CephFS",
	  "Put ceph.conf and a keyring in /etc/ceph, or mount with ceph_conf= and ceph_keyring=.",
	  .is_essential = false },
	{ "cache", probe_cache, "A default cache directory that clones can share",
	  "Set cache_dir to a directory on ext4, XFS or tmpfs.", .is_essential = false },
	{ "passthrough", probe_passthrough, "Clones map one copy of each program",
	  "Boot Linux 6.9 or later, with CONFIG_FUSE_PASSTHROUGH.", .is_essential = false },
	{ "failover", probe_failover, "Mounts outlive their daemon",
	  "Boot Linux 6.9 or later, and set no limit on file sizes.", .is_essential = false },
	{ "bpf", probe_bpf, "The fast path: BPF answers in place of the daemon",
	  .explain = probe_bpf_explain },
	{ "cgroup", probe_cgroup, "A cgroup for each tenant",
	  "Mount cgroup2 on /sys/fs/cgroup, writable, or name a delegated one with cgroup=.",
	  .is_essential = false },
	{ "memory_limit", probe_memory_limit, "Limits on a tenant's memory",
	  "Boot with systemd.unified_cgroup_hierarchy=1, and CONFIG_MEMCG.",
	  .is_essential = false },
	{ "cpu_weight", probe_cpu_weight, "Shares of the processors for tenants",
	  "Boot with systemd.unified_cgroup_hierarchy=1, and CONFIG_CGROUP_SCHED.",
	  .is_essential = false },
	{ "request_accounting", probe_request_accounting, "Requests by container",
	  "Boot Linux 6.12 or later, with CONFIG_DEBUG_INFO_BTF and CONFIG_BPF_EVENTS.",
	  .is_essential = false },
	{ "passthrough_accounting", probe_passthrough_accounting,
	  "Use of shared files by container",
	  "Boot a kernel that allows BPF LSM programs: CONFIG_BPF_LSM, and bpf in lsm=.",
	  .is_essential = false },
	{ "traffic_accounting", probe_traffic_accounting, "Each tenant's traffic with Ceph",
	  "Boot with cgroup v2 and CONFIG_CGROUP_BPF.", .is_essential = false },
	{ "mount_helper", probe_mount_helper, "Lines in fstab, with all of mount(8)'s flags",
	  "Install the package, or link /sbin/mount.fuse.tenantfs to tenantfs.",
	  .is_essential = false },
	{ "rootless", probe_rootless, "Mounts by other users than root",
	  "Install Debian's fuse3, and give /dev/fuse the mode 0666.", .is_essential = false },
	{ "podman", probe_podman, "podman, to use tenantfs as its mount_program",
	  "Install Debian's podman.", .is_essential = false },
	{ "containerd", probe_containerd, "containerd, and the snapshotter for it",
	  "Install Debian's containerd, and tenantfs-snapshotter beside tenantctl.",
	  .is_essential = false },
};

/* A path in a reason may be in any encoding, and JSON is UTF-8. */
static json_t *reason_text(struct error *reason)
{
	json_t *text = json_string(reason->text);

	for (char *at = reason->text; !text && *at; at++)
		if (*at & 0x80)
			*at = '?';
	return text ?: json_string(reason->text);
}

static json_t *examine(const struct feature *feature)
{
	struct error reason, remedy;
	int err = feature->probe(&reason);

	if (!err)
		return json_pack("{s:b, s:s}", "available", true, "purpose", feature->purpose);
	if (err == PROBE_NEEDS_ROOT && geteuid())
		error_set(&remedy, err, "Run as root.");
	else if (feature->explain)
		feature->explain(err, &reason, &remedy);
	else
		error_set(&remedy, err, "%s", feature->remedy);
	return json_pack("{s:b, s:s, s:o, s:o}", "available", false, "purpose", feature->purpose,
			 "reason", reason_text(&reason), "remedy", reason_text(&remedy));
}

static void print_findings(json_t *findings)
{
	const char *name;
	json_t *finding;

	json_object_foreach(findings, name, finding) {
		bool is_available = flag_of(finding, "available");

		printf("%-*s  %-3s  %s\n", NAME_WIDTH, name, is_available ? "yes" : "no",
		       text_of(finding, "purpose"));
		if (!is_available)
			printf("    why: %s\n    fix: %s\n", text_of(finding, "reason"),
			       text_of(finding, "remedy"));
	}
}

int doctor_run(int argc, char **argv, struct error *error)
{
	autojson json_t *report = json_pack("{s:{}}", "features");
	json_t *findings = json_object_get(report, "features");
	bool as_json = argc > 1 && !strcmp(argv[1], "--json");
	int err = 0;

	if (argc > 1 + as_json)
		return bad_argument(argv[1 + as_json], error);
	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		json_t *finding = examine(&features[i]);

		if (json_object_set_new(findings, features[i].name, finding))
			return error_errno(error, -ENOMEM, "report");
		if (!err && features[i].is_essential && !flag_of(finding, "available"))
			err = error_set(error, -EOPNOTSUPP, "nothing can be mounted: %s",
					text_of(finding, "reason"));
	}
	if (as_json)
		print_json(report);
	else
		print_findings(findings);
	return err;
}
