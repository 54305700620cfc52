/* SPDX-License-Identifier: Apache-2.0 */
/* The verbs that tenantfs-images runs, so that no other has to load libcephfs or libarchive. */
#ifndef TENANTCTL_IMAGES_H
#define TENANTCTL_IMAGES_H

#include "base/error.h"

/* @argv starts with the verb. It returns only on failure. */
int images_run(int argc, char **argv, struct error *error);

#endif
