/* SPDX-License-Identifier: Apache-2.0 */
/* A union of the scratch directories "lower", "upper" and "work", with the test as its kernel. */
#ifndef UNIT_RIG_H
#define UNIT_RIG_H

#include "union/union.h"

extern struct unionfs *fs;
extern struct tree *fs_tree;
/* What the kernel answers when it is asked whether it still has a node. */
extern bool kernel_holds;

int rig_setup(void **state);
int rig_teardown(void **state);

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Open the union, or close it and open it again. */
void rig_mount(void);
/* How many objects wait in the work area. */
size_t rig_parked(void);

struct tree_name rig_in_root(const char *name);
/* Both count a lookup. The name is in the root. */
uint64_t rig_lookup(const char *name);
uint64_t rig_create(const char *name);
struct tree_file rig_open_writer(uint64_t id);
void rig_write(uint64_t id, const char *text);
struct attr rig_attr(uint64_t id);
bool rig_reads(uint64_t id, const char *text);

struct name {
	char text[32];
};

/* @prefix, then @number. */
struct name rig_name(const char *prefix, int number);

#endif
