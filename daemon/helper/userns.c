// SPDX-License-Identifier: Apache-2.0
#include "helper/userns.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/rundir.h"

/* Three numbers of ten columns each. */
#define LINE_SIZE 40
#define COLUMN 11
#define WIDTH 10

static void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

/*
 * The second column is in the reader's ids, except for its own namespace, where it is in the
 * parent's. So a namespace like ours either reads as ours does, or maps each range onto itself.
 */
static bool is_alike(const char *ours, const char *theirs)
{
	return !strcmp(ours, theirs) ||
	       (strlen(ours) == strlen(theirs) && strlen(ours) > COLUMN + COLUMN &&
		!memcmp(theirs, ours, WIDTH) && !memcmp(theirs + COLUMN, ours, WIDTH) &&
		!strcmp(theirs + COLUMN + COLUMN, ours + COLUMN + COLUMN));
}

/* A map that cannot be read is no evidence: the daemon may have just died. */
static bool differs(pid_t daemon, const char *map)
{
	cleanup(close_stream) FILE *ours = NULL, *theirs = NULL;
	char path[64], our_line[LINE_SIZE], their_line[LINE_SIZE];

	snprintf(path, sizeof(path), "/proc/self/%s", map);
	ours = fopen(path, "re");
	snprintf(path, sizeof(path), "/proc/%d/%s", daemon, map);
	theirs = fopen(path, "re");
	while (ours && theirs) {
		bool we_have = fgets(our_line, sizeof(our_line), ours);
		bool they_have = fgets(their_line, sizeof(their_line), theirs);

		if (!we_have || !they_have)
			return we_have != they_have;
		if (!is_alike(our_line, their_line))
			return true;
	}
	return false;
}

int userns_check(int socket, const char *tenant, struct error *error)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (rundir_is_privileged() || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    (!differs(peer.pid, "uid_map") && !differs(peer.pid, "gid_map")))
		return 0;
	return error_set(
		error, -EXDEV,
		"the daemon of tenant '%s' is in a user namespace with other ids; stop it, or use another tenant",
		tenant);
}
