// SPDX-License-Identifier: Apache-2.0
/* tenantfs: the mount helper. It mounts in the caller's namespace, and the daemon does the rest. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/version.h"
#include "client/request.h"
#include "host/mounts.h"
#include "tenantfs/channel.h"
#include "tenantfs/defaults.h"

#define MAX_TRIES 3

static const char usage[] =
	"usage: tenantfs [-fnsv] [SOURCE] MOUNTPOINT -o OPTIONS\n"
	"\n"
	"Mount a union of layers, or one volume. A layer or a volume is a local directory,\n"
	"or ceph@/path in CephFS.\n"
	"\n"
	"  lowerdir=A:B            read-only layers, topmost first; \\ escapes : , and itself\n"
	"  image=NAME,store=DIR    in place of lowerdir, an image of tenantctl import, and its store\n"
	"  upperdir=U,workdir=W    the writable layer and its work directory\n"
	"  size=10G, inodes=100k   limit what the writable layer may hold\n"
	"  volume=DIR              one directory with no union, in place of the three above\n"
	"  consistency=strict|close-to-open|exclusive\n"
	"                          when a volume shows other clients' changes: at once (default),\n"
	"                          at the next open, or never, since the mount owns it\n"
	"  tenant=NAME             whose daemon serves the mount (default: default)\n"
	"  cgroup=PATH             an existing cgroup for that daemon (default: a new one)\n"
	"  ceph_conf=, ceph_id=, ceph_keyring=, ceph_fs=\n"
	"                          as in Ceph's own tools\n"
	"  bpf=auto|on|off         the fast path; on refuses to mount without it\n"
	"  cow=block|file          file copies a whole file at any change to it\n"
	"  share=auto|mapped|all|none\n"
	"                          which mappings of the image all clones share. auto (default) is\n"
	"                          private ones with the fast path, and all if there is no upperdir\n"
	"  upper_passthrough       the kernel itself reads and writes new files in a local upperdir\n"
	"  uidmapping=S:M:N..., gidmapping=\n"
	"                          show the N ids that are stored from S on as those from M on\n"
	"  squash_to_uid=, squash_to_gid=, squash_to_root\n"
	"                          show one owner for everything\n"
	"  xattr_permissions=1|2   keep owners and modes in an xattr, as podman's force_mask does\n"
	"  volatile                fsync does not wait for the store\n"
	"  io_uring                requests over io_uring, where the kernel has it; such a mount\n"
	"                          does not outlive the daemon\n"
	"  dev                     let device nodes work (default: nodev)\n"
	"  suid                    let set-id programs work even though every user of the host\n"
	"                          can reach the mount point (default there: nosuid)\n"
	"  ro, noexec, ...         as in mount(8)\n"
	"\n"
	"As mount(8)'s helper it takes -f (check, and mount nothing), -n (no effect),\n"
	"-s (ignore unknown options) and -v (say what was mounted). tenantfs(8) has the rest.\n"
	"\n"
	"Example:\n"
	"  tenantfs /run/web1 -o tenant=acme,lowerdir=/image,upperdir=/web1/upper,workdir=/web1/work\n";

struct job {
	const char *source;
	char mountpoint[PATH_MAX];
	struct request request;
	bool is_fake, is_verbose;
};

static void job_free(struct job *job)
{
	request_free(&job->request);
}

static bool has_tenantfs_lower(const struct options *options)
{
	for (size_t i = 0; i < options->lower_count; i++)
		if (!options->lowers[i].ceph && mounts_contain(options->lowers[i].path))
			return true;
	return false;
}

static int complete_options(struct job *job, struct error *error)
{
	cleanup(options_free) struct options options = { 0 };
	autofree char *given = take(&job->request.text);
	int err = options_parse(given ?: "", &options, error);
	char tenant[128];

	if (err)
		return err;
	/* The defaults go in front, since the last of two opposite flags wins. */
	err = request_add_options(&job->request, defaults_for(job->mountpoint, &options), error);
	err = err ?: request_add_options(&job->request, given, error);
	if (err || !options.may_nest || !has_tenantfs_lower(&options))
		return err;
	/*
	 * podman lays an overlay over the mount of an image. A daemon takes no layer that it serves
	 * itself, so another tenant gets that overlay.
	 */
	snprintf(tenant, sizeof(tenant), "tenant=%s-nested", options.tenant);
	return request_add_options(&job->request, tenant, error);
}

/* Returns 1 if it has done all that was asked. */
static int parse_arguments(int argc, char **argv, struct job *job, struct error *error)
{
	static const struct option long_options[] = { { "help", no_argument, NULL, 'h' },
						      { "version", no_argument, NULL, 'V' },
						      { 0 } };
	struct stat st;
	int letter, err = 0;

	opterr = optind = 0;
	while (!err && (letter = getopt_long(argc, argv, "fhno:sv", long_options, NULL)) != -1) {
		if (letter == 'h')
			return fputs(usage, stdout) < 0 ? error_errno(error, -errno, "output") : 1;
		if (letter == 'V')
			return version_print("tenantfs") ? error_errno(error, -errno, "output") : 1;
		if (letter == 'o' || letter == 's')
			err = request_add_options(&job->request, letter == 's' ? "sloppy" : optarg,
						  error);
		else if (letter == '?')
			err = error_set(error, -EINVAL, "bad argument '%s'; see tenantfs --help",
					argv[optind - 1]);
		job->is_fake |= letter == 'f';
		job->is_verbose |= letter == 'v';
	}
	if (err)
		return err;
	if (optind != argc - 1 && optind != argc - 2)
		return error_set(error, -EINVAL,
				 "expected [SOURCE] MOUNTPOINT -o OPTIONS; see tenantfs --help");
	job->source = optind == argc - 2 ? argv[optind] : "tenantfs";
	if (!realpath(argv[argc - 1], job->mountpoint) || stat(job->mountpoint, &st))
		return error_errno(error, -errno, "mount point %s", argv[argc - 1]);
	if (!S_ISDIR(st.st_mode))
		return error_errno(error, -ENOTDIR, "mount point %s", argv[argc - 1]);
	err = complete_options(job, error);
	return err ?: request_make(&job->request, MESSAGE_PREPARE, job->mountpoint, error);
}

/* Mount, and pass the connection to the daemon. -EAGAIN: the daemon has gone meanwhile. */
static int hand_over(int socket, const char *driver, const struct job *job, struct error *error)
{
	int fd = channel_mount(driver, job->source, job->mountpoint, &job->request.options, error);
	cleanup(message_free) struct message reply = { 0 };
	struct message request = {
		.kind = MESSAGE_SERVE, .field_count = 1, .fds = &fd, .fd_count = 1
	};
	struct error ignored;
	char number[24];
	dev_t device = 0;
	int err;

	if (fd < 0) {
		request = (struct message){ .kind = MESSAGE_CANCEL, .fields = { error->text }, 1 };
		request_call(socket, &request, &reply, &ignored);
		return fd;
	}
	mounts_device_at(job->mountpoint, &device);
	snprintf(number, sizeof(number), "%ju", (uintmax_t)device);
	request.fields[0] = number;
	err = request_call(socket, &request, &reply, error);
	if (!err && *reply.fields[0])
		fprintf(stderr, "tenantfs: warning: %s\n", reply.fields[0]);
	/* Closed first, or unmounting might wait for an answer that never comes. */
	close(fd);
	if (err)
		mounts_detach(job->mountpoint);
	else /* Every path starts with the root's attributes, which only the daemon knows. */
		stat(job->mountpoint, &(struct stat){ 0 });
	return err == -ECONNRESET ? -EAGAIN : err;
}

static int run(int argc, char **argv, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	cleanup(job_free) struct job job = { 0 };
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &job, error);

	if (err)
		return err;
	if (!job.is_fake) {
		socket = request_send(&job.request, &reply, error);
		err = socket < 0 ? socket : hand_over(socket, reply.fields[0], &job, error);
	}
	if (!err && job.is_verbose)
		printf("tenantfs: %s %s on %s\n", job.source,
		       job.is_fake ? "would be mounted" : "mounted", job.mountpoint);
	return err;
}

int main(int argc, char **argv)
{
	struct error error;
	int fd, err = -EAGAIN;

	/* No layer or socket may take the place of a standard stream that the caller has closed. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	/*
	 * A daemon may make way for its successor in the middle of a mount, which is then undone.
	 */
	for (int tries = 0; err == -EAGAIN && tries < MAX_TRIES; tries++)
		err = run(argc, argv, &error);
	if (err >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "tenantfs: %s\n", error.text);
	return EXIT_FAILURE;
}
