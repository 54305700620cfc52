// SPDX-License-Identifier: Apache-2.0
#include "union/recover/pending_names.h"

#include <errno.h>
#include <string.h>

/* An exchange has that many. */
#define MAX_NAMES 4

struct pending_names {
	_Atomic uint64_t count;
	struct pending_name {
		uint64_t node, dir, copy_ino;
		char stored[NAME_MAX + 1];
	} names[MAX_NAMES];
};

void pending_names_reset(struct unionfs *fs)
{
	if (fs->pending)
		fs->pending->count = 0;
}

void pending_names_add(const struct node *node, const struct node *dir, const char *stored,
		       uint64_t copy_ino)
{
	struct pending_names *pending = node->fs->pending;
	struct pending_name *name = pending ? &pending->names[pending->count] : NULL;

	if (!name)
		return;
	name->node = node->id;
	name->dir = dir->id;
	name->copy_ino = copy_ino;
	memcpy(name->stored, stored, strlen(stored) + 1);
	pending->count++;
}

/* @ino becomes 0 if the upper layer has nothing there. */
static int look(struct node *dir, const char *stored, uint64_t *ino)
{
	autoput struct store_obj *dir_obj = NULL, *obj = NULL;
	struct attr attr;
	int err = node_open(dir, &dir_obj) ?: store_walk(dir_obj, stored, &obj);

	err = err ?: store_stat(obj, &attr);
	*ino = err ? 0 : layer_ino(&dir->fs->upper, &attr);
	return err == -ENOENT ? 0 : err;
}

static int give_name(struct node *node, struct node *dir, const char *stored, uint64_t ino)
{
	struct node_name *name = node_name_new(node->fs, stored);

	if (!name)
		return -ENOMEM;
	node_add_name(node, dir, name);
	if (!node_has_copy(node))
		node_attach_copy(node, ino, COPY_DORMANT);
	return 0;
}

static int resolve(struct unionfs *fs, const struct pending_name *name, bool gives)
{
	autoput_node struct node *node = node_find(fs, name->node);
	autoput_node struct node *dir = node_find(fs, name->dir);
	uint64_t ino;
	int err;

	if (!node || !dir)
		return 0;
	err = look(dir, name->stored, &ino);
	if (err)
		return err;
	if (ino && ino == (node_has_copy(node) ? node->cell->upper_ino : name->copy_ino))
		return gives ? give_name(node, dir, name->stored, ino) : 0;
	if (node_has_copy(node))
		node_drop_name(node, dir, name->stored);
	else if (ino && !node->lower->linked)
		node_set_dead(node, true);
	return 0;
}

int pending_names_open(struct unionfs *fs)
{
	int err = 0;

	fs->pending = section_inherit(fs->section, CELL_PENDING_NAMES) ?:
			      cell_new(fs->section, sizeof(*fs->pending));
	if (!fs->pending)
		return -ENOMEM;
	cell_show(fs->pending, CELL_PENDING_NAMES);
	/* A directory has one name, so it must lose the old one first. */
	for (int gives = 0; gives < 2; gives++)
		for (size_t i = 0; !err && i < fs->pending->count; i++)
			err = resolve(fs, &fs->pending->names[i], gives);
	return err;
}

void pending_names_close(struct unionfs *fs)
{
	cell_free(fs->section, take(&fs->pending));
}
