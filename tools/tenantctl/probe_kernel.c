// SPDX-License-Identifier: Apache-2.0
/*
 * What the kernel offers, found by asking for it as a daemon would. The filesystems that this takes
 * are attached nowhere, so they go with their descriptors.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "failover/ledger.h"
#include "fusebpf_meter.h"
#include "host/cgroup.h"
#include "host/process.h"
#include "host/rundir.h"
#include "probe.h"

/* Flags of INIT that are newer than some systems' headers. */
#define INIT_PASSTHROUGH (1ULL << 37)
#define INIT_HAS_RESEND (1ULL << 39)

/* Room for the largest request that the kernel may send before INIT is answered. */
#define REQUEST_SIZE 65536

static int need_root(struct error *error)
{
	return rundir_is_privileged() ? 0 : error_set(error, PROBE_NEEDS_ROOT, "it needs root");
}

static int set_number(int context, const char *key, unsigned int number)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	return fsconfig(context, FSCONFIG_SET_STRING, key, text, 0);
}

/* Making the superblock is what sends INIT. */
static int read_init(uint64_t *flags, struct error *error)
{
	autoclose int device = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
	autoclose int context = -1;
	union {
		struct {
			struct fuse_in_header header;
			struct fuse_init_in init;
		};
		char bytes[REQUEST_SIZE];
	} request = { 0 };

	if (device < 0)
		return error_errno(error, -errno, "/dev/fuse");
	context = fsopen("fuse", FSOPEN_CLOEXEC);
	if (context < 0 || set_number(context, "fd", device) ||
	    set_number(context, "user_id", geteuid()) ||
	    set_number(context, "group_id", getegid()) ||
	    fsconfig(context, FSCONFIG_SET_STRING, "rootmode", "40000", 0) ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return error_errno(error, -errno, "cannot make a FUSE filesystem");
	if (read(device, &request, sizeof(request)) < 0)
		return error_errno(error, -errno, "cannot read from /dev/fuse");
	*flags = request.init.flags | (uint64_t)request.init.flags2 << 32;
	return 0;
}

static int write_own(const char *file, const char *text)
{
	autoclose int fd = open(file, O_WRONLY | O_CLOEXEC);

	return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

static int enter_user_namespace(struct error *error)
{
	char users[32], groups[32];
	int err;

	snprintf(users, sizeof(users), "0 %u 1", geteuid());
	snprintf(groups, sizeof(groups), "0 %u 1", getegid());
	err = unshare(CLONE_NEWUSER | CLONE_NEWNS) ? -errno : 0;
	err = err ?: write_own("/proc/self/setgroups", "deny");
	err = err ?: write_own("/proc/self/uid_map", users);
	err = err ?: write_own("/proc/self/gid_map", groups);
	if (err)
		return error_errno(error, PROBE_NEEDS_ROOT,
				   "it cannot be tried without root or a user namespace");
	return 0;
}

/* Other users than root can ask from a namespace, which only a child may enter for good. */
static int fuse_flags(uint64_t *flags, struct error *error)
{
	struct answer {
		uint64_t flags;
		struct error error;
		int err;
	} *answer;
	pid_t child;
	int err;

	if (!geteuid())
		return read_init(flags, error);
	answer = mmap(NULL, sizeof(*answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (answer == MAP_FAILED)
		return error_errno(error, -errno, "cannot try FUSE");
	answer->err = error_set(&answer->error, -ECHILD, "cannot run a process to try FUSE");
	child = fork();
	if (!child) {
		err = enter_user_namespace(&answer->error);
		answer->err = err ?: read_init(&answer->flags, &answer->error);
		_exit(EXIT_SUCCESS);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	*flags = answer->flags;
	*error = answer->error;
	err = answer->err;
	munmap(answer, sizeof(*answer));
	return err;
}

int probe_fuse(struct error *error)
{
	uint64_t flags;

	/* fusermount3 mounts for those who cannot do it themselves. */
	if (geteuid() && !probe_rootless(error))
		return 0;
	return fuse_flags(&flags, error);
}

int probe_passthrough(struct error *error)
{
	uint64_t flags = 0;
	int err = need_root(error) ?: fuse_flags(&flags, error);

	if (err || (flags & INIT_PASSTHROUGH))
		return err;
	return error_set(error, -EOPNOTSUPP, "this kernel's FUSE has no passthrough");
}

int probe_failover(struct error *error)
{
	struct rlimit size;
	uint64_t flags = 0;
	int err = fuse_flags(&flags, error);

	if (err)
		return err;
	if (!(flags & INIT_HAS_RESEND))
		return error_set(error, -EOPNOTSUPP,
				 "this kernel's FUSE cannot send requests again");
	process_lift_file_size_limit();
	if (!getrlimit(RLIMIT_FSIZE, &size) && size.rlim_cur < LEDGER_MAX_SIZE)
		return error_set(error, -EFBIG, "there is a limit on file sizes (ulimit -f)");
	return 0;
}

static int open_bpffs(void)
{
	autoclose int context = fsopen("bpf", FSOPEN_CLOEXEC);
	int fd;

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -errno;
	fd = fsmount(context, FSMOUNT_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

static int try_meter(enum fusebpf_probe probe, const char *kind, struct error *error)
{
	autoclose int pins = -1, cgroup = -1;
	struct fusebpf_meter *meter = NULL;
	char dir[PATH_MAX];
	int err = need_root(error);

	if (err)
		return err;
	if (probe != FUSEBPF_PROBE_REQUESTS) {
		cgroup = cgroup_own_dir(dir) ?: cgroup_open(dir);
		if (cgroup < 0)
			return error_errno(error, cgroup, "cannot open this process's cgroup (v2)");
	}
	pins = open_bpffs();
	if (pins < 0)
		return error_errno(error, pins, "cannot make a BPF filesystem");
	snprintf(dir, sizeof(dir), "/proc/self/fd/%d", pins);
	err = fusebpf_meter_new(dir, &meter);
	if (err)
		return error_errno(error, err, "the kernel refused the BPF maps");
	err = fusebpf_meter_start(meter, probe, cgroup);
	fusebpf_meter_free(meter);
	if (err == -EOPNOTSUPP)
		return error_set(error, err, "this kernel has no hooks for the %s programs", kind);
	return err ? error_errno(error, err, "this kernel refuses %s programs", kind) : 0;
}

int probe_request_accounting(struct error *error)
{
	return try_meter(FUSEBPF_PROBE_REQUESTS, "FUSE tracepoint", error);
}

int probe_passthrough_accounting(struct error *error)
{
	return try_meter(FUSEBPF_PROBE_PASSTHROUGH, "lsm_cgroup", error);
}

int probe_traffic_accounting(struct error *error)
{
	return try_meter(FUSEBPF_PROBE_OWN_TRAFFIC, "cgroup_skb", error);
}

static int need_hierarchy(struct error *error)
{
	if (cgroup_root())
		return 0;
	return error_set(error, -EOPNOTSUPP, "cgroup v2 is not mounted in /sys/fs/cgroup");
}

int probe_cgroup(struct error *error)
{
	int err = need_hierarchy(error) ?: need_root(error);

	if (err || !eaccess(cgroup_root(), W_OK))
		return err;
	return error_errno(error, -errno, "%s", cgroup_root());
}

static int find_controller(const char *name, struct error *error)
{
	char path[PATH_MAX], text[512], *rest = text;
	int err = need_hierarchy(error);

	if (err)
		return err;
	snprintf(path, sizeof(path), "%s/cgroup.controllers", cgroup_root());
	path_read(path, text, sizeof(text));
	while (rest)
		if (!strcmp(strsep(&rest, " \n"), name))
			return 0;
	return error_set(error, -EOPNOTSUPP, "cgroup v2 has no %s controller", name);
}

int probe_memory_limit(struct error *error)
{
	return find_controller("memory", error);
}

int probe_cpu_weight(struct error *error)
{
	return find_controller("cpu", error);
}
