// SPDX-License-Identifier: Apache-2.0
#include "check.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include "fields.h"
#include "client/request.h"
#include "print.h"
#include "tenants.h"

struct plan {
	struct request request;
	bool repairs, trusts, as_json;
};

static void plan_free(struct plan *plan)
{
	request_free(&plan->request);
}

static int parse_arguments(int argc, char **argv, struct plan *plan, struct error *error)
{
	static const struct option long_options[] = { { "repair", no_argument, NULL, 'r' },
						      { "trust-origins", no_argument, NULL, 't' },
						      { "json", no_argument, NULL, 'j' },
						      { 0 } };
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "o:", long_options, NULL)) != -1) {
		if (letter == 'o')
			err = request_add_options(&plan->request, optarg, error);
		else if (letter == 'r')
			plan->repairs = true;
		else if (letter == 't')
			plan->trusts = true;
		else if (letter == 'j')
			plan->as_json = true;
		else
			err = error_set(error, -EINVAL, "bad argument '%s'; see tenantctl --help",
					argv[optind - 1]);
	}
	if (!err && (optind != argc || !plan->request.text))
		return error_set(
			error, -EINVAL,
			"usage: tenantctl check [--repair [--trust-origins]] [--json] -o OPTIONS");
	if (!err && plan->trusts && !plan->repairs)
		return error_set(error, -EINVAL,
				 "--trust-origins changes the layer, so it needs --repair");
	return err;
}

static enum message_kind kind_of(const struct plan *plan)
{
	if (plan->trusts)
		return MESSAGE_TRUST;
	return plan->repairs ? MESSAGE_REPAIR : MESSAGE_CHECK;
}

static int conclude(const struct plan *plan, json_t *report, struct error *error)
{
	if (*text_of(report, "repair_error"))
		return error_set(error, -EIO, "cannot repair: %s", text_of(report, "repair_error"));
	if (!number_of(report, "remaining"))
		return 0;
	return error_set(error, -EUCLEAN, "the upper layer %s",
			 plan->repairs ? "has damage that cannot be repaired" :
					 "is damaged; --repair mends what can be mended");
}

int check_run(int argc, char **argv, struct error *error)
{
	cleanup(message_free) struct message reply = { 0 };
	cleanup(plan_free) struct plan plan = { 0 };
	autojson json_t *report = NULL;
	autoclose int socket = -1;
	int err = parse_arguments(argc, argv, &plan, error);

	err = err ?: request_make(&plan.request, kind_of(&plan), "", error);
	if (err)
		return err;
	if (!plan.request.options.upper.path)
		return error_set(error, -EINVAL,
				 "nothing to check: the options need upperdir and workdir");
	socket = request_send(&plan.request, &reply, error);
	err = socket < 0 ? socket : request_call(socket, NULL, &reply, error);
	if (err)
		return err;
	report = json_loads(reply.fields[0], 0, NULL);
	if (!report)
		return error_set(error, -EPROTO, "the daemon's report is malformed");
	(plan.as_json ? print_json : print_check)(report);
	return conclude(&plan, report, error);
}
