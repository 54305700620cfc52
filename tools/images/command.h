/* SPDX-License-Identifier: Apache-2.0 */
/* The commands, and what their arguments say. */
#ifndef IMAGES_COMMAND_H
#define IMAGES_COMMAND_H

#include "budget.h"
#include "client/request.h"

struct command {
	struct request request; /* with the text of -o */
	struct options options; /* of the store, as for a mount with image= */
	bool has_store; /* it is not the default one */
	char **operands;
	size_t operand_count;
	const char *name, *platform, *compression;
	struct budget budget;
	bool is_quiet, as_json, wants_unused, is_forced;
};

int import_run(struct command *command, struct error *error);
int list_run(struct command *command, struct error *error);
int remove_run(struct command *command, struct error *error);
int export_layer(struct command *command, struct error *error);

/* Put the name of the store in front of @error, unless @err is 0. Returns @err. */
int command_blame_store(const struct command *command, int err, struct error *error);

#endif
