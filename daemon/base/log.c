// SPDX-License-Identifier: Apache-2.0
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

static enum {
	TO_NOWHERE,
	TO_SYSLOG,
	TO_FILE
} destination;
static char identity[96];

int log_open(const char *tenant, const char *path)
{
	int fd;

	snprintf(identity, sizeof(identity), "tenantfs-%s", tenant);
	if (!path) {
		openlog(identity, LOG_PID, LOG_DAEMON);
		destination = TO_SYSLOG;
		return 0;
	}
	fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	/* As standard error, the file also gets what the libraries have to say. */
	dup2(fd, STDERR_FILENO);
	close(fd);
	destination = TO_FILE;
	return 0;
}

void log_line(int priority, const char *format, ...)
{
	time_t now = time(NULL);
	char text[2048], date[32];
	va_list args;
	struct tm tm;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	error_sanitize(text);

	if (destination == TO_SYSLOG) {
		syslog(priority, "%s", text);
	} else if (destination == TO_FILE) {
		strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &tm));
		dprintf(STDERR_FILENO, "%s %s: %s\n", date, identity, text);
	}
}
