// SPDX-License-Identifier: Apache-2.0
#include "takeover.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "arguments.h"
#include "base/cleanup.h"
#include "client/request.h"

/* Name a single directory as a volume, escaping the separators of options. */
static int add_layer(struct request *request, const char *layer, struct error *error)
{
	autofree char *option = malloc(sizeof("volume=") + 2 * strlen(layer));
	char *end;

	if (!option)
		return error_errno(error, -ENOMEM, "options");
	for (end = stpcpy(option, "volume="); *layer; *end++ = *layer++)
		if (strchr("\\:,", *layer))
			*end++ = '\\';
	*end = 0;
	return request_add_options(request, option, error);
}

static int parse_arguments(int argc, char **argv, struct request *request, struct error *error)
{
	static const struct option long_options[] = { { 0 } };
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "o:", long_options, NULL)) != -1) {
		if (letter != 'o')
			return bad_argument(argv[optind - 1], error);
		err = request_add_options(request, optarg, error);
	}
	if (!err && optind < argc)
		err = add_layer(request, argv[optind++], error);
	if (!err && (optind != argc || !request->text))
		return error_set(error, -EINVAL, "usage: tenantctl takeover [-o OPTIONS] [LAYER]");
	return err;
}

int takeover_run(int argc, char **argv, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	cleanup(request_free) struct request request = { 0 };
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &request, error);

	err = err ?: request_make(&request, MESSAGE_TAKEOVER, "", error);
	if (err)
		return err;
	socket = request_send(&request, &reply, error);
	if (socket < 0)
		return socket;
	fputs(reply.fields[0], stdout);
	return 0;
}
