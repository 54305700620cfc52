/* SPDX-License-Identifier: Apache-2.0 */
/*
 * System calls that do not depend on each other, made together through io_uring so that those which
 * wait for a disk wait side by side. Without io_uring they are made one by one.
 */
#ifndef HOST_BATCH_H
#define HOST_BATCH_H

#include <linux/openat2.h>
#include <stdbool.h>

#include "base/cleanup.h"

#define BATCH_SIZE 32

struct batch_call {
	enum {
		BATCH_OPEN,
		BATCH_CLOSE,
		BATCH_UNLINK,
		BATCH_DROP_PAGES,
		BATCH_READ_AHEAD,
	} kind;
	int fd; /* the file, or the directory of @path */
	const char *path;
	const struct open_how *how;
	off_t offset, length; /* of the pages; a length of 0 means all */
	int result; /* out: as of the system call, or a negative errno value */
};

/* It starts zeroed, and belongs to one thread. */
struct batch {
	struct io_uring
		*ring; /* made for the first full batch, since fewer calls do not repay it */
	bool refused;
};

#define autobatch cleanup(batch_free)

/* At most BATCH_SIZE calls. All have ended when it returns. */
void batch_run(struct batch *batch, struct batch_call *calls, size_t count);
void batch_free(struct batch *batch);

#endif
