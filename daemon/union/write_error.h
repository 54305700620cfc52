/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reporting a lost write. A store tells the daemon once. As on a local filesystem, each writer that
 * had the file open then gets the error from its next fsync, whoever else has been told.
 */
#ifndef UNION_WRITE_ERROR_H
#define UNION_WRITE_ERROR_H

#include "union/node.h"

/* A number for the open that union_open_writer() has just counted. They rise from 1. */
uint64_t write_error_number_writer(struct unionfs *fs, uint64_t id);
/* The result of an fsync that has met @err, or 0: a loss not yet reported comes first. No lock. */
int write_error_take(struct node *node, int err);
/* The result of that writer's fsync, for which union_fsync() gave @err. */
int write_error_report(struct unionfs *fs, uint64_t id, uint64_t writer, int err);

#endif
