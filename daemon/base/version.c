// SPDX-License-Identifier: Apache-2.0
#include "base/version.h"

#include <errno.h>
#include <stdio.h>

/* Only this file gets the macro, so a new commit recompiles nothing else. */
const char tenantfs_version[] = TENANTFS_VERSION;

int version_print(const char *program)
{
	if (printf("%s %s\n", program, tenantfs_version) < 0 || fflush(stdout))
		return -errno;
	return 0;
}
