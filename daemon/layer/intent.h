/* SPDX-License-Identifier: Apache-2.0 */
/* The undo record of a change of several steps. docs/internals/format.md specifies it. */
#ifndef LAYER_INTENT_H
#define LAYER_INTENT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define INTENT_MAX_STEPS 8
/* A path is one of these letters, alone or followed by an absolute path within that place. */
#define INTENT_UPPER "u"
#define INTENT_WORK "w"

enum step_kind {
	STEP_MTIME = 'T', /* the directory @path had the mtime @number.@nanoseconds */
	STEP_MOVE = 'M', /* the inode @number goes from @path to @to, which is free */
	STEP_LINKS = 'L', /* the indexed file @path had @number lower links */
};

struct step {
	enum step_kind kind;
	int64_t number;
	long nanoseconds;
	const char *path, *to;
};

struct intent {
	uint64_t upper_ino; /* of the layer's root */
	struct step steps[INTENT_MAX_STEPS];
	size_t count;
};

/* Returns the length. The caller frees @text. */
ssize_t intent_format(const struct intent *intent, char **text);
/* The paths point into @text. -ENODATA: its writing was cut short. -EIO: it is damaged. */
int intent_parse(const char *text, size_t length, struct intent *intent);

#endif
