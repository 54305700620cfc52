// SPDX-License-Identifier: Apache-2.0
/*
 * As in overlayfs, a layer is reached through a private copy of its mount where that is allowed.
 * Nothing is mounted inside the copy, and a lower layer's is read-only.
 */
#include "client/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "client/unmap.h"

#define DIRECTORY (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static bool is_same(int first, int second)
{
	struct stat a, b;

	return !fstat(first, &a) && !fstat(second, &b) && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

/* Whether layer @inner is layer @outer, or a directory below it. */
static bool contains(void *context, size_t outer, size_t inner)
{
	int **fds = context;
	autoclose int at = fds[outer] && fds[inner] ? dup(*fds[inner]) : -1;

	while (at >= 0 && !is_same(at, *fds[outer])) {
		autoclose int below = take_fd(&at);

		at = openat(below, "..", O_PATH | O_CLOEXEC);
		if (at < 0 || is_same(at, below))
			return false;
	}
	return at >= 0;
}

/* Replace @fd by the same directory at @path within @tree, if it is there. */
static bool reopen_in(int tree, const char *path, int *fd)
{
	autoclose int copy = openat(tree, *path ? path : ".", DIRECTORY);

	return copy >= 0 && is_same(copy, *fd) && dup3(copy, *fd, O_CLOEXEC) >= 0;
}

static void isolate(int *fd, bool read_only)
{
	struct mount_attr attr = { .attr_set = read_only ? MOUNT_ATTR_RDONLY : 0 };
	autoclose int tree =
		open_tree(*fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

	if (tree < 0)
		return;
	mount_setattr(tree, "", AT_EMPTY_PATH, &attr, sizeof(attr));
	reopen_in(tree, "", fd);
}

static bool is_on_one_mount(int first, int second)
{
	struct statx a, b;

	return !statx(first, "", AT_EMPTY_PATH, STATX_MNT_ID, &a) &&
	       !statx(second, "", AT_EMPTY_PATH, STATX_MNT_ID, &b) &&
	       a.stx_mnt_id == b.stx_mnt_id && a.stx_dev_major == b.stx_dev_major &&
	       a.stx_dev_minor == b.stx_dev_minor;
}

/* Renaming does not cross mounts, so the two share one copy, made at a directory above both. */
static int isolate_upper(const struct options *options, int *upper_fd, int *work_fd,
			 struct error *error)
{
	autofree char *upper = realpath(options->upper.path, NULL);
	autofree char *work = realpath(options->work.path, NULL);
	autofree char *above = NULL;
	autoclose int tree = -1;
	size_t shared = 0;

	for (size_t i = 0; upper && work && upper[i] && upper[i] == work[i]; i++)
		if (upper[i] == '/')
			shared = i + 1;
	if (shared && is_on_one_mount(*upper_fd, *work_fd) && (above = strndup(upper, shared)))
		tree = open_tree(AT_FDCWD, above, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (tree >= 0 && reopen_in(tree, upper + shared, upper_fd))
		reopen_in(tree, work + shared, work_fd);
	if (!is_on_one_mount(*upper_fd, *work_fd))
		return error_set(error, -EXDEV,
				 "upperdir %s and workdir %s must be on the same mount",
				 options->upper.path, options->work.path);
	return 0;
}

/* Append a local layer's descriptor to @request. */
static int open_layer(const struct options *options, size_t layer, struct message *request,
		      struct error *error)
{
	int fd;

	if (options_layer(options, layer)->ceph)
		return 0;
	fd = open(options_layer(options, layer)->path, DIRECTORY);
	if (fd < 0)
		return error_errno(error, -errno, LAYER_FORMAT, LAYER_ARGS(options, layer));
	request->fds[request->fd_count++] = fd;
	return 0;
}

/* The daemon notes the upper layer's path in the image store, and a private copy has no path. */
static int open_for_hold(const struct options *options, struct message *request,
			 struct error *error)
{
	bool binds = request->kind == MESSAGE_PREPARE || request->kind == MESSAGE_REBASE ||
		     request->kind == MESSAGE_FORCED_REBASE;

	if (!binds || !options->image || !options->upper.path)
		return 0;
	return open_layer(options, 0, request, error) ?: open_layer(options, 1, request, error);
}

int layers_open(const struct options *options, struct message *request, struct error *error)
{
	size_t count = options_layer_count(options), lowers = options->lower_count;
	autofree int **fds = calloc(lowers + 2, sizeof(*fds));
	cleanup(unmap_free) struct unmap unmap = UNMAP_INIT;
	int err;

	request->fds = calloc(count + 2, sizeof(*request->fds));
	if (!fds || !request->fds)
		return error_errno(error, -ENOMEM, "layers");
	for (size_t i = 0; i < count; i++) {
		if (options_layer(options, i)->ceph)
			continue;
		fds[i] = &request->fds[request->fd_count];
		err = open_layer(options, i, request, error);
		if (err)
			return err;
		err = options->ids && i < lowers ? unmap_dir(&unmap, *fds[i]) : 0;
		if (err)
			return error_errno(error, err,
					   LAYER_FORMAT
					   ": cannot reach it past its id-mapped mount",
					   LAYER_ARGS(options, i));
	}
	err = options_check_overlap(options, contains, fds, error);
	for (size_t i = 0; !err && i < lowers; i++)
		if (fds[i])
			isolate(fds[i], true);
	if (!err && options->volume.path && fds[0])
		isolate(fds[0], false);
	if (!err && fds[lowers] && fds[lowers + 1])
		err = isolate_upper(options, fds[lowers], fds[lowers + 1], error);
	return err ?: open_for_hold(options, request, error);
}
