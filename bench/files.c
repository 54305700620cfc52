// SPDX-License-Identifier: Apache-2.0
/*
 * The papers' workloads on numbered files.
 *
 * usage: files ROOT FILES PER_DIRECTORY LEAST_SIZE MOST_SIZE STEPS PHASE...
 *
 * For each phase it prints its start on the monotonic clock, its length and its CPU time, all in
 * nanoseconds, and its waits. If PER_DIRECTORY is 0, the files are in ROOT itself.
 *
 * A file's size and bytes follow from its number, so every read is checked. The phases that do not
 * make their files expect those of "write" with the same arguments.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <time.h>

#include "rig/io.h"

#define CHUNK (1 << 20)
#define PAGE 4096
#define MAIL_SIZE (16 << 10)
#define RECORD 2048
#define READS_PER_UPDATE 10

static char pattern[2 * CHUNK], buffer[CHUNK];
static size_t files, per_directory, least, most, steps;

static uint64_t mix(uint64_t value)
{
	value = (value + 1) * 0x9e3779b97f4a7c15;
	value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
	return value ^ value >> 32;
}

static size_t pick(size_t bound)
{
	static uint64_t drawn;

	return mix(drawn++) % bound;
}

static size_t size_of(size_t file)
{
	return least + mix(file) % (most - least + 1);
}

/* It holds until the next call. */
static const char *name_of(size_t file)
{
	static char name[48];

	if (per_directory)
		snprintf(name, sizeof(name), "%zu/%zu", file / per_directory, file);
	else
		snprintf(name, sizeof(name), "%zu", file);
	return name;
}

/* Up to the end of that chunk. Changed bytes are those of the file with the next number. */
static const char *bytes_of(size_t file, uint64_t offset)
{
	return pattern + mix(mix(file) + offset / CHUNK) % CHUNK + offset % CHUNK;
}

static void compare(const char *got, size_t file, uint64_t offset, size_t size)
{
	if (memcmp(got, bytes_of(file, offset), size) != 0)
		errx(1, "wrong bytes at offset %ju", (uintmax_t)offset);
}

static void put(int fd, size_t file, uint64_t offset, uint64_t end)
{
	for (size_t size; offset < end; offset += size) {
		size = MIN(end - offset, CHUNK - offset % CHUNK);
		io_write(fd, bytes_of(file, offset), size, offset);
	}
}

static void get(int fd, size_t file, uint64_t offset, uint64_t end)
{
	for (size_t size; offset < end; offset += size) {
		size = MIN(end - offset, CHUNK - offset % CHUNK);
		io_read(fd, buffer, size, offset);
		compare(buffer, file, offset, size);
	}
}

static void write_file(size_t file, size_t size, bool syncs)
{
	int fd = io_open(name_of(file), O_WRONLY | O_CREAT | O_EXCL);

	put(fd, file, 0, size);
	if (syncs)
		io_sync(fd);
	io_close(fd);
}

static void read_file(size_t file, size_t size)
{
	int fd = io_open(name_of(file), O_RDONLY);

	get(fd, file, 0, size);
	io_close(fd);
}

static void *allocate(size_t count, size_t size)
{
	void *items = calloc(count, size);

	if (!items)
		err(1, "calloc");
	return items;
}

static void make_directory_if_first(size_t file)
{
	char name[24];

	if (!per_directory || file % per_directory)
		return;
	snprintf(name, sizeof(name), "%zu", file / per_directory);
	io_mkdir(name);
}

static void each_write(size_t file)
{
	make_directory_if_first(file);
	write_file(file, size_of(file), false);
}

static void each_write_synced(size_t file)
{
	make_directory_if_first(file);
	write_file(file, size_of(file), true);
}

static void each_read(size_t file)
{
	read_file(file, size_of(file));
}

static void each_stat(size_t file)
{
	if (io_size(name_of(file)) != size_of(file))
		errx(1, "%s has the wrong size", name_of(file));
}

static void each_access(size_t file)
{
	io_access(name_of(file));
}

static void each_chmod(size_t file)
{
	io_chmod(name_of(file), 0600);
}

static void each_unlink(size_t file)
{
	io_unlink(name_of(file));
}

static void each_first_write(size_t file)
{
	uint64_t offset = size_of(file) / 2 / PAGE * PAGE;
	int fd = io_open(name_of(file), O_WRONLY);

	put(fd, file + 1, offset, offset + PAGE);
	io_sync(fd);
	io_close(fd);
}

static void each_map_read(size_t file)
{
	int fd = io_open(name_of(file), O_RDONLY);
	char *map = io_map(fd, size_of(file), PROT_READ);

	for (size_t step = 0; step < steps; step++) {
		uint64_t offset = pick(size_of(file) / PAGE) * PAGE;

		compare(map + offset, file, offset, PAGE);
	}
	munmap(map, size_of(file));
	io_close(fd);
}

static void each_map_write(size_t file)
{
	int fd = io_open(name_of(file), O_RDWR);
	char *map = io_map(fd, size_of(file), PROT_READ | PROT_WRITE);
	uint64_t offset = 0;

	for (size_t step = 0; step < steps; step++) {
		offset = pick(size_of(file) / PAGE) * PAGE;
		memcpy(map + offset, bytes_of(file + 1, offset), PAGE);
	}
	if (msync(map, size_of(file), MS_SYNC))
		err(1, "msync");
	munmap(map, size_of(file));
	get(fd, file + 1, offset, offset + PAGE);
	io_close(fd);
}

/* After Filebench's oltp: random reads of records, and updates that are logged and synced. */
static void each_oltp(size_t file)
{
	size_t records = size_of(file) / RECORD;
	bool *is_changed = allocate(records, sizeof(*is_changed));
	int fd = io_open(name_of(file), O_RDWR);
	int log = io_open(name_of(files + file), O_WRONLY | O_CREAT | O_EXCL);

	for (size_t step = 0; step < steps; step++) {
		size_t record = 0;

		for (int i = 0; i < READS_PER_UPDATE; i++) {
			record = pick(records);
			get(fd, file + is_changed[record], record * RECORD, (record + 1) * RECORD);
		}
		put(log, file, step * RECORD, (step + 1) * RECORD);
		io_sync(log);
		put(fd, file + 1, record * RECORD, (record + 1) * RECORD);
		is_changed[record] = true;
	}
	io_sync(fd);
	io_close(fd);
	io_close(log);
	free(is_changed);
}

/* After Filebench's varmail: replace a mailbox, read one and append to it, and read a third. */
static void varmail(void)
{
	size_t *sizes = allocate(files, sizeof(*sizes));

	for (size_t file = 0; file < files; file++)
		sizes[file] = size_of(file);
	for (size_t step = 0; step < steps; step++) {
		size_t file = pick(files), end;
		int fd;

		io_unlink(name_of(file));
		sizes[file] = 1 + pick(MAIL_SIZE);
		write_file(file, sizes[file], true);

		file = pick(files);
		end = sizes[file] + 1 + pick(MAIL_SIZE);
		fd = io_open(name_of(file), O_RDWR);
		get(fd, file, 0, sizes[file]);
		put(fd, file, sizes[file], end);
		io_sync(fd);
		io_close(fd);
		sizes[file] = end;

		file = pick(files);
		read_file(file, sizes[file]);
	}
	free(sizes);
}

static const struct phase {
	const char *name;
	void (*each)(size_t file);
	void (*whole)(void);
} phases[] = {
	{ "write", each_write, NULL },	     { "write-synced", each_write_synced, NULL },
	{ "read", each_read, NULL },	     { "stat", each_stat, NULL },
	{ "access", each_access, NULL },     { "chmod", each_chmod, NULL },
	{ "unlink", each_unlink, NULL },     { "first-write", each_first_write, NULL },
	{ "map-read", each_map_read, NULL }, { "map-write", each_map_write, NULL },
	{ "oltp", each_oltp, NULL },	     { "varmail", NULL, varmail },
};

static const struct phase *find_phase(const char *name)
{
	for (size_t i = 0; i < sizeof(phases) / sizeof(*phases); i++)
		if (!strcmp(phases[i].name, name))
			return &phases[i];
	errx(2, "no phase is called '%s'", name);
}

static size_t number(const char *text)
{
	char *end;
	size_t value = strtoull(text, &end, 10);

	if (*text < '0' || *text > '9' || *end)
		errx(2, "'%s' is not a number", text);
	return value;
}

static int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void measure(const struct phase *phase)
{
	struct rusage before, after;
	int64_t start, length, cpu_start, cpu;

	getrusage(RUSAGE_THREAD, &before);
	cpu_start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	start = clock_ns(CLOCK_MONOTONIC);
	if (phase->whole)
		phase->whole();
	for (size_t file = 0; phase->each && file < files; file++)
		phase->each(file);
	length = clock_ns(CLOCK_MONOTONIC) - start;
	cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start;
	getrusage(RUSAGE_THREAD, &after);
	printf("%ld %ld %ld %ld\n", start, length, cpu, after.ru_nvcsw - before.ru_nvcsw);
}

int main(int argc, char **argv)
{
	if (argc < 8)
		errx(2,
		     "usage: files ROOT FILES PER_DIRECTORY LEAST_SIZE MOST_SIZE STEPS PHASE...");
	files = number(argv[2]);
	per_directory = number(argv[3]);
	least = number(argv[4]);
	most = number(argv[5]);
	steps = number(argv[6]);
	if (!files || most < least || (steps && least < PAGE))
		errx(2, "expected files, sizes in order, and with steps at least a page in each");
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (char)mix(i);
	io_start(argv[1]);
	/* In one process, so that libcephfs keeps its cache as a mount does. */
	for (int i = 7; i < argc; i++)
		measure(find_phase(argv[i]));
	io_stop();
	return 0;
}
