// SPDX-License-Identifier: Apache-2.0
/*
 * The neighbours of contention.py that use no shared filesystem.
 *
 * usage: neighbour spin <DURATIONS
 *        neighbour io DIRECTORY MIB <DURATIONS
 *
 * "io" makes buffered writes and reads of random blocks in a nameless file of that size.
 * rig/timed.h describes the input and the output.
 */
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "rig/timed.h"

#define BLOCK 4096
#define SPINS 10000
#define SYNC_PAUSE_US 100000

enum {
	IO_THREAD,
	SYNC_THREAD,
	IO_THREADS
};

static size_t blocks;
static int fd;

static void spin(struct timed_thread *thread)
{
	for (int i = 0; i < SPINS; i++)
		timed_random(thread, SPINS);
	thread->operations++;
}

/* A block starts with its own number. */
static void block_write(size_t number)
{
	size_t block[BLOCK / sizeof(size_t)] = { number };

	if (pwrite(fd, block, BLOCK, number * BLOCK) != BLOCK)
		err(1, "writing block %zu", number);
}

static void block_read(size_t number)
{
	size_t block[BLOCK / sizeof(size_t)];

	if (pread(fd, block, BLOCK, number * BLOCK) != BLOCK)
		err(1, "reading block %zu", number);
	if (block[0] != number)
		errx(1, "block %zu has the wrong contents", number);
}

static void io_prepare(struct timed_thread *thread)
{
	if (thread->number != IO_THREAD)
		return;
	for (size_t number = 0; number < blocks; number++)
		block_write(number);
	if (fsync(fd))
		err(1, "fsync");
}

static void io_step(struct timed_thread *thread)
{
	/*
	 * Left alone, the kernel's flushers would not start within a run of seconds. syncfs() hands
	 * the writing to them, where fsync() would do it in this thread and so on this core.
	 */
	if (thread->number == SYNC_THREAD) {
		usleep(SYNC_PAUSE_US);
		if (syncfs(fd))
			err(1, "syncfs");
		return;
	}
	block_write(timed_random(thread, blocks));
	block_read(timed_random(thread, blocks));
	thread->operations += 2;
	thread->bytes += 2 * BLOCK;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "spin")) {
		timed_serve(1, spin, spin);
		return 0;
	}
	if (argc != 4 || strcmp(argv[1], "io") != 0)
		errx(2, "usage: neighbour {spin | io DIRECTORY MIB} <DURATIONS");
	blocks = (size_t)timed_count(argv[3]) * ((1 << 20) / BLOCK);
	fd = open(argv[2], O_TMPFILE | O_RDWR, 0600);
	if (fd < 0)
		err(1, "%s", argv[2]);
	timed_serve(IO_THREADS, io_prepare, io_step);
	return 0;
}
