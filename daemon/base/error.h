/* SPDX-License-Identifier: Apache-2.0 */
/* The one line that tells a user why something failed. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

struct error {
	char text[1024];
};

/* Both return @code, a negative errno value. error_errno() appends its description. */
int error_set(struct error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
int error_errno(struct error *error, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Replace control characters, so that a hostile name cannot add lines or drive a terminal. */
void error_sanitize(char *text);

#endif
