// SPDX-License-Identifier: Apache-2.0
/* Making, installing and freeing an outbox. */
#include "outbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <bpf/bpf.h>

/* A post may take this share of the ring. */
#define MAX_POST_DIVISOR 4

void outbox_lock(struct fusebpf_outbox *box)
{
	for (unsigned int tries = 0; !__sync_bool_compare_and_swap(&box->credit->lock, 0, 1);)
		drain_pause(tries++);
}

void outbox_unlock(struct fusebpf_outbox *box)
{
	__atomic_store_n(&box->credit->lock, 0, __ATOMIC_SEQ_CST);
}

static size_t table_size(const struct fusebpf_outbox *box)
{
	return box->size / FUSEBPF_BYTES_PER_SLOT * sizeof(*box->table);
}

static void *map_part(int fd, size_t size, int protection, size_t offset)
{
	void *part = mmap(NULL, size, protection, MAP_SHARED, fd, (off_t)offset);

	if (part == MAP_FAILED)
		return NULL;
	/* A child that outlives its parent must not keep the memory. */
	madvise(part, size, MADV_DONTFORK);
	return part;
}

static int map_ring(struct fusebpf_outbox *box)
{
	struct bpf_map_info info = {};
	uint32_t info_size = sizeof(info);
	size_t page = getpagesize();
	int err = bpf_map_get_info_by_fd(box->ring_fd, &info, &info_size);

	if (err || info.type != BPF_MAP_TYPE_RINGBUF)
		return err ?: -EINVAL;
	box->key = info.id;
	box->size = info.max_entries;
	box->consumer = map_part(box->ring_fd, page, PROT_READ | PROT_WRITE, 0);
	box->producer = map_part(box->ring_fd, page + 2 * box->size, PROT_READ, page);
	if (!box->consumer || !box->producer)
		return -errno;
	box->bytes = (const char *)box->producer + page;
	return 0;
}

static int make_table(struct fusebpf_outbox *box)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE | BPF_F_INNER_MAP,
		    .btf_fd = box->fb->hook.object_btf_fd,
		    .btf_key_type_id = box->fb->outboxes.key_type,
		    .btf_value_type_id = box->fb->outboxes.slot_type);

	box->table_fd =
		bpf_map_create(BPF_MAP_TYPE_ARRAY, "outbox_table", sizeof(uint32_t),
			       sizeof(*box->table), box->size / FUSEBPF_BYTES_PER_SLOT, &options);
	if (box->table_fd < 0)
		return box->table_fd;
	box->table = map_part(box->table_fd, table_size(box), PROT_READ | PROT_WRITE, 0);
	return box->table ? 0 : -errno;
}

/* It takes @ring_fd, which may be an error. */
static int wrap_ring(struct fusebpf *fb, int ring_fd, struct fusebpf_outbox **out)
{
	struct fusebpf_outbox *box;
	int err;

	if (ring_fd < 0)
		return ring_fd;
	box = malloc(sizeof(*box));
	if (!box) {
		close(ring_fd);
		return -ENOMEM;
	}
	*box = (struct fusebpf_outbox){ .fb = fb, .ring_fd = ring_fd, .table_fd = -1 };
	err = map_ring(box);
	if (err)
		fusebpf_outbox_free(box);
	else
		*out = box;
	return err;
}

int fusebpf_outbox_new(struct fusebpf_conn *conn, size_t size, struct fusebpf_outbox **out)
{
	struct fusebpf_outbox *box;
	struct credit *credit;
	int err;

	if (!conn)
		return -EOPNOTSUPP;
	if (conn->record->outbox)
		return -EBUSY;
	if (size > INT32_MAX)
		return -EINVAL;
	err = wrap_ring(conn->fb,
			bpf_map_create(BPF_MAP_TYPE_RINGBUF, "outbox_ring", 0, 0, size, NULL),
			&box);
	if (err)
		return err;
	err = make_table(box);
	if (err) {
		fusebpf_outbox_free(box);
		return err;
	}
	box->conn = conn;
	box->credit = credit = &conn->fb->outboxes.credits[conn->slot];
	*credit = (struct credit){ .slots = size / FUSEBPF_BYTES_PER_SLOT,
				   .names_used = 1,
				   .next_id = credit->next_id,
				   .end_id = credit->end_id,
				   .next_ino = credit->next_ino,
				   .ino_step = credit->ino_step,
				   .max_post = size / MAX_POST_DIVISOR };
	/* The program finds nothing under this key until the maps are installed. */
	__atomic_store_n(&conn->record->outbox, box->key, __ATOMIC_SEQ_CST);
	*out = box;
	return 0;
}

int fusebpf_outbox_inherit(struct fusebpf *fb, int fd, struct fusebpf_outbox **out)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return wrap_ring(fb, copy < 0 ? -errno : copy, out);
}

static void *install_table(void *outbox)
{
	struct fusebpf_outbox *box = outbox;

	return (void *)(intptr_t)bpf_map_update_elem(box->fb->outboxes.tables_fd, &box->key,
						     &box->table_fd, BPF_ANY);
}

/* Each update takes effect and then waits for a grace period, so neither may follow the other. */
int fusebpf_outbox_install(struct fusebpf_outbox *box)
{
	pthread_t thread;
	void *table_err;
	int err = box->conn ? -pthread_create(&thread, NULL, install_table, box) : -EINVAL;

	if (err)
		return err;
	err = bpf_map_update_elem(box->fb->outboxes.rings_fd, &box->key, &box->ring_fd, BPF_ANY);
	pthread_join(thread, &table_err);
	return err ?: (int)(intptr_t)table_err;
}

void fusebpf_outbox_set_open(struct fusebpf_outbox *box, bool is_open)
{
	if (!box->credit || (is_open && __atomic_load_n(&box->credit->is_open, __ATOMIC_RELAXED)))
		return;
	outbox_lock(box);
	box->credit->is_open = is_open;
	outbox_unlock(box);
}

int fusebpf_outbox_get_fd(const struct fusebpf_outbox *box)
{
	return box->ring_fd;
}

void fusebpf_outbox_free(struct fusebpf_outbox *box)
{
	if (!box)
		return;
	if (box->conn) {
		__atomic_store_n(&box->conn->record->outbox, 0, __ATOMIC_SEQ_CST);
		drain_wait(&box->fb->drain);
	}
	if (box->fb && box->key) {
		bpf_map_delete_elem(box->fb->outboxes.rings_fd, &box->key);
		bpf_map_delete_elem(box->fb->outboxes.tables_fd, &box->key);
	}
	if (box->table)
		munmap(box->table, table_size(box));
	if (box->producer)
		munmap((void *)box->producer, getpagesize() + 2 * box->size);
	if (box->consumer)
		munmap(box->consumer, getpagesize());
	if (box->table_fd >= 0)
		close(box->table_fd);
	close(box->ring_fd);
	free(box);
}
