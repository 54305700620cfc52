// SPDX-License-Identifier: Apache-2.0
/*
 * Parsing the kernel's BTF and verifying the program take longer than all else in a failover. The
 * manifest has all that came of those steps, so that a successor needs neither.
 */
#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fastpath.skel.h>

#include "hash.h"
#include "hook.h"
#include "loader.h"

/* Raise it with any change to struct manifest. */
#define MANIFEST_VERSION 1
#define MAP_COUNT (sizeof(((struct fastpath *)NULL)->maps) / sizeof(struct bpf_map *))

/* The one value of an array map. */
struct manifest {
	uint64_t digest;
	struct ops_type ops;
	uint32_t map_ids[MAP_COUNT]; /* in the object's order, with 0 for those that are not kept */
};

/* Of all that decides what is loaded: the code, its constants, and each map's size or lender. */
static uint64_t digest_of(struct fastpath *object)
{
	size_t size;
	const void *bytes = fastpath__elf_bytes(&size);
	uint64_t digest = XXH64(bytes, size, MANIFEST_VERSION);
	struct bpf_map *map;

	bpf_object__for_each_map(map, object->obj) {
		const uint32_t shape[] = { bpf_map__max_entries(map),
					   loader_map_id(bpf_map__fd(map)) };

		digest = XXH64(shape, sizeof(shape), digest);
	}
	return XXH64(object->rodata, sizeof(*object->rodata), digest);
}

/* The program holds only the maps that it uses, unless others are bound to it. */
static int list_maps(struct fastpath *object, int program_fd, uint32_t *ids)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object->obj) {
		if (!bpf_map__is_internal(map) && map != object->maps.template_ops) {
			int err = bpf_prog_bind_map(program_fd, bpf_map__fd(map), NULL);

			if (err)
				return err;
			*ids = loader_map_id(bpf_map__fd(map));
			if (!*ids)
				return -errno;
		}
		ids++;
	}
	return 0;
}

/* Returns the descriptor. */
static int manifest_write(const struct manifest *manifest)
{
	const uint32_t zero = 0;
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "manifest", sizeof(zero), sizeof(*manifest), 1,
				NULL);
	int err = fd < 0 ? 0 : bpf_map_update_elem(fd, &zero, manifest, 0);

	if (err)
		close(fd);
	return err ?: fd;
}

static bool manifest_read(int fd, struct manifest *manifest)
{
	struct bpf_map_info info = {};
	uint32_t size = sizeof(info);
	const uint32_t zero = 0;

	return !bpf_map_get_info_by_fd(fd, &info, &size) && info.type == BPF_MAP_TYPE_ARRAY &&
	       info.value_size == sizeof(*manifest) && !bpf_map_lookup_elem(fd, &zero, manifest);
}

int program_load(struct fastpath *object, struct hook *hook)
{
	struct manifest manifest = { .digest = digest_of(object) };
	int err = fastpath__load(object), program_fd;

	if (err)
		return err;
	program_fd = bpf_program__fd(object->progs.fusebpf_request);
	err = hook_find_ops_type(object->progs.fusebpf_offsets, object->maps.template_ops,
				 &manifest.ops);
	err = err ?: hook_set_program(hook, program_fd, &manifest.ops);
	err = err ?: list_maps(object, program_fd, manifest.map_ids);
	return err ?: manifest_write(&manifest);
}

/* All are opened before any is used, so that the object can still be loaded if one is refused. */
static int reuse_maps(struct fastpath *object, const uint32_t ids[MAP_COUNT])
{
	struct bpf_map *map = NULL;
	int fds[MAP_COUNT], err = 0;

	for (size_t i = 0; i < MAP_COUNT; i++) {
		fds[i] = ids[i] ? bpf_map_get_fd_by_id(ids[i]) : -1;
		if (ids[i] && fds[i] < 0)
			err = -ESTALE;
	}
	for (size_t i = 0; i < MAP_COUNT; i++) {
		map = bpf_object__next_map(object->obj, map);
		if (fds[i] < 0)
			continue;
		err = err ?: bpf_map__reuse_fd(map, fds[i]);
		close(fds[i]);
	}
	return err;
}

int program_take_over(struct fastpath *object, struct hook *hook, int program_fd, int manifest_fd)
{
	struct manifest manifest;
	int err, copy;

	if (!manifest_read(manifest_fd, &manifest) || manifest.digest != digest_of(object))
		return -ESTALE;
	err = reuse_maps(object, manifest.map_ids);
	err = err ?: hook_set_program(hook, program_fd, &manifest.ops);
	if (err)
		return err;
	copy = fcntl(manifest_fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 ? -errno : copy;
}
