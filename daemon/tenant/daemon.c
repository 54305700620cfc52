// SPDX-License-Identifier: Apache-2.0
#include "tenant/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/path.h"
#include "host/root_reserve.h"
#include "host/rundir.h"
#include "tenant/mount/backlog.h"
#include "tenant/mount/recover.h"
#include "tenant/restart.h"
#include "tenant/tenant_items.h"

#define BPFFS "/sys/fs/bpf"
/* As often as ext4 commits and libcephfs writes back. */
#define CHECKPOINT_MS 5000
#define HOUSEKEEPING_MS 1000
#define JOIN_MS 1000
/* For all mounts together, in each turn. */
#define JOIN_BYTES (16 << 20)
#define SWEEP_TURNS 5
#define STALL_MS 1000
#define PROBE_MS 3000
/* Longer than a daemon takes to end, whatever its backlog and its cluster do. */
#define ENDING_MS 100000
#define ENDING_POLL_US 20000

static int choose_cache_path(const struct tenant *tenant, char path[PATH_MAX])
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
	if (snprintf(path, PATH_MAX, "%s%s/%s.cache", base, below, tenant->name) >= PATH_MAX)
		return -ENAMETOOLONG;
	return 0;
}

static void open_cache_dir(struct daemon *daemon)
{
	int fd = choose_cache_path(&daemon->tenant, daemon->cache_path) ?:
			 path_lock_private_dir(daemon->cache_path);

	if (fd < 0) {
		error_errno(&daemon->no_cache, fd, "cannot use the cache directory %s",
			    daemon->cache_path);
		log_warning("%s", daemon->no_cache.text);
		return;
	}
	/* A successor's files have other names than the old ones, which can go after the pause. */
	if (!daemon->tenant.is_successor)
		path_remove_files(daemon->cache_path);
	daemon->cache_fd = fd;
}

static int make_pin_dir(struct daemon *daemon, struct error *error)
{
	struct statfs st;
	int err = 0;

	if (!rundir_is_privileged())
		return error_set(error, -EPERM, "loading BPF programs needs root");
	if (statfs(BPFFS, &st) ||
	    ((uint32_t)st.f_type != BPF_FS_MAGIC &&
	     mount("bpf", BPFFS, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700")))
		err = -errno;
	snprintf(daemon->pin_path, PATH_MAX, BPFFS "/tenantfs/%s", daemon->tenant.name);
	err = err ?: path_make_private_dir(daemon->pin_path);
	if (!err)
		return 0;
	/* Whatever is there is not the daemon's to remove. */
	*daemon->pin_path = 0;
	return error_errno(error, err, "cannot pin maps in " BPFFS);
}

/* Without a ledger, the tenant only lacks failover. */
static void open_ledger(struct tenant *tenant)
{
	struct error *reason = &tenant->no_failover;
	struct rlimit size;

	if (!tenant->config.failover) {
		error_set(reason, 0, "failover is set to off");
	} else if (!getrlimit(RLIMIT_FSIZE, &size) && size.rlim_cur < LEDGER_MAX_SIZE) {
		error_set(reason, 0, "the daemon has a limit on file sizes (ulimit -f)");
	} else {
		int err = ledger_open(-1, &tenant->ledger);

		if (err)
			error_errno(reason, err, "cannot make the ledger");
	}
}

static void log_loader(const char *message)
{
	log_warning("%s", message);
}

static int load_fast_path(struct daemon *daemon, uint64_t memory, struct error *error)
{
	struct tenant *tenant = &daemon->tenant;
	struct fusebpf_options options = {
		.size = sizeof(options),
		.pin_dir = daemon->pin_path,
		/* Even empty maps take memory by their size. */
		.max_entries = limits_map_entries(&tenant->config, memory),
		.max_withdrawals = tenant->config.map_withdrawals,
		.max_inline_bytes = tenant->config.map_inline_size,
		.timeout = TREE_FOREVER,
		.flags = FUSEBPF_NO_IOCTL | FUSEBPF_NO_OPENDIR,
		.meter = tenant->accounts.meter,
	};
	int err;

	*error = daemon->no_pins;
	if (*error->text)
		return -EPERM;
	err = tenant_items_load_fast_path(tenant, &options);
	if (err == -EOPNOTSUPP)
		return error_set(
			error, err,
			"this kernel has no FUSE BPF hook, and the module fusebpf did not load");
	return err ? error_errno(error, err, "the kernel refused the BPF program") : 0;
}

/* While Ceph stalls or a backlog is full, callers stay killable and other requests go on. */
static void handle_stalls(struct tenant *tenant)
{
	bool stalls = cephfs_stalled_ms(NULL) >= STALL_MS || backlog_holds_up_writers(tenant);

	pool_allow_extra_threads(tenant->pool, stalls);
	for (struct mount *mount = NULL; stalls && (mount = mount_next_served(tenant, mount));)
		session_finish_interrupted(mount->session);
}

static unsigned int keep_house(void *context)
{
	struct daemon *daemon = context;
	struct tenant *tenant = &daemon->tenant;

	/* A first daemon loads its probes while its first mount is being prepared. */
	if (!tenant->is_successor)
		accounts_start(&tenant->accounts);
	handle_stalls(tenant);
	keeper_watch(&tenant->keeper);
	settings_watch(&daemon->settings);
	accounts_watch(&tenant->accounts);
	if (!(++daemon->housekeeper_turns % SWEEP_TURNS))
		accounts_sweep(&tenant->accounts);
	return HOUSEKEEPING_MS;
}

static unsigned int probe_cluster(void *cluster)
{
	cluster_visit(cluster, cephfs_probe);
	return PROBE_MS;
}

static void hurry_checkpointer(struct journal_room *room)
{
	periodic_wake(&container_of(room, struct tenant, journal_room)->checkpointer);
}

static unsigned int checkpoint_mounts(void *context)
{
	struct tenant *tenant = context;
	bool hurried = atomic_exchange(&tenant->journal_room.hurried, false);

	for (struct mount *mount = NULL; (mount = mount_next_served(tenant, mount));) {
		posting_tend_inherited(mount->posting);
		mount->tree->ops->checkpoint(mount->tree);
	}
	if (!hurried && tenant->ledger)
		ledger_trim(tenant->ledger);
	return CHECKPOINT_MS;
}

static unsigned int join_blocks(void *context)
{
	int64_t budget = JOIN_BYTES;

	for (struct mount *mount = NULL; (mount = mount_next_served(context, mount));)
		if (mount->fs && !(mount->options.flags & MS_RDONLY))
			union_join(mount->fs, &budget);
	return JOIN_MS;
}

static int start_services(struct daemon *daemon)
{
	struct tenant *tenant = &daemon->tenant;
	const struct config *config = &tenant->config;
	struct ledger *ledger = tenant->ledger;
	const struct cache_setup cache = { daemon->cache_path, daemon->cache_fd, config->cache_size,
					   tenant->fb, ledger ? ledger_first_id(ledger) : 0 };
	int err = cache_new(&cache, &tenant->cache);

	if (!err)
		err = image_table_new(tenant->cache, daemon->cache_fd, config->catalog_memory,
				      tenant->fb, &tenant->images);
	err = err ?: pool_new(config->threads, config->poll_microseconds, &tenant->pool);
	if (err)
		return err;
	if (ledger)
		image_table_count_from(tenant->images, ledger_serials(ledger));
	tenant->journal_room.hurry = hurry_checkpointer;
	settings_start(&daemon->settings);
	err = periodic_start(&tenant->checkpointer, checkpoint_mounts, tenant);
	err = err ?: periodic_start(&daemon->prober, probe_cluster, &tenant->cluster);
	err = err ?: periodic_start(&daemon->joiner, join_blocks, tenant);
	err = err ?: periodic_start(&daemon->housekeeper, keep_house, daemon);
	return err ?: periodic_start(&daemon->memory_watcher, pressure_watch, &daemon->pressure);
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

static int set_up(struct daemon *daemon, const char *cgroup, struct error *error)
{
	struct tenant *tenant = &daemon->tenant;
	struct settings *settings = &daemon->settings;
	uint64_t memory;
	int err;

	cluster_init(&tenant->cluster, tenant->run_fd);
	err = root_reserve_give_up();
	if (err)
		return error_errno(error, err, "cannot give up CAP_SYS_RESOURCE");
	/* First, so that the cgroup pays for all that follows. */
	err = tenant_cgroup_enter(&tenant->cgroup, tenant->name, cgroup ?: tenant->config.cgroup,
				  error);
	/* A dead daemon's cgroup may have been removed, which must not cost the mounts. */
	if (err && tenant->is_successor) {
		log_warning("%s", error->text);
		err = tenant_cgroup_enter(&tenant->cgroup, tenant->name, "", error);
	}
	if (err)
		return err == -EBUSY ? -EINVAL : err; /* -EBUSY would mean another daemon */
	settings_inherit(settings);
	memory = limits_open(&settings->limits, tenant, &settings->current);
	open_cache_dir(daemon);
	if (!tenant->is_successor)
		open_ledger(tenant);
	fusebpf_set_logger(log_loader);
	make_pin_dir(daemon, &daemon->no_pins);
	accounts_open(&tenant->accounts, tenant->run_fd, daemon->pin_path, &daemon->no_pins,
		      &tenant->cgroup, tenant->config.containers_cgroup);
	/* Connecting takes long, and so does loading BPF anew, so they run side by side. */
	err = tenant->is_successor ? recover_start(tenant, error) : 0;
	if (err)
		return err;
	load_fast_path(daemon, memory, &tenant->no_fast_path);
	err = start_services(daemon);
	return err ? error_errno(error, err, "cannot start the daemon") : 0;
}

/* Returns the control socket. */
static int inherit(struct daemon *daemon, struct error *error)
{
	struct tenant *tenant = &daemon->tenant;
	int listener = tenant_items_inherit(tenant, error);

	/* A slip in the file must not cost the running containers their mounts. */
	if (listener >= 0)
		settings_load(&daemon->settings, tenant, &daemon->settings.file_problem);
	if (open_log(tenant, &(struct error){ "" }))
		log_open(tenant->name, NULL);
	return listener;
}

int daemon_open(struct daemon *daemon, const char *name, const char *cgroup, bool is_successor,
		struct error *error)
{
	struct tenant *tenant = &daemon->tenant;
	autoclose int listener = -1;
	int err;

	*daemon = (struct daemon){ .pressure.tenant = tenant, .cache_fd = -1 };
	err = tenant_init(tenant, name, cgroup, error);
	if (!err && is_successor) {
		listener = inherit(daemon, error);
		err = listener < 0 ? listener : 0;
	} else if (!err) {
		err = settings_load(&daemon->settings, tenant, error) ?: open_log(tenant, error);
		err = err ?: lock_run_dir(tenant, error);
	}
	err = err ?: set_up(daemon, cgroup, error);
	if (err)
		return err;
	if (!is_successor)
		listener = rundir_listen(tenant->run_fd);
	if (listener < 0)
		return error_errno(error, listener, "%s/" RUNDIR_SOCKET, tenant->run_path);
	tenant_items_put(tenant, listener);
	restart_on_eviction(tenant);
	if (is_successor) {
		recover_finish(tenant);
		/* Only now, since these would hold up the mounts. */
		accounts_start(&tenant->accounts);
		cache_remove_leftovers(tenant->cache);
	}
	return take_fd(&listener);
}

bool daemon_reclaim(struct daemon *daemon, const char *name, struct error *error)
{
	struct tenant *tenant = &daemon->tenant;
	int err;

	*daemon = (struct daemon){ .cache_fd = -1 };
	err = tenant_init(tenant, name, NULL, error) ?:
		      settings_load(&daemon->settings, tenant, error);
	err = err ?: open_log(tenant, error);
	err = err ?: await_run_dir(tenant, error);
	if (!err || err == -EEXIST)
		*error->text = 0;
	if (err)
		return true;
	cluster_init(&tenant->cluster, tenant->run_fd);
	/* Each of these takes up what is there, and closing the daemon then removes it. */
	tenant_cgroup_enter(&tenant->cgroup, name, tenant->config.cgroup, &(struct error){ "" });
	open_cache_dir(daemon);
	make_pin_dir(daemon, &daemon->no_pins);
	cluster_reclaim(&tenant->cluster);
	tenant->has_served = true;
	return daemon_close(daemon, false);
}

static bool is_idle(struct tenant *tenant)
{
	guard(&tenant->lock);
	return !tenant->mount_count && tenant->recovery == RECOVERY_DONE;
}

/* A daemon that only refused a mount leaves what a killed one has left to the next. */
static bool ends_for_good(struct tenant *tenant)
{
	guard(&tenant->lock);
	if (tenant->has_served)
		unlinkat(tenant->run_fd, TENANT_SERVED_FILE, 0);
	return faccessat(tenant->run_fd, TENANT_SERVED_FILE, F_OK, 0);
}

static void stop_prober(void *prober)
{
	periodic_stop(prober);
}

/* False if Ceph does not answer, for which the prober may be waiting too. */
static bool stop_services(struct daemon *daemon)
{
	struct tenant *tenant = &daemon->tenant;

	if (deadline_run(deadline_after(PROBE_MS), stop_prober, NULL, &daemon->prober))
		return false;
	periodic_stop(&daemon->joiner);
	periodic_stop(&daemon->housekeeper);
	periodic_stop(&tenant->checkpointer);
	periodic_stop(&daemon->memory_watcher);
	pool_free(tenant->pool);
	image_table_free(tenant->images);
	cache_free(tenant->cache);
	fusebpf_free(tenant->fb);
	fusebpf_meter_free(tenant->accounts.meter);
	ledger_free(tenant->ledger);
	tenant_forget_disconnected(tenant, NULL);
	return cluster_close(&tenant->cluster);
}

bool daemon_close(struct daemon *daemon, bool has_clients)
{
	struct tenant *tenant = &daemon->tenant;
	bool clean = !has_clients && is_idle(tenant), for_good;

	if (tenant->run_fd < 0)
		return true;
	keeper_close(&tenant->keeper);
	clean = clean && stop_services(daemon);
	for_good = ends_for_good(tenant);
	if (for_good && *daemon->pin_path)
		path_remove_files(daemon->pin_path);
	rmdir(daemon->pin_path);
	if (for_good)
		unlinkat(tenant->run_fd, ACCOUNTS_TOTALS_FILE, 0);
	settings_close(&daemon->settings, for_good);
	tenant_cgroup_leave(&tenant->cgroup);
	if (daemon->cache_fd >= 0) {
		path_remove_files(daemon->cache_path);
		rmdir(daemon->cache_path);
	}
	/* Last, since it is what tells of a tenant that has left something. */
	rundir_remove(tenant->run_fd, tenant->run_path);
	return clean;
}
