// SPDX-License-Identifier: Apache-2.0
/*
 * The MDS lists names by a hash of 24 bits, and can start at any hash. libcephfs numbers the names
 * of one hash by their order, which shifts when one is removed. So an offset here is that hash
 * followed by a second one, and a batch has all the names of a hash or none.
 */
#include <dirent.h>
#include <string.h>
#include <xxhash.h>

#include "store/ceph/client.h"

/* libcephfs's offsets, as in its dir_result_t. */
#define POSITION_SHIFT 28
#define POSITION_IS_HASH (0xffULL << (POSITION_SHIFT + 24))
#define POSITION_FIRST 2
#define HASH_MASK 0xffffffU

#define OFFSET_BASE (1ULL << 56)
#define OFFSET_SHIFT 32

/* About as many as the MDS sends at once. There is room to see that the last hash has ended. */
#define BATCH 1024
#define ROOM (BATCH + 8)

static uint32_t hash_of_offset(uint64_t offset)
{
	return (offset >> OFFSET_SHIFT) & HASH_MASK;
}

static uint64_t offset_of(const struct dirent *entry)
{
	uint64_t hash = ((uint64_t)entry->d_off >> POSITION_SHIFT) & HASH_MASK;

	return OFFSET_BASE | hash << OFFSET_SHIFT | XXH32(entry->d_name, strlen(entry->d_name), 0);
}

static int64_t position_of(uint64_t offset)
{
	uint64_t hash = hash_of_offset(offset);

	if (!hash)
		return POSITION_FIRST;
	return (int64_t)(POSITION_IS_HASH | hash << POSITION_SHIFT | POSITION_FIRST);
}

static bool ends_batch(const struct store_names *names, uint64_t next)
{
	return names->count >= BATCH &&
	       hash_of_offset(next) != hash_of_offset(names->items[names->count - 1].next);
}

/* Many entries at a call, since libcephfs 16 asks the MDS about each subdirectory otherwise. */
static int read_stream(struct store_obj *dir, struct ceph_dir_result *stream, uint64_t offset,
		       struct store_names *names)
{
	autofree struct dirent *entries = malloc(ROOM * sizeof(*entries));
	struct ceph_statx stx;
	int err = entries ? cephfs_peek(dir, &stx) : -ENOMEM;

	while (!err && !names->is_last) {
		int size;

		cephfs_charge();
		size = ASK_MDS(dir, ceph_getdents(cephfs_obj(dir)->client->mount, stream,
						  (char *)entries, ROOM * sizeof(*entries)));
		if (size < 0)
			return size;
		names->is_last = !size;
		for (size_t i = 0; !err && i < size / sizeof(*entries); i++) {
			const struct attr attr = { .dev = stx.stx_dev,
						   .ino = entries[i].d_ino,
						   .mode = DTTOIF(entries[i].d_type) };
			uint64_t next = offset_of(&entries[i]);

			if (ends_batch(names, next))
				return 0;
			if (next > offset)
				err = store_names_add(names, entries[i].d_name, next, &attr);
		}
	}
	return err;
}

int cephfs_read_names(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	struct ceph_mount_info *mount = cephfs_obj(dir)->client->mount;
	struct ceph_dir_result *stream;
	int err = ASK_MDS(dir, ceph_ll_opendir(ON(dir), &stream, AS_ROOT(dir)));

	if (err)
		return err;
	ceph_seekdir(mount, stream, position_of(offset));
	err = read_stream(dir, stream, offset, names);
	ceph_ll_releasedir(mount, stream);
	store_names_sort(names);
	return err;
}
