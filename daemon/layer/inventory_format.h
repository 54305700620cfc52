/* SPDX-License-Identifier: Apache-2.0 */
/* What an inventory's writer and its reader share. All numbers are little-endian. */
#ifndef LAYER_INVENTORY_FORMAT_H
#define LAYER_INVENTORY_FORMAT_H

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "layer/marker.h"
#include "store/store.h"

#define INVENTORY_VERSION 1
#define INVENTORY_MAGIC "tfsindex"
/* On the layer's root: "VERSION ID". Only root may set it. */
#define INVENTORY_MARKER TRUSTED_PREFIX "tenantfs.inventory"
/* The largest file whose bytes an inventory holds. */
#define INVENTORY_SMALL_FILE (128 << 10)
#define INVENTORY_MAX_XATTRS (1 << 20)

struct inventory_time {
	uint64_t seconds;
	uint32_t nanoseconds;
} __attribute__((packed));

/* One name. The name, a link's target and the xattrs follow it. */
struct inventory_record {
	uint64_t ino, size, blocks, rdev, version;
	uint32_t mode, nlink, uid, gid;
	struct inventory_time atime, mtime, ctime, btime;
	/* A directory's listing in the index, or a small file's bytes in the data. */
	uint64_t body, body_size;
	union {
		char start[8]; /* of a larger file: its first bytes */
		struct {
			uint32_t offset, size;
		} data; /* of a directory: where the bytes of its small files are */
	};
	uint32_t count; /* of a directory's names */
	uint32_t xattrs_size;
	uint16_t name_size, target_size;
} __attribute__((packed));

/* A listing starts with one for each name, in the order of the hashes. The records follow. */
struct inventory_slot {
	uint64_t hash;
	uint64_t record; /* from the start of the listing */
} __attribute__((packed));

/* The last bytes of the index. */
struct inventory_trailer {
	uint64_t root; /* its record, which ends where the trailer starts */
	struct inventory_time sealed; /* the latest ctime in the layer */
	uint32_t version;
	char magic[8];
} __attribute__((packed));

static_assert(sizeof(struct inventory_record) == 140 && sizeof(struct inventory_slot) == 16 &&
		      sizeof(struct inventory_trailer) == 32,
	      "these are stored");

static inline uint64_t inventory_hash(const char *name, size_t length)
{
	return XXH3_64bits(name, length);
}

/* The checksums of the index are seeded with the id, and those of the data with this. */
static inline uint64_t inventory_data_seed(uint64_t id)
{
	return ~id;
}

#endif
