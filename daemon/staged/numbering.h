/* SPDX-License-Identifier: Apache-2.0 */
/* Storing the numbers that inodes were given before CephFS had them. No call needs a lock. */
#ifndef STAGED_NUMBERING_H
#define STAGED_NUMBERING_H

#include "staged/state.h"

/* The room that the number may take among an inode's xattrs, with its name. */
#define NUMBER_XATTR_BYTES 72

/* The birth time for an inode that is made @now. It is less than 2 ms earlier. */
struct timespec numbering_birth(struct staged *store, uint64_t number, struct timespec now);
/* The device number with which to create the inode that has @attr. */
uint64_t numbering_device(const struct attr *attr);
/* After that. If the caller @sets_btime, the number holds only once @obj has that of @attr. */
int numbering_store(struct staged *store, struct store_obj *obj, const struct attr *attr,
		    bool sets_btime);
/* store_stat() of an object in CephFS, with the number that the view knows it by. */
int numbering_stat(struct staged *store, struct store_obj *obj, struct attr *attr);

#endif
