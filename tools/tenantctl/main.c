// SPDX-License-Identifier: Apache-2.0
/* tenantctl: inspect and control tenants' daemons. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/message.h"
#include "base/mounts.h"
#include "base/rundir.h"
#include "check.h"
#include "helper/spawn.h"
#include "metrics.h"
#include "print.h"
#include "restart.h"
#include "takeover.h"
#include "tenants.h"
#include "top.h"
#include "warm.h"

#define EXIT_SECONDS 10
#define OVERVIEW_MS 5000
#define EXIT_DAMAGED 2

static const char usage[] =
	"usage: tenantctl status [--json] [TENANT]   its process, mounts and features\n"
	"       tenantctl stats [--json] [TENANT]    its requests and bytes so far\n"
	"       tenantctl top [OPTIONS] [TENANT]     a live table of its containers' rates\n"
	"       tenantctl metrics [TENANT]           its counts, for Prometheus\n"
	"       tenantctl set TENANT KEY=VALUE...    change its limits until it stops\n"
	"       tenantctl reload TENANT              apply its configuration file now\n"
	"       tenantctl sync TENANT                wait until the stores hold every change\n"
	"       tenantctl restart TENANT             move its mounts to a new daemon, as installed now\n"
	"       tenantctl stop TENANT                unmount everything and end its daemon\n"
	"       tenantctl flatten MOUNTPOINT         give its upper layer the bytes that it borrows\n"
	"       tenantctl warm MOUNTPOINT [PATH...]  load its image, or those paths in it\n"
	"       tenantctl warm -o OPTIONS [PATH...]  the same for an image that is not mounted\n"
	"       tenantctl check -o OPTIONS           find damage in an upper layer that is not mounted\n"
	"       tenantctl takeover -o OPTIONS        fence the owner of a layer in CephFS, and free it\n"
	"\n"
	"Without a TENANT, status, stats, top and metrics cover all that are running.\n"
	"top takes --interval SECONDS and --count TABLES.\n"
	"set takes cpus, cpu_weight, memory_limit, cache_size, ceph_bytes_per_second,\n"
	"ceph_ops_per_second and accounting. 'none' lifts a limit; 'default' is the file's value.\n"
	"  tenantctl set acme cpus=2-3 memory_limit=2G ceph_bytes_per_second=100M\n"
	"warm --list FILE takes more paths from a file, one to a line, or with - from the input.\n"
	"check takes the options of the layer's mount, and --json and --repair.\n"
	"  tenantctl check --repair -o lowerdir=/image,upperdir=/upper,workdir=/work\n"
	"takeover takes the options of the mount too, or one directory. Its key must be able to blocklist.\n"
	"  tenantctl takeover -o tenant=rescue,ceph_id=admin ceph@/volumes/db\n";

static int show(enum message_kind kind, const char *tenant, bool as_json, struct error *error)
{
	autojson json_t *reports = json_array();
	json_t *report = NULL;
	size_t index;
	int err = tenant ? tenants_fetch(tenant, kind, &report, error) :
			   tenants_survey(
				   &(struct survey){ kind, NULL, OVERVIEW_MS, 0, reports, NULL },
				   error);

	if (report)
		json_array_append_new(reports, report);
	if (err && !json_array_size(reports))
		return err;
	if (as_json) {
		print_json(report ?: reports);
		return err;
	}
	if (!json_array_size(reports))
		puts("no tenant is running");
	json_array_foreach(reports, index, report) {
		if (index)
			putchar('\n');
		(kind == MESSAGE_STATUS ? print_status : print_stats)(report);
	}
	return err;
}

/* The daemon's mount namespace may not be this one. */
static int act_on_mounts(const char *tenant,
			 int (*action)(const dev_t *devices, size_t count, struct error *error),
			 struct error *error)
{
	autojson json_t *report = NULL;
	autofree dev_t *devices = NULL;
	int err = tenants_fetch(tenant, MESSAGE_STATUS, &report, error);
	size_t index, count = 0;
	json_t *mount;

	json_array_foreach(json_object_get(report, "mounts"), index, mount) {
		dev_t *device = array_push(&devices, &count);

		if (!device)
			return error_errno(error, -ENOMEM, "mounts");
		*device = tenants_device(mount);
	}
	return err ?: action(devices, count, error);
}

/* @text may be NULL. */
static int order(const char *tenant, enum message_kind kind, const char *text, struct error *error)
{
	const struct message request = { kind, { text }, .field_count = !!text };
	cleanup(message_free) struct message reply = { 0 };
	autoclose int socket = rundir_connect(tenant, error);
	autoclose int daemon = socket < 0 ? socket : rundir_peer_pidfd(socket);
	int err = socket < 0 ? socket : message_call(socket, &request, &reply, error);

	/* From another pid namespace there is no process to wait for. */
	if (!err && kind == MESSAGE_STOP && rundir_wait_exit(daemon, EXIT_SECONDS) == -ETIMEDOUT)
		return error_set(error, -ETIMEDOUT, "the daemon of tenant '%s' has not exited",
				 tenant);
	return err;
}

/* Whatever happens to the first half, the second is still worth doing. */
static int command(const char *tenant, enum message_kind kind, struct error *error)
{
	int err, last = -ECONNRESET;

	if (kind == MESSAGE_STOP && order(tenant, MESSAGE_LIFT, NULL, error) == -EOWNERDEAD)
		return spawn_reclaimer(tenant, error);
	err = act_on_mounts(tenant, kind == MESSAGE_SYNC ? mounts_push_pages : mounts_retire,
			    error);
	for (int tries = 0; last == -ECONNRESET && tries < TENANTS_TRIES; tries++)
		last = order(tenant, kind, NULL, error);
	return last ?: err;
}

/* The arguments start with the tenant. */
static int set(int argc, char **argv, struct error *error)
{
	autofree char *changes = NULL;
	size_t size = 1;
	char *end;

	if (argc < 2)
		return error_set(error, -EINVAL, "usage: tenantctl set TENANT KEY=VALUE...");
	if (rundir_check_name(argv[0], error))
		return -EINVAL;
	for (int i = 1; i < argc; i++) {
		if (!strchr(argv[i], '=') || strchr(argv[i], '\n'))
			return error_set(error, -EINVAL, "expected KEY=VALUE, not '%s'", argv[i]);
		size += strlen(argv[i]) + 1;
	}
	changes = end = malloc(size);
	if (!changes)
		return error_errno(error, -ENOMEM, "settings");
	for (int i = 1; i < argc; i++)
		end = stpcpy(stpcpy(end, argv[i]), "\n");
	return order(argv[0], MESSAGE_SET, changes, error);
}

static int run(int argc, char **argv, struct error *error)
{
	static const struct {
		const char *name;
		enum message_kind kind;
	} verbs[] = {
		{ "status", MESSAGE_STATUS }, { "stats", MESSAGE_STATS },
		{ "sync", MESSAGE_SYNC },     { "stop", MESSAGE_STOP },
		{ "reload", MESSAGE_RELOAD }, { "restart", MESSAGE_RESTART },
	};
	const char *verb = NULL, *target = NULL;
	bool as_json = false;

	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
			return fputs(usage, stdout) < 0 ? error_errno(error, -errno, "output") : 0;
	if (argc > 1 && !strcmp(argv[1], "warm"))
		return warm_run(argc - 1, argv + 1, error);
	if (argc > 1 && !strcmp(argv[1], "check"))
		return check_run(argc - 1, argv + 1, error);
	if (argc > 1 && !strcmp(argv[1], "takeover"))
		return takeover_run(argc - 1, argv + 1, error);
	if (argc > 1 && !strcmp(argv[1], "top"))
		return top_run(argc - 1, argv + 1, error);
	if (argc > 1 && !strcmp(argv[1], "set"))
		return set(argc - 2, argv + 2, error);
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--json"))
			as_json = true;
		else if (*argv[i] == '-' || target)
			return error_set(error, -EINVAL, "bad argument '%s'; see tenantctl --help",
					 argv[i]);
		else
			*(verb ? &target : &verb) = argv[i];
	}
	if (verb && !strcmp(verb, "flatten"))
		return target && !as_json ?
			       tenants_run_job(target, target, MESSAGE_FLATTEN, NULL, error) :
			       error_set(error, -EINVAL, "usage: tenantctl flatten MOUNTPOINT");
	if (target && rundir_check_name(target, error))
		return -EINVAL;
	if (verb && !strcmp(verb, "metrics"))
		return as_json ? error_set(error, -EINVAL, "usage: tenantctl metrics [TENANT]") :
				 metrics_run(target, error);
	for (size_t i = 0; verb && i < ARRAY_SIZE(verbs); i++) {
		if (strcmp(verb, verbs[i].name) != 0)
			continue;
		if (verbs[i].kind == MESSAGE_STATUS || verbs[i].kind == MESSAGE_STATS)
			return show(verbs[i].kind, target, as_json, error);
		if (!target || as_json)
			return error_set(error, -EINVAL, "usage: tenantctl %s TENANT", verb);
		if (verbs[i].kind == MESSAGE_RELOAD)
			return order(target, MESSAGE_RELOAD, NULL, error);
		if (verbs[i].kind == MESSAGE_RESTART)
			return restart_run(target, error);
		return command(target, verbs[i].kind, error);
	}
	if (verb)
		return error_set(error, -EINVAL, "unknown command '%s'; see tenantctl --help",
				 verb);
	return error_set(error, -EINVAL, "expected a command; see tenantctl --help");
}

int main(int argc, char **argv)
{
	struct error error;
	int err = run(argc, argv, &error);

	if (fflush(stdout) && !err)
		err = error_errno(&error, -errno, "output");
	if (!err)
		return EXIT_SUCCESS;
	fprintf(stderr, "tenantctl: %s\n", error.text);
	return err == -EUCLEAN ? EXIT_DAMAGED : EXIT_FAILURE;
}
