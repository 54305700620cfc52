// SPDX-License-Identifier: Apache-2.0
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_sanitize(char *text)
{
	for (unsigned char *at = (unsigned char *)text; *at; at++) {
		/* Terminals obey U+0080 to U+009F too. */
		if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
			at[0] = at[1] = '?';
		else if (*at < ' ' || *at == 0x7f)
			*at = '?';
	}
}

int error_set(struct error *error, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(error->text, sizeof(error->text), format, args);
	va_end(args);
	error_sanitize(error->text);
	return code;
}

int error_errno(struct error *error, int code, const char *format, ...)
{
	/* Short enough that a long path cannot push the cause out. */
	char context[sizeof(error->text) - 100];
	va_list args;

	va_start(args, format);
	vsnprintf(context, sizeof(context), format, args);
	va_end(args);
	return error_set(error, code, "%s: %s", context, strerror(-code));
}
