// SPDX-License-Identifier: Apache-2.0
/*
 * The workload of first_touch.py: miss a name, then open, fstat, read and close each file.
 *
 * usage: first_touch ROOT SIZE USER <PATHS
 *
 * It reads the first SIZE bytes of each, as the user and group with the number USER.
 * PATHS has one path a line, relative to ROOT. A path after "!" must not exist. The output is a
 * line with the nanoseconds and voluntary context switches that it all took, and then the bytes
 * that were read, for the caller to check.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct sample {
	long long nanoseconds;
	long waits;
};

static struct sample sample_take(void)
{
	struct timespec now;
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage) || clock_gettime(CLOCK_MONOTONIC, &now))
		err(1, "reading the clock");
	return (struct sample){ now.tv_sec * 1000000000LL + now.tv_nsec, usage.ru_nvcsw };
}

/* Returns the lines of the input as consecutive strings. */
static char *paths_read(size_t *count)
{
	size_t capacity = 0;
	char *text = NULL;

	if (getdelim(&text, &capacity, '\0', stdin) <= 0)
		errx(1, "no paths on standard input");
	*count = 0;
	for (char *end = text; (end = strchr(end, '\n')); end++) {
		*end = '\0';
		++*count;
	}
	if (!*count)
		errx(1, "paths must end in a newline");
	return text;
}

static void name_miss(int root, const char *path)
{
	struct stat st;

	if (!fstatat(root, path, &st, 0))
		errx(1, "%s exists", path);
	if (errno != ENOENT)
		err(1, "%s", path);
}

/* Returns the bytes read. */
static ssize_t file_touch(int root, const char *path, char *buf, ssize_t size)
{
	int fd = openat(root, path, O_RDONLY);
	struct stat st;
	ssize_t got;

	if (fd < 0 || fstat(fd, &st))
		err(1, "%s", path);
	got = read(fd, buf, size);
	if (got < 0 || close(fd))
		err(1, "%s", path);
	if (got != MIN(st.st_size, size))
		errx(1, "%s has size %lld and gave %zd bytes", path, (long long)st.st_size, got);
	return got;
}

int main(int argc, char **argv)
{
	ssize_t size = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
	struct sample start, end;
	size_t count, filled = 0;
	char *path, *contents;
	uid_t user;
	int root;

	if (size <= 0)
		errx(2, "usage: first_touch ROOT SIZE USER <PATHS");
	/* O_PATH asks the filesystem nothing, so even its root is first touched below. */
	root = open(argv[1], O_PATH | O_DIRECTORY);
	if (root < 0)
		err(1, "%s", argv[1]);
	path = paths_read(&count);
	contents = calloc(count, size);
	/* Faults on this program's own pages would count as the filesystem's time and waits. */
	if (!contents || mlockall(MCL_CURRENT))
		err(1, "locking memory");
	user = strtoul(argv[3], NULL, 10);
	if (user && (setgroups(0, NULL) || setgid(user) || setuid(user)))
		err(1, "becoming user %u", user);

	start = sample_take();
	for (; count; count--, path += strlen(path) + 1) {
		if (*path == '!')
			name_miss(root, path + 1);
		else
			filled += file_touch(root, path, contents + filled, size);
	}
	end = sample_take();

	printf("%lld %ld\n", end.nanoseconds - start.nanoseconds, end.waits - start.waits);
	if (fwrite(contents, 1, filled, stdout) != filled || fflush(stdout))
		err(1, "standard output");
	return 0;
}
