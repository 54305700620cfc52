// SPDX-License-Identifier: Apache-2.0
/*
 * mirror-reader SOURCE MOUNTPOINT NAME...
 *
 * Until its input ends, checks that each name is in the mount what it is in the source: missing,
 * or the same inode with the same bytes. It prints a line after its first round.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_SIZE_MAX (256 * 1024)
#define READS_PER_OPEN 8

struct expected {
	const char *name;
	ino_t ino; /* 0 if it is missing */
	ssize_t size;
	char bytes[FILE_SIZE_MAX];
};

static int open_dir(const char *path)
{
	int fd = open(path, O_PATH | O_DIRECTORY);

	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

static void load(int source, const char *name, struct expected *file)
{
	int fd = openat(source, name, O_RDONLY);
	struct stat st;

	file->name = name;
	if (fd < 0)
		return;
	file->size = read(fd, file->bytes, sizeof(file->bytes));
	if (file->size < 0 || fstat(fd, &st))
		err(1, "%s", name);
	file->ino = st.st_ino;
	close(fd);
}

static void check(int mount, const struct expected *file)
{
	static char bytes[FILE_SIZE_MAX];
	int fd = openat(mount, file->name, O_RDONLY);
	struct stat st;

	if (fd < 0 && errno == ENOENT && !file->ino)
		return;
	if (fd < 0 || fstat(fd, &st))
		err(1, "%s", file->name);
	if (st.st_ino != file->ino || st.st_size != file->size)
		errx(1, "%s: wrong inode", file->name);
	/* Reads from the middle are copied piecemeal, so they hold a map element the longest. */
	for (int i = 0; i < READS_PER_OPEN; i++) {
		ssize_t offset = i ? file->size / 16 : 0, size = file->size - offset;

		if (pread(fd, bytes, size, offset) != size ||
		    memcmp(bytes, file->bytes + offset, size) != 0)
			errx(1, "%s: wrong bytes", file->name);
	}
	close(fd);
}

int main(int argc, char **argv)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	int count = argc - 3, source, mount;
	struct expected *files;

	if (count < 1)
		errx(2, "usage: mirror-reader SOURCE MOUNTPOINT NAME...");
	files = calloc(count, sizeof(*files));
	if (!files)
		err(1, "calloc");
	source = open_dir(argv[1]);
	mount = open_dir(argv[2]);
	for (int i = 0; i < count; i++)
		load(source, argv[3 + i], &files[i]);

	setlinebuf(stdout);
	for (long round = 0; !poll(&input, 1, 0); round++) {
		for (int i = 0; i < count; i++)
			check(mount, &files[i]);
		if (!round)
			puts("running");
	}
	free(files);
	return 0;
}
