// SPDX-License-Identifier: Apache-2.0
#include "images.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/path.h"

#define PROGRAM "tenantfs-images"

int images_run(int argc, char **argv, struct error *error)
{
	autofree char **arguments = calloc(argc + 2, sizeof(*arguments));
	char path[PATH_MAX];
	int err = arguments ? path_of_sibling(PROGRAM, path) : -ENOMEM;

	if (err)
		return error_errno(error, err, "cannot run " PROGRAM);
	arguments[0] = path;
	memcpy(arguments + 1, argv, argc * sizeof(*argv));
	execv(path, arguments);
	return error_errno(error, -errno, "cannot run %s", path);
}
