/* SPDX-License-Identifier: Apache-2.0 */
/* The daemon writes as root, and must not lend containers the disk space that only root gets. */
#ifndef HOST_ROOT_RESERVE_H
#define HOST_ROOT_RESERVE_H

#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

/*
 * Give up CAP_SYS_RESOURCE, with which ext4 ignores quotas and hands out its reserved blocks.
 * Call it after local_init(), before any thread starts, and once no limit is left to raise.
 */
int root_reserve_give_up(void);

/*
 * ext4 also hands those blocks to uid 0. So to the end of the scope the thread acts as another
 * user, for writing to files that are open. It keeps its capabilities, and must create nothing.
 */
#define without_root_reserve() without_root_reserve_if(true)
/*
 * The same for registering @fd as a backing file, which takes the thread's credentials. The kernel
 * opens the file anew with them, and a remote filesystem would refuse that, so it is for ext4
 * alone.
 */
#define without_root_reserve_on(fd) without_root_reserve_if(root_reserve_is_ext4(fd))

#define without_root_reserve_if(condition)                                             \
	cleanup(root_reserve_return_to_root) __attribute__((unused)) bool left_root_ = \
		(condition) && root_reserve_leave_root()

/*
 * False if a write of @size bytes to @fd, a file on the device @dev, is far from needing those
 * blocks. To change the user and back takes longer than a small write.
 */
bool root_reserve_is_near(int fd, uint64_t dev, size_t size);
/* While it @allows, that is false for the calling thread: its writes have been acknowledged. */
void root_reserve_allow(bool allows);
bool root_reserve_is_ext4(int fd);
bool root_reserve_leave_root(void);
void root_reserve_return_to_root(const bool *has_left);

#endif
