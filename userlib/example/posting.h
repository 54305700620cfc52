/* SPDX-License-Identifier: Apache-2.0 */
/* What memfs calls to let BPF take its changes. With no fast path, each of these does nothing. */
#ifndef MEMFS_POSTING_H
#define MEMFS_POSTING_H

#include "tree.h"

#ifdef FAST_PATH
void posting_start(void);
void posting_stop(void);
/* Before each request: bring the tree up to date with what BPF has done. */
void posting_apply(void);
/* Before a request changes a node, or looks at the names that it will change. @ino may be 0. */
void posting_revoke(fuse_ino_t ino);
/* After that change, and before its reply. The second is also for the directory and the child. */
void posting_grant(fuse_ino_t ino);
void posting_grant_name(fuse_ino_t dir, const char *name);
#else
#define posting_start() ((void)0)
#define posting_stop() ((void)0)
#define posting_apply() ((void)0)
#define posting_revoke(ino) ((void)(ino))
#define posting_grant(ino) ((void)(ino))
#define posting_grant_name(dir, name) ((void)(dir), (void)(name))
#endif

#endif
