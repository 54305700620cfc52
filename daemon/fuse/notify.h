/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Making the kernel forget what it has cached. That waits for locks which other requests may hold,
 * and cannot be interrupted. So another process does it: the daemon must stay able to die.
 */
#ifndef FUSE_NOTIFY_H
#define FUSE_NOTIFY_H

#include <stddef.h>
#include <stdint.h>

/*
 * The attributes and pages of @nodes, where they are not 0, and for each the name in it unless that
 * is empty. @names holds two strings in a row. It does not wait.
 */
void notify_expire(int fd, const uint64_t nodes[2], const char *names);
/* It waits, but not past the daemon's end. */
void notify_drop_pages(int fd, const uint64_t *nodes, size_t count);
/* The pages that hold bytes of a WRITE which is about to be refused. Call it before the reply. */
void notify_drop_refused(int fd, uint64_t node, uint64_t offset, uint64_t size);

#endif
