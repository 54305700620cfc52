// SPDX-License-Identifier: Apache-2.0
/* tenantctl: inspect and control tenants' daemons. A verb is also in tenantctl(8). */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/version.h"
#include "check.h"
#include "control.h"
#include "doctor.h"
#include "images.h"
#include "rebase.h"
#include "supervise.h"
#include "takeover.h"
#include "top.h"
#include "warm.h"

#define EXIT_DAMAGED 2
#define STORE_HELP                                                                             \
	"  -o OPTIONS           store=DIR or store=ceph@/PATH, and a mount's ceph_ options.\n" \
	"                       The default store is /var/lib/tenantfs/store.\n"

struct verb {
	const char *name;
	int (*run)(int argc, char **argv, struct error *error); /* argv[0] is the verb */
	const char *arguments; /* every option is named here */
	const char *summary;
	const char *details; /* whole lines */
	const char *example; /* what follows the verb */
};

static const struct verb verbs[] = {
	{ "doctor", doctor_run, "[--json]",
	  "Show which features this host has, and how to get the rest",
	  "It tries each one as the calling user, and fails only if nothing could be mounted.\n"
	  "  --json  print an object\n",
	  "--json" },
	{ "status", control_status, "[--json] [TENANT]",
	  "Show a tenant's process, mounts and features",
	  "Without a TENANT it covers all that are running.\n"
	  "  --json  print an object, or without a TENANT an array of them\n",
	  "--json acme" },
	{ "stats", control_stats, "[--json] [TENANT]", "Show a tenant's requests and bytes so far",
	  "Without a TENANT it covers all that are running.\n"
	  "  --json  print an object, or without a TENANT an array of them\n",
	  "acme" },
	{ "top", top_run, "[--interval SECONDS] [--count TABLES] [TENANT]",
	  "Show a live table of containers' rates",
	  "Without a TENANT it covers all that are running.\n"
	  "  -d, --interval SECONDS  the time between tables: 1 by default\n"
	  "  -n, --count TABLES      stop after so many: 1 by default, unless on a terminal\n",
	  "--interval 5 --count 3 acme" },
	{ "metrics", control_metrics, "[TENANT]", "Print the counts for Prometheus",
	  "Without a TENANT it covers all that are running.\n", "acme" },
	{ "set", control_set, "TENANT KEY=VALUE...", "Change a tenant's limits until it stops",
	  "The keys are cpus, cpu_weight, memory_limit, cache_size, backlog_size,\n"
	  "ceph_bytes_per_second, ceph_ops_per_second and accounting. 'none' lifts a limit;\n"
	  "'default' is the file's value.\n",
	  "acme cpus=2-3 memory_limit=2G ceph_bytes_per_second=100M" },
	{ "reload", control_reload, "TENANT", "Apply a tenant's configuration file now",
	  "The file is /etc/tenantfs/TENANT.conf. If it has an error, nothing changes.\n", "acme" },
	{ "sync", control_sync, "TENANT", "Wait until the stores hold every change",
	  "Layers that were unmounted are then free for other tenants and hosts.\n", "acme" },
	{ "run", supervise_run, "[--delegated] TENANT",
	  "Start a tenant's daemon, and wait until the tenant ends",
	  "This is for service managers: it outlasts failovers and restarts, and SIGTERM stops the tenant.\n"
	  "  --delegated  put the daemon below this process's cgroup, unless its file names one\n",
	  "acme" },
	{ "restart", control_restart, "TENANT",
	  "Move a tenant's mounts to a new daemon, as installed now",
	  "Programs that use the mounts see only a pause.\n", "acme" },
	{ "stop", control_stop, "TENANT", "Unmount everything and end a tenant's daemon",
	  "Mounts go whether they are in use or not. Of a dead tenant it removes what is left,\n"
	  "except for the mounts: unmount those yourself.\n",
	  "acme" },
	{ "flatten", control_flatten, "MOUNTPOINT",
	  "Give a mount's upper layer the bytes that it borrows",
	  "Do this before replacing the image under the layer. The mount may be in use.\n",
	  "/run/web1" },
	{ "rebase", rebase_run, "[--force] -o OPTIONS",
	  "Move an upper layer that is not mounted to another image",
	  "Flatten it first. It is refused if a file would lose bytes that it borrows.\n"
	  "  -o OPTIONS  the options of the layer's next mount, with the new image= or lowerdir=\n"
	  "  --force     move it though such files then give EIO\n",
	  "-o image=app:2,upperdir=/upper,workdir=/work" },
	{ "warm", warm_run, "MOUNTPOINT|-o OPTIONS [--list FILE] [PATH...]",
	  "Load an image, or those paths in it",
	  "  -o OPTIONS   name an image that is not mounted, as its mount would\n"
	  "  --list FILE  take more paths from a file, one to a line, or with - from the input\n",
	  "-o tenant=acme,lowerdir=ceph@/images/debian /usr/bin" },
	{ "check", check_run, "[--repair [--trust-origins]] [--json] -o OPTIONS",
	  "Find damage in an upper layer that is not mounted",
	  "It exits with 2 if damage remains.\n"
	  "  -o OPTIONS       the options of the layer's mount\n"
	  "  --repair         fix what can be fixed\n"
	  "  --trust-origins  with --repair, take each origin that has the right path, size and\n"
	  "                   mtime for the right one, as after copying the lower layers\n"
	  "  --json           print the findings as an object\n",
	  "--repair -o lowerdir=/image,upperdir=/upper,workdir=/work" },
	{ "takeover", takeover_run, "[-o OPTIONS] [LAYER]",
	  "Fence the owner of a layer in CephFS, and free it",
	  "Its Ceph key must be able to blocklist.\n"
	  "  -o OPTIONS  the options of the layer's mount, or with a LAYER the tenant and key\n",
	  "-o tenant=rescue,ceph_id=admin ceph@/volumes/db" },
	{ "import", images_run,
	  "[-o OPTIONS] [--name NAME] [--platform OS/ARCH] [--max-size SIZE] [--max-entries COUNT] "
	  "[--quiet] ARCHIVE",
	  "Store the images of docker save or of an OCI layout",
	  "ARCHIVE is a directory, a tar archive that may have gzip or zstd, or - for the input.\n"
	  "A mount then takes -o image=NAME.\n" STORE_HELP
	  "  --name NAME          in place of the names in the archive\n"
	  "  --platform OS/ARCH   which variant to take: this host's by default\n"
	  "  --max-size SIZE      the most to unpack: 1G plus 100 times the archive by default\n"
	  "  --max-entries COUNT  the most files to unpack: 2000000 by default\n"
	  "  -q, --quiet          show no progress\n",
	  "-o store=ceph@/store app.tar" },
	{ "images", images_run, "[-o OPTIONS] [--json]",
	  "List a store's images, and whether any host uses them",
	  STORE_HELP "  --json               print an array of objects\n", "-o store=ceph@/store" },
	{ "rmi", images_run, "[-o OPTIONS] [--force] IMAGE...|--unused",
	  "Remove images that no mount or upper layer needs",
	  "An IMAGE is a name or an id. An image goes with its last name, and so do the layers\n"
	  "that no other image has.\n" STORE_HELP
	  "  --force              remove each IMAGE though an upper layer needs it\n"
	  "  --unused             remove every image that has no name and is not needed\n",
	  "-o store=ceph@/store localhost/app:1.0" },
	{ "export", images_run, "[--compress none|gzip|zstd] -o OPTIONS FILE",
	  "Write an upper layer that is not mounted as an OCI layer",
	  "FILE may be - for the output.\n"
	  "  -o OPTIONS       the options of the layer's mount\n"
	  "  --compress KIND  by default to match a FILE that ends in .gz, .tgz or .zst\n",
	  "-o lowerdir=/image,upperdir=/upper,workdir=/work layer.tar.gz" },
};

static void print_overview(void)
{
	puts("usage: tenantctl COMMAND [ARGUMENT...]\n       tenantctl --version\n\nCommands:");
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		printf("  %-9s %s\n", verbs[i].name, verbs[i].summary);
	puts("\n'tenantctl COMMAND --help' describes one, and tenantctl(8) all of them.\n\n"
	     "Example:\n  tenantctl status acme");
}

static void print_help(const struct verb *verb)
{
	printf("usage: tenantctl %s %s\n\n%s.\n%s\nExample:\n  tenantctl %s %s\n", verb->name,
	       verb->arguments, verb->summary, verb->details, verb->name, verb->example);
}

static const struct verb *find_verb(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(name, verbs[i].name))
			return &verbs[i];
	return NULL;
}

static bool asks_for_help(int argc, char **argv)
{
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
		if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
			return true;
	return false;
}

/* Options may come before the verb. Move it to argv[1], and return it. */
static char *bring_verb_forward(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		char *word = argv[i];

		if (*word == '-')
			continue;
		memmove(argv + 2, argv + 1, (i - 1) * sizeof(*argv));
		argv[1] = word;
		return word;
	}
	return NULL;
}

static int run(int argc, char **argv, struct error *error)
{
	bool wants_help = asks_for_help(argc, argv);
	const char *name = bring_verb_forward(argc, argv);
	const struct verb *verb = name ? find_verb(name) : NULL;

	if (argc == 2 && !strcmp(argv[1], "--version"))
		return version_print("tenantctl") ? error_errno(error, -errno, "output") : 0;
	if (name && !verb)
		return error_set(error, -EINVAL, "unknown command '%s'; see tenantctl --help",
				 name);
	if (wants_help && verb)
		print_help(verb);
	else if (wants_help)
		print_overview();
	else if (verb)
		return verb->run(argc - 1, argv + 1, error);
	else
		return error_set(error, -EINVAL, "expected a command; see tenantctl --help");
	return 0;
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
