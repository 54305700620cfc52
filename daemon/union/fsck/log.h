/* SPDX-License-Identifier: Apache-2.0 */
/* Repairing a layer whose log cannot be applied. */
#ifndef UNION_FSCK_LOG_H
#define UNION_FSCK_LOG_H

#include "union/fs.h"

struct repair;

/* Before the layer is opened: apply as much of its log as can be, and set unionfs.log_err. */
int repair_log(struct unionfs *fs, struct staged_setup setup, struct error *error);
/* Whether the layer has been copied out of CephFS, where alone its log could be applied. */
bool is_copy_with_log(const struct unionfs *fs);
/* How many files a log that was given up has left in the work area, without a name. */
int count_held_files(struct unionfs *fs);
/* Set those aside. */
int repair_log_leftovers(struct repair *repair, char **remedy);

#endif
