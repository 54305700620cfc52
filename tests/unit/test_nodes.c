// SPDX-License-Identifier: Apache-2.0
/* How long the union's nodes last, in orders of events that a mount seldom produces. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"
#include "rig.h"
#include "scratch.h"
#include "union/blocks/partial.h"
#include "union/node.h"
#include "union/recover/restore.h"

/* More than a node remembers, and more than a first change links. */
#define LINKS 40
/* Far more than the union keeps open. */
#define FILES 400
/* Large enough for a block map. */
#define LARGE (1 << 20)

static bool is_stale(uint64_t id)
{
	struct attr attr;

	return union_getattr(fs, id, &attr) == -ESTALE;
}

TEST(a_new_file_keeps_its_id_until_its_last_lookup_is_forgotten)
{
	uint64_t id, ino;

	rig_mount();
	id = rig_create("file");
	assert_true(rig_lookup("file") == id && rig_lookup("file") == id);
	union_forget(fs_tree, id, 2);
	ino = rig_attr(id).ino;
	union_forget(fs_tree, id, 1);
	assert_true(is_stale(id));
	assert_int_not_equal(rig_lookup("file"), id);
	assert_int_equal(rig_attr(rig_lookup("file")).ino, ino);
	assert_true(is_stale(id));
}

TEST(an_image_file_keeps_its_id_whatever_is_forgotten)
{
	uint64_t id;

	scratch_write("lower/file", BYTES("old"));
	rig_mount();
	id = rig_lookup("file");
	union_forget(fs_tree, id, 100);
	assert_true(rig_reads(id, "old"));
	rig_write(id, "new");
	union_forget(fs_tree, id, 100);
	assert_true(rig_reads(id, "new"));
	assert_int_equal(rig_lookup("file"), id);
}

TEST(a_deleted_file_lasts_until_it_is_forgotten_and_closed)
{
	struct tree_file writer;
	uint64_t id;

	rig_mount();
	id = rig_create("file");
	writer = rig_open_writer(id);
	assert_ok(union_remove(fs_tree, rig_in_root("file"), false));
	assert_int_not_equal(rig_create("file"), id);
	union_forget(fs_tree, id, 1);
	rig_write(id, "late");
	assert_true(rig_reads(id, "late") && rig_reads(rig_lookup("file"), ""));
	assert_int_equal(rig_attr(id).nlink, 0);
	assert_int_equal(rig_parked(), 1);
	union_close(fs_tree, writer, 0);
	assert_true(is_stale(id));
	assert_int_equal(rig_parked(), 0);
}

/* The kernel forgets the file, BPF hands its id out again, and only then the FORGET arrives. */
TEST(a_stale_forget_does_not_end_a_deleted_image_file)
{
	static const struct {
		const char *name;
		bool changed_first;
	} rows[] = { { "changed", true }, { "untouched", false } };

	scratch_write("lower/changed", BYTES("old"));
	scratch_write("lower/untouched", BYTES("old"));
	rig_mount();
	for (ROWS(rows)) {
		uint64_t id = rig_lookup(row->name);

		if (row->changed_first)
			rig_write(id, "new");
		assert_ok(union_remove(fs_tree, rig_in_root(row->name), false));
		kernel_holds = true;
		union_forget(fs_tree, id, 1);
		check_int(row->name, rig_attr(id).nlink, 0);
		check_int(row->name, rig_reads(id, row->changed_first ? "new" : "old"), true);
		rig_write(id, "later");
		check_int(row->name, rig_reads(id, "later"), true);
		check_int(row->name, rig_parked(), 1);

		kernel_holds = false;
		union_forget(fs_tree, id, 1);
		check_int(row->name, rig_parked(), 0);
		check_int(row->name, rig_lookup(row->name), 0);
	}
}

/* The link of a caller that was killed holds the node, and goes on after the kernel's FORGET. */
TEST(a_link_that_outlasts_the_forget_keeps_the_changes_of_its_file)
{
	struct tree_entry entry;
	struct node *node;
	uint64_t id;

	scratch_write("lower/file", BYTES("old"));
	rig_mount();
	id = rig_lookup("file");
	rig_write(id, "new");
	assert_ok(node_get(fs, id, &node));
	assert_ok(union_remove(fs_tree, rig_in_root("file"), false));
	union_forget(fs_tree, id, 1);
	assert_ok(union_link(fs, id, rig_in_root("link"), &entry));
	node_put(node);
	assert_true(rig_reads(entry.id, "new"));
	assert_int_equal(rig_lookup("link"), entry.id);
}

/* As a replay does. A copy that had both a map and the marker "unsized" would count as damaged. */
TEST(a_copy_gets_its_length_before_it_gets_a_map)
{
	static const char bytes[LARGE] = "old";
	autoput struct store_obj *obj = NULL;
	struct attr attr = { .mode = 0600 };
	struct node *node;

	scratch_write("lower/file", bytes, sizeof(bytes));
	rig_mount();
	assert_ok(union_setattr(fs, rig_lookup("file"), &attr, CHANGE_MODE));
	/* What a quota leaves of a copy. */
	assert_ok(store_walk(fs->upper.root, "file", &obj));
	assert_ok(layer_set_mark(&fs->upper, obj, MARK_UNSIZED, "y"));
	assert_ok(truncate("upper/file", 0));

	rig_mount();
	assert_ok(node_get(fs, rig_lookup("file"), &node));
	assert_int_equal(node->data, DATA_UNSIZED);
	assert_ok(partial_hold(node, LARGE / 2, LARGE));
	node_put(node);

	rig_mount();
	assert_int_equal(rig_attr(rig_lookup("file")).size, LARGE);
	assert_true(rig_reads(rig_lookup("file"), "old"));
}

/* The node that a predecessor would have left of the copy of a directory in the root. */
static struct node *inherit_dir(const char *name, uint64_t upper_ino)
{
	struct node_cell *cell = cell_new(fs->section, sizeof(*cell));
	const struct image_entry *lower;
	struct node *node;

	assert_ok(image_find(fs->image, fs->root->lower, name, &lower));
	cell->id = cell->lower = lower->id;
	cell->upper_ino = upper_ino;
	cell->type = S_IFDIR;
	node = node_inherit(fs, cell);
	node_add_name(node, fs->root, node_name_new(fs, name));
	return node;
}

TEST(a_wake_that_fails_takes_no_marker)
{
	autoput_node struct node *node = NULL;
	autoput struct store_obj *obj = NULL;
	struct rlimit limit;
	struct attr attr;
	int err;

	assert_ok(mkdir("lower/dir", 0755));
	rig_mount();
	assert_ok(mkdir("upper/dir", 0755));
	assert_ok(store_walk(fs->upper.root, "dir", &obj));
	assert_ok(store_stat(obj, &attr));
	assert_ok(layer_set_mark(&fs->upper, obj, MARK_REDIRECT, "/dir"));
	node = inherit_dir("dir", layer_ino(&fs->upper, &attr));

	/* Reading the markers takes no descriptor, and scanning the directory does. */
	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	err = restore_wake(node, obj);
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(err, -EMFILE);

	/* To lose an anchor is an illegal transition, which no change to the layer may cause. */
	assert_ok(layer_clear_mark(&fs->upper, obj, MARK_REDIRECT));
	assert_ok(restore_wake(node, obj));
	assert_true(node->copy == COPY_READY && node->markers.anchor == ANCHOR_NONE);
}

/* Remove the names of @id down to @left, in the order of their numbers. */
static void remove_links(uint64_t id, int left)
{
	for (int i = 0; i < LINKS - left; i++) {
		assert_ok(union_remove(fs_tree, rig_in_root(rig_name("link", i).text), false));
		assert_int_equal(rig_attr(id).nlink, LINKS - 1 - i);
		assert_true(rig_reads(id, "new"));
	}
}

static uint64_t create_links(void)
{
	uint64_t id = rig_create("link0");
	struct tree_entry entry;

	for (int i = 1; i < LINKS; i++) {
		assert_ok(union_link(fs, id, rig_in_root(rig_name("link", i).text), &entry));
		assert_true(entry.id == id && entry.attr.nlink == i + 1U);
	}
	rig_write(id, "new");
	return id;
}

TEST(a_file_of_many_names_outlasts_them_all)
{
	uint64_t id;

	rig_mount();
	id = create_links();
	remove_links(id, 0);
	union_forget(fs_tree, id, LINKS);
	assert_true(is_stale(id));
	assert_int_equal(rig_parked() + scratch_usage("upper").names, 0);
}

TEST(a_forgotten_file_of_many_names_leaves_no_link_in_the_work_area)
{
	uint64_t id;

	rig_mount();
	id = create_links();
	remove_links(id, 2);
	union_forget(fs_tree, id, LINKS);
	assert_int_equal(rig_parked(), 0);
	assert_int_equal(rig_attr(rig_lookup(rig_name("link", LINKS - 1).text)).nlink, 2);
}

TEST(an_image_file_of_many_names_stays_one_file)
{
	uint64_t id, ino;

	scratch_write("lower/link0", BYTES("old"));
	for (int i = 1; i < LINKS; i++)
		assert_ok(link("lower/link0", rig_name("lower/link", i).text));
	rig_mount();
	ino = rig_attr(rig_lookup("link0")).ino;
	rig_write(rig_lookup("link0"), "new");

	rig_mount();
	id = rig_lookup("link0");
	for (int i = 1; i < LINKS; i++)
		assert_int_equal(rig_lookup(rig_name("link", i).text), id);
	assert_int_equal(rig_attr(id).ino, ino);
	remove_links(id, 0);
	assert_int_equal(scratch_usage("upper/" PATH_INDEX).names, 1);
	union_forget(fs_tree, id, LINKS);
	assert_int_equal(scratch_usage("upper/" PATH_INDEX).names + rig_parked(), 0);
}

TEST(open_files_take_few_descriptors_and_are_found_again_wherever_they_are)
{
	uint64_t ids[FILES], rehomed[2];
	struct tree_file writers[FILES];
	struct rlimit limit;
	size_t before;

	/* Written files may keep a quarter of the descriptors open. */
	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, limit.rlim_max }));
	rig_mount();
	before = scratch_open_fds();
	for (int i = 0; i < FILES; i++) {
		ids[i] = rig_create(rig_name("file", i).text);
		writers[i] = rig_open_writer(ids[i]);
		rig_write(ids[i], "first");
	}
	assert_in_range(scratch_open_fds() - before, 1, FILES / 2);

	for (int i = 0; i < FILES; i++) {
		struct name old = rig_name("file", i), new = rig_name("moved", i);
		struct tree_name from = { TREE_ROOT_ID, old.text }, to = { from.dir, new.text };

		assert_ok(i % 2 ? union_remove(fs_tree, from, false) :
				  union_rename(fs_tree, from, to, 0, rehomed));
		assert_true(rig_reads(ids[i], "first"));
		rig_write(ids[i], new.text);
	}
	for (int i = 0; i < FILES; i++) {
		assert_true(rig_reads(ids[i], rig_name("moved", i).text));
		assert_ok(union_flush(fs_tree, writers[i], 0));
		union_close(fs_tree, writers[i], 0);
		union_forget(fs_tree, ids[i], 1);
	}
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	assert_int_equal(scratch_open_fds(), before);
	assert_int_equal(rig_parked(), 0);
}

static void forget_alive(struct node *node)
{
	node_set_life(node, LIFE_FORGOTTEN);
}

static void lose_copy(struct node *node)
{
	node_set_copy(node, COPY_NONE);
}

static void borrow_again(struct node *node)
{
	node_set_data(node, DATA_METACOPY);
}

static void change_anchor(struct node *node)
{
	node_set_anchor(node, ANCHOR_OPAQUE);
	node_set_anchor(node, ANCHOR_RELATIVE);
}

static void pin_closed_file(struct node *node)
{
	node_set_file(node, FILE_PINNED);
}

static void share_again(struct node *node)
{
	node_set_sharing(node, SHARING_ENDED);
	node_set_sharing(node, SHARING_ALLOWED);
}

static void forget_dead(struct node *node)
{
	node_set_life(node, LIFE_DEAD);
	node_set_life(node, LIFE_FORGOTTEN);
}

/* The signal that ends a child which does that, or 0. */
static int signal_of(void (*change)(struct node *node), struct node *node)
{
	pid_t child = fork();
	int status;

	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		close(STDERR_FILENO);
		change(node);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(an_illegal_transition_aborts)
{
	static const struct {
		const char *name;
		void (*change)(struct node *node);
		int signal;
	} rows[] = {
		{ "life", forget_alive, SIGABRT },    { "copy", lose_copy, SIGABRT },
		{ "data", borrow_again, SIGABRT },    { "anchor", change_anchor, SIGABRT },
		{ "file", pin_closed_file, SIGABRT }, { "sharing", share_again, SIGABRT },
		{ "a legal one", forget_dead, 0 },
	};
	autoput_node struct node *node = NULL;

	rig_mount();
	assert_ok(node_get(fs, rig_create("file"), &node));
	for (ROWS(rows))
		check_int(row->name, signal_of(row->change, node), row->signal);
}

int main(void)
{
	const struct CMUnitTest nodes[] = {
		rig_test(a_new_file_keeps_its_id_until_its_last_lookup_is_forgotten),
		rig_test(an_image_file_keeps_its_id_whatever_is_forgotten),
		rig_test(a_deleted_file_lasts_until_it_is_forgotten_and_closed),
		rig_test(a_stale_forget_does_not_end_a_deleted_image_file),
		rig_test(a_link_that_outlasts_the_forget_keeps_the_changes_of_its_file),
		rig_test(a_copy_gets_its_length_before_it_gets_a_map),
		rig_test(a_wake_that_fails_takes_no_marker),
		rig_test(a_file_of_many_names_outlasts_them_all),
		rig_test(a_forgotten_file_of_many_names_leaves_no_link_in_the_work_area),
		rig_test(an_image_file_of_many_names_stays_one_file),
		rig_test(open_files_take_few_descriptors_and_are_found_again_wherever_they_are),
		rig_test(an_illegal_transition_aborts),
	};

	return cmocka_run_group_tests(nodes, NULL, NULL);
}
