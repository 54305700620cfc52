/* SPDX-License-Identifier: Apache-2.0 */
/* Layers in local directories. */
#ifndef STORE_LOCAL_H
#define STORE_LOCAL_H

#include "store/store.h"

/* Call before any thread starts. It clears the process's umask. */
void local_init(void);
/* Takes @fd, a directory open for reading, also on failure. */
int local_open(int fd, struct store_obj **out);

#endif
