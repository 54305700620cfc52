/* SPDX-License-Identifier: Apache-2.0 */
/* The local store: directories of this host. */
#ifndef STORE_LOCAL_LOCAL_H
#define STORE_LOCAL_LOCAL_H

#include "store/store.h"

/* Call before any thread starts. It clears the process's umask. */
void local_init(void);
/* Takes @fd, a directory open for reading, also on failure. */
int local_open(int fd, struct store_obj **out);
/* The same directory through a new descriptor, which can hold a lock of its own. */
int local_reopen(struct store_obj *dir, struct store_obj **out);
/*
 * From now on, a file that is made below @dir is open for writing for as long as its object exists,
 * which makes store_open() cheap. Nothing can execute it meanwhile, and its writable opens share
 * their locks and their position. Call it before other threads have @dir.
 */
void local_make_writable(struct store_obj *dir);
/* It stays the object's. */
int local_fd(struct store_obj *obj);
/*
 * @dir again, through a private mount on which no file can be written or have its atime moved. It
 * takes privilege, and a directory that is in this process's mount namespace.
 */
int local_open_view(struct store_obj *dir, struct store_obj **out);
/* Write at the end of a file in one step, which also moves the position of @fd past it. */
ssize_t local_append(int fd, const void *buffer, size_t size);

#endif
