/* SPDX-License-Identifier: Apache-2.0 */
/* import, images and rmi, which another program runs so that this one need not load libcephfs. */
#ifndef TENANTCTL_IMAGES_H
#define TENANTCTL_IMAGES_H

#include <stdbool.h>

#include "base/error.h"

bool images_has_command(const char *verb);
/* @argv is that of main(). It returns only on failure. */
int images_run(char **argv, struct error *error);

#endif
