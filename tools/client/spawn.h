/* SPDX-License-Identifier: Apache-2.0 */
/* Starting a tenant's daemon. */
#ifndef CLIENT_SPAWN_H
#define CLIENT_SPAWN_H

#include "base/error.h"

/* Returns 0 once it is listening, or has left the tenant to another daemon. @cgroup may be NULL. */
int spawn_daemon(const char *tenant, const char *cgroup, struct error *error);
/* The same, for one that stays and is kept even if nothing is ever mounted. */
int spawn_lasting_daemon(const char *tenant, const char *cgroup, struct error *error);

/* Have a daemon wait for a tenant that is ending or dead, and remove what it has left. */
int spawn_reclaimer(const char *tenant, struct error *error);

#endif
