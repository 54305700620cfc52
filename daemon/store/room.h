/* SPDX-License-Identifier: Apache-2.0 */
/* What a store may be promised to take in the next moments. */
#ifndef STORE_ROOM_H
#define STORE_ROOM_H

#include <stdint.h>

/* It is all 0 if that cannot be known. */
struct store_room {
	uint64_t bytes, inodes;
	uint64_t file_size; /* the largest */
	uint32_t block_size; /* the unit in which a file's st_blocks grows */
	bool is_limited; /* by a quota, to which these figures leave no margin */
};

#endif
