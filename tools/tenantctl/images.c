// SPDX-License-Identifier: Apache-2.0
#include "images.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"

#define PROGRAM "tenantfs-images"

bool images_has_command(const char *verb)
{
	return !strcmp(verb, "import") || !strcmp(verb, "images") || !strcmp(verb, "rmi");
}

int images_run(char **argv, struct error *error)
{
	char path[PATH_MAX];
	int err = path_of_sibling(PROGRAM, path);

	if (err)
		return error_errno(error, err, "cannot run " PROGRAM);
	execv(path, argv);
	return error_errno(error, -errno, "cannot run %s", path);
}
