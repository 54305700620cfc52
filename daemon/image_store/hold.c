// SPDX-License-Identifier: Apache-2.0
#include "image_store/hold.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <xxhash.h>

#include "host/process.h"

#define NO_HANDLE "-"

union handle {
	struct file_handle head;
	struct {
		char room_for_head[sizeof(struct file_handle)];
		/* glibc gives f_handle the length 0. */
		unsigned char bytes[MAX_HANDLE_SZ];
	};
};

/* Hosts that were cloned may have one machine id, and others one name. */
static void name_this_host(char *host, size_t size)
{
	char text[PROCESS_TEXT_SIZE];
	struct process self = { 0 };

	process_format_self(text);
	process_parse(text, &self);
	snprintf(host, size, "%s,%s", self.host, self.machine);
}

static int identify_filesystem(int fd, uint64_t *id)
{
	struct statfs st;

	if (fstatfs(fd, &st))
		return -errno;
	*id = XXH3_64bits_withSeed(&st.f_fsid, sizeof(st.f_fsid), st.f_type);
	return 0;
}

static void format_handle(int fd, char *text)
{
	union handle handle = { .head.handle_bytes = MAX_HANDLE_SZ };
	int mount_id;

	if (name_to_handle_at(fd, "", &handle.head, &mount_id, AT_EMPTY_PATH)) {
		stpcpy(text, NO_HANDLE);
		return;
	}
	text += sprintf(text, "%x:", handle.head.handle_type);
	for (unsigned int i = 0; i < handle.head.handle_bytes; i++)
		text += sprintf(text, "%02x", handle.bytes[i]);
}

static bool parse_handle(const char *text, union handle *handle)
{
	struct file_handle *head = &handle->head;
	char *end;

	head->handle_bytes = 0;
	head->handle_type = (int)strtoul(text, &end, 16);
	if (*end != ':')
		return false;
	for (text = end + 1; text[0] && text[1] && head->handle_bytes < MAX_HANDLE_SZ; text += 2)
		handle->bytes[head->handle_bytes++] =
			strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return !*text;
}

int hold_locate_local(struct hold *hold, int fd)
{
	char link[32];
	ssize_t length;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	length = readlink(link, hold->path, sizeof(hold->path) - 1);
	if (length < 0)
		return -errno;
	hold->path[length] = 0;
	name_this_host(hold->host, sizeof(hold->host));
	format_handle(fd, hold->inode);
	return identify_filesystem(fd, &hold->filesystem);
}

int hold_locate_remote(struct hold *hold, struct store_obj *root, const char *path,
		       uint64_t filesystem)
{
	struct attr attr;
	int err = store_stat(root, &attr);

	if (err)
		return err;
	if (!memccpy(hold->path, path, 0, sizeof(hold->path)))
		return -ENAMETOOLONG;
	stpcpy(hold->host, HOLD_CEPH);
	snprintf(hold->inode, sizeof(hold->inode), "%ju", (uintmax_t)attr.ino);
	hold->filesystem = filesystem;
	return 0;
}

uint64_t hold_remote_filesystem(const char *conf, const char *fs, const char *args)
{
	uint64_t hash = XXH3_64bits(conf, strlen(conf));

	hash = XXH3_64bits_withSeed(fs, strlen(fs), hash);
	return XXH3_64bits_withSeed(args, strlen(args), hash);
}

bool hold_is_remote(const struct hold *hold)
{
	return !strcmp(hold->host, HOLD_CEPH);
}

/* The directory at the absolute @path, or else the nearest above it. */
static int open_nearest(const char *path, bool *is_above)
{
	char rest[PATH_MAX];

	snprintf(rest, sizeof(rest), "%s", path);
	for (*is_above = false;; *is_above = true) {
		int fd = open(*rest ? rest : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		char *slash = strrchr(rest, '/');

		if (fd >= 0)
			return fd;
		if (!slash || (errno != ENOENT && errno != ENOTDIR))
			return -errno;
		*slash = 0;
	}
}

int hold_open_local(const struct hold *hold)
{
	char host[sizeof(hold->host)];
	autoclose int near = -1;
	uint64_t filesystem = 0;
	union handle handle;
	bool is_above;
	int fd;

	name_this_host(host, sizeof(host));
	if (strcmp(host, hold->host) != 0 || *hold->path != '/')
		return -EXDEV;
	near = open_nearest(hold->path, &is_above);
	if (near < 0)
		return near;
	if (identify_filesystem(near, &filesystem) || filesystem != hold->filesystem)
		return -EXDEV;
	/* Following a handle takes privilege. A copy that was put at the path counts too. */
	if (parse_handle(hold->inode, &handle)) {
		fd = open_by_handle_at(near, &handle.head, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd >= 0)
			return fd;
		if (errno != ESTALE && errno != EPERM)
			return -EIO;
	}
	return is_above ? -ENOENT : take_fd(&near);
}

static int open_holds(struct store_obj *root, struct store_obj **out)
{
	const struct attr attr = { .mode = S_IFDIR | S_IRWXU, .uid = geteuid(), .gid = getegid() };
	int err = store_walk(root, IMAGE_STORE_HOLDS, out);

	if (err != -ENOENT)
		return err;
	err = store_create(root, IMAGE_STORE_HOLDS, &attr, NULL, NULL);
	if (err && err != -EEXIST)
		return err;
	return store_sync_dir(root) ?: store_walk(root, IMAGE_STORE_HOLDS, out);
}

int hold_add(struct store_obj *root, const struct hold *hold)
{
	const struct attr link = { .mode = S_IFLNK | 0777, .uid = geteuid(), .gid = getegid() };
	autoput struct store_obj *dir = NULL, *known = NULL;
	char target[PATH_MAX], name[NAME_MAX + 1];
	int err, length;

	length = snprintf(target, sizeof(target), "%s %016jx %s %s", hold->host,
			  (uintmax_t)hold->filesystem, hold->inode, hold->path);
	if (length >= PATH_MAX)
		return -ENAMETOOLONG;
	snprintf(name, sizeof(name), "%s.%016jx", hold->image.hex,
		 (uintmax_t)XXH3_64bits(target, length));
	err = open_holds(root, &dir);
	if (err)
		return err;
	err = store_walk(dir, name, &known);
	if (err != -ENOENT)
		return err;
	err = store_create(dir, name, &link, target, NULL);
	return err && err != -EEXIST ? err : store_sync_dir(dir);
}

static void parse_target(char *rest, struct hold *hold)
{
	const char *host = strsep(&rest, " ");
	const char *filesystem = strsep(&rest, " ");
	const char *inode = strsep(&rest, " ");

	if (!rest)
		return;
	snprintf(hold->host, sizeof(hold->host), "%s", host);
	hold->filesystem = strtoumax(filesystem, NULL, 16);
	snprintf(hold->inode, sizeof(hold->inode), "%s", inode);
	snprintf(hold->path, sizeof(hold->path), "%s", rest);
}

struct visitor {
	int (*visit)(void *context, const struct hold *hold);
	void *context;
};

static int read_hold(void *context, const char *name, struct store_obj *obj,
		     const struct attr *attr)
{
	char target[PATH_MAX] = "", id[DIGEST_LENGTH + 1];
	const struct visitor *visitor = context;
	struct hold hold = { 0 };
	ssize_t length;

	snprintf(id, sizeof(id), "%.*s", DIGEST_LENGTH, name);
	if (!S_ISLNK(attr->mode) || !digest_from_hex(id, &hold.image))
		return 0;
	length = store_readlink(obj, target, sizeof(target) - 1);
	if (length < 0)
		return length == -ENOENT ? 0 : (int)length;
	parse_target(target, &hold);
	snprintf(hold.name, sizeof(hold.name), "%s", name);
	return visitor->visit(visitor->context, &hold);
}

int hold_visit(const struct image_store *image_store,
	       int (*visit)(void *context, const struct hold *hold), void *context)
{
	return image_store_visit(image_store, IMAGE_STORE_HOLDS, read_hold,
				 &(struct visitor){ visit, context });
}

int hold_remove(const struct image_store *image_store, const char *name)
{
	autoput struct store_obj *dir = NULL;
	int err = store_walk(image_store->root, IMAGE_STORE_HOLDS, &dir) ?:
			  store_remove(dir, name, false);

	return err == -ENOENT ? 0 : err;
}
