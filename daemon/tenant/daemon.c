// SPDX-License-Identifier: Apache-2.0
#include "tenant/tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/path.h"
#include "host/quota.h"
#include "host/rundir.h"
#include "tenant/mount/mount.h"
#include "tenant/mount/recover.h"

#define BPFFS "/sys/fs/bpf"
/* In the run-time directory, from a tenant's first mount until it is stopped. */
#define SERVED "served"
/* As often as ext4 commits and libcephfs writes back. */
#define SAVE_MS 5000
#define STEWARD_MS 1000
#define SWEEP_TURNS 5
#define PROBE_MS 3000
/* Longer than a daemon takes to end while its cluster is down. */
#define ENDING_MS 45000
#define ENDING_POLL_US 20000

static void remove_dir(const char *path)
{
	path_remove_files(path);
	rmdir(path);
}

static int choose_cache_path(struct tenant *tenant)
{
	const char *base = tenant->config.cache_dir, *below = "";

	if (!*base && rundir_is_privileged()) {
		base = "/var/cache/tenantfs";
	} else if (!*base) {
		base = getenv("XDG_CACHE_HOME");
		below = base ? "/tenantfs" : "/.cache/tenantfs";
		base = base ?: getenv("HOME");
	}
	if (!base || *base != '/')
		return -ENOENT;
	/* A directory of its own, which it may empty whatever else is beside it. */
	return snprintf(tenant->cache_path, PATH_MAX, "%s%s/%s.cache", base, below, tenant->name) <
			       PATH_MAX ?
		       0 :
		       -ENAMETOOLONG;
}

static void open_cache_dir(struct tenant *tenant)
{
	int fd = choose_cache_path(tenant) ?: path_lock_private_dir(tenant->cache_path);

	if (fd < 0) {
		error_errno(&tenant->no_cache, fd, "cannot use the cache directory %s",
			    tenant->cache_path);
		log_warning("%s", tenant->no_cache.text);
		return;
	}
	path_remove_files(tenant->cache_path);
	tenant->cache_fd = fd;
}

static int make_pin_dir(struct tenant *tenant, struct error *error)
{
	struct statfs st;
	int err = 0;

	if (!rundir_is_privileged())
		return error_set(error, -EPERM, "loading BPF programs needs root");
	if (statfs(BPFFS, &st) ||
	    ((uint32_t)st.f_type != BPF_FS_MAGIC &&
	     mount("bpf", BPFFS, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700")))
		err = -errno;
	snprintf(tenant->pin_path, PATH_MAX, BPFFS "/tenantfs/%s", tenant->name);
	err = err ?: path_make_private_dir(tenant->pin_path);
	if (!err)
		return 0;
	/* Whatever is there is not the daemon's to remove. */
	*tenant->pin_path = 0;
	return error_errno(error, err, "cannot pin maps in " BPFFS);
}

static void log_loader(const char *message)
{
	log_warning("%s", message);
}

static int load_fast_path(struct tenant *tenant, uint64_t memory, struct error *error)
{
	struct fusebpf_options options = {
		.size = sizeof(options),
		.pin_dir = tenant->pin_path,
		/* Even empty maps take memory by their size. */
		.max_entries = limits_map_entries(&tenant->config, memory),
		.max_withdrawals = tenant->config.map_withdrawals,
		.max_inline_bytes = tenant->config.map_inline_size,
		.timeout = TREE_FOREVER,
		.flags = FUSEBPF_NO_IOCTL | FUSEBPF_NO_OPENDIR,
		.meter = tenant->accounts.meter,
	};
	int err;

	*error = tenant->no_pins;
	if (*error->text)
		return -EPERM;
	err = failover_load_fast_path(tenant, &options);
	if (err == -EOPNOTSUPP)
		return error_set(error, err, "this kernel has no FUSE BPF hook (CONFIG_FUSE_BPF)");
	return err ? error_errno(error, err, "the kernel refused the BPF program") : 0;
}

static unsigned int keep_house(struct tenant *tenant)
{
	accounts_start(tenant);
	mount_finish_interrupted(tenant);
	keeper_watch(&tenant->failover.keeper);
	settings_watch(tenant);
	if (!(++tenant->steward_turns % SWEEP_TURNS))
		accounts_sweep(&tenant->accounts);
	return STEWARD_MS;
}

static unsigned int probe_cluster(struct tenant *tenant)
{
	cluster_probe(&tenant->cluster);
	return PROBE_MS;
}

static void hurry_saver(struct journal_room *room)
{
	periodic_wake(&container_of(room, struct tenant, failover.room)->saver);
}

static unsigned int save_changes(struct tenant *tenant)
{
	bool hurried = atomic_exchange(&tenant->failover.room.hurried, false);

	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));)
		mount_checkpoint(mount);
	if (!hurried && tenant->failover.ledger)
		ledger_trim(tenant->failover.ledger);
	return SAVE_MS;
}

static int start_services(struct tenant *tenant)
{
	const struct config *config = &tenant->config;
	struct ledger *ledger = tenant->failover.ledger;
	const struct cache_setup cache = { tenant->cache_path, tenant->cache_fd, config->cache_size,
					   tenant->fb, ledger ? ledger_first_id(ledger) : 0 };
	int err = cache_new(&cache, &tenant->cache);

	err = err   ?:
		      image_table_new(tenant->cache, tenant->cache_fd, config->catalog_memory,
				      tenant->fb, &tenant->images);
	err = err ?: pool_new(config->threads, config->poll_microseconds, &tenant->pool);
	if (err)
		return err;
	if (ledger)
		image_table_count_from(tenant->images, ledger_serials(ledger));
	tenant->failover.room.hurry = hurry_saver;
	settings_start(tenant);
	err = periodic_start(&tenant->saver, tenant, save_changes);
	err = err ?: periodic_start(&tenant->prober, tenant, probe_cluster);
	err = err ?: periodic_start(&tenant->steward, tenant, keep_house);
	return err ?: periodic_start(&tenant->watcher, tenant, pressure_watch);
}

static int init(struct tenant *tenant, const char *name, const char *cgroup, struct error *error)
{
	*tenant = (struct tenant){ .name = name,
				   .run_fd = -1,
				   .cache_fd = -1,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .changed = PTHREAD_COND_INITIALIZER };
	TAILQ_INIT(&tenant->mounts);
	keeper_init(&tenant->failover.keeper, name, cgroup, tenant->cgroup.origin);
	return rundir_check_name(name, error) ?: rundir_path(name, tenant->run_path, error);
}

static int open_log(struct tenant *tenant, struct error *error)
{
	const char *path = tenant->config.log_file;
	int err = log_open(tenant->name, *path ? path : NULL);

	return err ? error_errno(error, err, "log_file %s", path) : 0;
}

static int lock_run_dir(struct tenant *tenant, struct error *error)
{
	int fd = path_lock_private_dir(tenant->run_path);

	if (fd < 0)
		return error_errno(error, fd, "%s", tenant->run_path);
	tenant->run_fd = fd;
	return 0;
}

/* A daemon has the lock for a while after it has stopped listening. -EEXIST: one is listening. */
static int await_run_dir(struct tenant *tenant, struct error *error)
{
	struct timespec deadline = deadline_after(ENDING_MS);

	for (;; usleep(ENDING_POLL_US)) {
		autoclose int socket = -1;
		int err = lock_run_dir(tenant, error);

		if (err != -EBUSY)
			return err;
		socket = rundir_connect(tenant->name, error);
		if (socket >= 0)
			return -EEXIST;
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT,
					 "the daemon of tenant '%s' has not exited", tenant->name);
	}
}

static int set_up(struct tenant *tenant, const char *cgroup, struct error *error)
{
	uint64_t memory;
	int err;

	cluster_init(&tenant->cluster, tenant->run_fd);
	err = quota_obey();
	if (err)
		return error_errno(error, err, "cannot give up CAP_SYS_RESOURCE");
	/* First, so that the cgroup pays for all that follows. */
	err = tenant_cgroup_enter(&tenant->cgroup, tenant->name, cgroup ?: tenant->config.cgroup,
				  error);
	/* A cgroup may be removed as soon as its daemon has died, which must not cost the mounts. */
	if (err && tenant->failover.is_successor) {
		log_warning("%s", error->text);
		err = tenant_cgroup_enter(&tenant->cgroup, tenant->name, "", error);
	}
	if (err)
		return err == -EBUSY ? -EINVAL : err;
	settings_inherit(tenant);
	memory = limits_open(tenant, &tenant->settings.current);
	open_cache_dir(tenant);
	if (!tenant->failover.is_successor)
		failover_open(tenant);
	fusebpf_set_logger(log_loader);
	make_pin_dir(tenant, &tenant->no_pins);
	accounts_open(tenant);
	/* Connecting and loading BPF are the two long steps of a failover, so they run side by side. */
	err = tenant->failover.is_successor ? recover_start(tenant, error) : 0;
	if (err)
		return err;
	load_fast_path(tenant, memory, &tenant->no_fast_path);
	err = start_services(tenant);
	return err ? error_errno(error, err, "cannot start the daemon") : 0;
}

int tenant_open(struct tenant *tenant, const char *name, const char *cgroup, bool is_successor,
		struct error *error)
{
	autoclose int listener = -1;
	int err = init(tenant, name, cgroup, error);

	if (!err && is_successor) {
		listener = failover_inherit(tenant, error);
		err = MIN(listener, 0);
		if (open_log(tenant, &(struct error){ "" }))
			log_open(name, NULL);
	} else if (!err) {
		err = settings_load(tenant, error) ?: open_log(tenant, error);
		err = err ?: lock_run_dir(tenant, error);
	}
	err = err ?: set_up(tenant, cgroup, error);
	if (err)
		return err;
	if (!is_successor && (listener = rundir_listen(tenant->run_fd)) < 0)
		return error_errno(error, listener, "%s/" RUNDIR_SOCKET, tenant->run_path);
	failover_start(tenant, listener);
	if (is_successor)
		recover_go_on(tenant);
	return take_fd(&listener);
}

bool tenant_reclaim(struct tenant *tenant, const char *name, struct error *error)
{
	int err = init(tenant, name, NULL, error) ?: settings_load(tenant, error);

	err = err ?: open_log(tenant, error) ?: await_run_dir(tenant, error);
	if (!err || err == -EEXIST)
		*error->text = 0;
	if (err)
		return true;
	cluster_init(&tenant->cluster, tenant->run_fd);
	/* Each of these takes up what is there, and closing the tenant then removes it. */
	tenant_cgroup_enter(&tenant->cgroup, name, tenant->config.cgroup, &(struct error){ "" });
	open_cache_dir(tenant);
	make_pin_dir(tenant, &tenant->no_pins);
	cluster_reclaim(&tenant->cluster);
	tenant->has_served = true;
	return tenant_close(tenant);
}

static bool is_idle(struct tenant *tenant)
{
	guard(&tenant->lock);
	return !tenant->mount_count && !tenant->failover.is_settling;
}

void tenant_note_served(struct tenant *tenant)
{
	if (!tenant->has_served)
		path_replace(tenant->run_fd, SERVED, "", 0);
	tenant->has_served = true;
}

/* A daemon that only refused a mount leaves what a killed one has left to the next. */
static bool ends_for_good(struct tenant *tenant)
{
	guard(&tenant->lock);
	if (tenant->has_served)
		unlinkat(tenant->run_fd, SERVED, 0);
	return faccessat(tenant->run_fd, SERVED, F_OK, 0);
}

/* It may be waiting for the cluster. */
static void stop_prober(void *tenant)
{
	periodic_stop(&((struct tenant *)tenant)->prober);
}

static void keep(void *tenant)
{
	(void)tenant;
}

bool tenant_close(struct tenant *tenant)
{
	bool clean = is_idle(tenant), for_good;

	if (tenant->run_fd < 0)
		return true;
	keeper_close(&tenant->failover.keeper);
	clean = clean && !deadline_run(deadline_after(PROBE_MS), stop_prober, keep, tenant);
	if (clean) {
		periodic_stop(&tenant->steward);
		periodic_stop(&tenant->saver);
		periodic_stop(&tenant->watcher);
		pool_free(tenant->pool);
		image_table_free(tenant->images);
		cache_free(tenant->cache);
		fusebpf_free(tenant->fb);
		fusebpf_meter_free(tenant->accounts.meter);
		ledger_free(tenant->failover.ledger);
		failover_forget_disconnected(&tenant->failover, NULL);
		clean = cluster_close(&tenant->cluster);
	}
	for_good = ends_for_good(tenant);
	accounts_close(tenant, for_good);
	settings_close(tenant, for_good);
	tenant_cgroup_leave(&tenant->cgroup);
	if (tenant->cache_fd >= 0)
		remove_dir(tenant->cache_path);
	/* Last, since it is what tells of a tenant that has left something. */
	rundir_remove(tenant->run_fd, tenant->run_path);
	return clean;
}
