// SPDX-License-Identifier: Apache-2.0
#include "rebase.h"

#include <errno.h>
#include <getopt.h>

#include "arguments.h"
#include "base/cleanup.h"
#include "client/request.h"

static int parse_arguments(int argc, char **argv, struct request *request, enum message_kind *kind,
			   struct error *error)
{
	static const struct option long_options[] = { { "force", no_argument, NULL, 'f' }, { 0 } };
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "o:", long_options, NULL)) != -1) {
		if (letter == 'o')
			err = request_add_options(request, optarg, error);
		else if (letter == 'f')
			*kind = MESSAGE_FORCED_REBASE;
		else
			err = bad_argument(argv[optind - 1], error);
	}
	if (!err && (optind != argc || !request->text))
		return error_set(error, -EINVAL, "usage: tenantctl rebase [--force] -o OPTIONS");
	return err;
}

int rebase_run(int argc, char **argv, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	cleanup(request_free) struct request request = { 0 };
	enum message_kind kind = MESSAGE_REBASE;
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &request, &kind, error);

	err = err ?: request_make(&request, kind, "", error);
	if (err)
		return err;
	if (!request.options.upper.path)
		return error_set(error, -EINVAL,
				 "nothing to move: the options need upperdir and workdir");
	socket = request_send(&request, &reply, error);
	return socket < 0 ? socket : request_call(socket, NULL, &reply, error);
}
