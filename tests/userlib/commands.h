/* SPDX-License-Identifier: Apache-2.0 */
/* What the files of mirrorfs's commands share. */
#ifndef MIRROR_COMMANDS_H
#define MIRROR_COMMANDS_H

#include "fusebpf.h"

#define MOUNTS_MAX 16

/* The words of the current line, of which the command is word 0. */
const char *text(int index);
uint64_t number(int index);
bool is(const char *command);

/* Run "outbox MOUNT COMMAND ARGUMENT...", and print its reply. */
void outbox_run(struct fusebpf *fb, struct fusebpf_conn *conn);
/* Free the mount's outbox, if it has one. */
void outbox_reset(int mount);

#endif
