// SPDX-License-Identifier: Apache-2.0
#include "tenant/restart.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/deadline.h"
#include "base/log.h"
#include "tenant/mount/teardown.h"
#include "volume/volume.h"

#define PROBE_SECONDS 10
#define SYNC_MS 3000

/* For the hook, which takes no argument. */
static struct tenant *evictee;

static int check_mounts(struct tenant *tenant, struct error *error)
{
	guard(&tenant->lock);
	if (*tenant->no_failover.text)
		return error_set(error, -EOPNOTSUPP, "%s", tenant->no_failover.text);
	if (tenant_check_running(tenant, error))
		return -ESHUTDOWN;
	if (tenant->unkept)
		return error_set(error, -EOPNOTSUPP,
				 "%u of its mounts would not survive; see its log", tenant->unkept);
	return 0;
}

/* An eviction does not ask this, since it has cost such a mount its store already. */
static int check_rings(struct tenant *tenant, struct error *error)
{
	struct mount *mount;

	mount_notice_unmounts(tenant);
	guard(&tenant->lock);
	TAILQ_FOREACH(mount, &tenant->mounts, link)
		if (mount->state == MOUNT_SERVED && session_has_ring(mount->session))
			return error_set(
				error, -EOPNOTSUPP,
				"%.500s uses io_uring and would not survive; unmount it first",
				mount_point(mount));
	return 0;
}

/* Only a new client recovers. The journal has all that the old one had buffered. */
static void leave_evicted_client(void)
{
	struct error cause;

	if (check_mounts(evictee, &cause))
		return;
	log_warning("Ceph has evicted the client, so a successor connects anew");
	/* Leave word that other clients may have changed the volumes' files meanwhile. */
	for (struct mount *mount = NULL; (mount = mount_next_served(evictee, mount));)
		mount->cell->last_alive = VOLUME_LONG_AGO;
	keeper_hand_over(&evictee->keeper, NULL);
}

void restart_on_eviction(struct tenant *tenant)
{
	evictee = tenant;
	cephfs_on_eviction(leave_evicted_client);
}

/* It answers on its socket with the version of the state that it can take over. */
static int check_program(int fd, const char *program, struct error *error)
{
	const struct timeval timeout = { .tv_sec = PROBE_SECONDS };
	const char *argv[] = { DAEMON_PROGRAM, "--state-version", NULL };
	cleanup(message_free) struct message reply = { 0 };
	struct peer peer;
	int err = peer_launch(fd, argv, -1, &peer);

	if (err)
		return error_errno(error, err, "cannot run %.500s", program);
	setsockopt(peer.socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	err = message_await_reply(peer.socket, &reply, error);
	kill(peer.pid, SIGKILL);
	peer_reap(&peer);
	if (err)
		return error_set(error, err, "%.500s does not run, or cannot take over mounts",
				 program);
	if (strtol(reply.fields[0], NULL, 10) != STATE_VERSION)
		return error_set(
			error, -EPROTO,
			"%.500s has state version %.20s, and the running daemon %d; stop the tenant to upgrade",
			program, reply.fields[0], STATE_VERSION);
	return 0;
}

struct saving {
	struct tenant *tenant;
	struct error error;
	int err;
};

/* A checkpoint leaves out the changes that are staged for CephFS. */
static int ship_backlog(struct mount *mount)
{
	struct staged *staged = mount->fs ? union_staged(mount->fs) : NULL;
	autoput struct store_obj *root = staged ? staged_root(staged) : NULL;

	return root ? store_sync_all(root) : 0;
}

static void save_all(void *argument)
{
	struct saving *saving = argument;

	cluster_visit(&saving->tenant->cluster, cephfs_prepare_exit);
	for (struct mount *mount = NULL; (mount = mount_next_served(saving->tenant, mount));) {
		int err = posting_flush(mount->posting);

		err = err ?: mount->tree->ops->checkpoint(mount->tree) ?: ship_backlog(mount);
		if (err)
			saving->err =
				error_errno(&saving->error, err, "cannot save the changes to %s",
					    mount_point(mount));
	}
}

/* The journal would do, but this leaves less to lose should the new program not last. */
static int save_for_a_while(struct tenant *tenant, struct error *error)
{
	struct saving *saving = calloc(1, sizeof(*saving));
	int err;

	if (!saving)
		return error_errno(error, -ENOMEM, "cannot save the changes");
	saving->tenant = tenant;
	if (deadline_run(deadline_after(SYNC_MS), save_all, free, saving))
		return 0;
	*error = saving->error;
	err = saving->err;
	free(saving);
	return err;
}

int restart_run(struct tenant *tenant, const char *program, int socket, struct error *error)
{
	cleanup(message_free) struct message programs = { 0 };
	int err = check_mounts(tenant, error) ?: check_rings(tenant, error);

	err = err ?: keeper_open_programs(program, &programs, error);
	err = err ?: check_program(programs.fds[PROGRAM_DAEMON], program, error);
	err = err ?: cluster_try_key(&tenant->cluster, error);
	err = err ?: save_for_a_while(tenant, error);
	err = err ?: check_mounts(tenant, error);
	err = err ?: check_rings(tenant, error);
	if (err)
		return err;
	log_info("making way for %s", program);
	message_send_text(socket, MESSAGE_OK, "");
	return error_errno(error, keeper_hand_over(&tenant->keeper, &programs),
			   "there is no keeper");
}
