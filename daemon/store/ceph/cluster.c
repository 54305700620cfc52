// SPDX-License-Identifier: Apache-2.0
#include "store/ceph/cluster.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/deadline.h"
#include "base/log.h"

#define SESSION_SIZE 48
#define CONNECT_SECONDS 15
#define CONNECT_MS ((CONNECT_SECONDS + 2) * 1000)
#define CLOSE_MS 5000
#define IDENTITY_FIELDS 5
#define SESSION_FILE "ceph-session"

/* In the run-time directory while the MDS may know a session of the name that it holds. */
struct session_file {
	char name[32];
};

static struct session_file session_file_of(const char *top)
{
	struct session_file file = { SESSION_FILE };

	if (*top)
		snprintf(file.name, sizeof(file.name), SESSION_FILE "-%016jx",
			 (uintmax_t)XXH3_64bits(top, strlen(top)));
	return file;
}

void cluster_init(struct cluster *cluster, int run_fd)
{
	*cluster = (struct cluster){ run_fd, UINT64_MAX, .lock = PTHREAD_MUTEX_INITIALIZER };
}

static struct cephfs_identity identity_of(const char *const *fields)
{
	return (struct cephfs_identity){ fields[0], fields[1], fields[2], fields[3], fields[4] };
}

static void random_session_name(char session[SESSION_SIZE])
{
	uint64_t random[2];

	arc4random_buf(random, sizeof(random));
	snprintf(session, SESSION_SIZE, "tenantfs-%016jx%016jx", (uintmax_t)random[0],
		 (uintmax_t)random[1]);
}

/*
 * Returns 1 if the name is that of a dead daemon's session, as the lock on the directory proves.
 * The file goes on with the top and the identity, each after a NUL.
 */
static int name_session(const struct cluster *cluster, const char *top, char session[SESSION_SIZE])
{
	autoclose int fd = openat(cluster->run_fd, session_file_of(top).name,
				  O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	ssize_t length = fd < 0 ? -1 : pread(fd, session, SESSION_SIZE - 1, 0);

	if (length < 0)
		return -errno;
	session[length] = 0;
	if (length)
		return 1;
	random_session_name(session);
	if (dprintf(fd, "%s%c%s%c", session, 0, top, 0) < 0)
		return -errno;
	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		if (dprintf(fd, "%s%c", cluster->identity.fields[i], 0) < 0)
			return -errno;
	return 0;
}

static int add_client(struct cluster *cluster, const struct cephfs_identity *identity,
		      const char *top, struct error *error)
{
	struct cluster_client *client = &cluster->clients[cluster->count];
	const struct session_file file = session_file_of(top);
	autofree char *copy = strdup(top);
	char session[SESSION_SIZE] = "";
	int inherited = copy ? name_session(cluster, top, session) : -ENOMEM, err;

	if (inherited < 0)
		return error_errno(error, inherited, "cannot record the Ceph session");
	err = cephfs_connect(identity, top, session, inherited ? session : "", CONNECT_SECONDS,
			     &client->cephfs, error);
	if (err && !inherited)
		unlinkat(cluster->run_fd, file.name, 0);
	if (err)
		return err;
	client->top = take(&copy);
	client->memory = UINT64_MAX;
	cluster->count++;
	cluster->is_used = true;
	return 0;
}

/* Move @path to its next name. Returns the length of that, which is 0 at the end. */
static size_t next_name(const char **path)
{
	for (;; ++*path) {
		size_t length;

		*path += strspn(*path, "/");
		length = strcspn(*path, "/");
		if (length != 1 || **path != '.')
			return length;
	}
}

/* At a client's top, ".." would stay there, and so lead to the wrong directory. */
static bool has_dotdot(const char *path)
{
	for (size_t length; (length = next_name(&path)); path += length)
		if (length == 2 && !strncmp(path, "..", 2))
			return true;
	return false;
}

/* What follows @top in @path, or NULL. */
static const char *below_top(const char *top, const char *path)
{
	if (*top && has_dotdot(path))
		return NULL;
	for (size_t length; (length = next_name(&top)); top += length, path += length)
		if (next_name(&path) != length || memcmp(top, path, length) != 0)
			return NULL;
	return *path ? path : "/";
}

/* A client cannot ask what its key allows, so it tries each directory from the root down. */
static int connect_above(struct cluster *cluster, const struct cephfs_identity *identity,
			 const char *path, struct timespec deadline, struct error *error)
{
	char top[PATH_MAX] = "", *end = top;
	bool may_descend = strlen(path) < sizeof(top) && !has_dotdot(path);
	const char *name = path;
	struct error cause;
	int err;

	if (cluster->count == CLUSTER_MAX_CLIENTS)
		return error_set(
			error, -EMFILE,
			"ceph@%s: the tenant uses %d directories of its key, which is the limit",
			path, CLUSTER_MAX_CLIENTS);
	err = add_client(cluster, identity, top, error);
	while (err == -EPERM && may_descend && !deadline_passed(deadline)) {
		size_t length = next_name(&name);

		if (!length)
			break;
		*end++ = '/';
		end = mempcpy(end, name, length);
		name += length;
		err = add_client(cluster, identity, top, error);
	}
	if (err != -EPERM)
		return err;
	cause = *error;
	return error_set(error, err, "ceph@%.400s: %s", path, cause.text);
}

/* Under cluster.lock. */
static void fit_clients(struct cluster *cluster)
{
	uint64_t memory = cluster->memory;

	for (size_t i = 0; i < cluster->count; i++) {
		struct cluster_client *client = &cluster->clients[i];
		uint64_t share = memory == UINT64_MAX ? memory : memory / cluster->count;

		if (client->memory != share)
			cephfs_limit_caches(client->cephfs, share);
		client->memory = share;
	}
}

static struct cephfs *find_client(struct cluster *cluster, const char *path, const char **below)
{
	for (size_t i = 0; i < cluster->count; i++) {
		*below = below_top(cluster->clients[i].top, path);
		if (*below)
			return cluster->clients[i].cephfs;
	}
	return NULL;
}

static const char *client_name(const struct cephfs_identity *identity)
{
	return *identity->id || *identity->args ? identity->id : "admin";
}

static bool is_same(const struct cephfs_identity *a, struct cephfs_identity b)
{
	return !strcmp(a->conf, b.conf) && !strcmp(client_name(a), client_name(&b)) &&
	       !strcmp(a->keyring, b.keyring) && !strcmp(a->fs, b.fs) && !strcmp(a->args, b.args);
}

/* The cache is shared, so a second key would read what only the first may. */
static int fix_identity(struct cluster *cluster, const struct cephfs_identity *identity,
			struct error *error)
{
	const struct message fields = { .fields = { identity->conf, identity->id, identity->keyring,
						    identity->fs, identity->args },
					.field_count = IDENTITY_FIELDS };

	if (cluster->count && !is_same(identity, identity_of(cluster->identity.fields)))
		return error_set(
			error, -EINVAL,
			"this tenant already has another Ceph identity; stop it, or use another tenant");
	if (cluster->count)
		return 0;
	message_free(&cluster->identity);
	if (message_copy(&fields, &cluster->identity))
		return error_errno(error, -ENOMEM, "cannot make a Ceph client");
	return 0;
}

/* Polled, since ThreadSanitizer does not know pthread_mutex_clocklock(). */
static int lock_by(struct cluster *cluster, struct timespec deadline, struct error *error)
{
	while (pthread_mutex_trylock(&cluster->lock)) {
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT, "the Ceph cluster does not answer");
		usleep(2000);
	}
	return 0;
}

int cluster_get(struct cluster *cluster, const struct cephfs_identity *identity, const char *path,
		struct timespec deadline, struct cephfs **out, const char **below,
		struct error *error)
{
	int err = lock_by(cluster, deadline, error);

	if (err)
		return err;
	err = fix_identity(cluster, identity, error);
	if (!err && !find_client(cluster, path, below))
		err = connect_above(cluster, identity, path, deadline, error);
	*out = find_client(cluster, path, below);
	fit_clients(cluster);
	pthread_mutex_unlock(&cluster->lock);
	return err;
}

void cluster_fit(struct cluster *cluster, uint64_t memory)
{
	cluster->memory = memory;
	if (pthread_mutex_trylock(&cluster->lock))
		return;
	fit_clients(cluster);
	pthread_mutex_unlock(&cluster->lock);
}

void cluster_visit(struct cluster *cluster, void (*visit)(struct cephfs *client))
{
	struct cephfs *clients[CLUSTER_MAX_CLIENTS];
	size_t count = 0;

	if (pthread_mutex_trylock(&cluster->lock))
		return;
	for (; count < cluster->count; count++)
		clients[count] = cephfs_get(cluster->clients[count].cephfs);
	pthread_mutex_unlock(&cluster->lock);
	while (count--) {
		visit(clients[count]);
		cephfs_put(clients[count]);
	}
}

struct trial {
	struct cephfs_identity identity;
	const char *top;
	struct error error;
	int err;
};

static void try_connecting(void *argument)
{
	struct trial *trial = argument;
	char session[SESSION_SIZE] = "";
	struct cephfs *client = NULL;

	random_session_name(session);
	trial->err = cephfs_connect(&trial->identity, trial->top, session, "", CONNECT_SECONDS,
				    &client, &trial->error);
	cephfs_put(client);
}

int cluster_try_key(struct cluster *cluster, struct error *error)
{
	struct timespec deadline = deadline_after(CONNECT_MS);
	autofree struct trial *trial = NULL;
	int err;

	if (!cluster->is_used)
		return 0;
	err = lock_by(cluster, deadline, error);
	if (err)
		return err;
	/* Neither changes once there is a client. */
	trial = malloc(sizeof(*trial));
	if (trial)
		*trial = (struct trial){ identity_of(cluster->identity.fields),
					 .top = cluster->clients[0].top };
	pthread_mutex_unlock(&cluster->lock);
	err = trial ? deadline_run(deadline, try_connecting, free, trial) : -ENOMEM;
	if (err) {
		trial = NULL;
		return error_errno(error, err, "the Ceph cluster does not answer");
	}
	*error = trial->error;
	return trial->err;
}

static void reclaim_file(struct cluster *cluster, const char *name)
{
	autoclose int fd = openat(cluster->run_fd, name, O_RDONLY | O_CLOEXEC);
	const char *fields[2 + IDENTITY_FIELDS];
	char text[4 * PATH_MAX] = "", *at = text;
	ssize_t length = fd < 0 ? 0 : pread(fd, text, sizeof(text) - 1, 0);
	struct cephfs_identity identity;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++, at += strlen(at) + 1) {
		if (at >= text + length)
			return;
		fields[i] = at;
	}
	identity = identity_of(fields + 2);
	if (add_client(cluster, &identity, fields[1], &error))
		log_warning("cannot end a dead daemon's Ceph session: %s", error.text);
}

static void reclaim_all(void *argument)
{
	struct cluster *cluster = argument;
	struct dirent **names = NULL;
	int count = scandirat(cluster->run_fd, ".", &names, NULL, NULL);

	guard(&cluster->lock);
	for (int i = 0; i < count; i++) {
		if (!strncmp(names[i]->d_name, SESSION_FILE, strlen(SESSION_FILE)) &&
		    cluster->count < CLUSTER_MAX_CLIENTS)
			reclaim_file(cluster, names[i]->d_name);
		free(names[i]);
	}
	free(names);
}

static void disconnect(void *client)
{
	cephfs_put(client);
}

void cluster_reclaim(struct cluster *cluster)
{
	deadline_run(deadline_after(CONNECT_MS), reclaim_all, NULL, cluster);
}

bool cluster_close(struct cluster *cluster)
{
	struct timespec deadline = deadline_after(CLOSE_MS);

	/* Somebody who was given up on is still connecting. */
	if (pthread_mutex_trylock(&cluster->lock))
		return false;
	pthread_mutex_unlock(&cluster->lock);
	message_free(&cluster->identity);
	while (cluster->count) {
		struct cluster_client *client = &cluster->clients[--cluster->count];
		autofree char *top = client->top;

		if (deadline_run(deadline, disconnect, NULL, client->cephfs))
			return false;
		unlinkat(cluster->run_fd, session_file_of(top).name, 0);
	}
	return true;
}
