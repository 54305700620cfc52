/* SPDX-License-Identifier: Apache-2.0 */
/* memfs's nodes and names, and the changes to them. Requests and posts both end up here. */
#ifndef MEMFS_TREE_H
#define MEMFS_TREE_H

#define FUSE_USE_VERSION 35

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

/* Every change comes through the kernel, so it may keep what it is told. */
#define TIMEOUT 86400
#define FILE_SIZE_MAX (1 << 30)
/* A directory's first entries are "." and "..". */
#define DOTS 2

struct entry {
	char *name;
	fuse_ino_t ino;
	uint64_t offset; /* after it in a listing */
};

struct node {
	struct stat attr;
	char *source; /* the path that it was loaded from, or NULL */
	char *bytes; /* of a file or a link */
	struct entry *entries; /* of a directory, in the order of their offsets */
	size_t count;
};

/* By id. None is ever freed, so an id stays valid whether or not we saw its lookup. */
extern struct node **nodes;

#ifdef FAST_PATH
#include <fusebpf_outbox.h>

/* Both stay NULL where there is no fast path, and the calls on them then do nothing. */
extern struct fusebpf *fb;
extern struct fusebpf_conn *conn;

void tree_publish(void);
#endif

/* It ends the program if @memory is NULL. */
void *checked(void *memory);

/* The root keeps @path. */
void tree_load(char *path);
/* The first of @count new ids. An id is also its node's inode number. */
fuse_ino_t tree_reserve_ids(size_t count);
/* 0 if there is no such name. */
fuse_ino_t tree_find(fuse_ino_t dir, const char *name);

/* These two return 0 or an errno value. @which has FUSE_SET_ATTR_* flags. */
int tree_setattr(fuse_ino_t ino, const struct stat *wanted, int which, struct timespec now);
int tree_write(fuse_ino_t ino, const void *bytes, size_t size, off_t offset, struct timespec now);

/* The caller has checked the names. @attr has a reserved id as its number, a mode and owners. */
void tree_make(fuse_ino_t dir, const char *name, const struct stat *attr, const char *target,
	       struct timespec now);
void tree_link(fuse_ino_t dir, const char *name, fuse_ino_t ino, struct timespec now);
void tree_remove(fuse_ino_t dir, const char *name, struct timespec now);
/* A directory must stay in its parent. */
void tree_rename(fuse_ino_t dir, const char *name, fuse_ino_t new_dir, const char *new_name,
		 struct timespec now);

#endif
