// SPDX-License-Identifier: Apache-2.0
/* What is installed and configured. Nothing here asks a cluster or a daemon. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "host/mounts.h"
#include "host/rundir.h"
#include "probe.h"
#include "proto/config.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define SUFFIX ".conf"

static int find_sibling(const char *name, char path[PATH_MAX], struct error *error)
{
	int err = path_of_sibling(name, path);

	if (err)
		return error_errno(error, err, "cannot find %s", name);
	return eaccess(path, X_OK) ? error_errno(error, -errno, "%s", path) : 0;
}

static int find_program(const char *name, char path[PATH_MAX], struct error *error)
{
	autofree char *dirs = strdup(getenv("PATH") ?: SYSTEM_PATH);

	for (char *rest = dirs; rest;) {
		snprintf(path, PATH_MAX, "%s/%s", strsep(&rest, ":"), name);
		if (!eaccess(path, X_OK))
			return 0;
	}
	return error_set(error, -ENOENT, "%s is not in PATH", name);
}

/* Printing its help takes every library that it is linked with. */
static int try_sibling(const char *name, struct error *error)
{
	posix_spawn_file_actions_t actions;
	char path[PATH_MAX];
	int status = -1, err = find_sibling(name, path, error);
	pid_t pid;

	if (err)
		return err;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	if (!posix_spawn(&pid, path, &actions, NULL, (char *[]){ path, "--help", NULL }, environ))
		waitpid(pid, &status, 0);
	posix_spawn_file_actions_destroy(&actions);
	return status ? error_set(error, -ENOEXEC, "%.500s does not run", path) : 0;
}

int probe_daemon(struct error *error)
{
	return try_sibling("tenantfsd", error) ?: try_sibling("tenantfs-keeper", error);
}

/* Editors save "acme.conf.txt" and "acme.CONF", which no tenant would read. */
static int check_file(const char *dir, char *name, struct error *error)
{
	char *suffix = strcasestr(name, SUFFIX);
	struct config config;

	if (!suffix || *name == '.')
		return 0;
	if (!strcmp(suffix, SUFFIX)) {
		*suffix = 0;
		return rundir_check_name(name, error) ?: config_load(name, &config, error);
	}
	if (strcasecmp(suffix, SUFFIX) != 0 && strcasecmp(suffix, SUFFIX ".txt") != 0)
		return 0;
	return error_set(error, -EINVAL, "%.500s/%s is not read: the name must end in " SUFFIX, dir,
			 name);
}

int probe_configuration(struct error *error)
{
	struct dirent **entries = NULL;
	char path[PATH_MAX], *dir;
	int count, err = 0;

	config_path("any", path);
	dir = dirname(path);
	count = scandir(dir, &entries, NULL, alphasort);
	if (count < 0)
		return errno == ENOENT ? 0 : error_errno(error, -errno, "%s", dir);
	for (int i = 0; i < count; i++) {
		err = err ?: check_file(dir, entries[i]->d_name, error);
		free(entries[i]);
	}
	free(entries);
	return err;
}

int probe_ceph(struct error *error)
{
	const char *path = getenv("CEPH_CONF");

	if (!path || !*path)
		path = "/etc/ceph/ceph.conf";
	return eaccess(path, R_OK) ? error_errno(error, -errno, "%s", path) : 0;
}

int probe_cache(struct error *error)
{
	const char *base = rundir_is_privileged() ? "/var/cache" : getenv("XDG_CACHE_HOME");
	const char *below = base ? "/tenantfs" : "/.cache/tenantfs";
	char path[PATH_MAX], *dir = path;
	struct statfs st;

	base = base ?: getenv("HOME");
	if (!base || *base != '/')
		return error_set(error, -ENOENT, "neither XDG_CACHE_HOME nor HOME is a directory");
	snprintf(path, sizeof(path), "%s%s", base, below);
	/* The daemon makes what is missing. */
	while (access(dir, F_OK) && errno == ENOENT)
		dir = dirname(dir);
	if (statfs(dir, &st) || eaccess(dir, W_OK))
		return error_errno(error, -errno, "%s", dir);
	if (st.f_type == OVERLAYFS_SUPER_MAGIC || st.f_type == FUSE_SUPER_MAGIC ||
	    st.f_type == ECRYPTFS_SUPER_MAGIC)
		return error_set(error, -EOPNOTSUPP, "%s is on overlayfs, FUSE or eCryptfs", dir);
	return 0;
}

int probe_mount_helper(struct error *error)
{
	static const char path[] = "/sbin/mount." MOUNTS_TYPE;

	return eaccess(path, X_OK) ? error_errno(error, -errno, "%s", path) : 0;
}

int probe_rootless(struct error *error)
{
	char path[PATH_MAX];
	struct stat st;
	int err = find_program("fusermount3", path, error);

	if (err)
		return err;
	if (stat(path, &st) || !(st.st_mode & S_ISUID))
		return error_set(error, -EPERM, "%.500s is not setuid", path);
	if (stat("/dev/fuse", &st))
		return error_errno(error, -errno, "/dev/fuse");
	if (geteuid() ? eaccess("/dev/fuse", R_OK | W_OK) != 0 : !(st.st_mode & S_IWOTH))
		return error_set(error, -EPERM, "/dev/fuse is not open to every user");
	return 0;
}

int probe_podman(struct error *error)
{
	char path[PATH_MAX];

	return find_program("podman", path, error);
}

int probe_containerd(struct error *error)
{
	char path[PATH_MAX];
	int err = find_program("containerd", path, error);

	return err ?: find_sibling("tenantfs-snapshotter", path, error);
}
