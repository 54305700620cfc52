// SPDX-License-Identifier: Apache-2.0
/*
 * The value is UID:GID:MODE, the mode in octal, and perhaps :TYPE. A FIFO, socket or device is
 * stored as an empty file, since only files and directories can have a "user." xattr.
 */
#include "union/idmap/override.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "tree/change.h"
#include "tree/inherit.h"
#include "union/node.h"

#define CHANGE_OVERRIDDEN (CHANGE_MODE | CHANGE_UID | CHANGE_GID)
#define MAX_MAJOR 0xfff
#define MAX_MINOR 0xfffff

static const struct {
	const char *word;
	mode_t type;
} types[] = {
	{ "pipe", S_IFIFO },
	{ "socket", S_IFSOCK },
	{ "block-", S_IFBLK },
	{ "char-", S_IFCHR },
};

static bool is_device(mode_t mode)
{
	return S_ISBLK(mode) || S_ISCHR(mode);
}

/* A number, and @separator after it unless the text ends there. */
static bool scan(const char **text, int base, uint32_t most, char separator, uint32_t *number)
{
	unsigned long long value;
	char *rest;

	if (!isdigit((unsigned char)**text))
		return false;
	value = strtoull(*text, &rest, base);
	*text = rest + !!*rest;
	*number = value;
	return value <= most && (!*rest || *rest == separator);
}

/* Any other word names a type that is stored as itself. */
static bool parse_type(const char *text, struct attr *attr)
{
	uint32_t high, low;

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (strncmp(text, types[i].word, strlen(types[i].word)) != 0)
			continue;
		text += strlen(types[i].word);
		attr->mode = types[i].type | (attr->mode & ALLPERMS);
		if (!is_device(attr->mode))
			return true;
		if (!scan(&text, 10, MAX_MAJOR, '-', &high) ||
		    !scan(&text, 10, MAX_MINOR, '-', &low))
			return false;
		attr->rdev = makedev(high, low);
		break;
	}
	return true;
}

static bool parse(const char *text, struct attr *attr)
{
	uint32_t mode;

	if (!scan(&text, 10, UINT32_MAX - 1, ':', &attr->uid) ||
	    !scan(&text, 10, UINT32_MAX - 1, ':', &attr->gid) ||
	    !scan(&text, 8, UINT32_MAX, ':', &mode))
		return false;
	attr->mode = (attr->mode & S_IFMT) | (mode & ALLPERMS);
	return !S_ISREG(attr->mode) || parse_type(text, attr);
}

int override_apply(const struct override *override, uint64_t id, struct attr *attr)
{
	autoput_node struct node *node = NULL;
	autofree char *text = NULL;
	ssize_t length;

	if (!S_ISREG(attr->mode) && !S_ISDIR(attr->mode))
		return 0;
	length = union_getxattr(override->fs, id, override->xattr, &text);
	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;
	if (length && parse(text, attr))
		return 0;
	if (!node_get(override->fs, id, &node))
		node_log_error(node, "its xattr %s is damaged", override->xattr);
	return -EIO;
}

int override_apply_stored(const struct override *override, struct store_obj *obj, struct attr *attr)
{
	autofree char *text = NULL;
	ssize_t length;

	if (!S_ISREG(attr->mode) && !S_ISDIR(attr->mode))
		return 0;
	length = store_load_xattr(obj, override->xattr, &text);
	if (length < 0)
		return length == -ENODATA ? 0 : (int)length;
	return length && parse(text, attr) ? 0 : -EIO;
}

static int read_attr(const struct override *override, uint64_t id, struct attr *attr)
{
	return union_getattr(override->fs, id, attr) ?: override_apply(override, id, attr);
}

static int write_attr(const struct override *override, uint64_t id, const struct attr *attr)
{
	char text[96];
	int length;

	/* It can have no xattr, and no mode. A store that refuses its owner is why there is one. */
	if (S_ISLNK(attr->mode)) {
		struct attr owner = *attr;
		int err = union_setattr(override->fs, id, &owner, CHANGE_UID | CHANGE_GID);

		return err == -EPERM || err == -EINVAL ? 0 : err;
	}
	length = snprintf(text, sizeof(text), "%u:%u:%04o", attr->uid, attr->gid,
			  attr->mode & ALLPERMS);
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i].type == (attr->mode & S_IFMT))
			length += snprintf(text + length, sizeof(text) - length, ":%s",
					   types[i].word);
	if (is_device(attr->mode))
		length += snprintf(text + length, sizeof(text) - length, "%u-%u", major(attr->rdev),
				   minor(attr->rdev));
	return union_setxattr(override->fs, id, override->xattr, text, length, 0);
}

/* The kernel holds the inode's lock, so nothing comes between reading the xattr and writing it. */
int override_setattr(const struct override *override, uint64_t id, struct attr *attr,
		     unsigned int what)
{
	struct attr wanted;
	int err = union_getattr(override->fs, id, &wanted);

	if (err)
		return err;
	/* A layer that was not written in this way may hold a real one. */
	if (!S_ISREG(wanted.mode) && !S_ISDIR(wanted.mode) && !S_ISLNK(wanted.mode))
		return union_setattr(override->fs, id, attr, what);
	err = override_apply(override, id, &wanted);
	if (err)
		return err;
	what = change_add_times(&wanted, attr, what);
	if (what & CHANGE_MODE)
		wanted.mode = (wanted.mode & S_IFMT) | (attr->mode & ALLPERMS);
	if (what & CHANGE_UID)
		wanted.uid = attr->uid;
	if (what & CHANGE_GID)
		wanted.gid = attr->gid;

	if (what & ~CHANGE_OVERRIDDEN)
		err = union_setattr(override->fs, id, attr, what & ~CHANGE_OVERRIDDEN);
	if (!err && (what & CHANGE_OVERRIDDEN))
		err = write_attr(override, id, &wanted);
	return err ?: read_attr(override, id, attr);
}

/* What is stored is the daemon's own, and closed to everyone else. */
static int create_plain(struct unionfs *fs, struct tree_name name, const struct tree_object *object,
			struct tree_entry *entry)
{
	const struct tree_caller self = { .uid = geteuid(), .gid = getegid() };
	struct tree_object plain = { .mode = S_IFREG | S_IRUSR | S_IWUSR };

	if (S_ISDIR(object->mode))
		plain.mode = S_IFDIR | S_IRWXU;
	return union_create(fs, &self, name, S_ISLNK(object->mode) ? object : &plain, entry);
}

/*
 * The kernel has found the name free. So a predecessor made it, and may have died before the xattr.
 * Or a caller that was killed did, and then the object has its owner, and keeps it.
 */
static int finish_repeat(const struct override *override, struct tree_name name,
			 const struct attr *wanted)
{
	autofree char *text = NULL;
	struct tree_entry entry;
	int err = union_lookup(override->fs, name, &entry);

	if (err)
		return err;
	if (!entry.id)
		return -EEXIST;
	if (S_ISLNK(entry.attr.mode) == S_ISLNK(wanted->mode) &&
	    union_getxattr(override->fs, entry.id, override->xattr, &text) == -ENODATA)
		err = write_attr(override, entry.id, wanted);
	union_forget(&override->fs->tree, entry.id, 1);
	return err ?: -EEXIST;
}

int override_create(const struct override *override, const struct tree_caller *caller,
		    struct tree_name name, const struct tree_object *object,
		    struct tree_entry *entry)
{
	struct attr parent, wanted = { .mode = object->mode & ~caller->umask,
				       .rdev = object->device,
				       .uid = caller->uid,
				       .gid = caller->gid };
	int err = read_attr(override, name.dir, &parent);

	if (err)
		return err;
	inherit_group(&wanted, &parent);
	err = create_plain(override->fs, name, object, entry);
	if (err == -EEXIST && name.name)
		return finish_repeat(override, name, &wanted);
	if (err)
		return err;
	err = write_attr(override, entry->id, &wanted);
	err = err ?: read_attr(override, entry->id, &entry->attr);
	if (err && name.name)
		union_remove(&override->fs->tree, name, S_ISDIR(object->mode));
	if (err)
		union_forget(&override->fs->tree, entry->id, 1);
	return err;
}

/* An ACL is bound to the stored mode, which here means nothing. */
bool override_hides(const struct override *override, const char *name)
{
	return !strcmp(name, override->xattr) || !strcmp(name, XATTR_ACCESS_ACL) ||
	       !strcmp(name, XATTR_DEFAULT_ACL);
}
