// SPDX-License-Identifier: Apache-2.0
#include "client/userns.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "host/rundir.h"

/* A line of a map has three numbers, each of ten columns and a separator. */
#define WIDTH 10
#define COLUMN (WIDTH + 1)
#define LINE (COLUMN + COLUMN + COLUMN)
#define MAP_SIZE 4096

/*
 * The second column is in the reader's ids, except for its own namespace, where it is in the
 * parent's. So a namespace like ours either reads as ours does, or maps each range onto itself.
 */
static bool differs(pid_t daemon, const char *map)
{
	char path[64], ours[MAP_SIZE], theirs[MAP_SIZE];
	ssize_t length;

	snprintf(path, sizeof(path), "/proc/self/%s", map);
	length = path_read(path, ours, sizeof(ours));
	snprintf(path, sizeof(path), "/proc/%d/%s", daemon, map);
	/* That is no evidence: the daemon may have just died. */
	if (length < 0 || path_read(path, theirs, sizeof(theirs)) < 0 || !strcmp(ours, theirs))
		return false;
	for (ssize_t at = 0; at + LINE <= length; at += LINE)
		memcpy(ours + at + COLUMN, ours + at, WIDTH);
	return strcmp(ours, theirs) != 0;
}

int userns_check(pid_t daemon, const char *tenant, struct error *error)
{
	if (rundir_is_privileged() || (!differs(daemon, "uid_map") && !differs(daemon, "gid_map")))
		return 0;
	return error_set(
		error, -EXDEV,
		"the daemon of tenant '%s' is in a user namespace with other ids; stop it, or use another tenant",
		tenant);
}
