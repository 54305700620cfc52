// SPDX-License-Identifier: Apache-2.0
/*
 * A workload after Filebench's fileserver. Each thread repeats five operations: write a new file
 * whole, append to one, read one whole, delete one and stat one.
 *
 * usage: fileserver ROOT THREADS FILES_PER_THREAD <DURATIONS
 *
 * A thread has its own directory and files, so it knows every size and byte that it must find.
 * rig/timed.h describes the input and the output.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rig/timed.h"

/*
 * Sizes are uniform up to these. A file gets one append on average, which makes a mean of 128 KiB.
 */
#define NEW_MAX (240 << 10)
#define APPEND_MAX (16 << 10)
#define FILE_MAX (1 << 20)

/* It holds `size` bytes of the pattern, from `start`. */
struct file {
	char name[24];
	size_t start, size;
};

struct file_set {
	int directory;
	unsigned long created;
	size_t count;
	char buffer[FILE_MAX + 1];
	struct file files[];
};

static char pattern[2 * FILE_MAX];
static unsigned int files_per_thread;
static int root;

static struct file *file_pick(struct timed_thread *thread)
{
	struct file_set *set = thread->state;

	return &set->files[timed_random(thread, set->count)];
}

static void file_extend(struct timed_thread *thread, struct file *file, int flags, size_t most)
{
	struct file_set *set = thread->state;
	size_t size = 1 + timed_random(thread, most), end = MIN(file->size + size, FILE_MAX);
	int fd = openat(set->directory, file->name, O_WRONLY | flags, 0644);

	if (fd < 0)
		err(1, "opening %s to write", file->name);
	while (file->size < end) {
		ssize_t written = write(fd, pattern + file->start + file->size, end - file->size);

		if (written <= 0)
			err(1, "writing %s", file->name);
		file->size += written;
		thread->bytes += written;
	}
	if (close(fd))
		err(1, "closing %s", file->name);
	thread->operations++;
}

static void file_create(struct timed_thread *thread)
{
	struct file_set *set = thread->state;
	struct file *file = &set->files[set->count++];

	*file = (struct file){ .start = timed_random(thread, FILE_MAX) };
	snprintf(file->name, sizeof(file->name), "%lu", set->created++);
	file_extend(thread, file, O_CREAT | O_EXCL, NEW_MAX);
}

static void file_read(struct timed_thread *thread, const struct file *file)
{
	struct file_set *set = thread->state;
	int fd = openat(set->directory, file->name, O_RDONLY);
	size_t size = 0;
	ssize_t got;

	if (fd < 0)
		err(1, "opening %s to read", file->name);
	while ((got = read(fd, set->buffer + size, sizeof(set->buffer) - size)) > 0)
		size += got;
	if (got < 0 || close(fd))
		err(1, "reading %s", file->name);
	if (size != file->size || memcmp(set->buffer, pattern + file->start, size) != 0)
		errx(1, "%s gave the wrong contents: %zu bytes of %zu", file->name, size,
		     file->size);
	thread->bytes += size;
	thread->operations++;
}

static void file_delete(struct timed_thread *thread, struct file *file)
{
	struct file_set *set = thread->state;

	if (unlinkat(set->directory, file->name, 0))
		err(1, "deleting %s", file->name);
	*file = set->files[--set->count];
	thread->operations++;
}

static void file_stat(struct timed_thread *thread, const struct file *file)
{
	struct file_set *set = thread->state;
	struct stat st;

	if (fstatat(set->directory, file->name, &st, 0))
		err(1, "stat of %s", file->name);
	if ((size_t)st.st_size != file->size)
		errx(1, "%s has size %lld, not %zu", file->name, (long long)st.st_size, file->size);
	thread->operations++;
}

static void prepare(struct timed_thread *thread)
{
	struct file_set *set =
		calloc(1, sizeof(*set) + (files_per_thread + 1) * sizeof(struct file));
	char name[24];

	if (!set)
		err(1, "the file set");
	snprintf(name, sizeof(name), "thread%u", thread->number);
	if (mkdirat(root, name, 0755))
		err(1, "%s", name);
	set->directory = openat(root, name, O_PATH | O_DIRECTORY);
	if (set->directory < 0)
		err(1, "%s", name);
	thread->state = set;
	do
		file_create(thread);
	while (set->count < files_per_thread);
}

static void step(struct timed_thread *thread)
{
	file_create(thread);
	file_extend(thread, file_pick(thread), O_APPEND, APPEND_MAX);
	file_read(thread, file_pick(thread));
	file_delete(thread, file_pick(thread));
	file_stat(thread, file_pick(thread));
}

int main(int argc, char **argv)
{
	struct timed_thread filler = { 0 };

	if (argc != 4)
		errx(2, "usage: fileserver ROOT THREADS FILES_PER_THREAD <DURATIONS");
	files_per_thread = timed_count(argv[3]);
	root = open(argv[1], O_PATH | O_DIRECTORY);
	if (root < 0)
		err(1, "%s", argv[1]);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = timed_random(&filler, 256);
	timed_serve(timed_count(argv[2]), prepare, step);
	return 0;
}
