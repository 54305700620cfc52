// SPDX-License-Identifier: Apache-2.0
/*
 * Neither the daemon nor its keeper can be a service's main process, since each replaces the other.
 * This one holds nothing of the tenant's, and only follows the control socket. So whatever ends it,
 * other than SIGTERM and SIGINT, leaves the tenant running for the next one to take up.
 */
#include "supervise.h"

#include <errno.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "arguments.h"
#include "base/cleanup.h"
#include "base/path.h"
#include "client/spawn.h"
#include "control.h"
#include "fields.h"
#include "host/cgroup.h"
#include "host/rundir.h"
#include "proto/config.h"
#include "restart.h"
#include "tenants.h"

#define SUCCESSOR_POLL_MS 20

static int parse_arguments(int argc, char **argv, bool *is_delegated, struct error *error)
{
	static const struct option options[] = { { "delegated", no_argument, NULL, 'd' }, { 0 } };

	opterr = 0;
	for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (letter != 'd')
			return bad_argument(argv[optind - 1], error);
		*is_delegated = true;
	}
	if (optind != argc - 1)
		return error_set(error, -EINVAL, "usage: tenantctl run [--delegated] TENANT");
	return rundir_check_name(argv[optind], error);
}

static int make_child(const char *parent, const char *name, char dir[PATH_MAX])
{
	if (snprintf(dir, PATH_MAX, "%s/%s", parent, name) >= PATH_MAX)
		return -ENAMETOOLONG;
	return mkdir(dir, 0755) && errno != EEXIST ? -errno : 0;
}

/*
 * The delegated cgroup's own files stay the manager's, so the tenant's limits need a child. Only a
 * cgroup with no process passes controllers on, so this process needs another.
 */
static int divide_cgroup(char daemon_dir[PATH_MAX], struct error *error)
{
	static const char *const controllers[] = { "+cpu", "+cpuset", "+memory" };
	char top[PATH_MAX], own[PATH_MAX];
	int err = cgroup_own_dir(top);

	if (err)
		return error_errno(error, err, "--delegated needs cgroup v2");
	if (!strcmp(top, cgroup_root()))
		return error_set(error, -EINVAL, "--delegated needs a cgroup other than the root");
	err = make_child(top, "supervisor", own) ?: cgroup_write(own, "cgroup.procs", "0");
	err = err ?: make_child(top, "daemon", daemon_dir);
	if (err)
		return error_errno(error, err, "cannot make cgroups in %.500s", top);
	/* The daemon reports each limit that lacks its controller. */
	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++)
		cgroup_write(top, "cgroup.subtree_control", controllers[i]);
	return 0;
}

/*
 * A unit must disable its cgroup's controllers in order to start again, which erases the tenant's
 * limits. A new daemon sets them by itself, but one that has stayed must be told.
 */
static int set_limits_again(const char *tenant, struct error *error)
{
	static const char *const numbers[] = { "cpu_weight", "memory_limit" };
	char changes[CONFIG_CPUS_SIZE + 128], *end = changes;
	autojson json_t *report = NULL;
	json_t *settings;
	int err = tenants_fetch(tenant, MESSAGE_STATUS, &report, error);

	if (err)
		return err;
	settings = json_object_get(report, "settings");
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (number_of(settings, numbers[i]))
			end += sprintf(end, "%s=%lld\n", numbers[i],
				       number_of(settings, numbers[i]));
	if (*text_of(settings, "cpus"))
		end += sprintf(end, "cpus=%.*s\n", CONFIG_CPUS_SIZE, text_of(settings, "cpus"));
	return end == changes ? 0 : control_change(tenant, changes, error);
}

/* Move a running tenant to the installed daemon. It serves its mounts even if that fails. */
static void adopt_running(const char *tenant, bool is_delegated)
{
	char cgroup[PATH_MAX];
	struct error error;

	if (is_delegated && divide_cgroup(cgroup, &error))
		fprintf(stderr, "tenantctl: %s\n", error.text);
	if (!restart_run(tenant, &error)) {
		fprintf(stderr,
			"tenantctl: tenant '%s' was running already, and has a new daemon\n",
			tenant);
		return;
	}
	fprintf(stderr, "tenantctl: tenant '%s' is running already, and was not restarted: %s\n",
		tenant, error.text);
	if (is_delegated && set_limits_again(tenant, &error))
		fprintf(stderr, "tenantctl: %s\n", error.text);
}

static bool is_running(const char *tenant, struct error *error)
{
	autoclose int socket = rundir_connect(tenant, error);

	return socket >= 0;
}

static int start(const char *tenant, bool is_delegated, struct error *error)
{
	autojson json_t *report = NULL;
	char cgroup[PATH_MAX] = "";
	struct config config;
	int err;

	if (is_running(tenant, error)) {
		adopt_running(tenant, is_delegated);
		return 0;
	}
	err = config_load(tenant, &config, error);
	if (!err && is_delegated && !*config.cgroup)
		err = divide_cgroup(cgroup, error);
	if (!err)
		err = spawn_lasting_daemon(tenant, *cgroup ? cgroup : NULL, error);
	/* A daemon that cannot even be loaded reports nothing. */
	return err ?: tenants_fetch(tenant, MESSAGE_STATUS, &report, error);
}

/* As sd_notify(3) describes. */
static int announce_ready(const char *name, struct error *error)
{
	static const char ready[] = "READY=1";
	autoclose int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t length = strlen(name);

	if (length >= sizeof(address.sun_path))
		return error_errno(error, -ENAMETOOLONG, "NOTIFY_SOCKET");
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		*address.sun_path = 0;
	if (fd < 0 || sendto(fd, ready, strlen(ready), 0, (struct sockaddr *)&address,
			     offsetof(struct sockaddr_un, sun_path) + length) < 0)
		return error_errno(error, -errno, "NOTIFY_SOCKET %s", name);
	return 0;
}

/*
 * Returns a pidfd. -EAGAIN: the daemon has died, and the keeper holds the socket for a successor.
 * The other errors are those of rundir_connect().
 */
static int find_daemon(const char *tenant, struct error *error)
{
	autoclose int socket = rundir_connect(tenant, error);
	autoclose int daemon = -1;

	if (socket < 0)
		return socket == -ETIMEDOUT ? -EAGAIN : socket;
	daemon = rundir_peer_pidfd(socket);
	if (daemon < 0 || !rundir_wait_exit(daemon, 0))
		return -EAGAIN;
	return take_fd(&daemon);
}

static int follow(char *tenant, int signal_fd, struct error *error)
{
	for (bool has_died = false;;) {
		autoclose int daemon = find_daemon(tenant, error);
		struct pollfd events[] = { { signal_fd, POLLIN, 0 }, { daemon, POLLIN, 0 } };

		/* A daemon that stops removes its socket before it exits. */
		if (daemon == -ESRCH && !has_died)
			return 0;
		if (daemon == -ESRCH || daemon == -EOWNERDEAD) {
			spawn_reclaimer(tenant, error);
			return error_set(
				error, -EOWNERDEAD,
				"tenant '%s' has died, and its mounts with it; see its log",
				tenant);
		}
		has_died = daemon == -EAGAIN;
		if (daemon < 0 && !has_died)
			return daemon;
		poll(events, ARRAY_SIZE(events), has_died ? SUCCESSOR_POLL_MS : -1);
		if (events[0].revents)
			return control_stop(2, (char *[]){ "stop", tenant, NULL }, error);
	}
}

static int catch_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

int supervise_run(int argc, char **argv, struct error *error)
{
	autofree char *manager = strdup(getenv("NOTIFY_SOCKET") ?: "");
	autoclose int signal_fd = catch_signals();
	bool is_delegated = false;
	int err;

	if (!manager || signal_fd < 0)
		return error_errno(error, -errno, "cannot start");
	unsetenv("NOTIFY_SOCKET");
	err = parse_arguments(argc, argv, &is_delegated, error);
	err = err ?: start(argv[optind], is_delegated, error);
	if (err)
		return err;
	/* The tenant is up, so it must be followed whatever the manager has heard. */
	if (*manager && announce_ready(manager, error))
		fprintf(stderr, "tenantctl: %s\n", error->text);
	return follow(argv[optind], signal_fd, error);
}
