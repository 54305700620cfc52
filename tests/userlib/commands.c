// SPDX-License-Identifier: Apache-2.0
/*
 * mirrorfs: calls libfusebpf as it is told to, so that a test decides what is published and when.
 *
 * A line of input is a command and its arguments, separated by tabs. It gets a line of JSON in
 * reply. At the end of the input everything is detached, unmounted and freed.
 *
 * "script COMMAND..." stores a command. From "race" until "stop", threads run the stored commands
 * in random order, and each must succeed.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "bpf/protocol.h"
#include "commands.h"
#include "fusebpf.h"
#include "mirror.h"
#include "syscalls.h"

#define WORDS_MAX 11
#define LINE_SIZE 8192
#define SCRIPT_MAX 256
#define RACERS 3
#define PREDECESSORS_MAX 8

static struct fusebpf *fb;
static struct mirror *mirrors[MOUNTS_MAX];
static struct fusebpf_conn *conns[MOUNTS_MAX];
static int mount_count;

/* Never called again or freed, as if their processes had died and a keeper had the descriptors. */
static struct {
	struct fusebpf *fb;
	struct fusebpf_conn *conns[MOUNTS_MAX];
} predecessors[PREDECESSORS_MAX];
static int predecessor_count;

static thread_local char *words[WORDS_MAX];

const char *text(int index)
{
	if (!words[index])
		errx(1, "too few arguments");
	return words[index];
}

uint64_t number(int index)
{
	return strtoull(text(index), NULL, 0);
}

static struct fusebpf_conn *conn(void)
{
	return conns[number(1)];
}

static struct fusebpf_data_id data_id(void)
{
	return (struct fusebpf_data_id){ number(1), number(2) };
}

static void log_message(const char *message)
{
	fprintf(stderr, "log: %s\n", message);
}

static struct fusebpf_options given_options(void)
{
	return (struct fusebpf_options){
		.size = sizeof(struct fusebpf_options),
		.max_entries = number(1),
		.max_withdrawals = number(2),
		.max_inline_bytes = number(3),
		.timeout = number(4),
		.pin_dir = words[5],
	};
}

/* new ENTRIES WITHDRAWALS INLINE_BYTES TIMEOUT [PIN_DIR] */
static long do_new(void)
{
	const struct fusebpf_options options = given_options();

	return fusebpf_new(&options, &fb);
}

/* inherit, with the arguments of new */
static long do_inherit(void)
{
	const struct fusebpf_options options = given_options();
	int fds[FUSEBPF_LEGACY_FDS];

	if (predecessor_count == PREDECESSORS_MAX)
		errx(1, "too many predecessors");
	fusebpf_get_legacy(fb, fds);
	predecessors[predecessor_count].fb = fb;
	memcpy(predecessors[predecessor_count++].conns, conns, sizeof(conns));
	memset(conns, 0, sizeof(conns));
	return fusebpf_inherit(&options, fds, &fb);
}

static int old_link(void)
{
	if (!predecessor_count)
		errx(1, "no predecessor");
	return fusebpf_get_link(predecessors[predecessor_count - 1].conns[number(1)]);
}

/* adopt MOUNT ROOT */
static long do_adopt(void)
{
	return fusebpf_adopt(fb, old_link(), number(2), &conns[number(1)]);
}

/* mount SOURCE MOUNTPOINT, which returns the number by which later commands name it */
static long do_mount(void)
{
	struct stat root;

	if (mount_count == MOUNTS_MAX || mirror_learn(text(1), &root))
		errx(1, "cannot mount %s", text(1));
	mirrors[mount_count] = mirror_mount(fb, text(2), root.st_ino);
	return mount_count++;
}

/* attach MOUNT ROOT */
static long do_attach(void)
{
	return fusebpf_attach(fb, mirror_fd(mirrors[number(1)]), number(2), &conns[number(1)]);
}

/* publish_node SPACE OBJECT PATH FLAGS XATTR_FILTER */
static long do_publish_node(void)
{
	struct fusebpf_node node = {
		.size = sizeof(node),
		.data = data_id(),
		.flags = number(4),
		.xattr_filter = number(5),
	};
	struct statx stx;

	if (mirror_learn(text(3), &node.attr) ||
	    statx(AT_FDCWD, text(3), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &stx))
		err(1, "%s", text(3));
	node.btime = (struct timespec){ stx.stx_btime.tv_sec, stx.stx_btime.tv_nsec };
	return fusebpf_publish_node(fb, node.attr.st_ino, &node);
}

/* publish_dir DIR PATH */
static long do_publish_dir(void)
{
	struct dirent **entries;
	int count = scandir(text(2), &entries, NULL, alphasort), result;
	struct fusebpf_name *names = count < 0 ? NULL : calloc(count + 1, sizeof(*names));
	size_t used = 0;

	if (!names)
		err(1, "%s", text(2));
	for (int i = 0; i < count; i++)
		if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
			names[used++] =
				(struct fusebpf_name){ entries[i]->d_name, entries[i]->d_ino };
	result = fusebpf_publish_dir(fb, number(1), names, used);
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	free(names);
	return result;
}

/* publish_name DIR NAME NODE */
static long do_publish_name(void)
{
	struct fusebpf_name name = { text(2), number(3) };

	return fusebpf_publish_name(fb, number(1), &name);
}

/* publish_xattr NODE PATH NAME */
static long do_publish_xattr(void)
{
	char value[4096];
	ssize_t size = lgetxattr(text(2), text(3), value, sizeof(value));

	if (size < 0)
		err(1, "%s", text(2));
	return fusebpf_publish_xattr(fb, number(1), text(3), value, size);
}

static int open_source(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

/* publish_bytes SPACE OBJECT PATH, of a file or a symbolic link */
static long do_publish_bytes(void)
{
	char bytes[FUSEBPF_INLINE_MAX + 1];
	ssize_t size = readlink(text(3), bytes, sizeof(bytes));

	if (size < 0) {
		int fd = open_source(text(3));

		size = read(fd, bytes, sizeof(bytes));
		close(fd);
	}
	if (size < 0)
		err(1, "%s", text(3));
	return fusebpf_publish_bytes(fb, data_id(), bytes, size);
}

/* publish_file SPACE OBJECT PATH OFFSET LENGTH */
static long do_publish_file(void)
{
	int fd = open_source(text(3));
	int result = fusebpf_publish_file(fb, data_id(), fd, number(4), number(5));

	close(fd);
	return result;
}

/* publish_window SPACE OBJECT MOUNT NODE INDEX BLOCKS, which counts from the window's start */
static long do_publish_window(void)
{
	struct fusebpf_window window = { .size = sizeof(window), .sources[0].data = data_id() };

	for (uint64_t block = 0; block < number(6); block++)
		window.sources[0].blocks[block / 64] |= 1ULL << block % 64;
	return fusebpf_publish_window(conns[number(3)], number(4), number(5), &window);
}

/* redirect_range SPACE OBJECT MOUNT NODE OFFSET LENGTH */
static long do_redirect_range(void)
{
	fusebpf_redirect_range(conns[number(3)], number(4), number(5), number(6), data_id());
	return 0;
}

static void print_stats(void)
{
	struct fusebpf_stats stats = { .size = sizeof(stats) };

	if (fusebpf_get_stats(fb, &stats))
		errx(1, "no statistics");
	printf("{\"read_bytes\":%ju,\"evictions\":%ju,\"overflows\":%ju,\"syscalls\":%ld,\"ops\":[",
	       (uintmax_t)stats.read_bytes, (uintmax_t)stats.evictions, (uintmax_t)stats.overflows,
	       (long)syscall_count);
	for (int op = 0; op < FUSEBPF_MAX_OPCODE; op++)
		printf("%s[%ju,%ju]", op ? "," : "", (uintmax_t)stats.answers[op],
		       (uintmax_t)mirror_upcalls[op]);
	puts("]}");
}

bool is(const char *command)
{
	return !strcmp(text(0), command);
}

static void run_without_result(void)
{
	if (is("enable")) {
		fusebpf_enable(conn());
	} else if (is("detach")) {
		fusebpf_detach(conn());
		conns[number(1)] = NULL;
	} else if (is("end_link")) {
		fusebpf_end_link(dup(old_link()));
	} else if (is("drop_legacy")) {
		fusebpf_drop_legacy(fb);
	} else if (is("drop_data")) {
		fusebpf_drop_data(fb, data_id());
	} else if (is("drop_space")) {
		fusebpf_drop_space(fb, number(1));
	} else if (is("drop_nodes")) {
		fusebpf_drop_nodes(fb, number(1), number(2));
	} else if (is("withdraw_node")) {
		fusebpf_withdraw_node(conn(), number(2), number(3));
	} else if (is("withdraw_name")) {
		fusebpf_withdraw_name(conn(), number(2), text(3));
	} else if (is("withdraw_range")) {
		fusebpf_withdraw_range(conn(), number(2), number(3), number(4));
	} else if (is("restore_node")) {
		fusebpf_restore_node(conn(), number(2));
	} else if (is("restore_name")) {
		fusebpf_restore_name(conn(), number(2), text(3));
	} else if (is("set_logger")) {
		fusebpf_set_logger(log_message);
	} else if (is("set_mappings")) {
		fusebpf_set_mappings(conn(), number(2));
	} else if (is("set_hints")) {
		mirror_init_flags |= INIT_ATTR_HINTS;
	} else if (is("set_sole_client")) {
		mirror_init_flags |= INIT_SOLE_CLIENT;
	} else if (is("set_handle")) {
		mirror_handle = number(1);
	} else if (is("fail_updates_after")) {
		updates_left = number(1);
	} else {
		errx(1, "unknown command %s", text(0));
	}
}

static long run(void)
{
	static const struct {
		const char *name;
		long (*run)(void);
	} commands[] = {
		{ "new", do_new },
		{ "inherit", do_inherit },
		{ "adopt", do_adopt },
		{ "mount", do_mount },
		{ "attach", do_attach },
		{ "publish_node", do_publish_node },
		{ "publish_dir", do_publish_dir },
		{ "publish_name", do_publish_name },
		{ "publish_xattr", do_publish_xattr },
		{ "publish_bytes", do_publish_bytes },
		{ "publish_file", do_publish_file },
		{ "publish_window", do_publish_window },
		{ "redirect_range", do_redirect_range },
	};

	for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
		if (is(commands[i].name))
			return commands[i].run();
	if (is("sweep"))
		return fusebpf_sweep(fb);
	if (is("wants_dir"))
		return fusebpf_wants_dir(fb, number(1), number(2));
	if (is("get_backing"))
		return fusebpf_get_backing(fb, data_id());
	if (is("is_in_module"))
		return !strcmp(fusebpf_get_driver(fb), FUSEBPF_MODULE);
	if (is("get_splits"))
		return fusebpf_get_splits(conn(), number(2), number(3));
	if (is("is_answering"))
		return fusebpf_is_answering(conn());
	if (is("xattr_bit"))
		return __builtin_ctzll(fusebpf_xattr_bit(text(1)));
	run_without_result();
	return 0;
}

static void split(char *line)
{
	for (int i = 0; i < WORDS_MAX; i++)
		words[i] = strsep(&line, "\t");
}

static char *script[SCRIPT_MAX];
static int script_length;
static pthread_t racers[RACERS];
static unsigned int seeds[RACERS];
static atomic_bool racing;

static void *racer(void *seed)
{
	char line[LINE_SIZE];

	while (racing) {
		const char *command = script[rand_r(seed) % script_length];
		long result;

		snprintf(line, sizeof(line), "%s", command);
		split(line);
		result = run();
		if (result)
			errx(1, "%s gave %ld", command, result);
	}
	return NULL;
}

static void race_start(void)
{
	racing = true;
	for (int i = 0; i < RACERS; i++) {
		seeds[i] = i;
		if (!script_length || pthread_create(&racers[i], NULL, racer, &seeds[i]))
			errx(1, "cannot start a race");
	}
}

static void race_stop(void)
{
	if (atomic_exchange(&racing, false))
		for (int i = 0; i < RACERS; i++)
			pthread_join(racers[i], NULL);
	while (script_length)
		free(script[--script_length]);
}

static void reset(void)
{
	race_stop();
	for (; mount_count; mount_count--) {
		outbox_reset(mount_count - 1);
		fusebpf_detach(conns[mount_count - 1]);
		conns[mount_count - 1] = NULL;
		mirror_unmount(mirrors[mount_count - 1]);
	}
	mirror_reset();
	updates_left = -1;
}

/* Returns false if the line is a command of another kind. */
static bool run_control_command(const char *line)
{
	static const char prefix[] = "script\t";

	if (!strcmp(line, "race")) {
		race_start();
	} else if (!strcmp(line, "stop")) {
		race_stop();
	} else if (!strcmp(line, "reset")) {
		reset();
	} else if (!strncmp(line, prefix, strlen(prefix))) {
		if (racing || script_length == SCRIPT_MAX)
			errx(1, "cannot add to the script");
		script[script_length++] = strdup(line + strlen(prefix));
	} else {
		return false;
	}
	return true;
}

int main(void)
{
	static char line[LINE_SIZE];

	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (run_control_command(line)) {
			puts("0");
			continue;
		}
		split(line);
		if (is("stats"))
			print_stats();
		else if (is("outbox"))
			outbox_run(fb, conn());
		else
			printf("%ld\n", run());
	}
	reset();
	fusebpf_free(fb);
	return 0;
}
