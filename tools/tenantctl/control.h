/* SPDX-License-Identifier: Apache-2.0 */
/* The verbs that make one request of a daemon. The arguments start with the verb. */
#ifndef TENANTCTL_CONTROL_H
#define TENANTCTL_CONTROL_H

#include "base/error.h"

int control_status(int argc, char **argv, struct error *error);
int control_stats(int argc, char **argv, struct error *error);
int control_metrics(int argc, char **argv, struct error *error);
int control_set(int argc, char **argv, struct error *error);
int control_reload(int argc, char **argv, struct error *error);
int control_sync(int argc, char **argv, struct error *error);
int control_restart(int argc, char **argv, struct error *error);
int control_stop(int argc, char **argv, struct error *error);
int control_flatten(int argc, char **argv, struct error *error);

/* As the verb set, with lines of KEY=VALUE. */
int control_change(const char *tenant, const char *changes, struct error *error);

#endif
