// SPDX-License-Identifier: Apache-2.0
/*
 * usage: first_touch ROOT <NAMES
 *
 * Miss one name, then open, fstat, read and close each file that standard input names. Print how
 * often that made this process wait. Each file must hold its own name, padded with zeroes.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_SIZE 4096

static long waits(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage))
		err(1, "getrusage");
	return usage.ru_nvcsw;
}

static void touch(int root, const char *name)
{
	char content[FILE_SIZE], expected[FILE_SIZE] = { 0 };
	struct stat status;
	int fd;

	fd = openat(root, name, O_RDONLY);
	if (fd < 0 || fstat(fd, &status))
		err(1, "%s", name);
	snprintf(expected, sizeof(expected), "%s", name);
	if (status.st_size != FILE_SIZE || read(fd, content, FILE_SIZE) != FILE_SIZE ||
	    memcmp(content, expected, FILE_SIZE) != 0)
		errx(1, "%s: wrong content", name);
	if (close(fd))
		err(1, "%s", name);
}

int main(int argc, char **argv)
{
	char *names = NULL, *name;
	long before, files = 0;
	size_t capacity = 0;
	int root;

	if (argc != 2 || getdelim(&names, &capacity, '\0', stdin) < 0)
		errx(2, "usage: first_touch ROOT <NAMES");
	/* Paging in this program would count as waiting too. */
	if (mlockall(MCL_CURRENT))
		err(1, "mlockall");

	before = waits();
	root = open(argv[1], O_PATH | O_DIRECTORY);
	if (root < 0)
		err(1, "%s", argv[1]);
	if (!faccessat(root, "never-seen", F_OK, 0) || errno != ENOENT)
		errx(1, "never-seen: not reported as missing");
	for (name = strtok(names, "\n"); name; name = strtok(NULL, "\n"), files++)
		touch(root, name);
	printf("%ld files, %ld waits\n", files, waits() - before);
	free(names);
	return 0;
}
