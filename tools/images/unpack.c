// SPDX-License-Identifier: Apache-2.0
/*
 * Directories are made first and get their attributes last, so that nothing inherits a group or an
 * ACL, no mode is in the way, and no time is moved.
 */
#include "unpack.h"

#include <string.h>
#include <sys/param.h>

#include "host/rundir.h"
#include "layer/adopt.h"
#include "progress_bar.h"
#include "stream.h"
#include "thread_pool.h"

#define LOCAL_THREADS 4
#define REMOTE_THREADS 16
/* A file of up to this size is handed to the pool. A larger one is written in such pieces. */
#define WINDOW (1 << 20)
/* Aligned zeros of this length become a hole. On CephFS each hole costs one more write. */
#define LOCAL_GRAIN (4 << 10)
#define REMOTE_GRAIN PLAN_GRAIN

struct unpacker {
	const struct plan *plan;
	struct layer layer;
	size_t grain;
	struct thread_pool *pool;
	uint64_t entry; /* of the stream */
	size_t next; /* the first node that the stream has not reached */
};

/* A file while it is being written. */
struct draft {
	struct store_obj *obj;
	struct store_file *file;
	uint64_t end; /* of its data so far */
};

static void unpacker_free(struct unpacker *unpacker)
{
	thread_pool_free(unpacker->pool);
}

static void draft_free(struct draft *draft)
{
	store_close_scoped(&draft->file);
	store_put(draft->obj);
}

static int blame(const struct unpacker *unpacker, const struct plan_node *node, int err,
		 struct error *error)
{
	autofree char *path = err ? plan_path(node->first_name) : NULL;
	bool needs_root = (err == -EPERM || err == -EINVAL) && !rundir_is_privileged() &&
			  !store_traits(unpacker->layer.root).is_cephfs;

	if (!err)
		return 0;
	return error_errno(error, err, "cannot store /%.600s%s", path ?: "",
			   needs_root ? " as it is without root" : "");
}

static int open_node(const struct unpacker *unpacker, const struct plan_node *node,
		     struct store_obj **out)
{
	autofree char *path = plan_path(node);

	return path ? store_walk(unpacker->layer.root, path, out) : -ENOMEM;
}

static bool is_zero_device(const struct plan_node *node)
{
	return S_ISCHR(node->mode) && !node->rdev;
}

static struct attr attr_of(const struct plan_node *node)
{
	return (struct attr){ .mode = node->mode,
			      .uid = node->uid,
			      .gid = node->gid,
			      .size = node->size,
			      .rdev = is_zero_device(node) ? ZERO_DEVICE_STAND_IN : node->rdev,
			      .atime = node->atime,
			      .mtime = node->mtime };
}

/* A new owner strips capabilities and set-id bits, and an ACL changes the mode. */
static int set_attributes(const struct unpacker *unpacker, const struct plan_node *node,
			  struct store_obj *obj)
{
	const struct attr attr = attr_of(node);
	bool has_mode;
	struct attr now;
	int err = store_stat(obj, &now);

	if (err)
		return err;
	has_mode = now.mode == attr.mode && !node->xattr_count;
	if (now.uid != attr.uid || now.gid != attr.gid) {
		err = store_change(obj, &attr, CHANGE_UID | CHANGE_GID);
		has_mode = false;
	}
	for (size_t i = 0; !err && i < node->xattr_count; i++)
		err = store_setxattr(obj, node->xattrs[i].name, node->xattrs[i].value,
				     node->xattrs[i].size, 0);
	if (!err && S_ISDIR(node->mode) && node->hides)
		err = layer_set_mark(&unpacker->layer, obj, MARK_OPAQUE, "y");
	if (!err && node->is_implied)
		err = layer_set_mark(&unpacker->layer, obj, MARK_IMPLIED, "y");
	if (!err && is_zero_device(node))
		err = layer_set_mark(&unpacker->layer, obj, MARK_ZERO_DEVICE, "y");
	if (err)
		return err;
	has_mode |= S_ISLNK(node->mode);
	return store_change(obj, &attr, CHANGE_TIMES | (has_mode ? 0 : CHANGE_MODE));
}

static int draft_start(const struct unpacker *unpacker, const struct plan_node *node,
		       struct draft *draft)
{
	autoput struct store_obj *dir = NULL;
	const struct attr attr = attr_of(node);

	return open_node(unpacker, node->first_name->parent, &dir) ?:
		       store_create(dir, node->first_name->name, &attr, node->target, &draft->obj);
}

static int draft_write(const struct unpacker *unpacker, struct draft *draft, const char *bytes,
		       size_t size, uint64_t offset)
{
	int err = 0;

	for (size_t start = 0, end = 0; !err && start < size; start = end += unpacker->grain) {
		while (end < size && !tar_is_zero(bytes + end, MIN(unpacker->grain, size - end)))
			end = MIN(end + unpacker->grain, size);
		if (end == start)
			continue;
		err = draft->file ? 0 : store_open(draft->obj, true, &draft->file);
		if (!err)
			err = store_write_all(draft->file, bytes + start, end - start,
					      offset + start);
		draft->end = offset + end;
	}
	return err;
}

static int draft_finish(const struct unpacker *unpacker, const struct plan_node *node,
			struct draft *draft)
{
	const struct attr attr = attr_of(node);
	int err = draft->end < node->size ? store_change(draft->obj, &attr, CHANGE_SIZE) : 0;

	/* While it is open, a CephFS client has the right to change them without the MDS. */
	err = err ?: set_attributes(unpacker, node, draft->obj);
	if (!err && draft->file)
		err = store_close(take(&draft->file));
	for (const struct plan_node *name = node->first_name; !err && (name = name->next_name);) {
		autoput struct store_obj *dir = NULL;

		err = open_node(unpacker, name->parent, &dir) ?:
			      store_link(draft->obj, dir, name->name);
	}
	return err;
}

static int make_file(void *context, const void *subject, const char *data, struct error *error)
{
	cleanup(draft_free) struct draft draft = { 0 };
	const struct plan_node *node = subject;
	int err = draft_start(context, node, &draft);

	err = err ?: draft_write(context, &draft, data, node->size, 0);
	return blame(context, node, err ?: draft_finish(context, node, &draft), error);
}

/* A whiteout, or a directory that is still private. */
static int make_name(void *context, const void *subject, const char *data, struct error *error)
{
	const struct attr attr = { .mode = S_IFDIR | S_IRWXU, .uid = geteuid(), .gid = getegid() };
	const struct plan_node *node = subject;
	autoput struct store_obj *dir = NULL;
	int err = open_node(context, node->parent, &dir);

	(void)data;
	if (!err)
		err = node->is_whiteout ? layer_make_whiteout(dir, node->name) :
					  store_create(dir, node->name, &attr, NULL, NULL);
	return blame(context, node, err, error);
}

static int finish_dir(void *context, const void *subject, const char *data, struct error *error)
{
	autoput struct store_obj *dir = NULL;
	int err = open_node(context, subject, &dir) ?: set_attributes(context, subject, dir);

	(void)data;
	return blame(context, subject, err, error);
}

static int refuse_change(struct error *error)
{
	return error_set(error, -EBADMSG, "it has changed while it was being imported");
}

/* The data of a file is gathered in a window, which is written when the data moves past it. */
static int copy_file(struct unpacker *unpacker, const struct plan_node *node, struct stream *stream,
		     struct error *error)
{
	cleanup(draft_free) struct draft draft = { 0 };
	autofree char *window = calloc(1, MIN(node->size, WINDOW) + 1);
	uint64_t base = 0, offset;
	const char *bytes;
	ssize_t size = 0;
	int err = window ? 0 : -ENOMEM;

	if (!err && node->size > WINDOW)
		err = draft_start(unpacker, node, &draft);
	while (!err && node->size && (size = stream_data(stream, &bytes, &offset)) > 0) {
		if (offset < base || offset > node->size || (size_t)size > node->size - offset)
			return error_set(error, -EBADMSG, "a file has data out of its place");
		for (size_t part; !err && size; bytes += part, offset += part, size -= part) {
			if (offset >= base + WINDOW) {
				err = draft_write(unpacker, &draft, window, WINDOW, base);
				memset(window, 0, WINDOW);
				base = offset - offset % WINDOW;
			}
			part = MIN((size_t)size, base + WINDOW - offset);
			memcpy(window + (offset - base), bytes, part);
		}
	}
	if (!err && size < 0)
		return (int)size;
	if (!err && !draft.obj)
		return thread_pool_add(unpacker->pool,
				       (struct thread_pool_job){ make_file, node, take(&window) },
				       error);
	err = err ?: draft_write(unpacker, &draft, window, MIN(WINDOW, node->size - base), base);
	return blame(unpacker, node, err ?: draft_finish(unpacker, node, &draft), error);
}

static bool is_file(const struct plan_node *node)
{
	return node->first_name && !S_ISDIR(node->mode);
}

/* An entry's header is not looked at again: the digest shows in the end that it was the same. */
static int unpack_entry(void *context, struct stream *stream, struct archive_entry *entry,
			struct error *error)
{
	struct unpacker *unpacker = context;
	const struct plan *plan = unpacker->plan;
	int err = progress_bar_tick(error);

	(void)entry;
	unpacker->entry++;
	while (!err && unpacker->next < plan->count &&
	       plan->nodes[unpacker->next]->entry <= unpacker->entry) {
		const struct plan_node *node = plan->nodes[unpacker->next++];

		if (!is_file(node))
			continue;
		progress_bar.files_done++;
		if (node->is_whiteout)
			err = thread_pool_add(unpacker->pool,
					      (struct thread_pool_job){ make_name, node, NULL },
					      error);
		else
			err = copy_file(unpacker, node, stream, error);
	}
	return err;
}

static int compare_depths(const void *first, const void *second)
{
	const struct plan_node *const *a = first, *const *b = second;

	return (int)(*a)->depth - (int)(*b)->depth;
}

/* One depth at a time. @dirs is in the order of depth, and starts with the root. */
static int for_each_dir(struct unpacker *unpacker, const struct plan_node **dirs, size_t count,
			bool is_finishing, struct error *error)
{
	uint32_t depth = 0;
	int err = 0;

	for (size_t i = !is_finishing; !err && i < count; i++) {
		const struct thread_pool_job job = { is_finishing ? finish_dir : make_name,
						     dirs[is_finishing ? count - 1 - i : i], NULL };
		const struct plan_node *dir = job.subject;

		if (dir->depth != depth)
			err = thread_pool_wait(unpacker->pool, error);
		depth = dir->depth;
		progress_bar.files_done += is_finishing;
		err = err ?: progress_bar_tick(error);
		err = err ?: thread_pool_add(unpacker->pool, job, error);
	}
	return err ?: thread_pool_wait(unpacker->pool, error);
}

static int start_layer(struct unpacker *unpacker, struct store_obj *root, struct error *error)
{
	bool is_slow = store_traits(root).is_slow;
	int err;

	unpacker->grain = is_slow ? REMOTE_GRAIN : LOCAL_GRAIN;
	/* The store's own directory may have handed these down. */
	store_removexattr(root, XATTR_DEFAULT_ACL);
	store_removexattr(root, XATTR_ACCESS_ACL);
	err = store_change(root, &(struct attr){ .mode = S_IRWXU }, CHANGE_MODE);
	err = err ?: layer_init(&unpacker->layer, root);
	if (!err)
		err = thread_pool_new(is_slow ? REMOTE_THREADS : LOCAL_THREADS, unpacker,
				      &unpacker->pool);
	if (err)
		return error_errno(error, err, "cannot store it");
	return layer_read_format(&unpacker->layer, error) ?: adopt_layer(&unpacker->layer, error);
}

static int sync_layer(struct store_obj *root, struct error *error)
{
	int err = store_sync_all(root);

	return err ? error_errno(error, err, "cannot sync it") : 0;
}

int unpack_layer(const struct plan *plan, struct source *source, const struct manifest_layer *layer,
		 struct store_obj *root, struct error *error)
{
	cleanup(unpacker_free) struct unpacker unpacker = { .plan = plan };
	autofree const struct plan_node **dirs = calloc(plan->count, sizeof(struct plan_node *));
	struct budget budget = { .max_size = MAX(plan->size, 1) };
	size_t count = 0;
	int err;

	if (!dirs)
		return error_errno(error, -ENOMEM, "its directories");
	for (size_t i = 0; i < plan->count; i++) {
		progress_bar.files += !!plan->nodes[i]->first_name;
		if (plan->nodes[i]->first_name && S_ISDIR(plan->nodes[i]->mode))
			dirs[count++] = plan->nodes[i];
	}
	qsort(dirs, count, sizeof(struct plan_node *), compare_depths);

	err = start_layer(&unpacker, root, error) ?:
		      for_each_dir(&unpacker, dirs, count, false, error);
	err = err ?: stream_read(source, layer, &budget, unpack_entry, &unpacker, error);
	if (err == -EFBIG && budget.size > budget.max_size)
		return refuse_change(error);
	err = err ?: thread_pool_wait(unpacker.pool, error);
	/* CephFS would otherwise wait for its journal once for each directory. */
	if (!err && store_traits(root).is_cephfs)
		err = sync_layer(root, error);
	return err ?: for_each_dir(&unpacker, dirs, count, true, error) ?: sync_layer(root, error);
}
