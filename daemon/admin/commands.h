/* SPDX-License-Identifier: Apache-2.0 */
/* The commands of tenantctl that have a file of their own here. server.c sends their replies. */
#ifndef ADMIN_COMMANDS_H
#define ADMIN_COMMANDS_H

#include "tenant/daemon.h"
#include "tenant/mount/mount.h"

/* These two return JSON, as report_dump() does. */
char *status_report(struct daemon *daemon);
char *stats_report(struct daemon *daemon);

/* @mount is prepared. It stops if @socket's peer goes. The caller frees @text, which is JSON. */
int check_run(struct mount *mount, int socket, char **text, struct error *error);
/* @mount is prepared. It sends what comes between the two replies. */
int export_run(struct mount *mount, int socket, struct error *error);
/* It takes @request. @text, which the caller frees, has a line for each layer. */
int takeover_run(struct tenant *tenant, struct message *request, char **text, struct error *error);
/* @request is a FLATTEN or a WARM. Progress goes to @socket. */
int warm_flatten_run(struct tenant *tenant, const struct message *request, int socket,
		     struct error *error);

#endif
