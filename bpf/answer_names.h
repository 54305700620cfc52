/* SPDX-License-Identifier: GPL-2.0 */
/* Answers to lookups and listings. */
#ifndef FUSEBPF_ANSWER_NAMES_H
#define FUSEBPF_ANSWER_NAMES_H

#include "request.h"

static __always_inline struct node *find_child(struct request *req, __u64 id)
{
	/* The kernel must not come to know the root by two ids, or another node by the root's. */
	if (id == FUSE_ROOT_ID || id == req->connection->root)
		return NULL;
	return find_node(req, id, ASPECT_ATTR);
}

static __always_inline bool is_dot_or_dotdot(const char *name)
{
	return name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]));
}

/* The lookup that failed came before *complete* was read, so it proves nothing yet. */
static __always_inline int answer_miss(struct request *req, void *map, struct long_name_key *key)
{
	/* How a struct fuse_entry_out starts. The rest is zero. */
	struct {
		__u64 nodeid, generation, entry_valid;
	} out = { .entry_valid = timeout };

	if (is_dot_or_dotdot(key->name) || !bpf_map_lookup_elem(&complete_dirs, &key->dir))
		return FUSE_BPF_PASS;
	add_ordered(&req->cpu->read_bytes, 0);
	if (bpf_map_lookup_elem(map, key))
		return FUSE_BPF_PASS;
	return reply(req, &out, sizeof(out));
}

/* One buffer serves as all four kinds of key. Only @name_size bytes of its name are set. */
static __always_inline int answer_name(struct request *req, void *map, void *withdrawn_map,
				       __u32 name_size)
{
	struct withdrawn_long_key key;
	struct name *name;
	struct node *node;

	key.connection = req->slot;
	key.entry.dir = req->node;
	if (bpf_fuse_arg_read(req->ctx, 0, 0, key.entry.name, name_size) <= 1)
		return FUSE_BPF_PASS;
	if (READ_ONCE(req->connection->withdrawn_names) && bpf_map_lookup_elem(withdrawn_map, &key))
		return FUSE_BPF_PASS;
	name = bpf_map_lookup_elem(map, &key.entry);
	if (!name)
		return answer_miss(req, map, &key.entry);
	node = find_child(req, name->node);
	return node ? reply(req, &node->entry, sizeof(node->entry)) : FUSE_BPF_PASS;
}

/* Not inlined, like every function with a large buffer: a chain of calls has 512 bytes of stack. */
static __noinline int answer_lookup(struct request *req)
{
	__u32 size = req->ctx->in_size[0];

	if (req->ctx->in_numargs != 1 || is_withdrawn(req, req->node, ASPECT_NAMES))
		return FUSE_BPF_PASS;
	if (size <= SHORT_NAME_SIZE)
		return answer_name(req, &names, &withdrawn_names, SHORT_NAME_SIZE);
	if (size <= LONG_NAME_SIZE)
		return answer_name(req, &long_names, &withdrawn_long, LONG_NAME_SIZE);
	return FUSE_BPF_PASS;
}

struct listing {
	struct request *req;
	struct dirent_key key;
	__u32 room;
	__u32 entry_size; /* of what comes before each name */
	int verdict;
};

/* More than fit in 128 KiB. A reply may end early, unless it is empty. */
#define LISTING_MAX_NAMES 4096

static long list_next(__u32 index, void *context)
{
	struct listing *listing = context;
	struct dirent_value *dirent = bpf_map_lookup_elem(&dirents, &listing->key);
	struct fuse_bpf_ctx *ctx = listing->req->ctx;
	__u64 size;

	(void)index;
	if (!dirent)
		return LOOP_STOP;
	if (!dirent->length) {
		listing->verdict = FUSE_BPF_REPLY;
		return LOOP_STOP;
	}
	size = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + dirent->length);
	barrier_var(size);
	if (size > FUSE_NAME_OFFSET + DIRENT_NAME_SIZE ||
	    size + listing->entry_size > listing->room)
		return LOOP_STOP;
	if (listing->entry_size) {
		struct node *node = dirent->node ? find_child(listing->req, dirent->node) : NULL;
		/* The node id 0 leaves the name to a LOOKUP. */
		struct fuse_entry_out unknown = {};

		if (node)
			bpf_fuse_reply_write(ctx, 0, &node->entry, sizeof(node->entry));
		else
			bpf_fuse_reply_write(ctx, 0, &unknown, sizeof(unknown));
	}
	bpf_fuse_reply_write(ctx, 0, &dirent->ino, size);
	listing->room -= size + listing->entry_size;
	listing->key.offset = dirent->next;
	listing->verdict = FUSE_BPF_REPLY;
	return LOOP_NEXT;
}

static __noinline int answer_readdir(struct request *req, __u32 entry_size)
{
	struct listing listing = { req, .room = req->ctx->out_size[0], entry_size, FUSE_BPF_PASS };

	static_assert(offsetof(struct fuse_read_in, offset) == sizeof(listing.key.dir),
		      "the handle and the offset are read into the key");
	if (is_withdrawn(req, req->node, ASPECT_DATA) ||
	    !read_header(req->ctx, &listing.key, sizeof(listing.key)))
		return FUSE_BPF_PASS;
	listing.key.dir = req->node;
	bpf_loop(LISTING_MAX_NAMES, list_next, &listing, 0);
	return listing.verdict;
}

#endif
