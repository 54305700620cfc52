// SPDX-License-Identifier: Apache-2.0
/* Only the windows say which blocks of a mirror are good. The daemon itself never reads it. */
#include "union/blocks/mirror.h"

#include <sys/param.h>

#include "layer/blocks.h"
#include "union/blocks/windows.h"

#define BLOCK FUSEBPF_WINDOW_BLOCK_SIZE
/* A longer run is worth its round trip. */
#define MAX_RUN (64UL << 10)
/* The kernel cannot reclaim this memory without swap. */
#define MOUNT_ROOM (4UL << 20)
#define TENANT_ROOM (16UL << 20)
/* Charged for each mirror, which bounds their descriptors too. */
#define OVERHEAD (64UL << 10)

struct mirror {
	int fd;
	uint64_t charge;
};

static _Atomic uint64_t tenant_charge;

static void set_charge(struct node *node, uint64_t charge)
{
	uint64_t growth = charge - node->windows.mirror->charge;

	node->windows.mirror->charge = charge;
	node->fs->mirror_charge += growth;
	tenant_charge += growth;
}

static bool has_room(const struct unionfs *fs)
{
	return fs->mirror_charge + OVERHEAD + MAX_RUN <= MOUNT_ROOM &&
	       tenant_charge + OVERHEAD + MAX_RUN <= TENANT_ROOM;
}

void mirror_free(struct node *node)
{
	if (!node->windows.mirror)
		return;
	windows_withdraw(node, 0, UINT64_MAX);
	fusebpf_drop_data(node->fs->kernel.fb, windows_copy_id(node));
	/* A program may still hold a window, and the next mirror has holes where that lists blocks. */
	node->windows.object = 0;
	set_charge(node, 0);
	close(node->windows.mirror->fd);
	free(take(&node->windows.mirror));
}

void mirror_invalidate(struct node *node, uint64_t offset, uint64_t end)
{
	guard(&node->map_lock);
	node->windows.changes++;
	if (node->windows.mirror)
		windows_withdraw(node, offset, MIN(end, node->borrowed_size));
}

static struct mirror *mirror_new(void)
{
	autoclose int fd = fusebpf_open_memory();
	struct mirror *mirror = fd < 0 ? NULL : malloc(sizeof(*mirror));

	if (mirror)
		*mirror = (struct mirror){ .fd = take_fd(&fd) };
	return mirror;
}

/* Under map_lock, which writing to memory does not hold for long. The range is of whole blocks. */
static void add(struct node *node, const char *bytes, uint64_t offset, uint64_t end)
{
	struct mirror *mirror = node->windows.mirror ?: mirror_new();
	struct fusebpf_data_id id = windows_copy_id(node);
	struct stat st;
	ssize_t done;

	if (!mirror)
		return;
	node->windows.mirror = mirror;
	done = pwrite(mirror->fd, bytes, end - offset, (off_t)offset);
	if (!fstat(mirror->fd, &st))
		set_charge(node, OVERHEAD + st.st_blocks * S_BLKSIZE);
	if (done == (ssize_t)(end - offset) &&
	    !fusebpf_publish_file(node->fs->kernel.fb, id, mirror->fd, 0, UINT64_MAX))
		windows_redirect(node, offset, end);
}

/* False if a change may be in progress. Readers do not wait for those. */
static bool count_changes(struct node *node, uint64_t *changes)
{
	if (pthread_mutex_trylock(&node->copy_lock))
		return false;
	*changes = node->windows.changes;
	pthread_mutex_unlock(&node->copy_lock);
	return true;
}

/* The blocks of a file that is being written would only be withdrawn again. */
static bool is_worth_mirroring(const struct node *node, size_t size)
{
	const struct unionfs *fs = node->fs;

	return fs->kernel.fast_path && !fs->bpf_reads_copies && !node->cell->writers &&
	       size >= BLOCK && size <= MAX_RUN && has_room(fs);
}

/* Under map_lock. A failed sync may have given the blocks back. */
static bool is_held(const struct node *node, uint64_t offset, uint64_t end)
{
	bool own;

	return node->blocks && blocks_run(node->blocks, offset, end, &own) == end && own;
}

ssize_t mirror_read_through(const struct file_ref *ref, void *buffer, size_t size, uint64_t offset)
{
	struct node *node = ref->node;
	uint64_t changes, first = roundup(offset, BLOCK), end;
	bool mirrors = is_worth_mirroring(node, size) && count_changes(node, &changes);
	ssize_t done = store_read(ref->file, buffer, size, offset);

	if (!mirrors || done <= 0)
		return done;
	guard(&node->map_lock);
	/* Cutting the file is not counted, but alters no byte below the limit that it leaves. */
	end = MIN(offset + done, MIN(node->borrowed_size, node->windows.end)) / BLOCK * BLOCK;
	if (first < end && changes == node->windows.changes && is_held(node, first, end))
		add(node, (const char *)buffer + (first - offset), first, end);
	return done;
}
