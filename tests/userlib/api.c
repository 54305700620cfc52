// SPDX-License-Identifier: Apache-2.0
/*
 * The promises of libfusebpf's API that need no mount, checked on the shared library.
 *
 * usage: fusebpf-api absent|present
 *
 * With "absent" the handles are NULL. With "present" it loads the program, and expects the current
 * directory to hold the files that test_api.py makes.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fusebpf.h"
#include "fusebpf_outbox.h"

/* What programs that were built for 2.0 pass. A structure may grow, but nothing in it may move. */
#define AT(type, field, offset) \
	static_assert(sizeof(void *) != 8 || offsetof(struct type, field) == (offset), #field)
#define STAT sizeof(struct stat)
AT(fusebpf_options, pin_dir, 8);
AT(fusebpf_options, max_entries, 16);
AT(fusebpf_options, max_withdrawals, 20);
AT(fusebpf_options, max_inline_bytes, 24);
AT(fusebpf_options, timeout, 32);
AT(fusebpf_options, flags, 36);
AT(fusebpf_options, meter, 40);
AT(fusebpf_node, attr, 8);
AT(fusebpf_node, btime, 8 + STAT);
AT(fusebpf_node, data, 24 + STAT);
AT(fusebpf_node, xattr_filter, 40 + STAT);
AT(fusebpf_node, flags, 48 + STAT);
AT(fusebpf_dirent, name, 8);
AT(fusebpf_dirent, node, 16);
AT(fusebpf_dirent, ino, 24);
AT(fusebpf_dirent, next, 32);
AT(fusebpf_dirent, type, 40);
AT(fusebpf_window_source, blocks, 16);
AT(fusebpf_window, sources, 8);
AT(fusebpf_window, file_size, 1064);
AT(fusebpf_stats, answers, 8);
AT(fusebpf_stats, read_bytes, 520);
AT(fusebpf_stats, evictions, 528);
AT(fusebpf_stats, overflows, 536);
AT(fusebpf_post, opcode, 8);
AT(fusebpf_post, flags, 12);
AT(fusebpf_post, node, 16);
AT(fusebpf_post, time, 24);
AT(fusebpf_post, name, 40);
AT(fusebpf_post, new_name, 48);
AT(fusebpf_post, target, 56);
AT(fusebpf_post, new_dir, 64);
AT(fusebpf_post, child, 72);
AT(fusebpf_post, replaced, 80);
AT(fusebpf_post, attr, 88);
AT(fusebpf_post, handle, 88 + STAT);
AT(fusebpf_post, data, 96 + STAT);
AT(fusebpf_post, length, 104 + STAT);
AT(fusebpf_post, offset, 112 + STAT);
AT(fusebpf_post, lookups, 120 + STAT);
AT(fusebpf_room, bytes, 8);
AT(fusebpf_room, inodes, 16);
AT(fusebpf_room, max_file_size, 24);
AT(fusebpf_room, writer_handle, 32);
AT(fusebpf_room, dir_size, 40);
AT(fusebpf_room, block_size, 44);
AT(fusebpf_room, delays_unmount, 48);
AT(fusebpf_room, has_fine_clock, 49);
AT(fusebpf_grant, attr, 8);
AT(fusebpf_grant, parent_ino, 8 + STAT);
AT(fusebpf_grant, flags, 16 + STAT);

static int failures;

static void expect_at(int line, const char *call, long long got, long long wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "line %d: %s gave %lld, not %lld\n", line, call, got, wanted);
	failures++;
}

#define EXPECT(call, wanted) expect_at(__LINE__, #call, call, wanted)

/* A structure as a later header might have it. */
#define LATER(type)                \
	struct {                   \
		struct type known; \
		uint64_t added;    \
	}

/* @call takes &later.known, and gives @good if it understands it. */
#define EXPECT_SIZES(later, call, good)                         \
	do {                                                    \
		(later).known.size = sizeof((later).known);     \
		(later).added = 1;                              \
		EXPECT(call, good);                             \
		(later).known.size = sizeof(later);             \
		EXPECT(call, -EINVAL);                          \
		(later).added = 0;                              \
		EXPECT(call, good);                             \
		(later).known.size = sizeof((later).known) - 8; \
		EXPECT(call, -EINVAL);                          \
		(later).known.size = SIZE_MAX;                  \
		EXPECT(call, -EINVAL);                          \
	} while (0)

static const struct fusebpf_data_id id = { 1, 2 };
static const struct stat regular = { .st_ino = 7, .st_mode = S_IFREG | 0644 };

static void check_publishing_to_null(void)
{
	const struct fusebpf_name name = { "name", 2 };

	EXPECT(fusebpf_publish_dir(NULL, 1, &name, 1), -EOPNOTSUPP);
	EXPECT(fusebpf_wants_dir(NULL, 1, 1), false);
	EXPECT(fusebpf_publish_name(NULL, 1, &name), -EOPNOTSUPP);
	EXPECT(fusebpf_publish_xattr(NULL, 1, "user.a", "b", 1), -EOPNOTSUPP);
	EXPECT(fusebpf_publish_bytes(NULL, id, "b", 1), -EOPNOTSUPP);
	EXPECT(fusebpf_publish_file(NULL, id, 0, 0, UINT64_MAX), -EOPNOTSUPP);
	EXPECT(fusebpf_publish_path(NULL, id, AT_FDCWD, "missing"), -EOPNOTSUPP);
	EXPECT(fusebpf_last_use(NULL, id), 0);
	EXPECT(fusebpf_get_backing(NULL, id), 0);
	EXPECT(strcmp(fusebpf_get_driver(NULL), "fuse"), 0);
	fusebpf_set_budget(NULL, 1, 1);
	fusebpf_drop_data(NULL, id);
	fusebpf_drop_space(NULL, 1);
	fusebpf_drop_nodes(NULL, 1, 2);
	fusebpf_spare_backing(NULL, 1);
	fusebpf_close_backing(NULL, 1);
	EXPECT(fusebpf_sweep(NULL), 0);
	fusebpf_drop_legacy(NULL);
	fusebpf_free(NULL);
}

static void check_null_connection(void)
{
	struct fusebpf_conn *conn = NULL;
	int fds[FUSEBPF_LEGACY_FDS] = {};

	EXPECT(fusebpf_attach(NULL, 0, 1, &conn), -EOPNOTSUPP);
	EXPECT(fusebpf_adopt(NULL, 0, 1, &conn), -EOPNOTSUPP);
	EXPECT(conn == NULL, true);
	fusebpf_get_legacy(NULL, fds);
	for (int i = 0; i < FUSEBPF_LEGACY_FDS; i++)
		EXPECT(fds[i], -1);
	EXPECT(fusebpf_get_link(NULL), -EOPNOTSUPP);
	EXPECT(fusebpf_has_window(NULL, 1, 0), false);
	EXPECT(fusebpf_get_splits(NULL, 1, 0), 0);
	EXPECT(fusebpf_is_answering(NULL), false);
	fusebpf_set_mappings(NULL, FUSEBPF_MAP_PRIVATE);
	fusebpf_set_account(NULL, 1);
	fusebpf_enable(NULL);
	fusebpf_withdraw_node(NULL, 1, FUSEBPF_ATTR);
	fusebpf_withdraw_name(NULL, 1, "name");
	fusebpf_withdraw_range(NULL, 1, 0, 1);
	fusebpf_redirect_range(NULL, 1, 0, 1, (struct fusebpf_data_id){ 1, 1 });
	fusebpf_restore_node(NULL, 1);
	fusebpf_restore_names(NULL, 1);
	fusebpf_restore_name(NULL, 1, "name");
	fusebpf_detach(NULL);
}

static void check_no_outbox(void)
{
	struct fusebpf_outbox *box = NULL;
	int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

	EXPECT(fusebpf_outbox_new(NULL, 1 << 16, &box), -EOPNOTSUPP);
	EXPECT(fusebpf_outbox_inherit(NULL, -1, &box), -EBADF);
	EXPECT(fusebpf_outbox_inherit(NULL, fd, &box) < 0, true);
	EXPECT(box == NULL, true);
	EXPECT(close(fd), 0);
	fusebpf_outbox_free(NULL);
}

/* Without a fast path it mounts all the same, with the kernel's own FUSE. */
static void check_refused_mounts(void)
{
	static char options[8192];

	memset(options, ',', sizeof(options) - 1);
	EXPECT(fusebpf_mount(NULL, "api", "missing", 0, NULL), -ENOENT);
	EXPECT(fusebpf_mount(NULL, "api", "missing", 0, options), -E2BIG);
}

static void check_sizes(struct fusebpf *fb, int good)
{
	LATER(fusebpf_node) node = {};
	LATER(fusebpf_dirent) dirent = { .known = fusebpf_make_dirent("name", 2, &regular, 1) };
	LATER(fusebpf_window) window = {};
	LATER(fusebpf_stats) stats = { { .size = sizeof(stats), .overflows = 1 }, 1 };

	EXPECT_SIZES(node, fusebpf_publish_node(fb, 2, &node.known), good);
	EXPECT_SIZES(dirent, fusebpf_publish_dirent(fb, 1, 0, &dirent.known), good);
	EXPECT_SIZES(dirent, fusebpf_publish_listing(fb, 1, &dirent.known, 1), good);
	EXPECT_SIZES(window, fusebpf_publish_window(NULL, 2, 0, &window.known), -EOPNOTSUPP);

	EXPECT(fusebpf_get_stats(fb, &stats.known), good);
	EXPECT(stats.known.size, sizeof(stats));
	EXPECT(stats.known.overflows + stats.added, 0);
	stats.known.size = sizeof(stats.known) - 8;
	EXPECT(fusebpf_get_stats(fb, &stats.known), -EINVAL);
}

static void check_listings(struct fusebpf *fb, int good)
{
	LATER(fusebpf_dirent)
	list[] = {
		{ .known = fusebpf_make_dirent(".", 0, &regular, 1) },
		{ .known = fusebpf_make_dirent("first", 2, &regular, 2) },
		{ .known = fusebpf_make_dirent("second", 3, &regular, 3) },
	};

	for (int i = 0; i < 3; i++)
		list[i].known.size = sizeof(*list);
	EXPECT(fusebpf_publish_listing(fb, 10, &list->known, 3), good);
	EXPECT(fusebpf_publish_listing(fb, 11, NULL, 0), good);
	EXPECT(fusebpf_wants_dir(fb, 10, 2) || fusebpf_wants_dir(fb, 11, 0), false);

	list[2].known.node = 0;
	EXPECT(fusebpf_publish_listing(fb, 12, &list->known, 3), -EINVAL);
	list[2].known.node = 3;
	list[2].known.next = 0;
	EXPECT(fusebpf_publish_listing(fb, 12, &list->known, 3), -EINVAL);
	list[2].known.next = 3;
	list[2].known.name = "first";
	EXPECT(fusebpf_publish_listing(fb, 12, &list->known, 3), fb ? -EINVAL : good);
	/* What was refused has left no directory that counts as complete. */
	EXPECT(fusebpf_wants_dir(fb, 12, 2), fb != NULL);
}

static void check_paths(struct fusebpf *fb)
{
	struct fusebpf_data_id next = { 2, 1 };

	EXPECT(fusebpf_publish_path(fb, next, AT_FDCWD, "missing"), -ENOENT);
	EXPECT(fusebpf_publish_path(fb, next, AT_FDCWD, "fifo"), -EINVAL);
	EXPECT(fusebpf_publish_path(fb, next, AT_FDCWD, "."), -EINVAL);
	EXPECT(fusebpf_publish_path(fb, next, AT_FDCWD, "dangling"), 0);
	/* With no room in the maps, a small file is published as a file. */
	fusebpf_set_budget(fb, 16, 0);
	next.object++;
	EXPECT(fusebpf_publish_bytes(fb, next, "small", 5), -E2BIG);
	EXPECT(fusebpf_publish_path(fb, next, AT_FDCWD, "small"), 0);
}

int main(int argc, char **argv)
{
	LATER(fusebpf_options) options = { .known = fusebpf_default_options(0, 0), .added = 1 };
	bool is_present = argc == 2 && !strcmp(argv[1], "present");
	int good = is_present ? 0 : -EOPNOTSUPP;
	struct fusebpf *fb = NULL;

	EXPECT(fusebpf_version(), FUSEBPF_VERSION);
	options.known.size = sizeof(options);
	EXPECT(fusebpf_new(&options.known, &fb), -EINVAL);
	EXPECT(fb == NULL, true);
	if (is_present) {
		options.added = 0;
		EXPECT(fusebpf_new(&options.known, &fb), 0);
	} else {
		check_publishing_to_null();
		check_null_connection();
		check_no_outbox();
		check_refused_mounts();
	}
	check_sizes(fb, good);
	check_listings(fb, good);
	if (is_present)
		check_paths(fb);
	fusebpf_free(fb);
	return failures ? 1 : 0;
}
