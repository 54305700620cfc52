// SPDX-License-Identifier: Apache-2.0
#include "host/task_mounts.h"

#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "host/mounts.h"
#include "host/task.h"

/* These two calls, and all that goes with them, are newer than some systems' headers. */
#define CALL_STATMOUNT (SYS_mount_setattr + 15)
#define CALL_LISTMOUNT (SYS_mount_setattr + 16)
#define LIST_ALL UINT64_MAX
#define WANT_SUPERBLOCK 0x1
#define WANT_MOUNT 0x2
#define WANT_SUBTYPE 0x100 /* Linux 6.13 */
#define WANT_MAPS 0x6000 /* Linux 6.15 */

struct mount_request {
	uint32_t size, unused;
	uint64_t mount, parameter, namespace;
};

/* The kernel's struct statmount. Strings are given as offsets in @strings. */
struct mount_status {
	uint64_t unused1;
	uint64_t mask;
	uint64_t unused2;
	uint64_t magic;
	uint64_t unused3[4];
	uint64_t attributes;
	uint64_t unused4[6];
	uint32_t subtype;
	uint32_t unused5[7];
	struct {
		uint32_t count, ranges;
	} maps[ID_KINDS];
	uint64_t unused6[43];
	/* A range is three numbers, each with the byte that ends it. */
	char strings[ID_KINDS * IDMAP_MAX_RANGES * 3 * sizeof("4294967295") + 256];
};

static_assert(offsetof(struct mount_status, strings) == 512, "the size of struct statmount");

/* Up to @room of the mounts that follow the mount @after, or a negative number. */
static long list_mounts(uint64_t namespace, uint64_t after, uint64_t *mounts, size_t room)
{
	const struct mount_request request = { .size = sizeof(request),
					       .mount = LIST_ALL,
					       .parameter = after,
					       .namespace = namespace };

	return syscall(CALL_LISTMOUNT, &request, mounts, room, 0);
}

static bool read_status(uint64_t namespace, uint64_t mount, struct mount_status *status)
{
	const struct mount_request request = {
		.size = sizeof(request),
		.mount = mount,
		.parameter = WANT_SUPERBLOCK | WANT_MOUNT | WANT_SUBTYPE | WANT_MAPS,
		.namespace = namespace,
	};

	return !syscall(CALL_STATMOUNT, &request, status, sizeof(*status), 0);
}

static bool may_be_tenantfs(const struct mount_status *status)
{
	if (status->magic != FUSE_SUPER_MAGIC)
		return false;
	return !(status->mask & WANT_SUBTYPE) ||
	       !strcmp(status->strings + status->subtype, &MOUNTS_TYPE[strlen("fuse.")]);
}

static uint32_t map_id(pid_t task, const struct mount_status *status, enum id_kind kind,
		       uint32_t id)
{
	const char *range = status->strings + status->maps[kind].ranges;

	if (!(status->attributes & MOUNT_ATTR_IDMAP))
		return id;
	/* The kernel does not tell the map. Runtimes use that of the container's user namespace. */
	if (!(status->mask & WANT_MAPS))
		return task_id_outside(task, kind, id);
	for (uint32_t i = 0; i < status->maps[kind].count; i++, range += strlen(range) + 1) {
		char *rest;
		uint64_t inside = strtoull(range, &rest, 10);
		uint64_t outside = strtoull(rest, &rest, 10);

		if (id >= inside && id - inside < strtoull(rest, NULL, 10))
			return outside + (id - inside);
	}
	return IDMAP_NONE;
}

static void add_once(struct owners **all, size_t *count, struct owners owners)
{
	struct owners *slot;

	for (size_t i = 0; i < *count; i++)
		if ((*all)[i].uid == owners.uid && (*all)[i].gid == owners.gid)
			return;
	slot = array_push(all, count);
	if (slot)
		*slot = owners;
}

size_t task_mounts_map_owners(pid_t task, struct owners unmapped, struct owners **mapped)
{
	autofree struct mount_status *status = malloc(sizeof(*status));
	uint64_t namespace = task_mount_namespace(task), last = 0, mounts[128] = { 0 };
	size_t count = 0;
	long listed;

	*mapped = NULL;
	if (!status || !namespace)
		return 0;
	while ((listed = list_mounts(namespace, last, mounts, ARRAY_SIZE(mounts))) > 0) {
		for (long i = 0; i < listed; i++) {
			struct owners owners;

			if (!read_status(namespace, mounts[i], status) || !may_be_tenantfs(status))
				continue;
			owners.uid = map_id(task, status, ID_USER, unmapped.uid);
			owners.gid = map_id(task, status, ID_GROUP, unmapped.gid);
			add_once(mapped, &count, owners);
		}
		last = mounts[listed - 1];
	}
	return count;
}
