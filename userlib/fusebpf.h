/* SPDX-License-Identifier: Apache-2.0 */
/*
 * libfusebpf: answer a FUSE filesystem's requests inside the kernel.
 *
 * A filesystem *publishes* facts that hold for all of its connections, and *withdraws* them from
 * one connection before it changes them there. What is published is a cache: it may be evicted at
 * any time, and the request then reaches the daemon as usual. A withdrawal is never evicted, and
 * no later publication overrides it.
 *
 * The kernel may get a published node id without the daemon seeing the lookup. So the id must
 * stay valid while any connection can reach it, whatever FORGET says, and is never reused.
 *
 * Functions return 0 or a negative errno value, and may be called from any thread. A filesystem or
 * connection that is NULL stands for no fast path: publishing gives -EOPNOTSUPP, and withdrawing
 * does nothing. So the same calls serve on any kernel.
 *
 * A structure that starts with @size may grow. Zero it, and set @size to its sizeof.
 * The rules of use and the promise of compatibility are in tenantfs's docs/internals/libfusebpf.md.
 */
#ifndef FUSEBPF_H
#define FUSEBPF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FUSEBPF_API __attribute__((visibility("default")))

/* The build takes the library's version, and from the first number its soname, from here. */
#define FUSEBPF_VERSION_MAJOR 2
#define FUSEBPF_VERSION_MINOR 0
#define FUSEBPF_VERSION_PATCH 0
#define FUSEBPF_MAKE_VERSION(major, minor, patch) ((major) * 10000 + (minor) * 100 + (patch))
#define FUSEBPF_VERSION \
	FUSEBPF_MAKE_VERSION(FUSEBPF_VERSION_MAJOR, FUSEBPF_VERSION_MINOR, FUSEBPF_VERSION_PATCH)

/* The FUSEBPF_VERSION of the library that is running. */
FUSEBPF_API uint32_t fusebpf_version(void);

/* The largest file or link target that is held in the maps themselves. */
#define FUSEBPF_INLINE_MAX 4096
/* The unit in which a backing file is declared filled. */
#define FUSEBPF_BLOCK_SIZE (128 * 1024)
/* A window covers this much of a file, with a bit for each block of the second size. */
#define FUSEBPF_WINDOW_SIZE (16ULL << 20)
#define FUSEBPF_WINDOW_BLOCK_SIZE 4096
#define FUSEBPF_MAX_CONNECTIONS 1024
#define FUSEBPF_MAX_OPCODE 64

struct fusebpf;
struct fusebpf_conn;
struct fusebpf_meter;

/* Flags of a filesystem. */
#define FUSEBPF_NO_IOCTL (1U << 0) /* answer every ioctl with ENOTTY */
#define FUSEBPF_NO_OPENDIR (1U << 1) /* answer OPENDIR with ENOSYS, after which none is sent */

struct fusebpf_options {
	size_t size; /* sizeof(struct fusebpf_options) */
	const char *pin_dir; /* an existing directory on bpffs, or NULL for no pins */
	uint32_t max_entries; /* names, nodes and files with data, each */
	uint32_t max_withdrawals; /* of all connections together */
	uint64_t max_inline_bytes;
	uint32_t timeout; /* seconds for which the kernel may keep an answer */
	uint32_t flags;
	struct fusebpf_meter *meter; /* or NULL; see fusebpf_set_account() */
};

/* Budgets for some tens of thousands of files, with no pins and no meter. */
static inline struct fusebpf_options fusebpf_default_options(uint32_t timeout, uint32_t flags)
{
	struct fusebpf_options options;

	memset(&options, 0, sizeof(options));
	options.size = sizeof(options);
	options.max_entries = 65536;
	options.max_withdrawals = 16384;
	options.max_inline_bytes = 64 << 20;
	options.timeout = timeout;
	options.flags = flags;
	return options;
}

/*
 * Load the program and make its maps, and before that the module if the kernel needs it.
 * -EOPNOTSUPP: there is no hook either way. Errors keep *@out.
 */
FUSEBPF_API int fusebpf_new(const struct fusebpf_options *options, struct fusebpf **out);
/* Remove the pins too. Every connection must be detached. */
FUSEBPF_API void fusebpf_free(struct fusebpf *fb);

/* Evict down to these, and keep within them. They cannot exceed the options of the same names. */
FUSEBPF_API void fusebpf_set_budget(struct fusebpf *fb, uint32_t max_entries,
				    uint64_t max_inline_bytes);

/* Receives the loader's diagnostics, the verifier's among them. They are dropped by default. */
FUSEBPF_API void fusebpf_set_logger(void (*log)(const char *message));

/* The name of the module, of its device in /dev and of the type of filesystem to mount. */
#define FUSEBPF_MODULE "fusebpf"

/* The FUSE that has the hook: FUSEBPF_MODULE, or "fuse" for the kernel's own and for NULL. */
FUSEBPF_API const char *fusebpf_get_driver(const struct fusebpf *fb);
/*
 * Mount with that FUSE, which libfuse cannot do, and return the connection's descriptor. Give it to
 * fuse_session_mount() as "/dev/fd/N", and unmount with umount2(). @name is the source and the
 * subtype. @flags and @options, which may be NULL, are as for mount(2). default_permissions is
 * added.
 */
FUSEBPF_API int fusebpf_mount(const struct fusebpf *fb, const char *name, const char *mountpoint,
			      unsigned long flags, const char *options);

/*
 * Attach to the mounted connection behind @dev_fd, on which the published node @root stands for
 * FUSE_ROOT_ID. Nothing is answered until fusebpf_enable(), so that withdrawals can come first.
 */
FUSEBPF_API int fusebpf_attach(struct fusebpf *fb, int dev_fd, uint64_t root,
			       struct fusebpf_conn **out);
FUSEBPF_API void fusebpf_enable(struct fusebpf_conn *conn);
/* Charge the connection's answers to this mount of the meter, or with 0 to none. */
FUSEBPF_API void fusebpf_set_account(struct fusebpf_conn *conn, uint32_t mount);
/* Waits for running programs, and drops the connection's withdrawals. */
FUSEBPF_API void fusebpf_detach(struct fusebpf_conn *conn);

/*
 * Handing over to another process. While somebody holds a connection's link, BPF goes on answering
 * from the maps, which is right for as long as nothing changes. The successor starts with nothing
 * published or withdrawn.
 */
#define FUSEBPF_LEGACY_FDS 3

/* What a successor needs: the *legacy*, and each link. The descriptors stay the library's. */
FUSEBPF_API void fusebpf_get_legacy(const struct fusebpf *fb, int fds[FUSEBPF_LEGACY_FDS]);
FUSEBPF_API int fusebpf_get_link(const struct fusebpf_conn *conn);
/*
 * As fusebpf_new(), once the predecessor has ended. It copies the descriptors. The loaded program
 * and its maps are kept if they are what @options would give. Every old link then stops answering
 * at the first call that adopts, publishes, withdraws or sweeps.
 */
FUSEBPF_API int fusebpf_inherit(const struct fusebpf_options *options,
				const int fds[FUSEBPF_LEGACY_FDS], struct fusebpf **out);
/*
 * As fusebpf_attach(), with a copy of the predecessor's link. -ESTALE: the link runs a program that
 * was not kept. After any error, end the link and attach anew.
 */
FUSEBPF_API int fusebpf_adopt(struct fusebpf *fb, int link_fd, uint64_t root,
			      struct fusebpf_conn **out);
/* End a predecessor's answers on a connection, so it can be attached anew. It takes the link. */
FUSEBPF_API void fusebpf_end_link(int link_fd);
/*
 * Delete what the predecessor has left in the maps. That takes a while, so serve the connections
 * first. All other calls work meanwhile, but fusebpf_enable() takes effect only once it is done.
 */
FUSEBPF_API int fusebpf_sweep(struct fusebpf *fb);
/* Once every old link is adopted or ended: sweep, and close the predecessor's backing files. */
FUSEBPF_API void fusebpf_drop_legacy(struct fusebpf *fb);
/*
 * A backing file that the filesystem itself registers on an attached connection is in the library's
 * table too. So a successor must spare it before the call above, and it outlasts the connection.
 */
FUSEBPF_API void fusebpf_spare_backing(struct fusebpf *fb, int32_t backing_id);
FUSEBPF_API void fusebpf_close_backing(struct fusebpf *fb, int32_t backing_id);

/* Names a file's bytes or a link's target. Nodes with equal ids share one copy. */
struct fusebpf_data_id {
	uint64_t space;
	uint64_t object;
};

/* Flags of a node. */
#define FUSEBPF_OPEN (1U << 0) /* answer read-only opens, with file handle 0 */
#define FUSEBPF_DIRECT_IO (1U << 1) /* ... for reads that bypass the page cache */
#define FUSEBPF_BTIME (1U << 2) /* @btime is known */
/*
 * ... and let the kernel skip those opens, where it has negotiated FUSE_ATTR_HINTS. A withdrawal
 * does not bring them back, but opening the file for writing does.
 */
#define FUSEBPF_SKIP_OPEN (1U << 3)
#define FUSEBPF_MAP (1U << 4) /* ... for mappings that fusebpf_set_mappings() applies to */

struct fusebpf_node {
	size_t size; /* sizeof(struct fusebpf_node) */
	struct stat attr;
	struct timespec btime;
	struct fusebpf_data_id data;
	uint64_t xattr_filter; /* fusebpf_xattr_bit() of each name; all ones if unknown */
	uint32_t flags;
};

struct fusebpf_name {
	const char *name;
	uint64_t node;
};

struct fusebpf_dirent {
	size_t size; /* sizeof(struct fusebpf_dirent) */
	const char *name;
	uint64_t node; /* 0 if READDIRPLUS is to give no attributes */
	uint64_t ino;
	uint64_t next; /* the offset after this name */
	mode_t type; /* as in st_mode, whose other bits are ignored */
};

/* From what libfuse's fuse_add_direntry() takes, and the node's id. */
static inline struct fusebpf_dirent fusebpf_make_dirent(const char *name, uint64_t node,
							const struct stat *attr, uint64_t next)
{
	struct fusebpf_dirent dirent;

	memset(&dirent, 0, sizeof(dirent));
	dirent.size = sizeof(dirent);
	dirent.name = name;
	dirent.node = node;
	dirent.ino = attr->st_ino;
	dirent.next = next;
	dirent.type = attr->st_mode;
	return dirent;
}

FUSEBPF_API uint64_t fusebpf_xattr_bit(const char *name);

/*
 * Publishing what is already there is cheap and changes nothing. -E2BIG: it can never fit.
 * A caller may ignore every error, at the price of round trips.
 */
FUSEBPF_API int fusebpf_publish_node(struct fusebpf *fb, uint64_t id,
				     const struct fusebpf_node *node);
/* All of a directory's names, so that any other is answered as missing. */
FUSEBPF_API int fusebpf_publish_dir(struct fusebpf *fb, uint64_t dir,
				    const struct fusebpf_name *names, size_t count);
/* Whether fusebpf_publish_dir() with @count names would change anything. */
FUSEBPF_API bool fusebpf_wants_dir(struct fusebpf *fb, uint64_t dir, size_t count);
/* One name, of a directory that is too large or not wholly known. */
FUSEBPF_API int fusebpf_publish_name(struct fusebpf *fb, uint64_t dir,
				     const struct fusebpf_name *name);
/* What a listing has at @offset. With no @dirent it ends there. */
FUSEBPF_API int fusebpf_publish_dirent(struct fusebpf *fb, uint64_t dir, uint64_t offset,
				       const struct fusebpf_dirent *dirent);
/*
 * A whole directory, in the order of its listing: its names as by fusebpf_publish_dir(), and each
 * of @dirents at the offset that the one before it gives. All but "." and ".." need a node.
 */
FUSEBPF_API int fusebpf_publish_listing(struct fusebpf *fb, uint64_t dir,
					const struct fusebpf_dirent *dirents, size_t count);
FUSEBPF_API int fusebpf_publish_xattr(struct fusebpf *fb, uint64_t node, const char *name,
				      const void *value, size_t size);
/* The whole content, of at most FUSEBPF_INLINE_MAX bytes. */
FUSEBPF_API int fusebpf_publish_bytes(struct fusebpf *fb, struct fusebpf_data_id id,
				      const void *bytes, size_t size);
/*
 * The file @fd, open for reading, holds this range of the content. The kernel may read it however
 * late, so it must never change, unless only windows name it (see fusebpf_publish_window()). The
 * range starts on a block, and its last block counts as filled. UINT64_MAX as @length means the
 * whole file. The first call for @id takes a reference to the file; later ones add ranges and
 * must name the same file, until fusebpf_drop_data().
 */
FUSEBPF_API int fusebpf_publish_file(struct fusebpf *fb, struct fusebpf_data_id id, int fd,
				     uint64_t offset, uint64_t length);
/* The descriptor of a new file in memory that can be published. Linux 7.3 refuses a memfd. */
FUSEBPF_API int fusebpf_open_memory(void);
/*
 * All of a regular file, or the target of a symbolic link, that will never change: in the maps if
 * it fits, and else as a file. @dir_fd and @path are as for openat(). -EINVAL: it is neither.
 */
FUSEBPF_API int fusebpf_publish_path(struct fusebpf *fb, struct fusebpf_data_id id, int dir_fd,
				     const char *path);

/*
 * When BPF last read or mapped the content, in ticks of the kernel's clock, or 0. Contents share a
 * limited number of these records, so it may be another's use.
 */
FUSEBPF_API uint64_t fusebpf_last_use(struct fusebpf *fb, struct fusebpf_data_id id);

/* Kinds of read-only mapping. */
#define FUSEBPF_MAP_PRIVATE (1U << 0)
#define FUSEBPF_MAP_SHARED (1U << 1)

/*
 * Mappings of these @kinds get a content's own file, if all of that is published, so that every
 * connection maps the same pages. Such a mapping keeps its bytes if the node is written later.
 */
FUSEBPF_API void fusebpf_set_mappings(struct fusebpf_conn *conn, uint32_t kinds);
/* For a FUSE_MMAP that reaches the daemon: the backing id of a wholly published file, or 0. */
FUSEBPF_API int32_t fusebpf_get_backing(struct fusebpf *fb, struct fusebpf_data_id id);

/* Bit n % 64 of @blocks[n / 64] says that all of the window's block n is that block of @data. */
struct fusebpf_window_source {
	struct fusebpf_data_id data; /* published as a file */
	uint64_t blocks[FUSEBPF_WINDOW_SIZE / FUSEBPF_WINDOW_BLOCK_SIZE / 64];
};

struct fusebpf_window {
	size_t size; /* sizeof(struct fusebpf_window) */
	struct fusebpf_window_source sources[2]; /* either may list no block */
	/*
	 * 0, or the file's size if that divided by FUSEBPF_WINDOW_SIZE is this window's index. Reads
	 * then end there, so its last block may be listed too. Withdrawing this offset unsets it.
	 */
	uint64_t file_size;
};

/*
 * For a file that differs from published content only in places. A window holds on one connection,
 * for any node, published or not, and whatever fusebpf_withdraw_node() has withdrawn. Nothing keeps
 * a late publisher from undoing fusebpf_withdraw_range(), so the caller orders the two for a node.
 *
 * A file that only windows name may change, and readers then see what a read of it would. If such
 * a read would wait, or comes short, the request goes to the daemon.
 */
FUSEBPF_API int fusebpf_publish_window(struct fusebpf_conn *conn, uint64_t node, uint64_t index,
				       const struct fusebpf_window *window);
FUSEBPF_API bool fusebpf_has_window(struct fusebpf_conn *conn, uint64_t node, uint64_t index);
/* Take every block that has a byte of the range out of the node's windows. It cannot fail. */
FUSEBPF_API void fusebpf_withdraw_range(struct fusebpf_conn *conn, uint64_t node, uint64_t offset,
					uint64_t length);
/* The same, but each window then lists them as those of @data, if it has a source to spare. */
FUSEBPF_API void fusebpf_redirect_range(struct fusebpf_conn *conn, uint64_t node, uint64_t offset,
					uint64_t length, struct fusebpf_data_id data);
/* How often BPF has split a read in the window since that last changed, up to 1,024. */
FUSEBPF_API uint32_t fusebpf_get_splits(struct fusebpf_conn *conn, uint64_t node, uint64_t index);

/* Free the room and the files that are no longer needed. Ranges are inclusive. */
FUSEBPF_API void fusebpf_drop_data(struct fusebpf *fb, struct fusebpf_data_id id);
FUSEBPF_API void fusebpf_drop_space(struct fusebpf *fb, uint64_t space);
FUSEBPF_API void fusebpf_drop_nodes(struct fusebpf *fb, uint64_t first, uint64_t last);

/* What to withdraw of a node. */
#define FUSEBPF_ATTR (1U << 0) /* attributes, xattrs and lookups that find it */
#define FUSEBPF_DATA (1U << 1) /* opens, reads, mappings, the link target and the listing */
#define FUSEBPF_NAMES (1U << 2) /* every lookup in this directory */

/*
 * Call these before the change. They cannot fail: when there is no room they withdraw more, the
 * directory or at last the whole connection. Node ids are the published ones, also for the root.
 */
FUSEBPF_API void fusebpf_withdraw_node(struct fusebpf_conn *conn, uint64_t node, uint32_t what);
FUSEBPF_API void fusebpf_withdraw_name(struct fusebpf_conn *conn, uint64_t dir, const char *name);
/* Undo a withdrawal, once what is published is true again or can no longer be reached. */
FUSEBPF_API void fusebpf_restore_node(struct fusebpf_conn *conn, uint64_t node);
/* It lifts FUSEBPF_NAMES alone. */
FUSEBPF_API void fusebpf_restore_names(struct fusebpf_conn *conn, uint64_t dir);
FUSEBPF_API void fusebpf_restore_name(struct fusebpf_conn *conn, uint64_t dir, const char *name);
/* False once the whole connection is withdrawn, and for NULL. */
FUSEBPF_API bool fusebpf_is_answering(struct fusebpf_conn *conn);

struct fusebpf_stats {
	size_t size; /* sizeof(struct fusebpf_stats), set by the caller */
	uint64_t answers[FUSEBPF_MAX_OPCODE]; /* by FUSE opcode */
	uint64_t read_bytes;
	uint64_t evictions;
	uint64_t overflows; /* withdrawals that had to be widened */
};

FUSEBPF_API int fusebpf_get_stats(struct fusebpf *fb, struct fusebpf_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
