/* SPDX-License-Identifier: Apache-2.0 */
/* Making a FUSE mount in the caller's namespace. */
#ifndef TENANTFS_CHANNEL_H
#define TENANTFS_CHANNEL_H

#include "proto/options.h"

/* Returns the connection's descriptor. */
int channel_mount(const char *driver, const char *source, const char *mountpoint,
		  const struct options *options, struct error *error);

#endif
