// SPDX-License-Identifier: Apache-2.0
#include "layer/intent.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer/marker.h"

#define END "end"

ssize_t intent_format(const struct intent *intent, char **text)
{
	size_t length;
	FILE *stream = open_memstream(text, &length);

	if (!stream)
		return -ENOMEM;
	fprintf(stream, "%ju%c", (uintmax_t)intent->upper_ino, 0);
	for (const struct step *step = intent->steps; step < intent->steps + intent->count; step++)
		fprintf(stream, "%c%jd.%09ld%c%s%c%s%c", step->kind, (intmax_t)step->number,
			step->nanoseconds, 0, step->path, 0, step->to ?: "", 0);
	fprintf(stream, END "%c", 0);
	return (ferror(stream) | fclose(stream)) ? -ENOMEM : (ssize_t)length;
}

/* Past the last field, this keeps giving the terminator. */
static const char *next_field(const char **at, const char *last)
{
	const char *field = *at;

	if (field != last)
		*at += strlen(field) + 1;
	return field;
}

static bool is_path(const char *path, bool may_be_root)
{
	if (*path != *INTENT_UPPER && *path != *INTENT_WORK)
		return false;
	return path[1] ? path[1] == '/' && marker_check_redirect(path + 1, strlen(path + 1)) :
			 may_be_root;
}

static bool parse_step(const char **at, const char *last, struct step *step)
{
	const char *head = next_field(at, last);
	struct timespec numbers;

	step->kind = (unsigned char)*head;
	step->path = next_field(at, last);
	step->to = next_field(at, last);
	if (!*head || !marker_parse_time(head + 1, strlen(head + 1), &numbers))
		return false;
	step->number = numbers.tv_sec;
	step->nanoseconds = numbers.tv_nsec;
	if (step->kind == STEP_MOVE)
		return is_path(step->path, false) && is_path(step->to, false);
	if (step->kind == STEP_LINKS && (step->number < 0 || step->number > INT32_MAX))
		return false;
	return (step->kind == STEP_MTIME || step->kind == STEP_LINKS) && !*step->to &&
	       is_path(step->path, step->kind == STEP_MTIME);
}

int intent_parse(const char *text, size_t length, struct intent *intent)
{
	const char *last, *at = text;
	char *rest;

	*intent = (struct intent){ 0 };
	if (length <= sizeof(END))
		return -ENODATA;
	last = text + length - sizeof(END);
	if (last[-1] || memcmp(last, END, sizeof(END)) != 0)
		return -ENODATA;

	intent->upper_ino = strtoull(next_field(&at, last), &rest, 10);
	if (*rest || rest == text)
		return -EIO;
	for (; at != last; intent->count++)
		if (intent->count == INTENT_MAX_STEPS ||
		    !parse_step(&at, last, &intent->steps[intent->count]))
			return -EIO;
	return 0;
}
