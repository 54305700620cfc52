/* SPDX-License-Identifier: Apache-2.0 */
/* Progress, on the standard error, and the user's wish to stop. For the main thread only. */
#ifndef IMAGES_PROGRESS_BAR_H
#define IMAGES_PROGRESS_BAR_H

#include "base/error.h"
#include "base/progress.h"

/* Its report() gives -EINTR after a signal. */
extern struct progress progress_bar;

/* From now on a first signal lets the work be undone, and a second ends the process. */
void progress_bar_init(bool is_quiet);
/* A step of the work. It shows the totals that are not 0. */
void progress_bar_start(uint64_t files, uint64_t bytes, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
int progress_bar_tick(struct error *error);
void progress_bar_end(void);
/* A line of its own. */
void progress_bar_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
