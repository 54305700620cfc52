// SPDX-License-Identifier: Apache-2.0
#include "volume/names/hidden.h"

#include <stdio.h>

#include "base/log.h"
#include "store/names.h"
#include "volume/names/names.h"

#define XATTR_ESCAPE "escaped."

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

bool hidden_is_name(const char *name)
{
	return starts_with(name, STORE_HIDDEN_PREFIX) &&
	       strlen(name) == strlen(STORE_HIDDEN_PREFIX) + STORE_HIDDEN_DIGITS;
}

bool hidden_is_reserved(const struct volume *volume, const char *name)
{
	return hidden_is_name(name) || !strcmp(name, "..") ||
	       (volume_traits(volume).is_cephfs && !strcmp(name, ".snap"));
}

/*
 * If @name is that of a record which tenantfs acts on, after any number of escapes: what follows
 * its prefix. An owner's record is protected at any depth, since layers may lie inside a volume.
 */
static const char *record_key(const char *name)
{
	static const char *const prefixes[] = { TRUSTED_PREFIX "tenantfs.",
						USER_PREFIX "tenantfs." };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		const char *key, *rest;

		if (!starts_with(name, prefixes[i]))
			continue;
		rest = key = name + strlen(prefixes[i]);
		while (starts_with(rest, XATTR_ESCAPE))
			rest += strlen(XATTR_ESCAPE);
		if (starts_with(rest, "owner.") || starts_with(rest, "wide."))
			return key;
	}
	return NULL;
}

int hidden_encode_xattr(const char *name, char stored[XATTR_NAME_MAX + 1])
{
	const char *key = record_key(name);
	int length;

	if (starts_with(name, "ceph."))
		return -EOPNOTSUPP;
	if (key)
		length = snprintf(stored, XATTR_NAME_MAX + 1, "%.*s" XATTR_ESCAPE "%s",
				  (int)(key - name), name, key);
	else
		length = snprintf(stored, XATTR_NAME_MAX + 1, "%s", name);
	return length > XATTR_NAME_MAX ? -ERANGE : 0;
}

bool hidden_decode_xattr(const char *stored, char name[XATTR_NAME_MAX + 1])
{
	const char *key = record_key(stored);

	if (starts_with(stored, "ceph.") || strlen(stored) > XATTR_NAME_MAX ||
	    (key && !starts_with(key, XATTR_ESCAPE)))
		return false;
	if (key)
		stpcpy(mempcpy(name, stored, key - stored), key + strlen(XATTR_ESCAPE));
	else
		stpcpy(name, stored);
	return true;
}

static bool may_be_open(struct vnode *node)
{
	guard(&node->volume->lock);
	return node->opens || (node->cell->has_unseen_opens && node->cell->lookups);
}

bool hidden_is_needed(struct vnode *node, uint32_t nlink)
{
	return S_ISREG(node->mode) && nlink == 1 && may_be_open(node);
}

void hidden_unlink(struct vnode *node, bool force)
{
	autovref struct vref dir = { 0 };
	char name[NAME_MAX + 1];
	int err;

	if (!node->is_hidden)
		return;
	guard(&node->lock);
	if (!node->is_hidden || (!force && may_be_open(node)))
		return;
	dir.node = vnode_place(node, name);
	err = vnode_open(dir.node, &dir.obj) ?: store_remove(dir.obj, name, false);
	if (err && err != -ENOENT && err != -ESTALE)
		log_warning("cannot remove %s from a volume: %s", name, strerror(-err));
	vnode_move(node, dir.node, NULL);
}

static int collect(void *names, const char *name, struct store_obj *obj, const struct attr *attr)
{
	(void)obj;
	return hidden_is_name(name) ? store_names_add(names, name, 0, attr) : -ENOTEMPTY;
}

/* Another mount's file is just removed. It still works there, for as long as that daemon lives. */
static int evict(const struct vref *dir, const struct vref *parent, const char *name)
{
	autofound struct found file = { 0 };
	int err = names_find(dir, name, &file);
	struct vnode *node = file.ref.node;

	if (err)
		return err;
	if (!node || !node->is_hidden)
		return store_remove(dir->obj, name, S_ISDIR(file.attr.mode));
	guard(&node->lock);
	guard_new_name(node, parent->node, name);
	if (store_rename(dir->obj, name, parent->obj, name))
		return store_remove(dir->obj, name, false);
	vnode_move(node, parent->node, name);
	return 0;
}

int hidden_clear_dir(const struct vref *dir, const struct vref *parent)
{
	cleanup(store_names_free) struct store_names found = { 0 };
	int err = store_list(dir->obj, collect, &found);

	for (size_t i = 0; !err && i < found.count; i++) {
		err = evict(dir, parent, found.items[i].text);
		err = err == -ENOENT ? 0 : err;
	}
	return err;
}
