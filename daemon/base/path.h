/* SPDX-License-Identifier: Apache-2.0 */
/* Paths as strings, and directories of the host. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include <limits.h>
#include <sys/types.h>

/* "dir/name", or the one that is not empty. The caller frees it. */
char *path_join(const char *dir, const char *name);
/* @path as seen from the working directory. The caller frees it. */
char *path_absolute(const char *path);
/* What follows @top in @path, which is empty or starts with a slash. NULL if @path is elsewhere. */
const char *path_below(const char *top, const char *path);
/* The start of a small file, as a string that is empty on failure. Returns its length. */
ssize_t path_read(const char *path, char *text, size_t size);
/* Replace a small file, so that a process that is killed leaves the old bytes or the new. */
int path_replace(int dir_fd, const char *name, const void *bytes, size_t size);
/* The program @name that is installed beside this one. */
int path_of_sibling(const char *name, char path[PATH_MAX]);
/* Make a directory that only its owner can enter, and the missing ones above it. */
int path_make_private_dir(const char *path);
/* The same, and return it open and locked. -EBUSY: another process has it. */
int path_lock_private_dir(const char *path);
/* Unlink every file in a directory. */
void path_remove_files(const char *path);

#endif
