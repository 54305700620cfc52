// SPDX-License-Identifier: Apache-2.0
#include "rig.h"

#include <fcntl.h>

#include "base/deadline.h"
#include "check.h"
#include "image/image_table.h"
#include "scratch.h"
#include "store/local/local.h"
#include "union/idmap/tree.h"

struct unionfs *fs;
struct tree *fs_tree;
bool kernel_holds;

static struct cache *cache;
static struct image_table *images;
static struct image_ref *image_ref;
static size_t open_fds;

int rig_setup(void **state)
{
	local_init();
	kernel_holds = false;
	open_fds = scratch_open_fds();
	return scratch_enter(state) || mkdir("lower", 0755) || mkdir("upper", 0755) ||
	       mkdir("work", 0755) || cache_new(&(struct cache_setup){ .dir_fd = -1 }, &cache) ||
	       image_table_new(cache, -1, 0, NULL, &images);
}

static void unmount(void)
{
	union_free(take(&fs));
	if (image_ref)
		image_table_put(take(&image_ref));
}

int rig_teardown(void **state)
{
	unmount();
	image_table_free(images);
	cache_free(cache);
	assert_ok(scratch_leave(state));
	assert_int_equal(scratch_open_fds(), open_fds);
	return 0;
}

static struct store_obj *open_layer(const char *path)
{
	struct store_obj *root;

	assert_ok(local_open(open(path, O_RDONLY), &root));
	return root;
}

static bool holds(void *context, uint64_t id)
{
	(void)context;
	(void)id;
	return kernel_holds;
}

void rig_mount(void)
{
	autoput struct store_obj *lower = open_layer("lower");
	autoput struct store_obj *upper = open_layer("upper"), *work = open_layer("work");
	struct timespec deadline = deadline_after(10000);
	struct image_request request = { &lower, 1, "a test", .deadline = deadline };
	struct union_setup setup = {
		.upper = upper, .work = work, .holder = "a test", .deadline = deadline
	};
	struct error error;

	unmount();
	if (image_table_get(images, &request, &image_ref, &setup.image, &error) ||
	    union_new(&setup, &fs, &error))
		fail_msg("%s", error.text);
	fs_tree = union_tree(fs, NULL, NULL);
	assert_ok(union_start(fs, &(struct tree_kernel){ .holds = holds }));
}

size_t rig_parked(void)
{
	return scratch_usage("work/tenantfs").names - !access("work/tenantfs/reserve", F_OK);
}

struct tree_name rig_in_root(const char *name)
{
	return (struct tree_name){ TREE_ROOT_ID, name };
}

uint64_t rig_lookup(const char *name)
{
	struct tree_entry entry;

	assert_ok(union_lookup(fs, rig_in_root(name), &entry));
	return entry.id;
}

uint64_t rig_create(const char *name)
{
	const struct tree_caller caller = { .uid = geteuid(), .gid = getegid() };
	const struct tree_object file = { .mode = S_IFREG | 0644 };
	struct tree_entry entry;

	assert_ok(union_create(fs, &caller, rig_in_root(name), &file, &entry));
	return entry.id;
}

struct tree_file rig_open_writer(uint64_t id)
{
	struct tree_opened opened;

	assert_ok(union_open(fs_tree, id, O_WRONLY, &opened));
	return (struct tree_file){ id, opened.handle };
}

void rig_write(uint64_t id, const char *text)
{
	const struct tree_write write = { text, strlen(text), .flags = O_WRONLY };

	assert_int_equal(union_write(fs_tree, NULL, (struct tree_file){ .id = id }, &write),
			 write.size);
}

struct attr rig_attr(uint64_t id)
{
	struct attr attr;

	assert_ok(union_getattr(fs, id, &attr));
	return attr;
}

bool rig_reads(uint64_t id, const char *text)
{
	char buffer[64] = "";

	return union_read(fs_tree, (struct tree_file){ .id = id }, buffer, sizeof(buffer) - 1, 0) >=
		       0 &&
	       !strcmp(buffer, text);
}

struct name rig_name(const char *prefix, int number)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s%d", prefix, number);
	return name;
}
