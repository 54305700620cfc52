// SPDX-License-Identifier: Apache-2.0
/* It is a program of its own, so that no other command has to load libarchive. */
#include "export.h"

#include <errno.h>
#include <unistd.h>

#include "base/path.h"

#define PROGRAM "tenantfs-export"

int export_run(char **argv, struct error *error)
{
	char path[PATH_MAX];
	int err = path_of_sibling(PROGRAM, path);

	if (err)
		return error_errno(error, err, "cannot run " PROGRAM);
	execv(path, argv);
	return error_errno(error, -errno, "cannot run %s", path);
}
