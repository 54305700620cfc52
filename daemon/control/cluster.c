// SPDX-License-Identifier: Apache-2.0
#include "control/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

#include "base/deadline.h"

#define SESSION_SIZE 48
#define CONNECT_SECONDS 15
#define CLOSE_MS 5000

/* In the run-time directory while the MDS may know a session of the name that it holds. */
struct session_file {
	char name[32];
};

static struct session_file session_file_of(const char *top)
{
	struct session_file file = { "ceph-session" };

	if (*top)
		snprintf(file.name, sizeof(file.name), "ceph-session-%016jx",
			 (uintmax_t)XXH3_64bits(top, strlen(top)));
	return file;
}

void cluster_init(struct cluster *cluster, int run_fd)
{
	*cluster = (struct cluster){ run_fd, UINT64_MAX, .lock = PTHREAD_MUTEX_INITIALIZER };
}

/* Returns 1 if the name is that of a dead daemon's session, as the lock on the directory proves. */
static int name_session(const struct cluster *cluster, const char *file, char session[SESSION_SIZE])
{
	autoclose int fd = openat(cluster->run_fd, file, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	ssize_t length = fd < 0 ? -1 : pread(fd, session, SESSION_SIZE - 1, 0);
	uint64_t random[2];

	if (length) {
		session[length < 0 ? 0 : length] = 0;
		return length < 0 ? -errno : 1;
	}
	if (getrandom(random, sizeof(random), 0) < 0)
		return -errno;
	snprintf(session, SESSION_SIZE, "tenantfs-%016jx%016jx", (uintmax_t)random[0],
		 (uintmax_t)random[1]);
	return dprintf(fd, "%s", session) < 0 ? -errno : 0;
}

static int add_client(struct cluster *cluster, const struct cephfs_identity *identity,
		      const char *top, struct error *error)
{
	struct cluster_client *client = &cluster->clients[cluster->count];
	const struct session_file file = session_file_of(top);
	autofree char *copy = strdup(top);
	char session[SESSION_SIZE] = "";
	int inherited = copy ? name_session(cluster, file.name, session) : -ENOMEM, err;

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
	return 0;
}

/* The next name in @path, and its length, which is 0 at the end. */
static const char *next_name(const char *path, size_t *length)
{
	for (;; path += *length) {
		path += strspn(path, "/");
		*length = strcspn(path, "/");
		if (*length != 1 || *path != '.')
			return path;
	}
}

/* At a client's top, ".." would stay there, and so lead to the wrong directory. */
static bool climbs(const char *path)
{
	size_t length;

	for (; (path = next_name(path, &length)), length; path += length)
		if (length == 2 && !strncmp(path, "..", 2))
			return true;
	return false;
}

/* What follows @top in @path, or NULL. */
static const char *below_top(const char *top, const char *path)
{
	size_t length, other;

	if (*top && climbs(path))
		return NULL;
	for (; (top = next_name(top, &length)), length; top += length, path += length) {
		path = next_name(path, &other);
		if (other != length || memcmp(top, path, length) != 0)
			return NULL;
	}
	return *path ? path : "/";
}

/* A client cannot ask what its key allows, so it tries each directory from the root down. */
static int connect_above(struct cluster *cluster, const struct cephfs_identity *identity,
			 const char *path, struct timespec deadline, struct error *error)
{
	char top[PATH_MAX] = "", *end = top;
	const char *name = path;
	struct error cause;
	size_t length;
	int err;

	if (cluster->count == CLUSTER_MAX_CLIENTS)
		return error_set(
			error, -EMFILE,
			"ceph@%s: the tenant uses %d directories of its key, which is the limit",
			path, CLUSTER_MAX_CLIENTS);
	err = add_client(cluster, identity, top, error);
	while (err == -EPERM && strlen(path) < sizeof(top) && !climbs(path) &&
	       !deadline_passed(deadline) && ((name = next_name(name, &length)), length)) {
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
			cephfs_fit(client->cephfs, share);
		client->memory = share;
	}
}

static struct cephfs *find_client(struct cluster *cluster, const char *path, const char **below)
{
	for (size_t i = 0; i < cluster->count; i++)
		if ((*below = below_top(cluster->clients[i].top, path)))
			return cluster->clients[i].cephfs;
	return NULL;
}

/* The cache is shared, so a second key would read what only the first may. */
static int fix_identity(struct cluster *cluster, const struct cephfs_identity *identity,
			struct error *error)
{
	char *text;

	if (asprintf(&text, "ceph_conf=%s ceph_id=%s ceph_keyring=%s ceph_fs=%s CEPH_ARGS=%s",
		     identity->conf, *identity->id || *identity->args ? identity->id : "admin",
		     identity->keyring, identity->fs, identity->args) < 0)
		return error_errno(error, -ENOMEM, "cannot make a Ceph client");
	if (cluster->count && strcmp(text, cluster->identity) != 0) {
		free(text);
		return error_set(
			error, -EINVAL,
			"this tenant already has another Ceph identity; stop it, or use another tenant");
	}
	free(cluster->identity);
	cluster->identity = text;
	return 0;
}

int cluster_get(struct cluster *cluster, const struct cephfs_identity *identity, const char *path,
		struct timespec deadline, struct cephfs **out, const char **below,
		struct error *error)
{
	int err;

	/* Polled, since ThreadSanitizer does not know pthread_mutex_clocklock(). */
	while (pthread_mutex_trylock(&cluster->lock)) {
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT, "the Ceph cluster does not answer");
		usleep(2000);
	}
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

static void disconnect(void *client)
{
	cephfs_put(client);
}

static void forget(void *client)
{
	(void)client;
}

bool cluster_close(struct cluster *cluster)
{
	struct timespec deadline = deadline_after(CLOSE_MS);

	free(take(&cluster->identity));
	while (cluster->count) {
		struct cluster_client *client = &cluster->clients[--cluster->count];
		autofree char *top = client->top;

		if (deadline_run(deadline, disconnect, forget, client->cephfs))
			return false;
		unlinkat(cluster->run_fd, session_file_of(top).name, 0);
	}
	return true;
}
