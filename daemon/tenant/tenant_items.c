// SPDX-License-Identifier: Apache-2.0
#include "tenant/tenant_items.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/log.h"

#define ITEM_TENANT "tenant"
#define ITEM_FAST_PATH "fast-path"

/* The descriptors of ITEM_TENANT. Its second field is the configuration. */
enum {
	FD_RUN_DIR,
	FD_LISTENER,
	FD_LEDGER,
	TENANT_FDS
};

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

int tenant_items_inherit(struct tenant *tenant, struct error *error)
{
	cleanup(message_free) struct message item = { 0 };
	int err =
		keeper_inherit(&tenant->keeper) ?: keeper_get(&tenant->keeper, ITEM_TENANT, &item);

	if (!err && (item.field_count != 2 || item.fd_count != TENANT_FDS))
		err = -EPROTO;
	err = err ?: ledger_open(take_fd(&item.fds[FD_LEDGER]), &tenant->ledger);
	/* Listening again makes this the process that callers find behind the socket. */
	if (!err && listen(item.fds[FD_LISTENER], SOMAXCONN))
		err = -errno;
	if (err)
		return error_errno(error, err, "cannot take over from the keeper");
	parse_config((char *)item.fields[1], &tenant->config);
	tenant->recovery = RECOVERY_CONNECTING;
	tenant->is_successor = tenant->has_served = true;
	tenant->run_fd = take_fd(&item.fds[FD_RUN_DIR]);
	return take_fd(&item.fds[FD_LISTENER]);
}

int tenant_items_load_fast_path(struct tenant *tenant, const struct fusebpf_options *options)
{
	cleanup(message_free) struct message item = { 0 };
	int err = keeper_get(&tenant->keeper, ITEM_FAST_PATH, &item);

	if (err == -ENOENT)
		return fusebpf_new(options, &tenant->fb);
	if (!err && item.fd_count != FUSEBPF_LEGACY_FDS)
		err = -EPROTO;
	return err ?: fusebpf_inherit(options, item.fds, &tenant->fb);
}

static int keep_tenant(struct tenant *tenant, int listener)
{
	autofree char *config = format_config(&tenant->config);
	int fds[TENANT_FDS] = { tenant->run_fd, listener, ledger_fd(tenant->ledger) };
	int maps[FUSEBPF_LEGACY_FDS];
	struct message item = {
		.fields = { ITEM_TENANT, config ?: "" }, 2, fds, .fd_count = TENANT_FDS
	};
	int err = keeper_put(&tenant->keeper, &item);

	if (err || !tenant->fb)
		return err;
	fusebpf_get_legacy(tenant->fb, maps);
	item = (struct message){
		.fields = { ITEM_FAST_PATH }, 1, maps, .fd_count = FUSEBPF_LEGACY_FDS
	};
	return keeper_put(&tenant->keeper, &item);
}

void tenant_items_put(struct tenant *tenant, int listener)
{
	int err;

	if (!tenant->ledger)
		return;
	err = tenant->is_successor ? 0 : keeper_start(&tenant->keeper);
	err = err ?: keep_tenant(tenant, listener);
	if (err && !tenant->is_successor) {
		error_errno(&tenant->no_failover, err, "cannot start " KEEPER_PROGRAM);
		log_warning("%s", tenant->no_failover.text);
		keeper_close(&tenant->keeper);
	}
}
