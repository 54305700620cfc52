/* SPDX-License-Identifier: Apache-2.0 */
/* Making the kernel give up the pages that were changed through mappings of tenantfs mounts. */
#ifndef HOST_WRITE_BACK_H
#define HOST_WRITE_BACK_H

#include <sys/types.h>

#include "base/error.h"

/* Hand those pages to the daemon. It does not wait until they are durable. */
int write_back_mounts(const dev_t *devices, size_t count, struct error *error);
/* The same, and detach the mounts, all within a few seconds. */
int write_back_and_unmount(const dev_t *devices, size_t count, struct error *error);

#endif
