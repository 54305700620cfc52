// SPDX-License-Identifier: Apache-2.0
/*
 * A killed client holds up others for a minute, and keeps its locks for five. So each session is
 * recorded in a locked directory, as a daemon's is, and the next command on this host ends it.
 */
#include "connection.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/deadline.h"
#include "base/path.h"
#include "host/rundir.h"
#include "store/ceph/cluster.h"
#include "store/local/local.h"
#include "store/locker.h"

/* Longer than another host's dead client can hide a directory. */
#define OPEN_MS 90000
#define MAX_SESSIONS 1024

enum connection_use {
	USE_CONNECT,
	USE_OPEN,
	USE_CREATE
};

struct connection {
	struct store_obj *root;
	const char *path;
	enum connection_use use;
	/* The rest is for CephFS. */
	char *conf, *keyring;
	struct cephfs_identity identity;
	char record[PATH_MAX];
	struct cluster cluster;
	struct error error;
	int err;
};

static atomic_bool is_stuck;

bool connection_is_stuck(void)
{
	return is_stuck;
}

int connection_make_dir(struct store_obj *dir, const char *name, struct store_obj **out)
{
	const struct attr attr = { .mode = S_IFDIR | S_IRWXU, .uid = geteuid(), .gid = getegid() };
	autoput struct store_obj *unwanted = NULL;
	struct store_obj **found = out ?: &unwanted;
	int err = store_walk(dir, name, found);

	if (err == -ENOENT)
		err = store_create(dir, name, &attr, NULL, out);
	return err == -EEXIST ? store_walk(dir, name, found) : err;
}

static int open_local_root(struct connection *connection)
{
	int fd = open(connection->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : local_open(fd, &connection->root);
}

static int open_local(struct connection *connection)
{
	int err = open_local_root(connection);

	if (err == -ENOENT && connection->use == USE_CREATE)
		err = path_make_private_dir(connection->path) ?: open_local_root(connection);
	return err ? error_errno(&connection->error, err, "cannot open") : 0;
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
	if (err && err != -EEXIST)
		return err;
	return cephfs_open(client, path, out);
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
static int reclaim_sessions(struct connection *connection, const char *stem)
{
	autofree char *pattern = NULL;
	cleanup(globfree) glob_t found = { 0 };

	if (asprintf(&pattern, "%s*", stem) < 0 || glob(pattern, 0, NULL, &found))
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = path_lock_private_dir(found.gl_pathv[i]);

		if (fd < 0)
			continue;
		cluster_init(&connection->cluster, fd);
		cluster_reclaim(&connection->cluster);
		if (!end_session(&connection->cluster, found.gl_pathv[i]))
			return error_set(&connection->error, -ETIMEDOUT,
					 "the Ceph cluster does not answer");
	}
	return 0;
}

static int start_record(struct connection *connection)
{
	const struct cephfs_identity *identity = &connection->identity;
	autofree char *stem = NULL;
	char run[PATH_MAX];
	uint64_t hash = 0;
	int fd = -EBUSY, err = rundir_path(NULL, run, &connection->error);

	if (err)
		return err;
	for (const char *const *field =
		     (const char *[]){ identity->conf, identity->id, identity->keyring,
				       identity->fs, identity->args, NULL };
	     *field; field++)
		hash = XXH3_64bits_withSeed(*field, strlen(*field), hash);
	if (asprintf(&stem, "%.*s-images/%016jx-", (int)strlen(run) - 1, run, (uintmax_t)hash) < 0)
		return error_errno(&connection->error, -ENOMEM, "cannot record the Ceph session");
	err = reclaim_sessions(connection, stem);
	if (err)
		return err;
	for (int i = 0; (fd == -EBUSY || fd == -ENOENT) && i < MAX_SESSIONS; i++) {
		snprintf(connection->record, sizeof(connection->record), "%s%d", stem, i);
		fd = path_lock_private_dir(connection->record);
	}
	if (fd >= 0) {
		cluster_init(&connection->cluster, fd);
		return 0;
	}
	error_errno(&connection->error, fd, "cannot record the Ceph session in %s",
		    connection->record);
	*connection->record = 0;
	return fd;
}

static void open_remote(void *argument)
{
	struct connection *connection = argument;
	struct cephfs *client = NULL;
	const char *below = NULL;

	connection->err = start_record(connection);
	if (!connection->err)
		connection->err =
			cluster_get(&connection->cluster, &connection->identity, connection->path,
				    deadline_after(OPEN_MS), &client, &below, &connection->error);
	if (connection->err || connection->use == USE_CONNECT)
		return;
	connection->err = open_remote_dir(client, below, connection->use == USE_CREATE, S_IRWXU,
					  &connection->root);
	if (connection->err)
		error_errno(&connection->error, connection->err, "cannot open");
}

static char *resolve_setting(const char *option, const char *variable)
{
	const char *path = option ?: getenv(variable);

	return path && *path ? path_absolute(path) : strdup("");
}

static bool open_remote_in_time(struct connection *connection)
{
	int flags = fcntl(STDERR_FILENO, F_GETFL);

	if (deadline_run(deadline_after(OPEN_MS), open_remote, NULL, connection))
		is_stuck = true;
	/* libcephfs makes a pipe there non-blocking, so a slow reader would lose output. */
	fcntl(STDERR_FILENO, F_SETFL, flags);
	return !is_stuck;
}

static int connection_new(const struct options *options, enum connection_use use,
			  struct connection **out, struct error *error)
{
	autoconnection struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return error_errno(error, -ENOMEM, "cannot open");
	connection->path = options->lowers->path;
	connection->use = use;
	connection->conf = resolve_setting(options->ceph_conf, "CEPH_CONF");
	connection->keyring = resolve_setting(options->ceph_keyring, "CEPH_KEYRING");
	if (!connection->conf || !connection->keyring)
		return error_errno(error, -errno, "cannot resolve the paths of Ceph's files");
	connection->identity =
		(struct cephfs_identity){ connection->conf, options->ceph_id ?: "",
					  connection->keyring, options->ceph_fs ?: "",
					  getenv("CEPH_ARGS") ?: "" };
	if (!options->lowers->ceph) {
		local_init();
		connection->err = open_local(connection);
	} else if (!open_remote_in_time(connection)) {
		return error_set(error, -ETIMEDOUT, "the Ceph cluster does not answer");
	}
	if (connection->err)
		return error_set(error, connection->err, "%s", connection->error.text);
	*out = take(&connection);
	return 0;
}

int connection_open(const struct options *options, bool creates, struct connection **out,
		    struct error *error)
{
	return connection_new(options, creates ? USE_CREATE : USE_OPEN, out, error);
}

int connection_connect(const struct options *options, struct connection **out, struct error *error)
{
	return connection_new(options, USE_CONNECT, out, error);
}

const struct cephfs_identity *connection_identity(const struct connection *connection)
{
	return &connection->identity;
}

static bool has_number(struct store_obj *dir, uint64_t ino)
{
	struct attr attr;

	return !store_stat(dir, &attr) && attr.ino == ino && attr.nlink;
}

int connection_find(struct connection *connection, const char *path, uint64_t ino,
		    struct store_obj **out)
{
	autoput struct store_obj *top = NULL, *named = NULL, *numbered = NULL;
	struct cephfs *client;
	struct error ignored;
	const char *below;
	int err = cluster_get(&connection->cluster, &connection->identity, path,
			      deadline_after(OPEN_MS), &client, &below, &ignored);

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

struct store_obj *connection_root(const struct connection *connection)
{
	return connection->root;
}

void connection_close_scoped(struct connection **scoped)
{
	struct connection *connection = take(scoped);

	/* The thread that is stuck may yet use it. */
	if (!connection || is_stuck)
		return;
	store_put(connection->root);
	if (*connection->record && !end_session(&connection->cluster, connection->record))
		return;
	free(connection->conf);
	free(connection->keyring);
	free(connection);
}
