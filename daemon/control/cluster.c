// SPDX-License-Identifier: Apache-2.0
#include "control/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/deadline.h"

/* In the run-time directory while the MDS may know a session of that name. */
#define SESSION_FILE "ceph-session"
#define SESSION_SIZE 48
#define CONNECT_SECONDS 15
#define CLOSE_MS 5000

void cluster_init(struct cluster *cluster, int run_fd)
{
	*cluster = (struct cluster){ run_fd, .lock = PTHREAD_MUTEX_INITIALIZER };
}

/* Returns 1 if the name is that of a dead daemon's session, as the lock on the directory proves. */
static int name_session(const struct cluster *cluster, char session[SESSION_SIZE])
{
	autoclose int fd =
		openat(cluster->run_fd, SESSION_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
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

static int connect_client(struct cluster *cluster, const struct cephfs_identity *identity,
			  struct error *error)
{
	char session[SESSION_SIZE] = "";
	int inherited = name_session(cluster, session), err;

	if (inherited < 0)
		return error_errno(error, inherited, "cannot record the Ceph session");
	err = cephfs_connect(identity, session, inherited ? session : "", CONNECT_SECONDS,
			     &cluster->client, error);
	if (err && !inherited)
		unlinkat(cluster->run_fd, SESSION_FILE, 0);
	return err;
}

static int get_locked(struct cluster *cluster, const struct cephfs_identity *identity,
		      struct error *error)
{
	autofree char *text = NULL;
	int err;

	if (asprintf(&text, "ceph_conf=%s ceph_id=%s ceph_keyring=%s ceph_fs=%s CEPH_ARGS=%s",
		     identity->conf, *identity->id || *identity->args ? identity->id : "admin",
		     identity->keyring, identity->fs, identity->args) < 0) {
		text = NULL;
		return error_errno(error, -ENOMEM, "cannot make a Ceph client");
	}
	/* The cache is shared, so a second key would read what only the first may. */
	if (cluster->client && strcmp(text, cluster->identity) != 0)
		return error_set(
			error, -EINVAL,
			"this tenant already has another Ceph identity; stop it, or use another tenant");
	if (cluster->client)
		return 0;
	err = connect_client(cluster, identity, error);
	if (!err)
		cluster->identity = take(&text);
	return err;
}

int cluster_get(struct cluster *cluster, const struct cephfs_identity *identity,
		struct timespec deadline, struct cephfs **out, struct error *error)
{
	int err;

	/* Polled, since ThreadSanitizer does not know pthread_mutex_clocklock(). */
	while (pthread_mutex_trylock(&cluster->lock)) {
		if (deadline_passed(deadline))
			return error_set(error, -ETIMEDOUT, "the Ceph cluster does not answer");
		usleep(2000);
	}
	err = get_locked(cluster, identity, error);
	*out = cluster->client;
	pthread_mutex_unlock(&cluster->lock);
	return err;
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
	free(take(&cluster->identity));
	if (!cluster->client)
		return true;
	if (deadline_run(deadline_after(CLOSE_MS), disconnect, forget, take(&cluster->client)))
		return false;
	unlinkat(cluster->run_fd, SESSION_FILE, 0);
	return true;
}
