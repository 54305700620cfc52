/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A read-only FUSE filesystem that mirrors a directory, caches nothing and counts its requests.
 * A node's id is its inode number in the source.
 */
#ifndef MIRROR_H
#define MIRROR_H

#include <stdatomic.h>
#include <stdint.h>
#include <sys/stat.h>

#include "fusebpf.h"

/* Ids from here on are for the nodes that BPF makes, which the daemon never finds. */
#define MIRROR_FIRST_POSTED (1ULL << 48)

struct mirror;

/* Requests that reached the daemon, by opcode */
extern _Atomic uint64_t mirror_upcalls[FUSEBPF_MAX_OPCODE];
/* The file handle with which the daemon answers OPEN */
extern _Atomic uint64_t mirror_handle;
/* What later mounts add to flags2 in their reply to INIT */
extern uint32_t mirror_init_flags;

/* lstat(), after which the daemon knows the node, whoever tells the kernel of it. */
int mirror_learn(const char *path, struct stat *st);
/* Forget all nodes and restore those two. Nothing may be mounted. */
void mirror_reset(void);

struct mirror *mirror_mount(const struct fusebpf *fb, const char *mountpoint, uint64_t root);
int mirror_fd(const struct mirror *mirror);
void mirror_unmount(struct mirror *mirror);

#endif
