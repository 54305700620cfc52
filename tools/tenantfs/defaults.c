// SPDX-License-Identifier: Apache-2.0
/*
 * An image's author, and a container's root, choose the device nodes and set-id programs in a
 * mount. podman keeps nodev and nosuid from its mount program, so the defaults have to be the safe
 * ones.
 */
#include "tenantfs/defaults.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "host/rundir.h"

/* The mount point's own mode does not count, since the container's root hides it. */
static bool is_open_to_all(const char *mountpoint)
{
	char path[PATH_MAX];
	struct stat st;

	snprintf(path, sizeof(path), "%s", mountpoint);
	for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
		*slash = 0;
		if (!stat(path, &st) && !(st.st_mode & S_IXOTH))
			return false;
	}
	return true;
}

static bool shows_root(const struct idmap *ids, enum id_kind kind)
{
	if (ids && ids->rules[kind].squash != IDMAP_NONE)
		return !ids->rules[kind].squash;
	return idmap_translate(ids, kind, ID_STORED, 0) != IDMAP_NONE;
}

/*
 * A container's mount is a copy of this one, flags and all, so nosuid would break su and sudo in
 * it. Runtimes therefore mount below a closed directory. podman opens that for a container with an
 * id map, whose programs cannot give the host's root.
 */
static bool is_suid_safe(const char *mountpoint, const struct options *options)
{
	/* The kernel honours set-id bits only within the user namespace that has mounted. */
	if (!rundir_is_privileged())
		return true;
	if (!shows_root(options->ids, ID_USER) && !shows_root(options->ids, ID_GROUP))
		return true;
	return !is_open_to_all(mountpoint);
}

const char *defaults_for(const char *mountpoint, const struct options *options)
{
	return is_suid_safe(mountpoint, options) ? "nodev" : "nodev,nosuid";
}
