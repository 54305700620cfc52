// SPDX-License-Identifier: Apache-2.0
/* Connecting to a cluster. */
#include "store/ceph/client.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define MAX_ARGS 64

/* Whatever the configuration says, the store depends on these. */
static const char *const settings[][2] = {
	{ "client_acl_type", "posix_acl" },
	/* The kernel has checked the caller already. */
	{ "client_permissions", "false" },
	{ "fuse_default_permissions", "true" },
	/* The size of a directory must not change with its subtree. */
	{ "client_dirsize_rbytes", "false" },
	/* Such a client would serve bytes that the cluster has lost. */
	{ "client_reconnect_stale", "false" },
};

/* What the client may keep, and how many bytes of a memory limit allow it one unit. */
static const struct {
	const char *name;
	uint64_t cost;
} caches[CEPHFS_CACHES] = {
	{ "client_oc_size", 8 },
	{ "client_oc_max_dirty", 16 },
	{ "client_oc_target_dirty", 32 },
	/* Inodes, of up to 8 KiB each. */
	{ "client_cache_size", 64 << 10 },
};

struct arguments {
	const char *values[MAX_ARGS];
	int count;
	const char *id;
};

/* libcephfs leaves the client's name, the one thing it needs first, to its caller. */
static int split_arguments(char *text, struct arguments *args)
{
	char *word, *state;

	args->values[args->count++] = "tenantfs";
	for (; (word = strtok_r(text, " \t\n", &state)); text = NULL) {
		bool is_name = !strcmp(word, "-n") || !strcmp(word, "--name");

		if (is_name || !strcmp(word, "--id") || !strcmp(word, "--user"))
			args->id = strtok_r(NULL, " \t\n", &state);
		else if (!strncmp(word, "--id=", 5) || !strncmp(word, "--name=", 7))
			args->id = strchr(word, '=') + 1;
		else if (args->count < MAX_ARGS)
			args->values[args->count++] = word;
		else
			return -E2BIG;
	}
	if (args->id && !strncmp(args->id, "client.", 7))
		args->id += 7;
	return 0;
}

/* By default the client formats a line for each call, for a dump that would have nowhere to go. */
static void drop_unread_log(struct cephfs *client)
{
	char level[16] = "", file[2] = "";

	if (!ceph_conf_get(client->mount, "debug_client", level, sizeof(level)) &&
	    !ceph_conf_get(client->mount, "log_file", file, sizeof(file)) && !*file &&
	    !strcmp(level, "0/5"))
		ceph_conf_set(client->mount, "debug_client", "0/0");
}

static int configure(struct cephfs *client, const struct cephfs_identity *identity,
		     unsigned int timeout, struct error *error)
{
	autofree char *text = strdup(identity->args);
	struct arguments args = { 0 };
	char seconds[16];
	int err;

	err = text ? split_arguments(text, &args) : -ENOMEM;
	if (err)
		return error_errno(error, err, "CEPH_ARGS");
	err = ceph_create(&client->mount, *identity->id ? identity->id : args.id);
	if (err)
		return error_errno(error, err, "cannot make a Ceph client");

	err = ceph_conf_read_file(client->mount, *identity->conf ? identity->conf : NULL);
	if (err && (*identity->conf || args.count == 1))
		return error_errno(error, err, "cannot read the Ceph configuration %s",
				   *identity->conf ? identity->conf :
						     "(give ceph_conf= or set CEPH_CONF)");
	err = ceph_conf_parse_argv(client->mount, args.count, args.values);
	if (err)
		return error_errno(error, err, "CEPH_ARGS");

	drop_unread_log(client);
	snprintf(seconds, sizeof(seconds), "%u", timeout);
	err = ceph_conf_set(client->mount, "client_mount_timeout", seconds);
	for (size_t i = 0; !err && i < ARRAY_SIZE(settings); i++)
		err = ceph_conf_set(client->mount, settings[i][0], settings[i][1]);
	if (!err && *identity->keyring)
		err = ceph_conf_set(client->mount, "keyring", identity->keyring);
	if (!err && *identity->fs)
		err = ceph_select_filesystem(client->mount, identity->fs);
	return err ? error_errno(error, err, "cannot configure the Ceph client") : 0;
}

static int explain(const struct cephfs_identity *identity, bool authenticated, int err,
		   struct error *error)
{
	const char *id = *identity->id ? identity->id : "the default client";

	if (err == -ETIMEDOUT)
		return error_set(error, err,
				 "the Ceph cluster is unreachable: the connection timed out");
	if (err == -EACCES || err == -EPERM)
		return error_errno(error, authenticated ? -EPERM : -EACCES, "Ceph %s of %s",
				   authenticated ? "refused access to the filesystem with the key" :
						   "authentication failed with the key",
				   id);
	if (err == -ENOENT && authenticated)
		return error_set(error, err, "the Ceph cluster has no filesystem %s", identity->fs);
	if (err == -ENOENT)
		return error_set(
			error, err,
			"no Ceph key for %s in the keyring, or no monitor in the configuration",
			id);
	return error_errno(error, err, "cannot connect to the Ceph cluster");
}

static int learn_address(struct cephfs *client)
{
	autofree char *text = NULL;
	int err = ceph_getaddrs(client->mount, &text);

	if (err)
		return err;
	return memccpy(client->address, text, 0, sizeof(client->address)) ? 0 : -ENAMETOOLONG;
}

/*
 * libcephfs asks for a remount whenever it reconnects to an MDS, and also when it cannot shrink its
 * cache. It does so on a thread of its own.
 */
static int note_reconnect(void *handle)
{
	struct cephfs *client = handle;

	if (client->refresh_ranks)
		client->refresh_ranks(client, REFRESH_ALARM);
	return 0;
}

/* The library's own callback would give 002, and takes the handle for another type. */
static mode_t no_umask(void *handle)
{
	(void)handle;
	return 0;
}

static int start(struct cephfs *client, const struct cephfs_identity *identity, const char *top,
		 const char *session, const char *dead_session, struct error *error)
{
	struct ceph_client_callback_args callbacks = { client, .remount_cb = note_reconnect,
						       .umask_cb = no_umask };
	int err;

	if (*identity->keyring && access(identity->keyring, R_OK))
		return error_errno(error, -errno, "Ceph keyring %s", identity->keyring);
	err = ceph_init(client->mount);
	if (err)
		return explain(identity, false, err, error);
	ceph_ll_register_callbacks(client->mount, &callbacks);
	/* It fails if the MDS has already dropped that session, which is as good. */
	if (*dead_session) {
		ceph_start_reclaim(client->mount, dead_session, CEPH_RECLAIM_RESET);
		ceph_finish_reclaim(client->mount);
	}
	ceph_set_uuid(client->mount, session);
	err = ceph_mount(client->mount, *top ? top : NULL);
	if (*top && (err == -ENOENT || err == -ENOTDIR))
		return error_errno(error, err, "ceph@%s", top);
	err = err ?: learn_address(client);
	err = err ?: ceph_ll_lookup_root(client->mount, &client->top);
	if (err)
		return explain(identity, true, err, error);
	ceph_ll_put(client->mount, client->top);
	err = cephfs_session_open(client);
	if (err)
		return explain(identity, true, err, error);
	client->is_restricted = *top;
	client->walks_names = cephfs_walks_names(client);
	for (size_t i = 0; i < CEPHFS_CACHES; i++) {
		char text[32] = "";

		ceph_conf_get(client->mount, caches[i].name, text, sizeof(text));
		client->cache_sizes[i] = strtoull(text, NULL, 10);
	}
	return 0;
}

void cephfs_limit_caches(struct cephfs *client, uint64_t memory)
{
	for (size_t i = 0; i < CEPHFS_CACHES; i++) {
		char text[32];

		snprintf(text, sizeof(text), "%ju",
			 (uintmax_t)MIN(client->cache_sizes[i], memory / caches[i].cost));
		ceph_conf_set(client->mount, caches[i].name, text);
	}
}

int cephfs_connect(const struct cephfs_identity *identity, const char *top, const char *session,
		   const char *dead_session, unsigned int timeout, struct cephfs **out,
		   struct error *error)
{
	struct cephfs *client = malloc(sizeof(*client));
	int err;

	if (!client)
		return error_errno(error, -ENOMEM, "cannot make a Ceph client");
	*client = (struct cephfs){
		.root = ceph_userperm_new(0, 0, 0, NULL),
		.refs = 1,
		.top_path = strdup(top),
		.fs = strdup(identity->fs),
		.top_fd = -1,
		.write_back_lock = PTHREAD_MUTEX_INITIALIZER,
		.watch_lock = PTHREAD_MUTEX_INITIALIZER,
		.trackers_lock = PTHREAD_MUTEX_INITIALIZER,
		.ranks_lock = PTHREAD_MUTEX_INITIALIZER,
		.quota_lock = PTHREAD_MUTEX_INITIALIZER,
		.stale_lock = PTHREAD_MUTEX_INITIALIZER,
		.round = 1,
	};
	if (client->root && client->top_path && client->fs)
		err = configure(client, identity, timeout, error);
	else
		err = error_errno(error, -ENOMEM, "cannot make a Ceph client");
	if (!err)
		err = CEPHFS_TIMED(WAIT_MDS,
				   start(client, identity, top, session, dead_session, error));
	if (err)
		cephfs_put(client);
	else
		*out = client;
	return err;
}

struct cephfs *cephfs_get(struct cephfs *client)
{
	client->refs++;
	return client;
}

void cephfs_put(struct cephfs *client)
{
	if (!client || --client->refs)
		return;
	cephfs_drop_watches(client);
	cephfs_drop_stale(client);
	cephfs_session_close(client);
	if (client->mount)
		ceph_shutdown(client->mount);
	if (client->root)
		ceph_userperm_destroy(client->root);
	free(client->top_path);
	free(client->fs);
	free(client);
}
