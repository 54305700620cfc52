/* SPDX-License-Identifier: Apache-2.0 */
/* Paths as strings, and directories of the host. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include <sys/types.h>

/* "dir/name", or the one that is not empty. The caller frees it. */
char *path_join(const char *dir, const char *name);
/* @path as seen from the working directory. The caller frees it. */
char *path_absolute(const char *path);
/* Make a directory that only its owner can enter, and the missing ones above it. */
int path_make_private_dir(const char *path);

#endif
