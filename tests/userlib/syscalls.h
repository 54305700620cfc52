/* SPDX-License-Identifier: Apache-2.0 */
/* The linker routes the library's system calls through syscalls.c, to count them or fail them. */
#ifndef SYSCALLS_H
#define SYSCALLS_H

#include <stdatomic.h>

extern atomic_long syscall_count;
/* How many more map updates succeed before all fail with ENOMEM. Negative: no limit. */
extern atomic_long updates_left;

#endif
