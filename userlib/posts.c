// SPDX-License-Identifier: Apache-2.0
/*
 * Reading an outbox's ring, and granting room for more. libbpf's reader would not do: it drops a
 * record whatever became of it, and cannot stop at a position.
 */
#include <errno.h>
#include <linux/bpf.h>
#include <sys/param.h>

#include "outbox.h"
#include "sized.h"

#define NS_PER_SECOND 1000000000
#define RECORD_ALIGN 8
/* Enough for the posts between the creation of one small file and that of the next. */
#define LOOKAHEAD 8
#define SET(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

uint64_t fusebpf_outbox_end(const struct fusebpf_outbox *box)
{
	return __atomic_load_n(box->producer, __ATOMIC_ACQUIRE);
}

bool fusebpf_outbox_has(const struct fusebpf_outbox *box, uint64_t end)
{
	return (long)(end - __atomic_load_n(box->consumer, __ATOMIC_ACQUIRE)) > 0;
}

static const uint32_t *header_at(const struct fusebpf_outbox *box, unsigned long position)
{
	return (const uint32_t *)(box->bytes + (position & (box->size - 1)));
}

static const struct post *post_at(const struct fusebpf_outbox *box, unsigned long position)
{
	return (const struct post *)((const char *)header_at(box, position) + BPF_RINGBUF_HDR_SZ);
}

static unsigned long position_after(const struct fusebpf_outbox *box, unsigned long position)
{
	uint32_t length = *header_at(box, position) & ~BPF_RINGBUF_DISCARD_BIT;

	return position + roundup(BPF_RINGBUF_HDR_SZ + length, RECORD_ALIGN);
}

static void skip_record(struct fusebpf_outbox *box)
{
	/* A full barrier, or the program might see the old position and wake nobody. */
	__atomic_store_n(box->consumer, position_after(box, *box->consumer), __ATOMIC_SEQ_CST);
}

static bool moves_mtime(const struct post *post)
{
	return post->opcode != FUSE_SETATTR && post->opcode != FUSE_RELEASE &&
	       post->opcode != FUSE_FORGET;
}

static bool is_stamped_later(const struct fusebpf_outbox *box, uint64_t end, uint64_t node)
{
	unsigned long position = *box->consumer;

	for (int i = 0; node && i < LOOKAHEAD; i++) {
		position = position_after(box, position);
		if ((long)(end - position) <= 0 ||
		    (__atomic_load_n(header_at(box, position), __ATOMIC_ACQUIRE) &
		     (BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT)))
			return false;
		if (post_at(box, position)->node == node && moves_mtime(post_at(box, position)))
			return true;
	}
	return false;
}

static struct timespec time_of(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND) };
}

static void decode(const struct post *stored, struct fusebpf_post *post)
{
	const char *first = (const char *)(stored + 1);
	const char *second = stored->sizes[1] ? first + post_align(stored->sizes[0]) : NULL;
	uint32_t opcode = stored->opcode == FUSE_RENAME2 ? FUSE_RENAME : stored->opcode;
	size_t size = post->size;

	memset(post, 0, size);
	post->size = size;
	post->opcode = opcode;
	post->flags = stored->flags;
	post->node = stored->node;
	post->time = time_of(stored->time);
	post->new_dir = stored->new_dir;
	post->child = stored->child;
	post->replaced = stored->replaced;
	post->handle = stored->handle;
	post->attr.st_ino = stored->ino;
	post->attr.st_mode = stored->mode;
	post->attr.st_uid = stored->uid;
	post->attr.st_gid = stored->gid;
	post->attr.st_atim = time_of(stored->atime);
	post->attr.st_mtim = time_of(stored->mtime);
	if (opcode == FUSE_WRITE) {
		post->data = first;
		post->length = stored->sizes[0];
		post->offset = stored->offset;
	} else if (opcode == FUSE_FORGET) {
		post->lookups = stored->offset;
	} else if (stored->sizes[0]) {
		post->name = first;
		post->new_name = opcode == FUSE_RENAME ? second : NULL;
		post->target = opcode == FUSE_SYMLINK ? second : NULL;
	}
}

int fusebpf_outbox_peek(struct fusebpf_outbox *box, uint64_t end, struct fusebpf_post *post)
{
	if (!size_is_valid(post->size, sizeof(*post)))
		return -EINVAL;
	for (unsigned int tries = 0; fusebpf_outbox_has(box, end);) {
		uint32_t header = __atomic_load_n(header_at(box, *box->consumer), __ATOMIC_ACQUIRE);

		if (header & BPF_RINGBUF_BUSY_BIT) {
			drain_pause(tries++);
		} else if (header & BPF_RINGBUF_DISCARD_BIT) {
			skip_record(box);
		} else {
			decode(post_at(box, *box->consumer), post);
			post->is_stamped_later = is_stamped_later(box, end, post->node);
			post->child_is_stamped_later = is_stamped_later(box, end, post->child);
			return 0;
		}
	}
	return -ENOENT;
}

void fusebpf_outbox_drop(struct fusebpf_outbox *box)
{
	if (!fusebpf_outbox_has(box, fusebpf_outbox_end(box)))
		return;
	box->dropped_bytes += post_at(box, *box->consumer)->cost;
	box->dropped_inodes += post_inode_cost(post_at(box, *box->consumer)->opcode);
	skip_record(box);
}

int fusebpf_grant_room(struct fusebpf_outbox *box, const struct fusebpf_room *room)
{
	struct credit *credit = box->credit;

	if (!credit || !is_understood(room) || !powerof2(room->block_size))
		return -EINVAL;
	/* Each field stands alone. With the lock, a thread that was preempted here would stop BPF. */
	SET(credit->max_file_size, room->max_file_size);
	SET(credit->writer_handle, room->writer_handle);
	SET(credit->dir_size, room->dir_size);
	SET(credit->block_size, MAX(room->block_size, S_BLKSIZE));
	SET(credit->delays_unmount, room->delays_unmount);
	SET(credit->has_fine_clock, room->has_fine_clock);
	SET(credit->max_bytes, box->dropped_bytes + MIN(room->bytes, INT64_MAX));
	SET(credit->max_inodes, box->dropped_inodes + MIN(room->inodes, INT64_MAX));
	return 0;
}

void fusebpf_grant_ids(struct fusebpf_outbox *box, uint64_t first_id, uint64_t first_ino,
		       uint64_t ino_step, uint64_t count)
{
	outbox_lock(box);
	box->credit->next_id = first_id;
	box->credit->end_id = first_id + count;
	box->credit->next_ino = first_ino;
	box->credit->ino_step = ino_step;
	outbox_unlock(box);
}

uint64_t fusebpf_get_ids_left(const struct fusebpf_outbox *box)
{
	return box->credit->end_id - __atomic_load_n(&box->credit->next_id, __ATOMIC_RELAXED);
}
