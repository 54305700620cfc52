// SPDX-License-Identifier: Apache-2.0
#include "tenant/accounts.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>

#include "host/cgroup.h"
#include "base/path.h"
#include "tenant/mount/mount.h"

#define TOTALS "totals"

/* @cgroup is a name or a directory, or NULL for a probe that takes none. */
static int start(struct accounts *accounts, enum fusebpf_probe probe, const char *cgroup,
		 const char *kind, struct error *reason)
{
	autoclose int fd = -1;
	char dir[PATH_MAX];
	int err;

	*reason = accounts->no_meter;
	if (!accounts->meter)
		return -ENODEV;
	if (cgroup && (fd = cgroup_dir(cgroup, dir) ?: cgroup_open(dir)) < 0)
		return error_errno(reason, fd, "cgroup %s", cgroup);
	err = fusebpf_meter_start(accounts->meter, probe, fd);
	if (err == -EPERM)
		return error_set(reason, err, "this kernel refuses %s programs", kind);
	if (err == -EOPNOTSUPP)
		return error_set(reason, err, "this kernel has no hooks for the %s programs", kind);
	return err ? error_errno(reason, err, "cannot attach the %s programs", kind) : 0;
}

static void start_traffic(struct accounts *accounts, const struct tenant_cgroup *cgroup)
{
	struct error *reason = &accounts->no_traffic;

	/* A cgroup that was given may hold others too. */
	if (!*cgroup->dir)
		*reason = cgroup->missing;
	else
		start(accounts, cgroup->is_own ? FUSEBPF_PROBE_TRAFFIC : FUSEBPF_PROBE_OWN_TRAFFIC,
		      cgroup->dir, "cgroup_skb", reason);
}

static void inherit(void *sum, const struct fusebpf_usage_key *key, const struct fusebpf_usage *row)
{
	(void)key;
	fusebpf_usage_add(sum, row);
}

static void inherit_totals(struct tenant *tenant)
{
	autoclose int fd = openat(tenant->run_fd, TOTALS, O_RDONLY | O_CLOEXEC);
	struct fusebpf_usage noted, *inherited = &tenant->accounts.inherited;

	if (fd < 0 || lseek(fd, 0, SEEK_END) != sizeof(noted) ||
	    pread(fd, &noted, sizeof(noted), 0) != sizeof(noted))
		return;
	inherited->bpf_read_bytes = MAX(inherited->bpf_read_bytes, noted.bpf_read_bytes);
	for (size_t op = 0; op < FUSEBPF_USAGE_OPCODES; op++) {
		inherited->upcalls[op] = MAX(inherited->upcalls[op], noted.upcalls[op]);
		inherited->answers[op] = MAX(inherited->answers[op], noted.answers[op]);
	}
}

void accounts_note_totals(struct tenant *tenant, const struct fusebpf_usage *totals)
{
	guard(&tenant->lock);
	if (tenant->has_served && !tenant->stopping)
		path_replace(tenant->run_fd, TOTALS, totals, sizeof(*totals));
}

void accounts_close(struct tenant *tenant, bool for_good)
{
	if (for_good && *tenant->pin_path)
		path_remove_files(tenant->pin_path);
	rmdir(tenant->pin_path);
	if (for_good)
		unlinkat(tenant->run_fd, TOTALS, 0);
}

void accounts_open(struct tenant *tenant)
{
	struct accounts *accounts = &tenant->accounts;
	int err;

	accounts->is_held_back = true;
	accounts->is_starting = !tenant->failover.is_successor;
	accounts->no_meter = tenant->no_pins;
	if (!*tenant->no_pins.text && (err = fusebpf_meter_new(tenant->pin_path, &accounts->meter)))
		error_errno(&accounts->no_meter, err, "the kernel refused the BPF maps");
	if (accounts->meter)
		fusebpf_meter_read(accounts->meter, inherit, &accounts->inherited);
	inherit_totals(tenant);
	start_traffic(accounts, &tenant->cgroup);
}

static void switch_fast_path(struct tenant *tenant, bool on)
{
	struct mount *mount;

	guard(&tenant->lock);
	tenant->accounts.is_on = on;
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED)
			mount_update_account(mount);
}

void accounts_follow_containers(struct tenant *tenant)
{
	const char *name =
		*tenant->config.containers_cgroup ? tenant->config.containers_cgroup : "/";
	struct accounts *accounts = &tenant->accounts;
	char dir[PATH_MAX];
	struct stat st;
	ino_t id = cgroup_dir(name, dir) || stat(dir, &st) ? 0 : st.st_ino;

	if (accounts->is_held_back || (id && id == accounts->containers))
		return;
	accounts->containers = id;
	if (accounts->meter)
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_PASSTHROUGH);
	start(accounts, FUSEBPF_PROBE_PASSTHROUGH, name, "lsm_cgroup", &accounts->no_passthrough);
}

void accounts_switch(struct tenant *tenant, bool on)
{
	struct accounts *accounts = &tenant->accounts;

	switch_fast_path(tenant, on);
	if (accounts->is_held_back)
		return;
	if (on) {
		start(accounts, FUSEBPF_PROBE_REQUESTS, NULL, "FUSE tracepoint",
		      &accounts->no_requests);
		accounts_follow_containers(tenant);
		return;
	}
	accounts->containers = 0;
	if (accounts->meter) {
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_REQUESTS);
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_PASSTHROUGH);
	}
	error_set(&accounts->no_requests, 0, "accounting is set to off");
	accounts->no_passthrough = accounts->no_requests;
}

/* Under settings.lock. */
static void release(struct tenant *tenant)
{
	tenant->accounts.is_held_back = tenant->accounts.is_starting = false;
	accounts_switch(tenant, tenant->settings.current.accounting);
}

void accounts_catch_up(struct tenant *tenant)
{
	guard(&tenant->settings.lock);
	release(tenant);
}

void accounts_start(struct tenant *tenant)
{
	guard(&tenant->settings.lock);
	if (tenant->accounts.is_starting)
		release(tenant);
}

static bool is_gone(void *context, uint64_t cgroup)
{
	char name[PATH_MAX];

	(void)context;
	return cgroup_name_of(cgroup, name) == -ESTALE;
}

void accounts_sweep(struct accounts *accounts)
{
	if (accounts->meter)
		fusebpf_meter_sweep(accounts->meter, is_gone, NULL);
}

struct traffic accounts_traffic(struct accounts *accounts)
{
	struct fusebpf_traffic counted;

	if (*accounts->no_traffic.text)
		return traffic_sample();
	fusebpf_meter_traffic(accounts->meter, &counted);
	return (struct traffic){ counted.rx_bytes, counted.tx_bytes };
}
