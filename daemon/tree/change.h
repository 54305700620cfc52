/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What follows from a change of an object, by the rules of a local filesystem. The stores take the
 * daemon for the caller, and so apply none of them.
 */
#ifndef TREE_CHANGE_H
#define TREE_CHANGE_H

#include "tree/tree.h"

/* What is left of @mode once @caller has taken the set-id bits of a file with @old's owners. */
mode_t change_strip_mode(const struct tree_caller *caller, const struct attr *old, mode_t mode);
/* If not, change_strip_setid() has nothing to do. */
bool change_may_strip(const struct attr *attr, unsigned int what);
/*
 * Add the loss of set-id bits to @caller's change of @old, whose owners are as the mount shows
 * them. @what is a set of CHANGE_* flags. @may_be_writing is false if nobody has the file open for
 * writing.
 */
int change_strip_setid(const struct tree_caller *caller, bool may_be_writing,
		       const struct attr *old, struct attr *attr, unsigned int *what);
/* Returns @what with the flags that move the times. @old is read only if @what is empty. */
unsigned int change_add_times(const struct attr *old, struct attr *attr, unsigned int what);
/* Whether it may have set-id bits or capabilities, which only store_write_quietly() keeps. */
bool change_is_privileged(struct store_obj *obj);
/* As store_write(), for pages that were changed through a mapping of such a file. */
ssize_t change_write_quietly(struct store_file *file, const void *buffer, size_t size,
			     uint64_t offset);

#endif
