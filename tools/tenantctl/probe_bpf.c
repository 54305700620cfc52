// SPDX-License-Identifier: Apache-2.0
/* Whether the fast path works and, if it does not, what stands between this host and the module. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "fusebpf.h"
#include "host/rundir.h"
#include "probe.h"

#define MODULE "fusebpf"
/* tools/packaging/dkms/debian/postinst describes the files. */
#define PACKAGE_STATE "/var/lib/tenantfs-dkms"
/* More than any kernel's BTF. */
#define BTF_MAX_SIZE (32 << 20)
/* Formats a remedy, which is one line as an error is. */
#define advise(remedy, ...) error_set(remedy, 0, __VA_ARGS__)

int probe_bpf(struct error *error)
{
	const struct fusebpf_options options = {
		.size = sizeof(options),
		.max_entries = 16,
		.max_withdrawals = 16,
	};
	struct fusebpf *fb = NULL;
	int err = fusebpf_new(&options, &fb);

	fusebpf_free(fb);
	if (!err)
		return 0;
	if (!rundir_is_privileged())
		return error_set(error, PROBE_NEEDS_ROOT, "it needs root");
	if (err == -EOPNOTSUPP)
		return error_set(error, err, "this kernel has no FUSE BPF hook");
	return error_errno(error, err, "the kernel refused the BPF program");
}

static bool exists(const char *path)
{
	return !access(path, F_OK);
}

static ssize_t read_line(const char *path, char *text, size_t size)
{
	path_read(path, text, size);
	text[strcspn(text, "\n")] = 0;
	return strlen(text);
}

/* As much as fits. */
static size_t read_all(int fd, char *bytes, size_t size)
{
	size_t length = 0;
	ssize_t count;

	while (length < size && (count = read(fd, bytes + length, size - length)) > 0)
		length += count;
	return length;
}

static bool has_built_in_hook(void)
{
	static const char name[] = "\0fuse_bpf_ops";
	autoclose int fd = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
	autofree char *btf = malloc(BTF_MAX_SIZE);

	return fd >= 0 && btf && memmem(btf, read_all(fd, btf, BTF_MAX_SIZE), name, sizeof(name));
}

/*
 * Run the program that the kernel loads modules with, and return whether it succeeded. The kernel
 * drops its complaint, which is the only place that says why a module was refused.
 */
static bool modprobe(char *option, char *name, struct error *complaint)
{
	char program[PATH_MAX], *environment[] = { "PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL };
	char *arguments[] = { program, option, name, NULL };
	posix_spawn_file_actions_t actions;
	int ends[2], status = -1, err;
	pid_t pid;

	*complaint = (struct error){ 0 };
	read_line("/proc/sys/kernel/modprobe", program, sizeof(program));
	if (pipe2(ends, O_CLOEXEC))
		return false;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	err = posix_spawn(&pid, program, &actions, NULL, arguments, environment);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	read_all(ends[0], complaint->text, sizeof(complaint->text) - 1);
	close(ends[0]);
	if (!err)
		waitpid(pid, &status, 0);
	complaint->text[strcspn(complaint->text, "\n")] = 0;
	return !status;
}

/* Under lockdown, which Secure Boot turns on, a kernel may give only EPERM for a bad signature. */
static bool is_about_signature(const char *complaint)
{
	char lockdown[64];

	if (strstr(complaint, strerror(EKEYREJECTED)) || strstr(complaint, strerror(ENOKEY)))
		return true;
	return strstr(complaint, strerror(EPERM)) &&
	       read_line("/sys/kernel/security/lockdown", lockdown, sizeof(lockdown)) &&
	       !strstr(lockdown, "[none]");
}

static void explain_unloaded(struct error *reason, struct error *remedy)
{
	struct error complaint;

	/* By the name that the kernel asks for, since only that one can be blacklisted. */
	if (modprobe("--", "fs-" MODULE, &complaint)) {
		advise(reason, "the module " MODULE " is installed, but was not loaded on demand");
		advise(remedy, "Run 'modprobe " MODULE "', and look for it in /etc/modprobe.d.");
	} else if (is_about_signature(complaint.text)) {
		advise(reason, "the kernel does not trust the signature of the module " MODULE
			       ", as under Secure Boot");
		advise(remedy, "Run 'mokutil --import /var/lib/dkms/mok.pub', reboot, and confirm "
			       "the key at the console.");
	} else {
		advise(reason, "the module " MODULE " does not load: %.900s", complaint.text);
		advise(remedy, "See why in the output of 'dmesg'.");
	}
}

static void explain_missing(struct error *reason, struct error *remedy)
{
	char headers[PATH_MAX], path[PATH_MAX], problem[512];
	struct utsname system;
	const char *release = system.release;

	uname(&system);
	snprintf(headers, sizeof(headers), "/lib/modules/%s/build/include", release);
	snprintf(path, sizeof(path), PACKAGE_STATE "/%s.problem", release);
	if (!exists(PACKAGE_STATE)) {
		advise(reason,
		       "the package tenantfs-dkms, with the module " MODULE ", is not installed");
		advise(remedy,
		       "On Debian's Linux 6.12 or 7.3, run 'make module-deb' and install it: "
		       "see docs/install.md.");
	} else if (!exists(headers)) {
		advise(reason, "the module cannot be built without the headers of Linux %s",
		       release);
		advise(remedy, "Run 'apt install linux-headers-%s'.", release);
	} else if (read_line(path, problem, sizeof(problem))) {
		advise(reason, "the module was not built for Linux %s, because %s", release,
		       problem);
		advise(remedy,
		       "See " PACKAGE_STATE "/%s.log. 'dpkg-reconfigure tenantfs-dkms' "
		       "tries again.",
		       release);
	} else {
		advise(reason, "the module has not been built for Linux %s", release);
		advise(remedy, "Run 'dpkg-reconfigure tenantfs-dkms'.");
	}
}

void probe_bpf_explain(int err, struct error *reason, struct error *remedy)
{
	struct error complaint;

	/* Not by PROBE_NEEDS_ROOT, which is also the verifier's error. */
	if (err == -EPERM || !rundir_is_privileged()) {
		advise(remedy, "Run as the host's root, with all capabilities.");
	} else if (exists("/sys/module/" MODULE) && !exists("/dev/" MODULE)) {
		advise(reason, "the module is loaded, but /dev/" MODULE " is missing");
		advise(remedy, "Give the container /dev/" MODULE " as well as /dev/fuse.");
	} else if (exists("/sys/module/" MODULE)) {
		advise(remedy,
		       "The loaded module may be of another version. Install the tenantfs-dkms "
		       "of this one, and reboot, or stop all tenants and run 'rmmod " MODULE "'.");
	} else if (has_built_in_hook()) {
		advise(reason,
		       "this kernel has another version of the patches built in, and refused "
		       "the BPF program");
		advise(remedy, "Boot Debian's own kernel and install tenantfs-dkms, or run 'make "
			       "kernel-deb' again: see docs/install.md.");
	} else if (modprobe("--dry-run", MODULE, &complaint)) {
		explain_unloaded(reason, remedy);
	} else {
		explain_missing(reason, remedy);
	}
}
