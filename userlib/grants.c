// SPDX-License-Identifier: Apache-2.0
/* An outbox's table: the nodes that BPF may change, and a search tree of each directory's names. */
#include <errno.h>
#include <sys/param.h>

#include "outbox.h"
#include "sized.h"

#define GRANT_FLAGS (FUSEBPF_GRANT_LISTING | FUSEBPF_GRANT_NO_XATTRS | FUSEBPF_GRANT_PUBLISHED)

/* NOLINTBEGIN(misc-redundant-expression) */
static_assert(FUSEBPF_GRANT_LISTING == GRANT_LISTING &&
		      FUSEBPF_GRANT_NO_XATTRS == GRANT_NO_XATTRS &&
		      FUSEBPF_GRANT_PUBLISHED == GRANT_PUBLISHED,
	      "the program has the same flags");
/* NOLINTEND(misc-redundant-expression) */

uint64_t fusebpf_name_offset(const char *name)
{
	size_t length = strlen(name);
	uint64_t hash = 0;

	for (size_t at = 0; at < length; at += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, name + at, MIN(length - at, sizeof(word)));
		hash = name_hash_add(hash, word);
	}
	return name_offset_of(hash);
}

static struct grant *slot_of(struct fusebpf_outbox *box, uint64_t id)
{
	return &box->table[grant_index(id, box->credit->slots)].grant;
}

/* Under the lock, as are the next three. NULL unless BPF has the directory's names. */
static struct grant *find_named(struct fusebpf_outbox *box, uint64_t dir)
{
	struct grant *grant = slot_of(box, dir);

	return grant->id == dir && (grant->flags & GRANT_NAMES) ? grant : NULL;
}

static int set_node(struct grant *slot, uint64_t id, const struct fusebpf_grant *grant)
{
	if (slot->id != id) {
		/* What is published could answer for it again, and would lack the posts. */
		if (slot->id && (slot->flags & GRANT_PUBLISHED))
			return -ENOSPC;
		*slot = (struct grant){ .id = id };
	}
	slot->attr = attr_of(&grant->attr);
	slot->attr.flags = granted_hints(grant->attr.st_mode);
	slot->parent_ino = grant->parent_ino;
	slot->flags = (slot->flags & GRANT_NAMES) | grant->flags | GRANT_ATTRS;
	if (!S_ISDIR(grant->attr.st_mode) || (slot->flags & GRANT_NAMES))
		return 0;
	slot->renewals += slot->renewals < INT32_MAX;
	return (int)slot->renewals;
}

/* A name that it adds is absent. NULL if there is no room for that. */
static struct granted_name *find_or_add(struct fusebpf_outbox *box, struct grant *dir,
					const char *text)
{
	uint64_t offset = fusebpf_name_offset(text);
	size_t length = strlen(text);
	uint32_t *link = &dir->first_name;
	struct granted_name *name;

	while (*link) {
		name = &box->table[*link].name;
		if (name->offset == offset)
			return name;
		link = &name->children[name->offset < offset];
	}
	if (box->credit->names_used == box->credit->slots)
		return NULL;
	*link = box->credit->names_used++;
	name = &box->table[*link].name;
	*name = (struct granted_name){ .offset = offset };
	if (length < sizeof(name->text)) {
		name->length = length;
		memcpy(name->text, text, length);
	}
	return name;
}

static int set_name(struct fusebpf_outbox *box, struct grant *dir,
		    const struct fusebpf_dirent *dirent, enum name_state state)
{
	struct granted_name *name = find_or_add(box, dir, dirent->name);

	if (!name) {
		dir->flags &= ~GRANT_NAMES;
		dir->first_name = dir->name_count = 0;
		return -ENOSPC;
	}
	if (strcmp(name->text, dirent->name) != 0) {
		memset(name->text, 0, sizeof(name->text));
		name->length = 0;
		state = NAME_UNKNOWN;
	}
	dir->name_count += (state != NAME_ABSENT) - (name->state != NAME_ABSENT);
	name->state = state;
	name->id = state == NAME_PRESENT ? dirent->node : 0;
	name->ino = dirent->ino;
	name->type = (dirent->type & S_IFMT) >> 12;
	return 0;
}

int fusebpf_grant_node(struct fusebpf_outbox *box, uint64_t id, const struct fusebpf_grant *grant)
{
	int ret;

	if (!id || !is_understood(grant) || (grant->flags & ~GRANT_FLAGS) ||
	    (grant->attr.st_mode & (S_ISUID | S_ISGID)))
		return -EINVAL;
	outbox_lock(box);
	ret = set_node(slot_of(box, id), id, grant);
	outbox_unlock(box);
	return ret;
}

void fusebpf_revoke_node(struct fusebpf_outbox *box, uint64_t id)
{
	struct grant *slot = slot_of(box, id);

	outbox_lock(box);
	if (slot->id == id)
		slot->flags &= ~GRANT_ATTRS;
	outbox_unlock(box);
}

/* The middle one first, since a listing is in the tree's own order and would make it a chain. */
static void add_names(struct fusebpf_outbox *box, struct grant *dir,
		      const struct fusebpf_dirent *dirents, size_t start, size_t end)
{
	size_t middle = start + (end - start) / 2;

	if (start == end)
		return;
	set_name(box, dir, dirent_at(dirents, middle), NAME_PRESENT);
	add_names(box, dir, dirents, start, middle);
	add_names(box, dir, dirents, middle + 1, end);
}

static int set_names(struct fusebpf_outbox *box, struct grant *dir,
		     const struct fusebpf_dirent *dirents, size_t count)
{
	dir->renewals = 0;
	if (!dirents || (dir->flags & GRANT_NAMES))
		return 0;
	if (count > box->credit->slots - box->credit->names_used)
		return -ENOSPC;
	add_names(box, dir, dirents, 0, count);
	dir->flags |= GRANT_NAMES;
	return 0;
}

int fusebpf_grant_names(struct fusebpf_outbox *box, uint64_t dir,
			const struct fusebpf_dirent *dirents, size_t count)
{
	struct grant *slot = slot_of(box, dir);
	int err;

	for (size_t i = 0; dirents && i < count; i++)
		if (dirent_at(dirents, i)->size != dirents->size ||
		    !is_understood(dirent_at(dirents, i)))
			return -EINVAL;
	outbox_lock(box);
	err = slot->id == dir ? set_names(box, slot, dirents, count) : -ENOENT;
	outbox_unlock(box);
	return err;
}

bool fusebpf_has_names(struct fusebpf_outbox *box, uint64_t dir)
{
	bool has_names;

	outbox_lock(box);
	has_names = find_named(box, dir);
	outbox_unlock(box);
	return has_names;
}

static int change_name(struct fusebpf_outbox *box, uint64_t dir,
		       const struct fusebpf_dirent *dirent, enum name_state state)
{
	struct grant *grant;
	int err;

	outbox_lock(box);
	grant = find_named(box, dir);
	err = grant ? set_name(box, grant, dirent, state) : 0;
	outbox_unlock(box);
	return err;
}

int fusebpf_grant_name(struct fusebpf_outbox *box, uint64_t dir,
		       const struct fusebpf_dirent *dirent)
{
	if (!is_understood(dirent))
		return -EINVAL;
	return change_name(box, dir, dirent, dirent->type ? NAME_PRESENT : NAME_ABSENT);
}

int fusebpf_revoke_name(struct fusebpf_outbox *box, uint64_t dir, const char *name)
{
	return change_name(box, dir, &(struct fusebpf_dirent){ .name = name }, NAME_UNKNOWN);
}

void fusebpf_revoke_all(struct fusebpf_outbox *box)
{
	outbox_lock(box);
	for (uint32_t i = 0; i < box->credit->slots; i++)
		box->table[i].grant.id = 0;
	box->credit->names_used = 1;
	outbox_unlock(box);
}
