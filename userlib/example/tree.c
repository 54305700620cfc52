// SPDX-License-Identifier: Apache-2.0
#include "tree.h"

#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* BPF shows this for a new node, and we must show the same. */
#define BLOCK_SIZE 4096

struct node **nodes;
static fuse_ino_t last_ino;

void *checked(void *memory)
{
	if (!memory)
		errx(1, "out of memory");
	return memory;
}

#ifdef FAST_PATH
struct fusebpf *fb;
struct fusebpf_conn *conn;

static void publish(fuse_ino_t ino, const struct node *node)
{
	struct fusebpf_node facts = { sizeof(facts), .attr = node->attr, .data.object = ino,
				      .flags = FUSEBPF_OPEN };
	struct fusebpf_dirent *list = checked(calloc(node->count + 1, sizeof(*list)));

	for (size_t i = 0; i < node->count; i++)
		list[i] = fusebpf_make_dirent(node->entries[i].name, node->entries[i].ino,
					      &nodes[node->entries[i].ino]->attr,
					      node->entries[i].offset);
	/* An error costs only round trips. */
	fusebpf_publish_node(fb, ino, &facts);
	if (S_ISDIR(node->attr.st_mode))
		fusebpf_publish_listing(fb, ino, list, node->count);
	else
		fusebpf_publish_path(fb, facts.data, AT_FDCWD, node->source);
	free(list);
}

void tree_publish(void)
{
	for (fuse_ino_t ino = FUSE_ROOT_ID; ino <= last_ino; ino++)
		publish(ino, nodes[ino]);
}
#endif

/* Every change to a node's attributes starts here, ... */
static struct node *change_attr(fuse_ino_t ino, struct timespec now)
{
#ifdef FAST_PATH
	/* Withdrawals have limited room, and a node that was made here is not published. */
	if (nodes[ino]->source)
		fusebpf_withdraw_node(conn, ino, FUSEBPF_ATTR);
#endif
	nodes[ino]->attr.st_ctim = now;
	return nodes[ino];
}

/* ... every change to a file's bytes or a directory's listing here, ... */
static struct node *change_data(fuse_ino_t ino, struct timespec now)
{
	struct node *node = change_attr(ino, now);

#ifdef FAST_PATH
	if (node->source)
		fusebpf_withdraw_node(conn, ino, FUSEBPF_DATA);
#endif
	node->attr.st_mtim = now;
	return node;
}

/* ... and every change to what a name stands for here. The directory's other names stay fast. */
static struct node *change_name(fuse_ino_t dir, const char *name, struct timespec now)
{
#ifdef FAST_PATH
	if (nodes[dir]->source)
		fusebpf_withdraw_name(conn, dir, name);
#endif
	(void)name;
	return change_data(dir, now);
}

fuse_ino_t tree_reserve_ids(size_t count)
{
	last_ino += count;
	nodes = checked(reallocarray(nodes, last_ino + 1, sizeof(struct node *)));
	return last_ino + 1 - count;
}

/* A name keeps its offset while others come and go. */
static uint64_t new_offset(const struct node *dir, const char *name)
{
	if (dir->count < DOTS)
		return dir->count + 1;
#ifdef FAST_PATH
	/* BPF lists a granted directory in this order, and we may have to go on where it stops. */
	return fusebpf_name_offset(name);
#else
	static uint64_t last_offset = DOTS;

	(void)name;
	return ++last_offset;
#endif
}

static void entry_add(struct node *dir, const char *name, fuse_ino_t ino)
{
	const struct entry entry = { checked(strdup(name)), ino, new_offset(dir, name) };
	size_t at = dir->count++;

	dir->entries = checked(reallocarray(dir->entries, dir->count, sizeof(entry)));
	for (; at && dir->entries[at - 1].offset > entry.offset; at--)
		dir->entries[at] = dir->entries[at - 1];
	dir->entries[at] = entry;
}

static struct entry *entry_find(const struct node *dir, const char *name)
{
	for (size_t i = 0; i < dir->count; i++)
		if (!strcmp(dir->entries[i].name, name))
			return &dir->entries[i];
	return NULL;
}

/* Returns what the name led to. */
static fuse_ino_t entry_remove(struct node *dir, const char *name)
{
	struct entry *entry = entry_find(dir, name);
	fuse_ino_t ino = entry->ino;

	free(entry->name);
	dir->count--;
	memmove(entry, entry + 1, (dir->entries + dir->count - entry) * sizeof(*entry));
	return ino;
}

fuse_ino_t tree_find(fuse_ino_t dir, const char *name)
{
	const struct entry *entry = entry_find(nodes[dir], name);

	return entry ? entry->ino : 0;
}

/* The caller gives it its name. */
static struct node *node_add(fuse_ino_t ino, const struct stat *attr, fuse_ino_t parent)
{
	struct node *node = checked(calloc(1, sizeof(*node)));

	nodes[ino] = node;
	node->attr = *attr;
	node->attr.st_ino = ino;
	node->attr.st_nlink = 1;
	if (S_ISDIR(attr->st_mode)) {
		entry_add(node, ".", ino);
		entry_add(node, "..", parent);
		node->attr.st_nlink++;
		nodes[parent]->attr.st_nlink += parent != ino;
	}
	return node;
}

/* Returns 0 or an errno value. */
static int resize(struct node *file, size_t size)
{
	size_t old_size = file->attr.st_size;
	char *bytes;

	if (size > FILE_SIZE_MAX)
		return EFBIG;
	bytes = realloc(file->bytes, size + 1);
	if (!bytes)
		return ENOSPC;
	if (size > old_size)
		memset(bytes + old_size, 0, size - old_size);
	file->bytes = bytes;
	file->attr.st_size = size;
	file->attr.st_blocks = howmany(size, S_BLKSIZE);
	return 0;
}

int tree_setattr(fuse_ino_t ino, const struct stat *wanted, int which, struct timespec now)
{
	struct stat *attr = &change_attr(ino, now)->attr;
	int error = which & FUSE_SET_ATTR_SIZE ? resize(change_data(ino, now), wanted->st_size) : 0;

	if (error)
		return error;
	if (which & FUSE_SET_ATTR_MODE)
		attr->st_mode = wanted->st_mode;
	if (which & FUSE_SET_ATTR_UID)
		attr->st_uid = wanted->st_uid;
	if (which & FUSE_SET_ATTR_GID)
		attr->st_gid = wanted->st_gid;
	if (which & FUSE_SET_ATTR_ATIME)
		attr->st_atim = wanted->st_atim;
	if (which & FUSE_SET_ATTR_MTIME)
		attr->st_mtim = wanted->st_mtim;
	return 0;
}

int tree_write(fuse_ino_t ino, const void *bytes, size_t size, off_t offset, struct timespec now)
{
	struct node *file = change_data(ino, now);
	int error = resize(file, MAX(file->attr.st_size, offset + (off_t)size));

	if (!error)
		memcpy(file->bytes + offset, bytes, size);
	return error;
}

void tree_make(fuse_ino_t dir, const char *name, const struct stat *attr, const char *target,
	       struct timespec now)
{
	struct node *node;

	entry_add(change_name(dir, name, now), name, attr->st_ino);
	node = node_add(attr->st_ino, attr, dir);
	node->attr.st_atim = node->attr.st_mtim = node->attr.st_ctim = now;
	node->attr.st_blksize = BLOCK_SIZE;
	if (target) {
		node->bytes = checked(strdup(target));
		node->attr.st_size = strlen(target);
	}
}

void tree_link(fuse_ino_t dir, const char *name, fuse_ino_t ino, struct timespec now)
{
	entry_add(change_name(dir, name, now), name, ino);
	change_attr(ino, now)->attr.st_nlink++;
}

void tree_remove(fuse_ino_t dir, const char *name, struct timespec now)
{
	struct node *node = change_attr(entry_remove(change_name(dir, name, now), name), now);

	node->attr.st_nlink--;
	if (S_ISDIR(node->attr.st_mode)) {
		node->attr.st_nlink = 0;
		nodes[dir]->attr.st_nlink--;
	}
}

void tree_rename(fuse_ino_t dir, const char *name, fuse_ino_t new_dir, const char *new_name,
		 struct timespec now)
{
	fuse_ino_t ino = entry_remove(change_name(dir, name, now), name);

	if (tree_find(new_dir, new_name))
		tree_remove(new_dir, new_name, now);
	entry_add(change_name(new_dir, new_name, now), new_name, ino);
	change_attr(ino, now);
}

static void load_bytes(struct node *node)
{
	ssize_t size = node->attr.st_size, got;

	if (size > FILE_SIZE_MAX)
		errx(1, "%s is larger than %d bytes", node->source, FILE_SIZE_MAX);
	node->bytes = checked(calloc(1, size + 1));
	if (S_ISLNK(node->attr.st_mode)) {
		got = readlink(node->source, node->bytes, size);
	} else {
		int fd = open(node->source, O_RDONLY);

		got = fd < 0 ? -1 : read(fd, node->bytes, size);
		if (fd >= 0)
			close(fd);
	}
	if (got < 0)
		err(1, "%s", node->source);
	if (got != size)
		errx(1, "%s is shorter than its size", node->source);
}

/* The new node keeps @path. Each name of a hard link becomes a file of its own. */
static fuse_ino_t load(char *path, fuse_ino_t parent)
{
	fuse_ino_t ino = tree_reserve_ids(1);
	struct dirent **names;
	struct node *node;
	struct stat attr;
	int count;

	if (lstat(path, &attr))
		err(1, "%s", path);
	node = node_add(ino, &attr, parent);
	node->source = path;
	if (S_ISREG(attr.st_mode) || S_ISLNK(attr.st_mode))
		load_bytes(node);
	if (!S_ISDIR(attr.st_mode))
		return ino;

	count = scandir(path, &names, NULL, alphasort);
	if (count < 0)
		err(1, "%s", path);
	for (int i = 0; i < count; i++) {
		const char *name = names[i]->d_name;

		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0) {
			char *below = checked(malloc(strlen(path) + strlen(name) + sizeof("/")));

			sprintf(below, "%s/%s", path, name);
			entry_add(node, name, load(below, ino));
		}
		free(names[i]);
	}
	free(names);
	return ino;
}

void tree_load(char *path)
{
	load(path, FUSE_ROOT_ID);
}
