/* SPDX-License-Identifier: Apache-2.0 */
/* Long jobs on one mount, for a client that watches their progress and may hang up. */
#ifndef CONTROL_JOB_H
#define CONTROL_JOB_H

#include "proto/message.h"
#include "control/tenant.h"

/* @request is a FLATTEN or a WARM. Progress goes to @socket, and the caller sends the reply. */
int job_run(struct tenant *tenant, const struct message *request, int socket, struct error *error);

#endif
