/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of the CephFS store share. */
#ifndef STORE_CEPH_CLIENT_H
#define STORE_CEPH_CLIENT_H

#include <cephfs/libcephfs.h>
#include <sys/queue.h>

#include "base/throttle.h"
#include "store/backend.h"
#include "store/ceph/cephfs.h"

#define CEPHFS_CACHES 4
/* The kernel's client and ceph-fuse both store a device number in the kernel's own layout. */
#define MINOR_BITS 20

/* A directory's entries may be on another rank than its own inode. */
enum change_kind {
	CHANGES_ENTRIES = 1 << 0,
	CHANGES_INODE = 1 << 1,
	CHANGES_FILE_MTIME = 1 << 2,
};

enum refresh_cause {
	REFRESH_PROBE,
	REFRESH_ALARM, /* the client may have reconnected */
	REFRESH_EXIT
};

struct cephfs {
	struct ceph_mount_info *mount;
	struct Inode *top; /* the client itself holds it */
	bool is_restricted; /* @top is not the root */
	bool walks_names; /* see create.c */
	uint64_t cache_sizes[CEPHFS_CACHES]; /* as configured */
	UserPerm *root;
	char address[STORE_ADDRESS_SIZE];
	atomic_uint refs;

	/* session.c */
	char *top_path, *fs; /* as given */
	struct Fh *canary; /* it has a lock that ends with the session */
	bool has_canary;
	int top_fd;
	atomic_bool is_evicted;
	atomic_bool is_asking; /* a probe awaits its answer */

	/* sync.c. Order: write_back_lock > watch_lock. */
	pthread_mutex_t write_back_lock, watch_lock;
	struct Fh **watches; /* watch_lock */
	size_t watch_count; /* watch_lock */
	_Atomic uint64_t round; /* of write-back, from 1; changes under watch_lock */
	_Atomic uint64_t losses;
	atomic_int last_loss;

	/* tracker.c */
	pthread_mutex_t trackers_lock;
	LIST_HEAD(, cephfs_tracker) trackers; /* trackers_lock */
	atomic_bool has_changed; /* since the ranks were last refreshed */

	/* ranks.c */
	pthread_mutex_t ranks_lock; /* held while asking the monitors */
	struct timespec ranks_expiry, ranks_pause; /* ranks_lock */
	_Atomic uint64_t mds_epoch; /* 0 if unknown */
	_Atomic uint64_t max_file_size; /* 0 if unknown */
	atomic_bool has_one_rank; /* false if unknown */
	/* Set once a mount is tracked. A program that tracks none need not link librados. */
	void (*_Atomic refresh_ranks)(struct cephfs *client, enum refresh_cause cause);

	/* quota.c */
	pthread_mutex_t quota_lock;
	unsigned int quota_suspensions; /* quota_lock */
	char quota_setting[8]; /* quota_lock; to go back to, or empty */

	/* stale.c */
	pthread_mutex_t stale_lock;
	struct Inode *_Atomic stale_dir; /* stale_lock to change; it is held */
};

struct cephfs_obj {
	struct store_obj base;
	struct cephfs *client;
	struct Inode *inode;
	_Atomic uint64_t losses_told;
	struct cephfs_tracker *tracker; /* held; that of the object from which it was reached */
	unsigned int touches; /* touched.lock; of enum change_kind, while it is listed there */
	atomic_bool is_settled; /* since its last full fsync, only writes have changed it */
};

struct cephfs_file {
	struct store_file base;
	struct store_obj *obj;
	/* In a union each is opened at its first use. Elsewhere one is open from the start. */
	struct Fh *_Atomic reader, *_Atomic writer;
	LIST_ENTRY(cephfs_file) link; /* touched.lock */
	unsigned int reads; /* touched.lock; calls that are using @reader */
	bool is_writable;
	bool is_unbuffered; /* then each write tells its own failure, and needs no watch or probe */
	struct Fh *_Atomic loss_probe; /* with @writer; see take_loss() */
	_Atomic uint64_t round; /* the last one in which it got a watch */
	struct Fh *watch; /* cephfs.watch_lock; that one, while the round lasts */
	atomic_bool is_synced; /* by an fsync since its last write */
};

extern const struct store_ops cephfs_ops;

static inline struct cephfs_obj *cephfs_obj(struct store_obj *obj)
{
	return container_of(obj, struct cephfs_obj, base);
}

static inline struct cephfs_file *file_of(struct store_file *file)
{
	return container_of(file, struct cephfs_file, base);
}

static inline struct Fh *cephfs_handle(struct store_file *file)
{
	struct Fh *writer = file_of(file)->writer;

	return writer ? writer : file_of(file)->reader;
}

/* The first two arguments and the last one of most calls. */
#define ON(obj) cephfs_obj(obj)->client->mount, cephfs_obj(obj)->inode
#define AS_ROOT(obj) cephfs_obj(obj)->client->root
#define MOUNT_OF(file) cephfs_obj(file_of(file)->obj)->client->mount
#define THROUGH(file) MOUNT_OF(file), cephfs_handle(file)

/* What the client knows without asking: the type, the number and the snapshot. */
static inline int cephfs_peek(struct store_obj *obj, struct ceph_statx *stx)
{
	return ceph_ll_getattr(ON(obj), stx, 0, AT_STATX_DONT_SYNC, AS_ROOT(obj));
}

/* Before each call that may reach the cluster. Reading attributes seldom does, and is left out. */
static inline void cephfs_charge(void)
{
	throttle_take(THROTTLE_OPS, 1);
}

/* stall.c */
enum cephfs_wait {
	WAIT_MDS,
	WAIT_OSDS,
	WAIT_PROBE,
	CEPHFS_WAITS
};

unsigned int cephfs_wait_begin(enum cephfs_wait wait);
void cephfs_wait_end(unsigned int slot);

/* Make @call count for cephfs_stalled_ms(). */
#define CEPHFS_TIMED(wait, call)                              \
	({                                                    \
		unsigned int slot_ = cephfs_wait_begin(wait); \
		int result_ = (call);                         \
		cephfs_wait_end(slot_);                       \
		result_;                                      \
	})

/* Around each call that may wait for the cluster. */
#define CEPHFS_CALL(client, wait, call) cephfs_check_result(client, CEPHFS_TIMED(wait, call))
#define ASK_MDS_ONCE(obj, call) CEPHFS_CALL(cephfs_obj(obj)->client, WAIT_MDS, call)
#define ASK_OSDS(obj, call) CEPHFS_CALL(cephfs_obj(obj)->client, WAIT_OSDS, call)

/*
 * A client asks a random rank about an inode for which it has no capability. While a pool is full,
 * a rank that does not know the inode answers ESTALE, and does not pass the request on.
 */
#define RANK_TRIES 64
#define ASK_MDS(obj, call)                                                                    \
	({                                                                                    \
		int answer_, tries_ = cephfs_obj(obj)->client->has_one_rank ? 1 : RANK_TRIES; \
		do                                                                            \
			answer_ = ASK_MDS_ONCE(obj, call);                                    \
		while (answer_ == -ESTALE && --tries_);                                       \
		answer_;                                                                      \
	})

/* session.c */
int cephfs_session_open(struct cephfs *client);
void cephfs_session_close(struct cephfs *client);
/* 1 if the client at @address has @dir as its top, and its session still. */
int cephfs_has_canary(struct store_obj *dir, const char *address);
/* The next four call the eviction hook if the session is lost. */
/* The rank of the client's top still has the session and all that it was sent. One round trip. */
int cephfs_confirm_session(struct cephfs *client);
/* The same for the ranks that took changes of those @kinds to @obj. This seldom needs the MDS. */
int cephfs_confirm_ranks(struct store_obj *obj, unsigned int kinds);
bool cephfs_can_set_btime(struct store_obj *obj);
/* The client knows of no eviction. This seldom needs the MDS. */
int cephfs_check_session(struct cephfs *client);
/* @result, unless it is an error that an eviction explains. */
int cephfs_check_result(struct cephfs *client, int result);

/* sync.c. Before and after each write: see to it that the file has a watch. */
void cephfs_watch(struct store_file *file);
/* When the file is closed. */
void cephfs_unwatch(struct store_file *file);
/* Write back the watched files, and note what fails. */
void cephfs_write_back(struct cephfs *client);
void cephfs_drop_watches(struct cephfs *client);
/* Send all that the client has buffered, and wait until each rank has journalled it or is lost. */
int cephfs_flush(struct cephfs *client);
int cephfs_sync_all(struct store_obj *dir);

/* stale.c */
void cephfs_mark_stale(struct store_obj *dir);
/* Before reading its times or its link count. */
void cephfs_refresh_if_stale(struct store_obj *obj);
void cephfs_drop_stale(struct cephfs *client);

/* inode.c. -ENOENT at the client's top. */
int cephfs_parent(struct store_obj *dir, struct store_obj **out);
/* An object for an inode that was reached from @near. It takes @inode, also on failure. */
int cephfs_wrap(struct store_obj *near, struct Inode *inode, struct store_obj **out);

/* create.c */
bool cephfs_walks_names(struct cephfs *client);
int cephfs_create(struct store_obj *dir, const char *name, const struct attr *attr,
		  const char *target, struct store_obj **out);
int cephfs_link(struct store_obj *obj, struct store_obj *dir, const char *name);

/* names.c */
int cephfs_read_names(struct store_obj *dir, uint64_t offset, struct store_names *names);

/* locker.c */
int cephfs_locker_open(struct store_locker *locker, const char *path);
void cephfs_locker_close(struct store_locker *locker);
int cephfs_locker_set(struct store_locker *locker, struct flock lock);
int cephfs_locker_test(struct store_locker *locker, struct flock *lock);

/* layout.c */
bool cephfs_same_layout(struct store_obj *first, struct store_obj *second);
int cephfs_inherit_layout(struct store_obj *file, struct store_obj *made_in,
			  struct store_obj *bound_for);

/* file.c */
int cephfs_open_file(struct store_obj *obj, bool writable, struct store_file **out);
int cephfs_open_uncached(struct store_obj *obj, struct store_file **out);
int cephfs_open_unbuffered(struct store_obj *obj, struct store_file **out);
int cephfs_close(struct store_file *file);
int cephfs_file_stat(struct store_file *file, struct attr *attr);
ssize_t cephfs_read(struct store_file *file, void *buffer, size_t size, uint64_t offset);
ssize_t cephfs_write(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int cephfs_write_quietly(struct store_file *file, const void *buffer, size_t size, uint64_t offset);
int cephfs_allocate(struct store_file *file, int mode, uint64_t offset, uint64_t length);
int64_t cephfs_seek(struct store_file *file, uint64_t offset, int whence);
int cephfs_fsync(struct store_file *file, bool data_only);

/* times.c. From a time to what the inode stores, and back. */
#define WIDE_ATIME "trusted.overlay.tenantfs.wide.atime"
#define WIDE_MTIME "trusted.overlay.tenantfs.wide.mtime"
int cephfs_narrow_time(struct store_obj *obj, const char *xattr, struct timespec *time);
int cephfs_widen_time(struct store_obj *obj, const char *xattr, struct timespec *time);

/* quota.c */
void cephfs_suspend_quotas(struct store_obj *obj);
void cephfs_resume_quotas(struct store_obj *obj);
int cephfs_allowance(struct store_obj *dir, struct store_obj *exempt, struct store_allowance *out);
int cephfs_statfs(struct store_obj *dir, struct statvfs *st);
bool cephfs_can_rename(struct store_obj *from_dir, struct store_obj *to_dir);

#endif
