// SPDX-License-Identifier: Apache-2.0
#include "tenant/accounts.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "host/cgroup.h"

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
	if (cgroup) {
		fd = cgroup_dir(cgroup, dir) ?: cgroup_open(dir);
		if (fd < 0)
			return error_errno(reason, fd, "cgroup %s", cgroup);
	}
	err = fusebpf_meter_start(accounts->meter, probe, fd);
	if (err == -EPERM)
		return error_set(reason, err, "this kernel refuses %s programs", kind);
	if (err == -EOPNOTSUPP)
		return error_set(reason, err, "this kernel has no hooks for the %s programs", kind);
	return err ? error_errno(reason, err, "cannot attach the %s programs", kind) : 0;
}

static void inherit(void *sum, const struct fusebpf_usage_key *key, const struct fusebpf_usage *row)
{
	(void)key;
	fusebpf_usage_add(sum, row);
}

static void inherit_totals(struct fusebpf_usage *inherited, int run_fd)
{
	autoclose int fd = openat(run_fd, ACCOUNTS_TOTALS_FILE, O_RDONLY | O_CLOEXEC);
	struct fusebpf_usage noted;

	if (fd < 0 || lseek(fd, 0, SEEK_END) != sizeof(noted) ||
	    pread(fd, &noted, sizeof(noted), 0) != sizeof(noted))
		return;
	inherited->bpf_read_bytes = MAX(inherited->bpf_read_bytes, noted.bpf_read_bytes);
	for (size_t op = 0; op < FUSEBPF_USAGE_OPCODES; op++) {
		inherited->upcalls[op] = MAX(inherited->upcalls[op], noted.upcalls[op]);
		inherited->answers[op] = MAX(inherited->answers[op], noted.answers[op]);
	}
}

void accounts_open(struct accounts *accounts, int run_fd, const char *pin_path,
		   const struct error *no_pins, const struct tenant_cgroup *cgroup,
		   const char *containers)
{
	*accounts = (struct accounts){ .no_meter = *no_pins,
				       .containers = *containers ? containers : "/",
				       .lock = PTHREAD_MUTEX_INITIALIZER };
	if (!*no_pins->text) {
		int err = fusebpf_meter_new(pin_path, &accounts->meter);

		if (err)
			error_errno(&accounts->no_meter, err, "the kernel refused the BPF maps");
		else
			fusebpf_meter_read(accounts->meter, inherit, &accounts->inherited);
	}
	inherit_totals(&accounts->inherited, run_fd);
	/* A cgroup that was given may hold others too. */
	if (*cgroup->dir)
		start(accounts, cgroup->is_own ? FUSEBPF_PROBE_TRAFFIC : FUSEBPF_PROBE_OWN_TRAFFIC,
		      cgroup->dir, "cgroup_skb", &accounts->no_traffic);
	else
		accounts->no_traffic = cgroup->missing;
}

/* Under accounts.lock, as is the next. */
static void follow_containers(struct accounts *accounts)
{
	char dir[PATH_MAX];
	struct stat st;
	ino_t id = cgroup_dir(accounts->containers, dir) || stat(dir, &st) ? 0 : st.st_ino;

	if (id && id == accounts->containers_id)
		return;
	accounts->containers_id = id;
	if (accounts->meter)
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_PASSTHROUGH);
	start(accounts, FUSEBPF_PROBE_PASSTHROUGH, accounts->containers, "lsm_cgroup",
	      &accounts->no_passthrough);
}

static void update_probes(struct accounts *accounts)
{
	if (accounts->is_on) {
		start(accounts, FUSEBPF_PROBE_REQUESTS, NULL, "FUSE tracepoint",
		      &accounts->no_requests);
		follow_containers(accounts);
		return;
	}
	accounts->containers_id = 0;
	if (accounts->meter) {
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_REQUESTS);
		fusebpf_meter_stop(accounts->meter, FUSEBPF_PROBE_PASSTHROUGH);
	}
	error_set(&accounts->no_requests, 0, "accounting is set to off");
	accounts->no_passthrough = accounts->no_requests;
}

void accounts_start(struct accounts *accounts)
{
	guard(&accounts->lock);
	if (!accounts->has_started)
		update_probes(accounts);
	accounts->has_started = true;
}

void accounts_switch(struct accounts *accounts, bool on)
{
	guard(&accounts->lock);
	accounts->is_on = on;
	if (accounts->has_started)
		update_probes(accounts);
}

void accounts_watch(struct accounts *accounts)
{
	guard(&accounts->lock);
	if (accounts->has_started && accounts->is_on)
		follow_containers(accounts);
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
