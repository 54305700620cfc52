// SPDX-License-Identifier: Apache-2.0
/* tenantfs: the mount helper. It mounts in the caller's namespace, and the daemon does the rest. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/deadline.h"
#include "base/mounts.h"
#include "base/path.h"
#include "base/rundir.h"
#include "fuse/channel.h"
#include "helper/layers.h"
#include "helper/spawn.h"

#define CONNECT_MS 25000
#define RETRY_US 20000
#define EXIT_SECONDS 6

static const char usage[] =
	"usage: tenantfs [SOURCE] MOUNTPOINT -o OPTIONS\n"
	"\n"
	"Mount a union of layers. A layer is a local directory, or ceph@/path in CephFS.\n"
	"\n"
	"  lowerdir=A:B            read-only layers, topmost first; \\ escapes : , and itself\n"
	"  upperdir=U,workdir=W    the writable layer and its work directory\n"
	"  tenant=NAME             whose daemon serves the mount (default: default)\n"
	"  cgroup=PATH             an existing cgroup for that daemon (default: a new one)\n"
	"  ceph_conf=, ceph_id=, ceph_keyring=, ceph_fs=\n"
	"                          as in Ceph's own tools\n"
	"  bpf=auto|on|off         the fast path; on refuses to mount without it\n"
	"  cow=block|file          file copies a whole file at any change to it\n"
	"  share=mapped|all|none   which image files all clones map as one (default: ELF files)\n"
	"  ro, nosuid, nodev, ...  as in mount(8)\n";

struct job {
	const char *source;
	char *text, *mountpoint, *ceph_conf, *ceph_keyring;
	struct options options;
	struct message request;
};

static void job_free(struct job *job)
{
	free(job->text);
	free(job->mountpoint);
	free(job->ceph_conf);
	free(job->ceph_keyring);
	options_free(&job->options);
	message_free(&job->request);
}

static int add_options(struct job *job, const char *more)
{
	char *text;

	if (asprintf(&text, "%s%s%s", job->text ?: "", job->text ? "," : "", more) < 0)
		return -ENOMEM;
	free(job->text);
	job->text = text;
	return 0;
}

/* Returns 1 if it has done all that was asked. */
static int parse_arguments(int argc, char **argv, struct job *job, struct error *error)
{
	static const struct option long_options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	struct stat st;
	int letter;

	opterr = 0;
	while ((letter = getopt_long(argc, argv, "ho:", long_options, NULL)) != -1) {
		if (letter == 'h')
			return fputs(usage, stdout) < 0 ? error_errno(error, -errno, "output") : 1;
		if (letter != 'o')
			return error_set(error, -EINVAL, "bad argument '%s'; see tenantfs --help",
					 argv[optind - 1]);
		if (add_options(job, optarg))
			return error_errno(error, -ENOMEM, "options");
	}
	if (optind != argc - 1 && optind != argc - 2)
		return error_set(error, -EINVAL,
				 "expected [SOURCE] MOUNTPOINT -o OPTIONS; see tenantfs --help");
	job->source = optind == argc - 2 ? argv[optind] : "tenantfs";
	job->mountpoint = realpath(argv[argc - 1], NULL);
	if (!job->mountpoint || stat(job->mountpoint, &st))
		return error_errno(error, -errno, "mount point %s", argv[argc - 1]);
	if (!S_ISDIR(st.st_mode))
		return error_errno(error, -ENOTDIR, "mount point %s", argv[argc - 1]);
	return options_parse(job->text ?: "", &job->options, error);
}

/* The daemon has another environment and another working directory. */
static char *resolve_setting(const char *option, const char *variable)
{
	const char *path = option ?: getenv(variable);

	return path && *path ? path_absolute(path) : strdup("");
}

static int make_request(struct job *job, struct error *error)
{
	job->ceph_conf = resolve_setting(job->options.ceph_conf, "CEPH_CONF");
	job->ceph_keyring = resolve_setting(job->options.ceph_keyring, "CEPH_KEYRING");
	if (!job->ceph_conf || !job->ceph_keyring)
		return error_errno(error, -errno, "cannot resolve the paths of Ceph's files");
	job->request = (struct message){
		.kind = MESSAGE_PREPARE,
		.fields = {
			[PREPARE_OPTIONS] = job->text,
			[PREPARE_MOUNTPOINT] = job->mountpoint,
			[PREPARE_CEPH_CONF] = job->ceph_conf,
			[PREPARE_CEPH_KEYRING] = job->ceph_keyring,
			[PREPARE_CEPH_ARGS] = getenv("CEPH_ARGS") ?: "",
		},
		.field_count = PREPARE_FIELDS,
	};
	return layers_open(&job->options, &job->request, error);
}

/* A refusal returns only once a daemon that it leaves idle has gone. */
static int call(int socket, const struct message *request, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	autoclose int daemon = rundir_peer_pidfd(socket);
	int err = message_call(socket, request, &reply, error);

	if (err == -EREMOTEIO && reply.kind == MESSAGE_LAST_ERROR)
		rundir_wait_exit(daemon, EXIT_SECONDS);
	if (!err && reply.field_count && *reply.fields[0])
		fprintf(stderr, "tenantfs: warning: %s\n", reply.fields[0]);
	return err;
}

/* Returns the socket of a daemon that has prepared the mount. */
static int prepare(const struct job *job, struct error *error)
{
	struct timespec deadline = deadline_after(CONNECT_MS);
	const char *tenant = job->options.tenant;
	bool hung_up = false;

	/* A daemon may be starting or stopping at the same moment. */
	for (int tries = 0;; tries++) {
		autoclose int socket = rundir_connect(tenant, error);
		int err = socket < 0 ? socket : call(socket, &job->request, error);

		if (!err)
			return take_fd(&socket);
		if (err == -EOWNERDEAD && hung_up)
			return error_set(error, err, "the daemon of tenant '%s' died; see its log",
					 tenant);
		hung_up = err == -ECONNRESET;
		if (!hung_up && err != -ESRCH && err != -EOWNERDEAD)
			return err;
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT,
					 "the daemon of tenant '%s' does not start; see its log",
					 tenant);
		if (tries)
			usleep(RETRY_US);
		err = hung_up ? 0 : spawn_daemon(tenant, job->options.cgroup, error);
		if (err)
			return err;
	}
}

static int hand_over(int socket, const struct job *job, struct error *error)
{
	int fd = channel_mount(job->source, job->mountpoint, &job->options, error);
	struct message request = {
		.kind = MESSAGE_SERVE, .field_count = 1, .fds = &fd, .fd_count = 1
	};
	struct error ignored;
	char number[24];
	dev_t device = 0;
	int err;

	if (fd < 0) {
		call(socket,
		     &(struct message){ .kind = MESSAGE_CANCEL, .fields = { error->text }, 1 },
		     &ignored);
		return fd;
	}
	mounts_device_at(job->mountpoint, &device);
	snprintf(number, sizeof(number), "%ju", (uintmax_t)device);
	request.fields[0] = number;
	err = call(socket, &request, error);
	/* Closed first, or unmounting might wait for an answer that never comes. */
	close(fd);
	if (err)
		mounts_detach(job->mountpoint);
	else /* Every path starts with the root's attributes, which only the daemon knows. */
		stat(job->mountpoint, &(struct stat){ 0 });
	return err;
}

static int run(int argc, char **argv, struct error *error)
{
	cleanup(job_free) struct job job = { 0 };
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &job, error) ?: make_request(&job, error);

	if (err)
		return err;
	socket = prepare(&job, error);
	return socket < 0 ? socket : hand_over(socket, &job, error);
}

int main(int argc, char **argv)
{
	struct error error;
	int fd;

	/* No layer or socket may take the place of a standard stream that the caller has closed. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	if (run(argc, argv, &error) >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "tenantfs: %s\n", error.text);
	return EXIT_FAILURE;
}
