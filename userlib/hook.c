// SPDX-License-Identifier: Apache-2.0
#include "hook.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/fuse.h>

#include "fusebpf.h"

/* The system's <linux/fuse.h> may predate passthrough, and lacks what the series adds. */
struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};

#define IOC_BACKING_OPEN _IOW(FUSE_DEV_IOC_MAGIC, 1, struct backing_map)
#define IOC_BACKING_CLOSE _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t)
#define IOC_BACKING_TABLE_NEW _IO(FUSE_DEV_IOC_MAGIC, 64)
#define IOC_BACKING_TABLE_JOIN _IOW(FUSE_DEV_IOC_MAGIC, 65, uint32_t)
#define IOC_BACKING_TABLE_NEXT _IOW(FUSE_DEV_IOC_MAGIC, 66, uint32_t)

/* Returns the descriptor. */
static int make_table(const char *device)
{
	int dev_fd = open(device, O_RDWR | O_CLOEXEC);
	int table_fd = dev_fd < 0 ? -1 : ioctl(dev_fd, IOC_BACKING_TABLE_NEW);
	int err = errno;

	if (dev_fd >= 0)
		close(dev_fd);
	if (table_fd >= 0)
		return table_fd;
	if (err == ENOTTY || err == ENOENT || err == ENODEV)
		return -EOPNOTSUPP;
	return err == EACCES ? -EPERM : -err;
}

/* Asking for its type of filesystem makes the kernel load the module, whose device then appears. */
static int make_module_table(void)
{
	int context = fsopen(FUSEBPF_MODULE, FSOPEN_CLOEXEC);
	int ret = make_table("/dev/" FUSEBPF_MODULE);

	if (context >= 0)
		close(context);
	return ret;
}

static void hook_init(struct hook *hook, int table_fd)
{
	*hook = (struct hook){ table_fd, .module_btf_fd = -1, .object_btf_fd = -1,
			       .program_fd = -1 };
}

/* The kernel's own FUSE comes first, since libbpf too looks for the hook in that order. */
int hook_open(struct hook *hook)
{
	int fd = make_table("/dev/fuse");

	if (fd == -EOPNOTSUPP)
		fd = make_module_table();
	hook_init(hook, fd);
	return fd < 0 ? fd : 0;
}

int hook_inherit(struct hook *hook, int table_fd)
{
	hook_init(hook, fcntl(table_fd, F_DUPFD_CLOEXEC, 0));
	hook->is_inherited = true;
	return hook->table_fd < 0 ? -errno : 0;
}

void hook_close(struct hook *hook)
{
	const int fds[] = { hook->program_fd, hook->object_btf_fd, hook->module_btf_fd,
			    hook->table_fd };

	for (size_t i = 0; i < sizeof(fds) / sizeof(*fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
}

/* Sets module_btf_fd if the BTF object @id is a module's. */
static int find_module(struct hook *hook, uint32_t id)
{
	char name[64] = {};
	struct bpf_btf_info info = { .name = (uintptr_t)name, .name_len = sizeof(name) };
	uint32_t info_size = sizeof(info);
	int fd = bpf_btf_get_fd_by_id(id), err;

	if (fd < 0)
		return fd;
	err = bpf_btf_get_info_by_fd(fd, &info, &info_size);
	if (err || !strcmp(name, "vmlinux"))
		close(fd);
	else
		hook->module_btf_fd = fd;
	hook->is_in_module = !strcmp(name, FUSEBPF_MODULE);
	return err;
}

int hook_find_ops_type(const struct bpf_program *find_offsets, const struct bpf_map *template,
		       struct ops_type *ops)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &ops->offsets,
		    .ctx_size_in = sizeof(ops->offsets));
	struct bpf_map_info info = {};
	uint32_t info_size = sizeof(info);
	int err = bpf_map_get_info_by_fd(bpf_map__fd(template), &info, &info_size);

	if (err)
		return err;
	ops->btf_id = info.btf_vmlinux_id;
	ops->value_type = info.btf_vmlinux_value_type_id;
	ops->value_size = info.value_size;
	return bpf_prog_test_run_opts(bpf_program__fd(find_offsets), &run);
}

int hook_set_program(struct hook *hook, int program_fd, const struct ops_type *ops)
{
	struct bpf_prog_info info = {};
	uint32_t info_size = sizeof(info);
	int err = bpf_prog_get_info_by_fd(program_fd, &info, &info_size);

	if (err)
		return err;
	hook->ops = *ops;
	hook->program_id = info.id;
	hook->program_fd = fcntl(program_fd, F_DUPFD_CLOEXEC, 0);
	if (hook->program_fd < 0)
		return -errno;
	hook->object_btf_fd = bpf_btf_get_fd_by_id(info.btf_id);
	if (hook->object_btf_fd < 0)
		return hook->object_btf_fd;
	return find_module(hook, ops->btf_id);
}

static int create_ops_map(const struct hook *hook)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_LINK,
		    .btf_fd = hook->object_btf_fd,
		    .btf_vmlinux_value_type_id = hook->ops.value_type);

	if (hook->module_btf_fd >= 0) {
		options.map_flags |= BPF_F_VTYPE_BTF_OBJ_FD;
		options.value_type_btf_obj_fd = hook->module_btf_fd;
	}
	return bpf_map_create(BPF_MAP_TYPE_STRUCT_OPS, "fusebpf_ops", sizeof(uint32_t),
			      hook->ops.value_size, 1, &options);
}

static int fill_ops_map(const struct hook *hook, int map_fd, int dev_fd, uint64_t cookie)
{
	char *value = calloc(1, hook->ops.value_size);
	long program_fd = hook->program_fd;
	uint32_t key = 0;
	int err;

	if (!value)
		return -ENOMEM;
	memcpy(value + hook->ops.offsets.request, &program_fd, sizeof(program_fd));
	memcpy(value + hook->ops.offsets.dev_fd, &dev_fd, sizeof(dev_fd));
	memcpy(value + hook->ops.offsets.cookie, &cookie, sizeof(cookie));
	err = bpf_map_update_elem(map_fd, &key, value, 0);
	free(value);
	return err;
}

/* libbpf would load the program anew for each map, and run the verifier at every mount. */
static int link_program(const struct hook *hook, int dev_fd, uint64_t cookie)
{
	int map_fd = create_ops_map(hook), ret;

	if (map_fd < 0)
		return map_fd;
	ret = fill_ops_map(hook, map_fd, dev_fd, cookie);
	if (!ret)
		ret = bpf_link_create(map_fd, 0, BPF_STRUCT_OPS, NULL);
	close(map_fd);
	return ret;
}

/* Joining comes last, since it cannot be undone. */
int hook_attach(const struct hook *hook, int dev_fd, uint64_t cookie)
{
	uint32_t table_fd = hook->table_fd;
	int link_fd = link_program(hook, dev_fd, cookie), err;

	if (link_fd < 0 || !ioctl(dev_fd, IOC_BACKING_TABLE_JOIN, &table_fd))
		return link_fd;
	err = -errno;
	if (err == -EBUSY && hook->is_inherited)
		return link_fd;
	hook_detach(link_fd);
	return err;
}

/* The kernel gives the value back as it was written, but with the program's id. */
static int read_ops_map(const struct hook *hook, int map_fd, uint64_t *cookie)
{
	struct bpf_map_info info = {};
	uint32_t size = sizeof(info), key = 0;
	unsigned long program_id;
	char *value;
	int err = bpf_map_get_info_by_fd(map_fd, &info, &size);

	if (err)
		return err;
	if (info.value_size != hook->ops.value_size)
		return -ESTALE;
	value = calloc(1, info.value_size);
	if (!value)
		return -ENOMEM;
	err = bpf_map_lookup_elem(map_fd, &key, value);
	memcpy(&program_id, value + hook->ops.offsets.request, sizeof(program_id));
	memcpy(cookie, value + hook->ops.offsets.cookie, sizeof(*cookie));
	free(value);
	if (err)
		return err;
	return program_id == hook->program_id ? 0 : -ESTALE;
}

int hook_get_cookie(const struct hook *hook, int link_fd, uint64_t *cookie)
{
	struct bpf_link_info info = {};
	uint32_t size = sizeof(info);
	int err = bpf_link_get_info_by_fd(link_fd, &info, &size), map_fd;

	if (err)
		return err;
	if (info.type != BPF_LINK_TYPE_STRUCT_OPS || !info.struct_ops.map_id)
		return -ESTALE;
	map_fd = bpf_map_get_fd_by_id(info.struct_ops.map_id);
	if (map_fd < 0)
		return map_fd;
	err = read_ops_map(hook, map_fd, cookie);
	close(map_fd);
	return err;
}

void hook_detach(int link_fd)
{
	struct bpf_link_info info = {};
	uint32_t size = sizeof(info);

	/*
	 * An explicit detach waits for running programs under a lock that every struct_ops of the
	 * host needs. So it is kept for when a forked child, or bpftool, has the link open too.
	 */
	if (!bpf_link_get_info_by_fd(link_fd, &info, &size)) {
		close(link_fd);
		link_fd = bpf_link_get_fd_by_id(info.id);
	}
	if (link_fd >= 0) {
		bpf_link_detach(link_fd);
		close(link_fd);
	}
}

int hook_open_backing(const struct hook *hook, int fd)
{
	struct backing_map map = { .fd = fd };
	int id = ioctl(hook->table_fd, IOC_BACKING_OPEN, &map);

	return id < 0 ? -errno : id;
}

void hook_close_backing(const struct hook *hook, uint32_t id)
{
	ioctl(hook->table_fd, IOC_BACKING_CLOSE, &id);
}

/* The file keeps its filesystem, which is mounted nowhere. */
int fusebpf_open_memory(void)
{
	int context = fsopen("tmpfs", FSOPEN_CLOEXEC), root = -1, fd = -1, err;

	if (context < 0)
		return -errno;
	if (!fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		root = fsmount(context, FSMOUNT_CLOEXEC, 0);
	if (root >= 0)
		fd = openat(root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	err = errno;
	if (root >= 0)
		close(root);
	close(context);
	return fd < 0 ? -err : fd;
}

/* The kernel shows where it is in its cycle of ids only by giving one. */
int hook_mark_backings(const struct hook *hook)
{
	int fd = fusebpf_open_memory(), id;

	if (fd < 0)
		return fd;
	id = hook_open_backing(hook, fd);
	close(fd);
	if (id > 0)
		hook_close_backing(hook, id);
	return id;
}

int hook_next_backing(const struct hook *hook, uint32_t id)
{
	int next = ioctl(hook->table_fd, IOC_BACKING_TABLE_NEXT, &id);

	return next < 0 ? 0 : next;
}
