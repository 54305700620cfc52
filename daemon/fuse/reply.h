/* SPDX-License-Identifier: Apache-2.0 */
/* Replies on their way from libfuse to the kernel. */
#ifndef FUSE_REPLY_H
#define FUSE_REPLY_H

#include <stdbool.h>
#include <stdint.h>

/* Add flags, which libfuse would not set, to the calling thread's reply to INIT on @fd. */
void reply_amend_init(int fd, uint32_t flags2);
/* Call it after that reply. */
bool reply_was_amended(void);

#endif
