// SPDX-License-Identifier: Apache-2.0
#include "check.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include "arguments.h"
#include "client/request.h"
#include "fields.h"
#include "print.h"
#include "tenants.h"

struct arguments {
	struct request request;
	bool repairs, trusts, as_json;
};

static void arguments_free(struct arguments *arguments)
{
	request_free(&arguments->request);
}

static int parse_arguments(int argc, char **argv, struct arguments *arguments, struct error *error)
{
	static const struct option long_options[] = { { "repair", no_argument, NULL, 'r' },
						      { "trust-origins", no_argument, NULL, 't' },
						      { "json", no_argument, NULL, 'j' },
						      { 0 } };
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "o:", long_options, NULL)) != -1) {
		if (letter == 'o')
			err = request_add_options(&arguments->request, optarg, error);
		else if (letter == 'r')
			arguments->repairs = true;
		else if (letter == 't')
			arguments->trusts = true;
		else if (letter == 'j')
			arguments->as_json = true;
		else
			err = bad_argument(argv[optind - 1], error);
	}
	if (!err && (optind != argc || !arguments->request.text))
		return error_set(
			error, -EINVAL,
			"usage: tenantctl check [--repair [--trust-origins]] [--json] -o OPTIONS");
	if (!err && arguments->trusts && !arguments->repairs)
		return error_set(error, -EINVAL,
				 "--trust-origins changes the layer, so it needs --repair");
	return err;
}

static enum message_kind kind_of(const struct arguments *arguments)
{
	if (arguments->trusts)
		return MESSAGE_TRUST;
	return arguments->repairs ? MESSAGE_REPAIR : MESSAGE_CHECK;
}

static int result_of(const struct arguments *arguments, json_t *report, struct error *error)
{
	if (*text_of(report, "repair_error"))
		return error_set(error, -EIO, "cannot repair: %s", text_of(report, "repair_error"));
	if (!number_of(report, "remaining"))
		return 0;
	return error_set(error, -EUCLEAN, "the upper layer %s",
			 arguments->repairs ? "has damage that cannot be repaired" :
					      "is damaged; --repair fixes what it can");
}

int check_run(int argc, char **argv, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	cleanup(arguments_free) struct arguments arguments = { 0 };
	autojson json_t *report = NULL;
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &arguments, error);

	err = err ?: request_make(&arguments.request, kind_of(&arguments), "", error);
	if (err)
		return err;
	if (!arguments.request.options.upper.path)
		return error_set(error, -EINVAL,
				 "nothing to check: the options need upperdir and workdir");
	socket = request_send(&arguments.request, &reply, error);
	err = socket < 0 ? socket : request_call(socket, NULL, &reply, error);
	if (err)
		return err;
	report = json_loads(reply.fields[0], 0, NULL);
	if (!report)
		return error_set(error, -EPROTO, "the daemon's report is malformed");
	(arguments.as_json ? print_json : print_check)(report);
	return result_of(&arguments, report, error);
}
