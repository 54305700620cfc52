// SPDX-License-Identifier: Apache-2.0
#include "tenant/failover.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/deadline.h"
#include "base/log.h"
#include "host/rundir.h"
#include "tenant/mount/mount.h"
#include "failover/keeper/protocol.h"

#define ITEM_TENANT "tenant"
#define ITEM_FAST_PATH "fast-path"

#define PROBE_SECONDS 10
#define SYNC_MS 3000

/* The descriptors of ITEM_TENANT. Its second field is the configuration. */
enum {
	FD_RUN_DIR,
	FD_LISTENER,
	FD_LEDGER,
	TENANT_FDS
};

/* For the hook, which takes no argument. */
static struct tenant *evictee;

static char *format_config(const struct config *config)
{
	char *text = NULL, number[CONFIG_NUMBER_SIZE];
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	for (int key = 0; stream && key < CONFIG_KEYS; key++)
		fprintf(stream, "%s=%s\n", config_name(key), config_format(config, key, number));
	if (stream)
		fclose(stream);
	return text;
}

static void parse_config(char *text, struct config *config)
{
	struct error ignored;

	config_parse("", "", 0, config, &ignored);
	for (char *value; (value = strsep(&text, "\n"));) {
		int key = config_find(strsep(&value, "="), &ignored);

		if (key >= 0 && value && *value)
			config_set(config, key, value, &ignored);
	}
}

int failover_inherit(struct tenant *tenant, struct error *error)
{
	cleanup(message_free) struct message item = { 0 };
	struct failover *failover = &tenant->failover;
	struct settings *settings = &tenant->settings;
	int err = keeper_inherit(&failover->keeper) ?:
			  keeper_get(&failover->keeper, ITEM_TENANT, &item);

	if (!err && (item.field_count != 2 || item.fd_count != TENANT_FDS))
		err = -EPROTO;
	err = err ?: ledger_open(take_fd(&item.fds[FD_LEDGER]), &failover->ledger);
	/* Listening again makes this the process that callers find behind the socket. */
	if (!err && listen(item.fds[FD_LISTENER], SOMAXCONN))
		err = -errno;
	if (err)
		return error_errno(error, err, "cannot take over from the keeper");
	/* A slip in the file must not cost the running containers their mounts. */
	if (settings_load(tenant, &settings->file_problem)) {
		parse_config((char *)item.fields[1], &tenant->config);
		settings->file = settings->current = tenant->config;
	}
	failover->is_successor = failover->is_recovering = failover->is_settling = true;
	tenant->has_served = true;
	tenant->run_fd = take_fd(&item.fds[FD_RUN_DIR]);
	return take_fd(&item.fds[FD_LISTENER]);
}

void failover_open(struct tenant *tenant)
{
	struct failover *failover = &tenant->failover;
	struct rlimit size;
	int err;

	if (!tenant->config.failover)
		error_set(&failover->missing, 0, "failover is set to off");
	else if (!getrlimit(RLIMIT_FSIZE, &size) && size.rlim_cur < LEDGER_MAX_SIZE)
		error_set(&failover->missing, 0,
			  "the daemon has a limit on file sizes (ulimit -f)");
	else if ((err = ledger_open(-1, &failover->ledger)))
		error_errno(&failover->missing, err, "cannot make the ledger");
}

int failover_load_fast_path(struct tenant *tenant, const struct fusebpf_options *options)
{
	cleanup(message_free) struct message item = { 0 };
	int err = keeper_get(&tenant->failover.keeper, ITEM_FAST_PATH, &item);

	if (err == -ENOENT)
		return fusebpf_new(options, &tenant->fb);
	if (!err && item.fd_count != FUSEBPF_LEGACY_FDS)
		err = -EPROTO;
	return err ?: fusebpf_inherit(options, item.fds, &tenant->fb);
}

static int check_mounts(struct tenant *tenant, struct error *error)
{
	guard(&tenant->lock);
	if (*tenant->failover.missing.text)
		return error_set(error, -EOPNOTSUPP, "%s", tenant->failover.missing.text);
	if (tenant->stopping)
		return error_set(error, -ESHUTDOWN, "the tenant's daemon is stopping");
	if (tenant->failover.unkept)
		return error_set(error, -EOPNOTSUPP,
				 "%u of its mounts would not survive; see its log",
				 tenant->failover.unkept);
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
				mount->request.fields[PREPARE_MOUNTPOINT]);
	return 0;
}

/* Only a new client recovers. The journal has all that the old one had buffered. */
static void leave_evicted_client(void)
{
	struct error cause;

	if (check_mounts(evictee, &cause))
		return;
	log_warning("Ceph has evicted the client, so a successor connects anew");
	mount_note_eviction(evictee);
	keeper_hand_over(&evictee->failover.keeper, NULL);
}

static int keep_tenant(struct tenant *tenant, int listener)
{
	struct failover *failover = &tenant->failover;
	autofree char *config = format_config(&tenant->config);
	int fds[TENANT_FDS] = { tenant->run_fd, listener, ledger_fd(failover->ledger) };
	int legacy[FUSEBPF_LEGACY_FDS], err;

	err = keeper_put(
		&failover->keeper,
		&(struct message){
			.fields = { ITEM_TENANT, config ?: "" }, 2, fds, .fd_count = TENANT_FDS });
	if (err || !tenant->fb)
		return err;
	fusebpf_get_legacy(tenant->fb, legacy);
	return keeper_put(&failover->keeper, &(struct message){ .fields = { ITEM_FAST_PATH },
								1,
								legacy,
								.fd_count = FUSEBPF_LEGACY_FDS });
}

void failover_start(struct tenant *tenant, int listener)
{
	struct failover *failover = &tenant->failover;
	int err;

	if (!failover->ledger)
		return;
	err = failover->is_successor ? 0 : keeper_start(&failover->keeper);
	err = err ?: keep_tenant(tenant, listener);
	if (err && !failover->is_successor) {
		error_errno(&failover->missing, err, "cannot start " KEEPER_PROGRAM);
		log_warning("%s", failover->missing.text);
		keeper_close(&failover->keeper);
		return;
	}
	evictee = tenant;
	cephfs_on_eviction(leave_evicted_client);
}

/* It answers on its socket with the version of the state that it can take over. */
static int check_program(int fd, const char *program, struct error *error)
{
	const struct timeval patience = { .tv_sec = PROBE_SECONDS };
	const char *argv[] = { DAEMON_PROGRAM, "--state-version", NULL };
	cleanup(message_free) struct message reply = { 0 };
	struct peer peer;
	int err = peer_launch(fd, argv, -1, &peer);

	if (err)
		return error_errno(error, err, "cannot run %.500s", program);
	setsockopt(peer.socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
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

static void save_all(void *argument)
{
	struct saving *saving = argument;

	cluster_make_way(&saving->tenant->cluster);
	for (struct mount *mount = NULL; (mount = mount_next_served(saving->tenant, mount));) {
		int err = mount_checkpoint(mount);

		if (err)
			saving->err =
				error_errno(&saving->error, err, "cannot save the changes to %s",
					    mount->request.fields[PREPARE_MOUNTPOINT]);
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

int failover_restart(struct tenant *tenant, const char *program, int socket, struct error *error)
{
	cleanup(programs_close) struct programs programs = { { -1, -1 } };
	int err = check_mounts(tenant, error) ?: check_rings(tenant, error);

	err = err ?: programs_open(program, &programs, error);
	err = err ?: check_program(programs.fds[PROGRAM_DAEMON], program, error);
	err = err ?: cluster_try_key(&tenant->cluster, error);
	err = err ?: save_for_a_while(tenant, error);
	err = err ?: check_mounts(tenant, error) ?: check_rings(tenant, error);
	if (err)
		return err;
	log_info("making way for %s", program);
	message_send_text(socket, MESSAGE_OK, "");
	return error_errno(error, keeper_hand_over(&tenant->failover.keeper, &programs),
			   "there is no keeper");
}

_Atomic uint64_t *failover_losses(struct failover *failover)
{
	return failover->ledger ? ledger_losses(failover->ledger) : &failover->losses;
}

void failover_note_disconnected(struct failover *failover, const char *mountpoint)
{
	autofree char *copy = strdup(mountpoint);
	char **slot =
		copy ? array_push(&failover->disconnected, &failover->disconnected_count) : NULL;

	if (slot)
		*slot = take(&copy);
}

void failover_forget_disconnected(struct failover *failover, const char *mountpoint)
{
	for (size_t i = failover->disconnected_count; i--;) {
		if (mountpoint && strcmp(failover->disconnected[i], mountpoint) != 0)
			continue;
		free(failover->disconnected[i]);
		failover->disconnected[i] = failover->disconnected[--failover->disconnected_count];
	}
	if (!failover->disconnected_count)
		free(take(&failover->disconnected));
}
