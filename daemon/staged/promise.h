/* SPDX-License-Identifier: Apache-2.0 */
/* What staged_set_promise() has said of the calling thread's changes. */
#ifndef STAGED_PROMISE_H
#define STAGED_PROMISE_H

#include "staged/state.h"

bool promise_is_made(void);
/* The number for a new inode, or 0 for the store's next. */
uint64_t promise_take_number(void);

#endif
