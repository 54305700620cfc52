// SPDX-License-Identifier: Apache-2.0
/*
 * Preloaded into the daemon, this counts its calls to the stores, and kills it or fails the call
 * at a chosen one. A test steers it through the file that TENANTFS_FAULTS names; see shim.py.
 */
#include <cephfs/libcephfs.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#define TRACE_LENGTH 256
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

enum fault {
	FAULT_NONE,
	FAULT_KILL,
	FAULT_FAIL, /* that one step */
	FAULT_FILL, /* every step that takes space, from that one on */
	FAULT_HOLD, /* that one of the steps in CephFS, until the test disarms it */
};

enum step_kind {
	IN_PLACE,
	TAKES_SPACE,
	FLUSH,
	RECORD,
	DISK_SYNC
};

/* As Steps in shim.py. */
enum step_class {
	STEPS_LOCAL = 1,
	STEPS_CEPH = 2,
	STEPS_FLUSHES = 4,
	STEPS_RECORDS = 8,
	STEPS_DISK_SYNCS = 16
};

struct control {
	_Atomic uint64_t fault;
	_Atomic uint64_t at; /* counted from 1 */
	_Atomic uint64_t classes; /* of the steps that count */
	_Atomic uint64_t steps;
	_Atomic uint64_t hits;
	_Atomic uint64_t reads;
	char trace[TRACE_LENGTH][24];
};

static struct control *control;

__attribute__((constructor)) static void control_map(void)
{
	const char *path = getenv("TENANTFS_FAULTS");
	int fd;

	if (!path || (strcmp(program_invocation_short_name, "tenantfsd") != 0 &&
		      strcmp(program_invocation_short_name, "tenantfs-images") != 0))
		return;
	fd = open(path, O_RDWR | O_CLOEXEC);
	control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (control == MAP_FAILED)
		abort();
	close(fd);
}

static enum step_class class_of(const char *name, enum step_kind kind)
{
	if (kind == DISK_SYNC)
		return STEPS_DISK_SYNCS;
	if (kind == FLUSH || kind == RECORD)
		return kind == FLUSH ? STEPS_FLUSHES : STEPS_RECORDS;
	return strncmp(name, "ceph_", 5) == 0 ? STEPS_CEPH : STEPS_LOCAL;
}

static bool step_fails(const char *name, enum step_kind kind)
{
	enum fault fault = control ? control->fault : FAULT_NONE;
	uint64_t step;

	if (fault == FAULT_NONE || (fault == FAULT_FILL && kind != TAKES_SPACE))
		return false;
	if (!(class_of(name, kind) & control->classes) ||
	    (fault == FAULT_HOLD && class_of(name, kind) == STEPS_LOCAL))
		return false;
	step = ++control->steps;
	if (step <= TRACE_LENGTH)
		snprintf(control->trace[step - 1], sizeof(control->trace[0]), "%s", name);
	if (step < control->at ||
	    ((fault == FAULT_FAIL || fault == FAULT_HOLD) && step > control->at))
		return false;
	control->hits++;
	if (fault == FAULT_KILL)
		kill(getpid(), SIGKILL);
	while (control->fault == FAULT_HOLD)
		usleep(1000);
	return fault != FAULT_HOLD;
}

/* The headers' prototypes check each wrapper. */
#define NEXT(name) ((typeof(&(name)))dlsym(RTLD_NEXT, #name))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments bring their own. */
#define STEP(kind, type, name, parameters, arguments, failure) \
	type name parameters                                   \
	{                                                      \
		if (step_fails(#name, kind))                   \
			return failure;                        \
		return NEXT(name) arguments;                   \
	}
#define LIBC_STEP(...) STEP(__VA_ARGS__, (errno = ENOSPC, -1))
#define CEPH_STEP(kind, ...) STEP(kind, int, __VA_ARGS__, -ENOSPC)

#define READ(type, name, parameters, arguments) \
	type name parameters                    \
	{                                       \
		if (control)                    \
			control->reads++;       \
		return NEXT(name) arguments;    \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
#define CLIENT struct ceph_mount_info *c
#define STATUS struct ceph_statx *stx, unsigned int want, unsigned int flags
#define PERMS const UserPerm *p

LIBC_STEP(TAKES_SPACE, int, mkdirat, (int d, const char *n, mode_t m), (d, n, m))
LIBC_STEP(TAKES_SPACE, int, mknodat, (int d, const char *n, mode_t m, dev_t r), (d, n, m, r))
LIBC_STEP(TAKES_SPACE, int, symlinkat, (const char *t, int d, const char *n), (t, d, n))
LIBC_STEP(TAKES_SPACE, int, linkat, (int d, const char *n, int e, const char *o, int f),
	  (d, n, e, o, f))
LIBC_STEP(TAKES_SPACE, int, setxattr,
	  (const char *p, const char *n, const void *v, size_t s, int f), (p, n, v, s, f))
LIBC_STEP(TAKES_SPACE, int, fsetxattr, (int d, const char *n, const void *v, size_t s, int f),
	  (d, n, v, s, f))
LIBC_STEP(TAKES_SPACE, ssize_t, pwrite64, (int d, const void *b, size_t s, off64_t o), (d, b, s, o))
LIBC_STEP(TAKES_SPACE, ssize_t, pwritev64v2, (int d, const struct iovec *v, int n, off64_t o, int f),
	  (d, v, n, o, f))
LIBC_STEP(TAKES_SPACE, int, fallocate64, (int d, int m, off64_t o, off64_t s), (d, m, o, s))
LIBC_STEP(TAKES_SPACE, ssize_t, copy_file_range,
	  (int d, off64_t *o, int e, off64_t *q, size_t s, unsigned int f), (d, o, e, q, s, f))
/* It starts each write through a mapping. */
LIBC_STEP(TAKES_SPACE, int, pipe2, (int p[2], int f), (p, f))
LIBC_STEP(IN_PLACE, int, unlinkat, (int d, const char *n, int f), (d, n, f))
LIBC_STEP(IN_PLACE, int, renameat, (int d, const char *n, int e, const char *o), (d, n, e, o))
LIBC_STEP(IN_PLACE, int, renameat2, (int d, const char *n, int e, const char *o, unsigned int f),
	  (d, n, e, o, f))
LIBC_STEP(IN_PLACE, int, removexattr, (const char *p, const char *n), (p, n))
LIBC_STEP(IN_PLACE, int, fremovexattr, (int d, const char *n), (d, n))
LIBC_STEP(IN_PLACE, int, chmod, (const char *p, mode_t m), (p, m))
LIBC_STEP(IN_PLACE, int, fchmod, (int d, mode_t m), (d, m))
LIBC_STEP(IN_PLACE, int, fchownat, (int d, const char *n, uid_t u, gid_t g, int f), (d, n, u, g, f))
LIBC_STEP(IN_PLACE, int, utimensat, (int d, const char *n, const struct timespec t[2], int f),
	  (d, n, t, f))
LIBC_STEP(IN_PLACE, int, truncate64, (const char *p, off64_t s), (p, s))
LIBC_STEP(IN_PLACE, int, ftruncate64, (int d, off64_t s), (d, s))
LIBC_STEP(IN_PLACE, int, fsync, (int d), (d))
LIBC_STEP(IN_PLACE, int, fdatasync, (int d), (d))
LIBC_STEP(DISK_SYNC, int, syncfs, (int d), (d))

CEPH_STEP(TAKES_SPACE, ceph_ll_mkdir,
	  (CLIENT, Inode *d, const char *n, mode_t m, Inode **out, STATUS, PERMS),
	  (c, d, n, m, out, stx, want, flags, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_mknod,
	  (CLIENT, Inode *d, const char *n, mode_t m, dev_t r, Inode **out, STATUS, PERMS),
	  (c, d, n, m, r, out, stx, want, flags, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_symlink,
	  (CLIENT, Inode *d, const char *n, const char *t, Inode **out, STATUS, PERMS),
	  (c, d, n, t, out, stx, want, flags, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_create,
	  (CLIENT, Inode *d, const char *n, mode_t m, int f, Inode **out, Fh **h, STATUS, PERMS),
	  (c, d, n, m, f, out, h, stx, want, flags, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_link, (CLIENT, Inode *i, Inode *d, const char *n, PERMS),
	  (c, i, d, n, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_setxattr,
	  (CLIENT, Inode *i, const char *n, const void *v, size_t s, int f, PERMS),
	  (c, i, n, v, s, f, p))
CEPH_STEP(TAKES_SPACE, ceph_ll_write, (CLIENT, Fh *h, int64_t o, uint64_t s, const char *b),
	  (c, h, o, s, b))
CEPH_STEP(TAKES_SPACE, ceph_ll_fallocate, (CLIENT, Fh *h, int m, int64_t o, int64_t s),
	  (c, h, m, o, s))
CEPH_STEP(IN_PLACE, ceph_ll_unlink, (CLIENT, Inode *d, const char *n, PERMS), (c, d, n, p))
CEPH_STEP(IN_PLACE, ceph_ll_rmdir, (CLIENT, Inode *d, const char *n, PERMS), (c, d, n, p))
CEPH_STEP(IN_PLACE, ceph_ll_rename,
	  (CLIENT, Inode *d, const char *n, Inode *e, const char *o, PERMS), (c, d, n, e, o, p))
CEPH_STEP(IN_PLACE, ceph_ll_removexattr, (CLIENT, Inode *i, const char *n, PERMS), (c, i, n, p))

READ(struct dirent64 *, readdir64, (DIR *d), (d))
READ(int, statx, (int d, const char *n, int f, unsigned int m, struct statx *s), (d, n, f, m, s))
READ(int, ceph_ll_lookup, (CLIENT, Inode *d, const char *n, Inode **out, STATUS, PERMS),
     (c, d, n, out, stx, want, flags, p))
READ(int, ceph_getdents, (CLIENT, struct ceph_dir_result *d, char *b, int s), (c, d, b, s))
READ(int, ceph_readdirplus_r,
     (CLIENT, struct ceph_dir_result *d, struct dirent *e, STATUS, Inode **out),
     (c, d, e, stx, want, flags, out))
/* clang-format on */

/* A store makes a regular file with this. */
int openat64(int d, const char *n, int flags, ...)
{
	va_list args;
	mode_t mode;

	va_start(args, flags);
	mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
	va_end(args);
	if ((flags & O_EXCL) && step_fails("openat", TAKES_SPACE)) {
		errno = ENOSPC;
		return -1;
	}
	return NEXT(openat64)(d, n, flags, mode);
}

/* A store changes most modes with a call that libc has no function for. */
__attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	static typeof(&syscall) _Atomic next;
	long words[6];
	va_list args;

	va_start(args, number);
	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		words[i] = va_arg(args, long);
	va_end(args);
	if (number == SYS_fchmodat2 && step_fails("chmod", IN_PLACE)) {
		errno = ENOSPC;
		return -1;
	}
	if (!next)
		next = NEXT(syscall);
	return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* A volume notes the end of a lock first, so a death just before this is a case of its own. */
int flock(int d, int operation)
{
	if (operation == (LOCK_UN | LOCK_NB) && step_fails("flock", IN_PLACE)) {
		errno = ENOLCK;
		return -1;
	}
	return NEXT(flock)(d, operation);
}

/* A new ctime alone only prompts the MDS to write its journal. */
int ceph_ll_setattr(CLIENT, Inode *i, struct ceph_statx *stx, int m, PERMS)
{
	if (m != CEPH_SETATTR_CTIME && step_fails("ceph_ll_setattr", IN_PLACE))
		return -ENOSPC;
	return NEXT(ceph_ll_setattr)(c, i, stx, m, p);
}

/* The daemon's timers wait for the cluster at any time, as no part of a change. */
static bool is_timer(void)
{
	char thread[16] = "";

	prctl(PR_GET_NAME, thread);
	return strcmp(thread, "tenantfs-timer") == 0;
}

int ceph_ll_sync_inode(CLIENT, Inode *i, int data)
{
	if (!is_timer() && step_fails("ceph_ll_sync_inode", IN_PLACE))
		return -ENOSPC;
	return NEXT(ceph_ll_sync_inode)(c, i, data);
}

/* Only writing back syncs the data alone. */
int ceph_ll_fsync(CLIENT, Fh *h, int data)
{
	if ((!data || !is_timer()) && step_fails("ceph_ll_fsync", data ? FLUSH : IN_PLACE))
		return -ENOSPC;
	return NEXT(ceph_ll_fsync)(c, h, data);
}

int ceph_sync_fs(CLIENT)
{
	return !is_timer() && step_fails("ceph_sync_fs", FLUSH) ? -ENOSPC : NEXT(ceph_sync_fs)(c);
}

static bool is_in_program(void *address)
{
	Dl_info info;

	return dladdr(address, &info) && strcmp(info.dli_fname, program_invocation_name) == 0;
}

/* A staged store changes only memory, but first it reads the time for the change's record. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	static typeof(&clock_gettime) _Atomic next;

	if (clock == CLOCK_REALTIME && control && (control->classes & STEPS_RECORDS) &&
	    is_in_program(__builtin_return_address(0)))
		step_fails("record", RECORD);
	if (!next)
		next = NEXT(clock_gettime);
	return next(clock, time);
}
