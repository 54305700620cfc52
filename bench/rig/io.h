/* SPDX-License-Identifier: Apache-2.0 */
/*
 * File operations below one root, through system calls or straight through libcephfs. Each exits
 * on an error, and a short read or write is one.
 */
#ifndef RIG_IO_H
#define RIG_IO_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* @root is a directory, or ceph@/path. */
void io_start(const char *root);
void io_stop(void);

int io_open(const char *name, int flags);
void io_read(int fd, void *buffer, size_t size, uint64_t offset);
void io_write(int fd, const void *buffer, size_t size, uint64_t offset);
/* Shared. libcephfs has none. */
char *io_map(int fd, size_t size, int protection);
void io_sync(int fd);
void io_close(int fd);

void io_mkdir(const char *name);
uint64_t io_size(const char *name);
void io_access(const char *name);
void io_chmod(const char *name, mode_t mode);
void io_unlink(const char *name);

#endif
