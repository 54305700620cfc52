// SPDX-License-Identifier: GPL-2.0
/*
 * Answer FUSE requests from what libfusebpf has published, unless the connection has withdrawn
 * it. Whatever is not known for certain passes to the daemon.
 */
#include <stdbool.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/stat.h>

#include "count.h"
#include "hook.h"
#include "maps.h"
#include "offsets.h"

char LICENSE[] SEC("license") = "GPL";

/* The library sets the number of entries of every map. */
#define HASH_MAP(name, key_type, value_type)          \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__type(key, key_type);                \
		__type(value, value_type);            \
	} name SEC(".maps")

#define SHARED_ARRAY(name, value_type)             \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__type(key, __u32);                \
		__type(value, value_type);         \
	} name SEC(".maps")

SHARED_ARRAY(layout, struct layout);
SHARED_ARRAY(cpus, struct cpu);
SHARED_ARRAY(connections, struct connection);
SHARED_ARRAY(last_uses, struct use);
HASH_MAP(names, struct short_name_key, struct name);
HASH_MAP(long_names, struct long_name_key, struct name);
HASH_MAP(complete_dirs, struct dir_key, struct complete_dir);
HASH_MAP(dirents, struct dirent_key, struct dirent_value);
HASH_MAP(nodes, struct node_key, struct node);
HASH_MAP(xattrs, struct xattr_key, struct xattr);
HASH_MAP(contents, struct data_key, struct data);
HASH_MAP(tails_512, struct data_key, struct tail_512);
HASH_MAP(tails_1k, struct data_key, struct tail_1k);
HASH_MAP(tails_2k, struct data_key, struct tail_2k);
HASH_MAP(tails_4k, struct data_key, struct tail_4k);
HASH_MAP(block_groups, struct group_key, struct group);
HASH_MAP(shares, struct data_key, struct share);
SHARED_ARRAY(share_opens, struct share_count);
HASH_MAP(windows, struct window_key, struct window);
HASH_MAP(withdrawn_nodes, struct withdrawn_node_key, struct withdrawal);
HASH_MAP(withdrawn_names, struct withdrawn_short_key, struct withdrawal);
HASH_MAP(withdrawn_long, struct withdrawn_long_key, struct withdrawal);

/* For how many seconds the kernel may remember that a name is missing. */
const volatile __u32 miss_timeout;
/* Many programs ask of every file that they open whether it is a terminal. */
const volatile bool no_ioctl;
const volatile bool no_opendir;

#define READ_ONCE(x) (*(const volatile typeof(x) *)&(x))
#define min(a, b) ((a) < (b) ? (a) : (b))

struct request {
	struct fuse_bpf_ctx *ctx;
	const struct connection *connection;
	struct cpu *cpu;
	__u32 slot;
	__u64 node; /* the published id, also for the root */
	/* What a READ returns. With a backing id, the bytes are still to be read. */
	__u64 offset;
	__u32 size;
	__u32 backing_id;
};

/* Only an atomic operation whose result is used is a full barrier on every architecture. */
static __always_inline void add_ordered(__u64 *counter, __s64 delta)
{
	__u64 old = __sync_fetch_and_add(counter, delta);

	asm volatile("" : : "r"(old) : "memory");
}

static __always_inline int reply(struct request *req, const void *buf, __u32 size)
{
	return bpf_fuse_reply_write(req->ctx, 0, buf, size) ? FUSE_BPF_PASS : FUSE_BPF_REPLY;
}

static __always_inline bool read_header(struct fuse_bpf_ctx *ctx, void *buf, __u32 size)
{
	return bpf_fuse_arg_read(ctx, 0, 0, buf, size) == (int)size;
}

static __always_inline bool is_withdrawn(struct request *req, __u64 node, enum aspect aspect)
{
	struct withdrawn_node_key key = { node, req->slot, aspect };

	return READ_ONCE(req->connection->withdrawn_nodes[aspect]) &&
	       bpf_map_lookup_elem(&withdrawn_nodes, &key);
}

static __always_inline struct node *find_node(struct request *req, __u64 id, enum aspect aspect)
{
	struct node_key key = { id };

	return is_withdrawn(req, id, aspect) ? NULL : bpf_map_lookup_elem(&nodes, &key);
}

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
	} out = { .entry_valid = miss_timeout };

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

#define LOOP_NEXT 0
#define LOOP_STOP 1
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

	_Static_assert(offsetof(struct fuse_read_in, offset) == sizeof(listing.key.dir),
		       "the handle and the offset are read into the key");
	if (is_withdrawn(req, req->node, ASPECT_DATA) ||
	    !read_header(req->ctx, &listing.key, sizeof(listing.key)))
		return FUSE_BPF_PASS;
	listing.key.dir = req->node;
	bpf_loop(LISTING_MAX_NAMES, list_next, &listing, 0);
	return listing.verdict;
}

/* With timeouts in whole seconds, the end of a LOOKUP reply is a GETATTR reply. */
#define ATTR_OUT_OFFSET offsetof(struct fuse_entry_out, attr_valid)
_Static_assert(sizeof(struct fuse_entry_out) - ATTR_OUT_OFFSET == sizeof(struct fuse_attr_out),
	       "fuse_entry_out must end like fuse_attr_out");

static __always_inline int answer_getattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	if (!node)
		return FUSE_BPF_PASS;
	return reply(req, (char *)&node->entry + ATTR_OUT_OFFSET, sizeof(struct fuse_attr_out));
}

static __noinline int answer_statx(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	if (!node)
		return FUSE_BPF_PASS;

	const struct fuse_attr *attr = &node->entry.attr;
	struct statx_reply out = {
		.attr_valid = node->entry.attr_valid,
		.mask = STATX_BASIC_STATS | (node->flags & NODE_BTIME ? STATX_BTIME : 0),
		.blksize = attr->blksize,
		.nlink = attr->nlink,
		.uid = attr->uid,
		.gid = attr->gid,
		.mode = attr->mode,
		.ino = attr->ino,
		.size = attr->size,
		.blocks = attr->blocks,
		.atime = { .sec = attr->atime, .nsec = attr->atimensec },
		.btime = { .sec = node->btime, .nsec = node->btimensec },
		.ctime = { .sec = attr->ctime, .nsec = attr->ctimensec },
		.mtime = { .sec = attr->mtime, .nsec = attr->mtimensec },
		/* As the kernel's new_decode_dev() */
		.rdev_major = (attr->rdev >> 8) & 0xfff,
		.rdev_minor = (attr->rdev & 0xff) | ((attr->rdev >> 12) & 0xfff00),
	};

	return reply(req, &out, sizeof(out));
}

static __always_inline void note_use(const struct data_key *content)
{
	__u32 index = use_index(content);
	struct use *use = bpf_map_lookup_elem(&last_uses, &index);
	__u64 now = bpf_jiffies64();

	if (use && use->jiffies != now)
		use->jiffies = now;
}

/*
 * The kernel fails an open that differs in kind or in backing file from those that the inode already
 * has. So this is the only answer for such a node, and the count keeps the share in its place.
 */
static __noinline int answer_shared_open(struct request *req, const struct data_key *content)
{
	struct fuse_open_out out = { .open_flags = FOPEN_NOFLUSH };
	struct share *share = bpf_map_lookup_elem(&shares, content);
	struct share_count *count;

	if (!share || is_withdrawn(req, req->node, ASPECT_SHARE))
		return FUSE_BPF_PASS;
	count = bpf_map_lookup_elem(&share_opens, &share->slot);
	out.fh = SHARE_HANDLE | share->slot;
	if (!count || reply(req, &out, sizeof(out)) != FUSE_BPF_REPLY ||
	    bpf_fuse_reply_passthrough(req->ctx, share->backing_id))
		return FUSE_BPF_PASS;
	add_ordered(&count->opens, 1);
	note_use(content);
	return FUSE_BPF_REPLY;
}

static __always_inline int answer_open(struct request *req)
{
	struct fuse_open_out out = { .open_flags = FOPEN_KEEP_CACHE | FOPEN_NOFLUSH };
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct fuse_open_in in;

	if (!node || !(node->flags & NODE_OPEN) || !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if ((in.flags & O_ACCMODE) != O_RDONLY || (in.flags & O_TRUNC))
		return FUSE_BPF_PASS;
	if (node->flags & req->connection->sharing)
		return answer_shared_open(req, &node->data);
	if (node->flags & NODE_DIRECT_IO)
		out.open_flags |= FOPEN_DIRECT_IO;
	return reply(req, &out, sizeof(out));
}

#define BOUNCE_SIZE 256

/*
 * The verifier cannot see that a variable offset and a variable size together stay inside a
 * value. So bytes from the middle of one go through a dynptr, which is checked at run time.
 */
static __noinline int append_middle(struct fuse_bpf_ctx *ctx, __u8 *bytes, __u32 capacity,
				    __u32 offset, __u32 size)
{
	__u8 bounce[BOUNCE_SIZE];
	struct bpf_dynptr source;

	if (bpf_dynptr_from_mem(bytes, capacity, 0, &source))
		return -EINVAL;
	for (__u32 done = 0; done < capacity && done < size; done += BOUNCE_SIZE) {
		__u64 piece = size - done;

		barrier_var(piece);
		if (piece > BOUNCE_SIZE)
			piece = BOUNCE_SIZE;
		if (bpf_dynptr_read(bounce, piece, &source, offset + done, 0) ||
		    bpf_fuse_reply_write(ctx, 0, bounce, piece))
			return -EINVAL;
	}
	return 0;
}

static __always_inline int append(struct fuse_bpf_ctx *ctx, __u8 *bytes, __u32 capacity,
				  __u32 offset, __u64 size)
{
	barrier_var(size);
	if (size > capacity)
		return -EINVAL;
	if (offset)
		return append_middle(ctx, bytes, capacity, offset, size);
	return bpf_fuse_reply_write(ctx, 0, bytes, size);
}

static __always_inline int append_from(struct fuse_bpf_ctx *ctx, void *map, __u32 capacity,
				       const struct data_key *key, __u32 offset, __u32 size)
{
	__u8 *bytes = bpf_map_lookup_elem(map, key);

	return bytes ? append(ctx, bytes, capacity, offset, size) : -ENOENT;
}

static __always_inline int append_tail(struct fuse_bpf_ctx *ctx, const struct data_key *key,
				       __u32 tail_size, __u32 offset, __u32 size)
{
	if (tail_size <= TAIL_SIZE(0))
		return append_from(ctx, &tails_512, TAIL_SIZE(0), key, offset, size);
	if (tail_size <= TAIL_SIZE(1))
		return append_from(ctx, &tails_1k, TAIL_SIZE(1), key, offset, size);
	if (tail_size <= TAIL_SIZE(2))
		return append_from(ctx, &tails_2k, TAIL_SIZE(2), key, offset, size);
	return append_from(ctx, &tails_4k, TAIL_SIZE(3), key, offset, size);
}

static __always_inline int reply_inline(struct fuse_bpf_ctx *ctx, struct node *node,
					struct data *data, __u32 offset, __u32 size)
{
	__u32 end = offset + size;

	if (data->size != node->entry.attr.size)
		return FUSE_BPF_PASS;
	if (offset < DATA_HEAD_SIZE) {
		if (append(ctx, data->head, DATA_HEAD_SIZE, offset,
			   min(end, DATA_HEAD_SIZE) - offset))
			return FUSE_BPF_PASS;
		offset = DATA_HEAD_SIZE;
	}
	if (end > offset && append_tail(ctx, &node->data, data->size - DATA_HEAD_SIZE,
					offset - DATA_HEAD_SIZE, end - offset))
		return FUSE_BPF_PASS;
	return FUSE_BPF_REPLY;
}

static __always_inline bool group_has(__u32 backing_id, __u64 index, __u64 first, __u64 last)
{
	struct group_key key = { backing_id, index };
	struct group *group = bpf_map_lookup_elem(&block_groups, &key);

	return group && !(group_mask(index, first, last) & ~group->filled);
}

static __always_inline bool is_filled(__u32 backing_id, __u64 offset, __u32 size)
{
	__u64 first = offset >> BLOCK_SHIFT, last = (offset + size - 1) >> BLOCK_SHIFT;
	__u64 index = first / GROUP_BLOCKS, more = last / GROUP_BLOCKS - index;

	if (more > 1 || !group_has(backing_id, index, first, last))
		return false;
	return !more || group_has(backing_id, index + 1, first, last);
}

/* The bytes themselves are read once the program has left the maps. */
static __always_inline int choose_backing(struct request *req, const struct data *data)
{
	if (data->kind == DATA_FILE || (data->kind == DATA_PARTIAL_FILE &&
					is_filled(data->backing_id, req->offset, req->size)))
		req->backing_id = data->backing_id;
	return FUSE_BPF_PASS;
}

/* Enough for FUSE's largest READ, 1 MiB, wherever it starts. */
#define READ_MAX_WORDS 5

/* End the request where @block starts, if that is within it and the kernel can. */
static __always_inline bool split_at(struct request *req, __u64 block)
{
	__u64 end = block << WINDOW_BLOCK_SHIFT;

	if (end <= req->offset || end - req->offset >= req->size ||
	    bpf_fuse_read_split(req->ctx, end - req->offset))
		return false;
	req->size = end - req->offset;
	return true;
}

static __noinline int answer_from_windows(struct request *req)
{
	struct window_key key = { .connection = req->slot, .node = req->node };
	__u64 first = req->offset >> WINDOW_BLOCK_SHIFT;
	__u64 last = (req->offset + req->size - 1) >> WINDOW_BLOCK_SHIFT;
	__u64 word = first / GROUP_BLOCKS, unlisted = 0;
	struct data_key content = {};
	struct data *data;

	if (!READ_ONCE(req->connection->windows) || !req->size ||
	    last / GROUP_BLOCKS - word >= READ_MAX_WORDS)
		return FUSE_BPF_PASS;
	for (__u32 i = 0; i < READ_MAX_WORDS && word <= last / GROUP_BLOCKS; i++, word++) {
		struct window *window;

		key.index = word / WINDOW_WORDS;
		window = bpf_map_lookup_elem(&windows, &key);
		unlisted = group_mask(word, first, last);
		if (!window || (i && (window->data.space != content.space ||
				      window->data.object != content.object)))
			break;
		content = window->data;
		unlisted &= ~window->blocks[word % WINDOW_WORDS];
		if (unlisted)
			break;
	}
	if (unlisted && !split_at(req, word * GROUP_BLOCKS + bits_below_lowest(unlisted))) {
		/* The daemon gets all that is unlisted in this word at once, however scattered. */
		if (content.space || content.object)
			split_at(req, word * GROUP_BLOCKS + bits_up_to_highest(unlisted));
		return FUSE_BPF_PASS;
	}
	note_use(&content);
	data = bpf_map_lookup_elem(&contents, &content);
	return data ? choose_backing(req, data) : FUSE_BPF_PASS;
}

static __always_inline int answer_read(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct fuse_read_in in;
	struct data *data;

	if (!read_header(req->ctx, &in, offsetof(struct fuse_read_in, read_flags)))
		return FUSE_BPF_PASS;
	req->offset = in.offset;
	if (!node) {
		req->size = in.size;
		return answer_from_windows(req);
	}
	if (in.offset >= node->entry.attr.size || !in.size)
		return FUSE_BPF_REPLY;
	req->size = min(in.size, node->entry.attr.size - in.offset);

	data = bpf_map_lookup_elem(&contents, &node->data);
	if (!data)
		return answer_from_windows(req);
	note_use(&node->data);
	if (data->kind == DATA_INLINE)
		return reply_inline(req->ctx, node, data, req->offset, req->size);
	return choose_backing(req, data);
}

static __always_inline int answer_readlink(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_DATA);
	struct data *data;

	if (!node)
		return FUSE_BPF_PASS;
	data = bpf_map_lookup_elem(&contents, &node->data);
	if (!data || data->kind != DATA_INLINE)
		return FUSE_BPF_PASS;
	return reply_inline(req->ctx, node, data, 0, data->size);
}

static __always_inline bool starts_with(const char *name, const char *prefix, __u32 length)
{
#pragma unroll
	for (__u32 i = 0; i < length; i++)
		if (name[i] != prefix[i])
			return false;
	return true;
}

#define STARTS_WITH(name, prefix) starts_with(name, prefix, sizeof(prefix) - 1)

/* In any other namespace, the daemon's answer may be "unsupported" rather than "missing". */
static __always_inline bool is_common_xattr(const char *name)
{
	return STARTS_WITH(name, "security.") || STARTS_WITH(name, "system.posix_acl_") ||
	       STARTS_WITH(name, "user.") || STARTS_WITH(name, "trusted.");
}

static __noinline int answer_xattr_name(struct request *req, __u64 filter)
{
	struct fuse_getxattr_in in;
	struct xattr_key key;
	struct xattr *xattr;

	key.node = req->node;
	if (bpf_fuse_arg_read(req->ctx, 1, 0, key.name, sizeof(key.name)) <= 0)
		return FUSE_BPF_PASS;
	if (!filter || !(filter & xattr_key_bit(&key)))
		return is_common_xattr(key.name) ? -ENODATA : FUSE_BPF_PASS;

	/* A name that was cut short has no terminator, so it equals no published key. */
	xattr = bpf_map_lookup_elem(&xattrs, &key);
	if (!xattr || !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if (!in.size)
		return reply(req, &xattr->size, sizeof(xattr->size));
	if (in.size < xattr->size)
		return -ERANGE;
	if (append(req->ctx, xattr->value, sizeof(xattr->value), 0, xattr->size))
		return FUSE_BPF_PASS;
	return FUSE_BPF_REPLY;
}

static __always_inline int answer_getxattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	return node ? answer_xattr_name(req, node->xattr_filter) : FUSE_BPF_PASS;
}

/* An empty reply is both an empty list and, once the kernel has zeroed it, a size of 0. */
static __always_inline int answer_listxattr(struct request *req)
{
	struct node *node = find_node(req, req->node, ASPECT_ATTR);

	return node && !node->xattr_filter ? FUSE_BPF_REPLY : FUSE_BPF_PASS;
}

static __always_inline int answer_from_maps(struct request *req, __u32 opcode)
{
	if (READ_ONCE(req->connection->state) != CONNECTION_ON)
		return FUSE_BPF_PASS;
	req->node = req->ctx->nodeid;
	if (req->node == FUSE_ROOT_ID)
		req->node = req->connection->root;

	switch (opcode) {
	case FUSE_LOOKUP:
		return answer_lookup(req);
	case FUSE_GETATTR:
		return answer_getattr(req);
	case OPCODE_STATX:
		return answer_statx(req);
	case FUSE_OPEN:
		return answer_open(req);
	case FUSE_READ:
		return answer_read(req);
	case FUSE_READLINK:
		return answer_readlink(req);
	case FUSE_READDIR:
		return answer_readdir(req, 0);
	case FUSE_READDIRPLUS:
		return answer_readdir(req, sizeof(struct fuse_entry_out));
	case FUSE_GETXATTR:
		return answer_getxattr(req);
	default:
		return answer_listxattr(req);
	}
}

/*
 * The kernel reuses a deleted element at once, and a direct read copies straight to its caller,
 * so a check after the copy would come too late. Instead the library inserts nothing after a
 * deletion until the programs that were counted here have left (userlib/drain.c).
 */
static __always_inline int answer_published(struct request *req, __u32 opcode)
{
	__u64 *running = &req->cpu->running[READ_ONCE(req->cpu->phase) & 1];
	int ret;

	add_ordered(running, 1);
	ret = answer_from_maps(req, opcode);
	add_ordered(running, -1);

	/* This may wait for a disk, and the library must not. A closed id fails, and so passes. */
	if (req->backing_id && bpf_fuse_reply_backing(req->ctx, req->backing_id, req->offset,
						      req->size) == (int)req->size)
		ret = FUSE_BPF_REPLY;
	if (ret == FUSE_BPF_REPLY && req->size)
		COUNT(req->cpu->read_bytes, req->size);
	return ret;
}

/* These handles have no state in the daemon, whatever has been withdrawn since they were opened. */
static __always_inline int answer_close(struct request *req, __u32 opcode)
{
	struct share_count *count;
	struct fuse_release_in in;
	__u32 slot;

	_Static_assert(sizeof(struct fuse_flush_in) == sizeof(in), "FLUSH is read as a RELEASE");
	if (READ_ONCE(req->connection->state) == CONNECTION_OFF ||
	    !read_header(req->ctx, &in, sizeof(in)))
		return FUSE_BPF_PASS;
	if (opcode == FUSE_RELEASE && (in.release_flags & FUSE_RELEASE_FLOCK_UNLOCK))
		return FUSE_BPF_PASS;
	if (!in.fh)
		return FUSE_BPF_REPLY;
	if (!req->connection->sharing || !(in.fh & SHARE_HANDLE))
		return FUSE_BPF_PASS;
	slot = in.fh;
	count = bpf_map_lookup_elem(&share_opens, &slot);
	if (count && opcode == FUSE_RELEASE)
		add_ordered(&count->opens, -1);
	return FUSE_BPF_REPLY;
}

#define OPCODE(opcode) (1ULL << (opcode))
#define CLOSE_OPCODES (OPCODE(FUSE_FLUSH) | OPCODE(FUSE_RELEASE))
#define MAP_OPCODES                                                                              \
	(OPCODE(FUSE_LOOKUP) | OPCODE(FUSE_GETATTR) | OPCODE(OPCODE_STATX) | OPCODE(FUSE_OPEN) | \
	 OPCODE(FUSE_READ) | OPCODE(FUSE_READLINK) | OPCODE(FUSE_GETXATTR) |                     \
	 OPCODE(FUSE_LISTXATTR) | OPCODE(FUSE_READDIR) | OPCODE(FUSE_READDIRPLUS))

/* Global, so that it is verified once and not for each way of answering. @start is 0 if untimed. */
__noinline int count_answer(__u32 mount, __u64 opcode, __u32 size, __u64 start)
{
	struct fusebpf_usage *row = usage_of(bpf_get_current_cgroup_id(), mount);

	if (!row || opcode >= FUSEBPF_USAGE_OPCODES)
		return 0;
	COUNT(row->answers[opcode], 1);
	if (size)
		COUNT(row->bpf_read_bytes, size);
	if (start)
		count_latency(&row->bpf_latency, start);
	return 0;
}

SEC("struct_ops.s/request")
int fusebpf_request(__u64 *args)
{
	struct fuse_bpf_ctx *ctx = (struct fuse_bpf_ctx *)args[0];
	__u32 cpu = bpf_get_smp_processor_id(), slot = ctx->cookie;
	struct request req = { .ctx = ctx, .slot = slot };
	__u64 opcode = ctx->opcode, start = 0;
	__u32 account;
	int ret;

	barrier_var(opcode);
	if (opcode >= OPCODE_COUNT ||
	    !(OPCODE(opcode) &
	      (MAP_OPCODES | CLOSE_OPCODES | OPCODE(FUSE_IOCTL) | OPCODE(FUSE_OPENDIR))))
		return FUSE_BPF_PASS;
	req.connection = bpf_map_lookup_elem(&connections, &slot);
	req.cpu = bpf_map_lookup_elem(&cpus, &cpu);
	if (!req.connection || !req.cpu)
		return FUSE_BPF_PASS;
	account = READ_ONCE(req.connection->account);
	if (account && !((req.cpu->answers[opcode] + 1) % FUSEBPF_LATENCY_SAMPLE))
		start = bpf_ktime_get_ns();

	if (OPCODE(opcode) & CLOSE_OPCODES)
		ret = answer_close(&req, opcode);
	else if (opcode == FUSE_IOCTL)
		ret = no_ioctl ? -ENOTTY : FUSE_BPF_PASS;
	else if (opcode == FUSE_OPENDIR)
		ret = no_opendir ? -ENOSYS : FUSE_BPF_PASS;
	else
		ret = answer_published(&req, opcode);
	if (ret == FUSE_BPF_PASS)
		return ret;
	COUNT(req.cpu->answers[opcode], 1);
	if (account)
		count_answer(account, opcode, req.size, start);
	return ret;
}

/* Run once. Relocating these costs far less than having the library parse the kernel's BTF again. */
SEC("syscall")
int fusebpf_offsets(struct ops_offsets *offsets)
{
	offsets->request = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.request);
	offsets->dev_fd = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.dev_fd);
	offsets->cookie = bpf_core_field_offset(struct bpf_struct_ops_fuse_bpf_ops, data.cookie);
	return 0;
}

/* Never attached. It tells libbpf the program's type, and the library that of its own maps. */
SEC(".struct_ops.link")
struct fuse_bpf_ops template_ops = {
	.request = (void *)fusebpf_request,
};
