// SPDX-License-Identifier: Apache-2.0
/* Freeing layers in CephFS from an owner that cannot release them. */
#include "admin/commands.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/throttle.h"
#include "layer/owner.h"

/* A dead owner's capabilities can hide its record until the MDS drops it, after a minute. */
#define TAKEOVER_MS 80000
#define GRACE_MS 3000
/* An upper layer and its work directory. */
#define MAX_LAYERS 2

struct takeover {
	struct tenant *tenant;
	struct message request;
	struct options options;
	struct timespec deadline;
	struct layer layers[MAX_LAYERS];
	char report[4096];
	struct error error;
	int err;
};

/* Nothing here asks for attributes, which would wait for the owner. */
static int open_layer(struct takeover *takeover, size_t index, const struct layer_spec *spec)
{
	struct layer *layer = &takeover->layers[index];
	struct error *error = &takeover->error;
	struct cephfs *client;
	const char *below;
	int err;

	if (!spec->ceph)
		return error_set(
			error, -EINVAL,
			"a local layer needs no takeover; it is free once its owner has ended");
	err = tenant_get_client(takeover->tenant, &takeover->request, &takeover->options,
				takeover->options.lower_count + index, takeover->deadline, &client,
				&below, error);
	if (err)
		return err;
	err = cephfs_open(client, below, &layer->root);
	err = err ?: cephfs_writable_ino(layer->root, &layer->ino);
	if (err)
		return error_set(error, err, "%s", strerror(-err));
	return layer_read_format(layer, error);
}

static int free_layer(struct takeover *takeover, size_t index, const struct layer_spec *spec)
{
	size_t length = strlen(takeover->report);
	char former[OWNER_TEXT_SIZE];
	int err = owner_depose(&takeover->layers[index], cephfs_fence, takeover->deadline, former,
			       &takeover->error);

	if (err)
		return err;
	if (*former)
		log_info("ceph@%s has been taken from %s", spec->path, former);
	snprintf(takeover->report + length, sizeof(takeover->report) - length, "ceph@%.400s %s%s\n",
		 spec->path, *former ? "is free now; it was owned by " : "has no owner", former);
	return 0;
}

static int for_each_layer(struct takeover *takeover,
			  int (*step)(struct takeover *takeover, size_t index,
				      const struct layer_spec *spec))
{
	const struct options *options = &takeover->options;

	for (size_t i = options->lower_count; i < options_layer_count(options); i++) {
		int err = step(takeover, i - options->lower_count, options_layer(options, i));
		struct error cause = takeover->error;

		if (err)
			return error_set(&takeover->error, err, "%s%.400s: %s",
					 options_layer(options, i)->ceph ? "ceph@" : "",
					 options_layer(options, i)->path, cause.text);
	}
	return 0;
}

/* A mistake in the second path must not leave the work half done. */
static void work(void *argument)
{
	struct takeover *takeover = argument;

	throttle_enter(&throttle_exempt);
	takeover->err = for_each_layer(takeover, open_layer);
	takeover->err = takeover->err ?: for_each_layer(takeover, free_layer);
	if (!takeover->err)
		cephfs_await_fences(takeover->layers[0].root);
	for (size_t i = 0; i < MAX_LAYERS; i++)
		store_put(takeover->layers[i].root);
}

static void takeover_free(void *argument)
{
	struct takeover *takeover = argument;
	struct tenant *tenant = takeover->tenant;

	options_free(&takeover->options);
	message_free(&takeover->request);
	free(takeover);
	guard(&tenant->lock);
	tenant->mount_count--;
	pthread_cond_broadcast(&tenant->changed);
}

/* It counts as a mount, so that the daemon does not close the client under it. */
static int admit(struct tenant *tenant, struct error *error)
{
	guard(&tenant->lock);
	tenant->mount_count++;
	return tenant_check_running(tenant, error);
}

static int parse_request(struct takeover *takeover, struct error *error)
{
	struct options *options = &takeover->options;
	int err;

	if (takeover->request.field_count != PREPARE_FIELDS)
		return error_set(error, -EPROTO, "malformed request");
	err = options_parse(takeover->request.fields[PREPARE_OPTIONS], options, error);
	if (!err && options->lower_count == options_layer_count(options))
		return error_set(
			error, -EINVAL,
			"nothing to take over: the options need upperdir and workdir, or a volume");
	return err;
}

int takeover_run(struct tenant *tenant, struct message *request, char **text, struct error *error)
{
	struct takeover *takeover = malloc(sizeof(*takeover));
	int err;

	if (!takeover)
		return error_errno(error, -ENOMEM, "takeover");
	*takeover = (struct takeover){ tenant, *request, .deadline = deadline_after(TAKEOVER_MS) };
	*request = (struct message){ 0 };
	err = admit(tenant, error) ?: parse_request(takeover, error);
	if (!err) {
		err = deadline_run(deadline_after(TAKEOVER_MS + GRACE_MS), work, takeover_free,
				   takeover);
		if (err)
			return error_errno(error, err, "the Ceph cluster does not answer");
		*error = takeover->error;
		err = takeover->err;
	}
	*text = strdup(takeover->report);
	if (!err && !*text)
		err = error_errno(error, -ENOMEM, "the report");
	takeover_free(takeover);
	return err;
}
