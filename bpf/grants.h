/* SPDX-License-Identifier: GPL-2.0 */
/* Reaching a connection's outbox, and the nodes and names that it has grants for. */
#ifndef FUSEBPF_GRANTS_H
#define FUSEBPF_GRANTS_H

#include "outbox.h"
#include "request.h"

SHARED_ARRAY(credits, struct credit);

/* Never used. The library gives its types to each outbox's table, for bpftool's sake. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct outbox_slot);
} template_table SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_ARRAY);
			__uint(map_flags, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
			__uint(max_entries, 1);
			__uint(key_size, sizeof(__u32));
			__uint(value_size, sizeof(struct outbox_slot));
		});
} outbox_tables SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_RINGBUF);
			/* A multiple of every size of page */
			__uint(max_entries, 65536);
		});
} outbox_rings SEC(".maps");

struct outbox {
	struct fuse_bpf_ctx *ctx;
	struct credit *credit;
	void *table;
	struct grant *grant; /* of the request's node */
	__u32 key;
};

/* Tens of microseconds. A holder that takes longer has been preempted, or is the daemon. */
#define LOCK_ATTEMPTS 4
#define LOCK_SPINS 4096

static __always_inline bool try_lock(struct credit *credit)
{
	return !__sync_val_compare_and_swap(&credit->lock, 0, 1);
}

static long await_unlock(__u32 index, void *credit)
{
	(void)index;
	return READ_ONCE((*(struct credit **)credit)->lock) ? LOOP_NEXT : LOOP_STOP;
}

/* This and the other global functions are verified once, and not for each way of reaching them. */
__noinline bool outbox_lock(struct credit *credit)
{
	for (int attempt = 0; credit && attempt < LOCK_ATTEMPTS; attempt++) {
		if (try_lock(credit))
			return true;
		bpf_loop(LOCK_SPINS, await_unlock, &credit, 0);
	}
	return false;
}

static __always_inline void outbox_unlock(struct outbox *box)
{
	add_ordered(&box->credit->lock, -1);
}

static __always_inline struct grant *grant_slot(struct outbox *box, __u64 id)
{
	__u32 index = grant_index(id, box->credit->slots);
	struct outbox_slot *slot = bpf_map_lookup_elem(box->table, &index);

	return slot ? &slot->grant : NULL;
}

static __always_inline bool grant_has(const struct grant *grant, __u32 flags)
{
	return (READ_ONCE(grant->flags) & flags) == flags;
}

/* NULL unless the node's changes may be posted. */
static __always_inline struct grant *grant_find(struct outbox *box, __u64 id)
{
	struct grant *grant = grant_slot(box, id);

	return grant && id && grant->id == id && grant_has(grant, GRANT_ATTRS) ? grant : NULL;
}

static __always_inline struct granted_name *name_at(void *table, __u32 index)
{
	struct outbox_slot *slot = bpf_map_lookup_elem(table, &index);

	return slot ? &slot->name : NULL;
}

/*
 * The name with @offset, or else the one below which it belongs: 0 in an empty tree, and -1 in one
 * that is too deep. With @wants_next, the name that follows @offset instead, or 0.
 */
__noinline int name_search(__u32 key, __u32 index, __u64 offset, bool wants_next)
{
	void *table = bpf_map_lookup_elem(&outbox_tables, &key);
	__u32 found = 0;

	for (int depth = 0; table && depth < NAME_MAX_DEPTH; depth++) {
		struct granted_name *name = index ? name_at(table, index) : NULL;

		if (!name)
			return (int)found;
		if (!wants_next && name->offset == offset)
			return (int)index;
		if (!wants_next || name->offset > offset)
			found = index;
		index = name->offset > offset ? name->children[0] : name->children[1];
	}
	return -1;
}

/* Where one of the request's names is, or would go. */
struct place {
	__u64 offset;
	__u32 index; /* of the name or, if it is new, of the one above it */
	__u16 arg;
	bool is_new;
};

struct name_words {
	__u64 words[GRANTED_NAME_WORDS];
};

__noinline int name_offset(const struct name_words *name, __u64 *offset)
{
	__u64 hash = 0;

	if (!name || !offset)
		return -EINVAL;
	for (int i = 0; i < GRANTED_NAME_WORDS && name->words[i]; i++)
		hash = name_hash_add(hash, name->words[i]);
	*offset = name_offset_of(hash);
	return 0;
}

/* False if the tree cannot tell anything of the name in the argument @arg. */
static __noinline bool place_find(struct outbox *box, const struct grant *dir, __u32 arg,
				  struct place *place)
{
	struct name_words wanted;
	struct granted_name *name;
	__u64 differences = 0;
	int index;

	if (bpf_fuse_arg_read(box->ctx, arg, 0, &wanted, sizeof(wanted)) < 2 ||
	    ((char *)&wanted)[sizeof(wanted) - 1] || !grant_has(dir, GRANT_NAMES))
		return false;
	*place = (struct place){ .arg = arg };
	name_offset(&wanted, &place->offset);
	index = name_search(box->key, dir->first_name, place->offset, false);
	name = index < 0 ? NULL : name_at(box->table, index);
	if (!name)
		return false;
	place->index = index;
	place->is_new = !index || name->offset != place->offset;
	if (place->is_new)
		return true;
#pragma unroll
	for (int i = 0; i < GRANTED_NAME_WORDS; i++) {
		differences |= wanted.words[i] ^ name->words[i];
		/* Or the compiler would make a branch of each word, and the verifier try them all. */
		barrier_var(differences);
	}
	return !differences;
}

static __always_inline bool place_is_absent(struct outbox *box, const struct place *place)
{
	struct granted_name *name = place->is_new ? NULL : name_at(box->table, place->index);

	return place->is_new || (name && name->state == NAME_ABSENT);
}

static __always_inline bool place_has_room(struct outbox *box, const struct place *place)
{
	return !place->is_new || box->credit->names_used < box->credit->slots;
}

/* The node that the name leads to, if its changes may be posted. */
static __noinline struct grant *place_child(struct outbox *box, const struct place *place)
{
	struct granted_name *name = place->is_new ? NULL : name_at(box->table, place->index);

	return name && name->state == NAME_PRESENT ? grant_find(box, name->id) : NULL;
}

/* It must have room. */
static __noinline void place_fill(struct outbox *box, struct grant *dir, const struct place *place,
				  const struct grant *child)
{
	__u32 index = place->is_new ? box->credit->names_used++ : place->index;
	struct granted_name *above = name_at(box->table, place->index);
	struct granted_name *name = name_at(box->table, index);

	if (!name || !above)
		return;
	if (place->is_new) {
		name->offset = place->offset;
		name->children[0] = name->children[1] = 0;
		name->state = NAME_ABSENT;
		name->length =
			bpf_fuse_arg_read(box->ctx, place->arg, 0, name->text, sizeof(name->text)) -
			1;
		if (!place->index)
			dir->first_name = index;
		else if (above->offset > place->offset)
			above->children[0] = index;
		else
			above->children[1] = index;
	}
	dir->name_count += name->state == NAME_ABSENT;
	name->state = NAME_PRESENT;
	name->id = child->id;
	name->ino = child->attr.ino;
	name->type = child->attr.mode >> 12;
}

/* It must be present. */
static __always_inline void place_clear(struct outbox *box, struct grant *dir,
					const struct place *place)
{
	struct granted_name *name = name_at(box->table, place->index);

	if (name)
		name->state = NAME_ABSENT;
	dir->name_count--;
}

#endif
