// SPDX-License-Identifier: Apache-2.0
#include "host/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/syscall.h>

/* The kernel's threads for calls that wait. */
#define WORKERS 4

static int advice_of(const struct batch_call *call)
{
	return call->kind == BATCH_READ_AHEAD ? POSIX_FADV_WILLNEED : POSIX_FADV_DONTNEED;
}

static int call_directly(const struct batch_call *call)
{
	long result;

	switch (call->kind) {
	case BATCH_OPEN:
		result = syscall(SYS_openat2, call->fd, call->path, call->how, sizeof(*call->how));
		break;
	case BATCH_CLOSE:
		result = close(call->fd);
		break;
	case BATCH_UNLINK:
		result = unlinkat(call->fd, call->path, 0);
		break;
	default:
		return -posix_fadvise(call->fd, call->offset, call->length, advice_of(call));
	}
	return result < 0 ? -errno : (int)result;
}

static void prepare(struct io_uring_sqe *sqe, struct batch_call *call)
{
	switch (call->kind) {
	case BATCH_OPEN:
		io_uring_prep_openat2(sqe, call->fd, call->path, (struct open_how *)call->how);
		break;
	case BATCH_CLOSE:
		io_uring_prep_close(sqe, call->fd);
		break;
	case BATCH_UNLINK:
		io_uring_prep_unlinkat(sqe, call->fd, call->path, 0);
		break;
	default:
		io_uring_prep_fadvise(sqe, call->fd, call->offset, call->length, advice_of(call));
	}
	io_uring_sqe_set_data(sqe, call);
}

static void start_ring(struct batch *batch)
{
	autofree struct io_uring *ring = malloc(sizeof(*ring));
	unsigned int workers[2] = { WORKERS, WORKERS };

	batch->refused = !ring || io_uring_queue_init(BATCH_SIZE, ring, 0);
	if (batch->refused)
		return;
	batch->ring = take(&ring);
	/* A kernel that knows this also has all the calls above. */
	batch->refused = io_uring_register_iowq_max_workers(batch->ring, workers);
}

/* Returns how many of the calls, from the first on, it has made. */
static size_t run_on_ring(struct io_uring *ring, struct batch_call *calls, size_t count)
{
	int submitted;

	for (size_t i = 0; i < count; i++)
		prepare(io_uring_get_sqe(ring), &calls[i]);
	submitted = io_uring_submit_and_wait(ring, count);
	for (int left = submitted; left > 0;) {
		struct io_uring_cqe *cqe;

		if (io_uring_wait_cqe(ring, &cqe))
			continue;
		((struct batch_call *)io_uring_cqe_get_data(cqe))->result = cqe->res;
		io_uring_cqe_seen(ring, cqe);
		left--;
	}
	return submitted < 0 ? 0 : submitted;
}

void batch_run(struct batch *batch, struct batch_call *calls, size_t count)
{
	size_t done = 0;

	if (!batch->ring && !batch->refused && count == BATCH_SIZE)
		start_ring(batch);
	if (batch->ring && !batch->refused && count) {
		done = run_on_ring(batch->ring, calls, count);
		/* The rest are still in the ring, and must never be submitted. */
		batch->refused = done < count;
	}
	for (; done < count; done++)
		calls[done].result = call_directly(&calls[done]);
}

void batch_free(struct batch *batch)
{
	if (batch->ring)
		io_uring_queue_exit(batch->ring);
	free(take(&batch->ring));
}
