// SPDX-License-Identifier: Apache-2.0
#include "takeover.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "client/request.h"

/* A directory on its own is what a volume is. */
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
	int letter, err = 0;

	opterr = 0;
	while (!err &&
	       (letter = getopt_long(argc, argv, "o:", (struct option[]){ { 0 } }, NULL)) != -1)
		err = letter == 'o' ?
			      request_add_options(request, optarg, error) :
			      error_set(error, -EINVAL, "bad argument '%s'; see tenantctl --help",
					argv[optind - 1]);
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
