/* SPDX-License-Identifier: Apache-2.0 */
/* How far a long job has come. */
#ifndef BASE_PROGRESS_H
#define BASE_PROGRESS_H

#include <stdint.h>

/* The totals grow if more files turn up. */
struct progress {
	uint64_t files_done, files;
	uint64_t bytes_done, bytes;
	/* Called often, with no lock held. An error ends the work. */
	int (*report)(struct progress *progress);
};

#endif
