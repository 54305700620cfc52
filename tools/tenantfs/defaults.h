/* SPDX-License-Identifier: Apache-2.0 */
/* The flags that a mount gets unless its options say otherwise. */
#ifndef TENANTFS_DEFAULTS_H
#define TENANTFS_DEFAULTS_H

#include "proto/options.h"

/* As options. @mountpoint is absolute, and has no symbolic link. */
const char *defaults_for(const char *mountpoint, const struct options *options);

#endif
