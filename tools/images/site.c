// SPDX-License-Identifier: Apache-2.0
/*
 * A killed client holds up others for a minute, and keeps its locks for five. So each session is
 * recorded in a locked directory, as a daemon's is, and the next command on this host ends it.
 */
#include "site.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/deadline.h"
#include "base/path.h"
#include "host/rundir.h"
#include "tenant/cluster.h"
#include "store/local.h"
#include "store/shared.h"

/* Longer than another host's dead client can hide a directory. */
#define OPEN_MS 90000
#define MAX_SESSIONS 1024

enum site_use {
	SITE_CONNECT,
	SITE_OPEN,
	SITE_CREATE
};

struct site {
	struct store_obj *root;
	const char *path;
	enum site_use use;
	/* The rest is for CephFS. */
	char *conf, *keyring;
	struct cephfs_identity identity;
	char record[PATH_MAX];
	struct cluster cluster;
	struct error error;
	int err;
};

static atomic_bool is_stuck;

bool site_is_stuck(void)
{
	return is_stuck;
}

int site_make_dir(struct store_obj *dir, const char *name, struct store_obj **out)
{
	const struct attr attr = { .mode = S_IFDIR | S_IRWXU, .uid = geteuid(), .gid = getegid() };
	autoput struct store_obj *unwanted = NULL;
	int err = store_walk(dir, name, out ?: &unwanted);

	if (err == -ENOENT)
		err = store_create(dir, name, &attr, NULL, out);
	return err == -EEXIST ? store_walk(dir, name, out ?: &unwanted) : err;
}

static int open_local(struct site *site)
{
	int fd = open(site->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int err = fd < 0 ? -errno : 0;

	if (err == -ENOENT && site->use == SITE_CREATE &&
	    !(err = path_make_private_dir(site->path)) &&
	    (fd = open(site->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		err = -errno;
	err = err ?: local_open(fd, &site->root);
	return err ? error_errno(&site->error, err, "cannot open") : 0;
}

static int open_remote_dir(struct cephfs *client, const char *path, bool creates, mode_t mode,
			   struct store_obj **out)
{
	const struct attr attr = { .mode = S_IFDIR | mode };
	autoput struct store_obj *parent = NULL;
	autofree char *above = NULL;
	const char *name = strrchr(path, '/');
	int err = cephfs_open(client, *path ? path : "/", out);

	if (err != -ENOENT || !creates || !name)
		return err;
	above = strndup(path, name++ - path);
	err = above ? open_remote_dir(client, above, true, *name ? 0755 : mode, &parent) : -ENOMEM;
	if (!err && *name)
		err = store_create(parent, name, &attr, NULL, NULL);
	return err && err != -EEXIST ? err : cephfs_open(client, path, out);
}

/* Takes the lock on the directory of @cluster. */
static bool end_session(struct cluster *cluster, const char *record)
{
	if (!cluster_close(cluster)) {
		is_stuck = true;
		return false;
	}
	rmdir(record);
	close(cluster->run_fd);
	return true;
}

/* Only those of the same identity: any other's cluster may be gone, and would be waited for. */
static int reclaim_sessions(struct site *site, const char *stem)
{
	autofree char *pattern = NULL;
	cleanup(globfree) glob_t found = { 0 };

	if (asprintf(&pattern, "%s*", stem) < 0 || glob(pattern, 0, NULL, &found))
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = path_lock_private_dir(found.gl_pathv[i]);

		if (fd < 0)
			continue;
		cluster_init(&site->cluster, fd);
		cluster_reclaim(&site->cluster);
		if (!end_session(&site->cluster, found.gl_pathv[i]))
			return error_set(&site->error, -ETIMEDOUT,
					 "the Ceph cluster does not answer");
	}
	return 0;
}

static int start_record(struct site *site)
{
	const struct cephfs_identity *identity = &site->identity;
	autofree char *stem = NULL;
	char run[PATH_MAX];
	uint64_t hash = 0;
	int fd = -EBUSY, err = rundir_path(NULL, run, &site->error);

	if (err)
		return err;
	for (const char *const *field =
		     (const char *[]){ identity->conf, identity->id, identity->keyring,
				       identity->fs, identity->args, NULL };
	     *field; field++)
		hash = XXH3_64bits_withSeed(*field, strlen(*field), hash);
	if (asprintf(&stem, "%.*s-images/%016jx-", (int)strlen(run) - 1, run, (uintmax_t)hash) < 0)
		return error_errno(&site->error, -ENOMEM, "cannot record the Ceph session");
	err = reclaim_sessions(site, stem);
	if (err)
		return err;
	for (int i = 0; (fd == -EBUSY || fd == -ENOENT) && i < MAX_SESSIONS; i++) {
		snprintf(site->record, sizeof(site->record), "%s%d", stem, i);
		fd = path_lock_private_dir(site->record);
	}
	if (fd >= 0) {
		cluster_init(&site->cluster, fd);
		return 0;
	}
	error_errno(&site->error, fd, "cannot record the Ceph session in %s", site->record);
	*site->record = 0;
	return fd;
}

static void open_remote(void *argument)
{
	struct site *site = argument;
	struct cephfs *client = NULL;
	const char *below = NULL;
	int err = start_record(site);

	site->err = err	  ?:
			    cluster_get(&site->cluster, &site->identity, site->path,
					deadline_after(OPEN_MS), &client, &below, &site->error);
	if (site->err || site->use == SITE_CONNECT)
		return;
	site->err = open_remote_dir(client, below, site->use == SITE_CREATE, S_IRWXU, &site->root);
	if (site->err)
		error_errno(&site->error, site->err, "cannot open");
}

static char *resolve_setting(const char *option, const char *variable)
{
	const char *path = option ?: getenv(variable);

	return path && *path ? path_absolute(path) : strdup("");
}

static void forget(void *site)
{
	(void)site;
}

static bool open_remote_in_time(struct site *site)
{
	int flags = fcntl(STDERR_FILENO, F_GETFL);

	is_stuck = deadline_run(deadline_after(OPEN_MS), open_remote, forget, site) || is_stuck;
	/* libcephfs makes a pipe there non-blocking, so a slow reader would lose output. */
	fcntl(STDERR_FILENO, F_SETFL, flags);
	return !is_stuck;
}

static int site_new(const struct options *options, enum site_use use, struct site **out,
		    struct error *error)
{
	autosite struct site *site = calloc(1, sizeof(*site));

	if (!site)
		return error_errno(error, -ENOMEM, "cannot open");
	site->path = options->lowers->path;
	site->use = use;
	site->conf = resolve_setting(options->ceph_conf, "CEPH_CONF");
	site->keyring = resolve_setting(options->ceph_keyring, "CEPH_KEYRING");
	if (!site->conf || !site->keyring)
		return error_errno(error, -errno, "cannot resolve the paths of Ceph's files");
	site->identity =
		(struct cephfs_identity){ site->conf, options->ceph_id ?: "", site->keyring,
					  options->ceph_fs ?: "", getenv("CEPH_ARGS") ?: "" };
	if (!options->lowers->ceph) {
		local_init();
		site->err = open_local(site);
	} else if (!open_remote_in_time(site)) {
		return error_set(error, -ETIMEDOUT, "the Ceph cluster does not answer");
	}
	if (site->err)
		return error_set(error, site->err, "%s", site->error.text);
	*out = take(&site);
	return 0;
}

int site_open(const struct options *options, bool creates, struct site **out, struct error *error)
{
	return site_new(options, creates ? SITE_CREATE : SITE_OPEN, out, error);
}

int site_connect(const struct options *options, struct site **out, struct error *error)
{
	return site_new(options, SITE_CONNECT, out, error);
}

const struct cephfs_identity *site_identity(const struct site *site)
{
	return &site->identity;
}

static bool has_number(struct store_obj *dir, uint64_t ino)
{
	struct attr attr;

	return !store_stat(dir, &attr) && attr.ino == ino && attr.nlink;
}

int site_find(struct site *site, const char *path, uint64_t ino, struct store_obj **out)
{
	autoput struct store_obj *top = NULL, *named = NULL, *numbered = NULL;
	struct cephfs *client;
	struct error ignored;
	const char *below;
	int err = cluster_get(&site->cluster, &site->identity, path, deadline_after(OPEN_MS),
			      &client, &below, &ignored);

	/* That says nothing of the directory. */
	if (err || cephfs_open(client, "/", &top))
		return -EHOSTUNREACH;
	err = cephfs_open(client, *below ? below : "/", &named);
	if (err && err != -ENOENT && err != -ENOTDIR)
		return err;
	if (!named || !has_number(named, ino)) {
		err = store_find(top, ino, &numbered);
		if (err && err != -ENOENT && err != -ESTALE)
			return err;
	}
	*out = numbered && has_number(numbered, ino) ? take(&numbered) : take(&named);
	return *out ? 0 : -ENOENT;
}

struct store_obj *site_root(const struct site *site)
{
	return site->root;
}

void site_close_scoped(struct site **scoped)
{
	struct site *site = take(scoped);

	/* The thread that is stuck may yet use it. */
	if (!site || is_stuck)
		return;
	store_put(site->root);
	if (*site->record && !end_session(&site->cluster, site->record))
		return;
	free(site->conf);
	free(site->keyring);
	free(site);
}
