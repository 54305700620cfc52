/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Taking changes of names. The kernel has checked the caller's rights and the types of the nodes,
 * and holds the locks of the directories. See post_inodes.h.
 */
#ifndef FUSEBPF_POST_NAMES_H
#define FUSEBPF_POST_NAMES_H

#include "post_inodes.h"

/* Below the limits of every store */
#define MAX_LINKS 30000
#define MAX_TARGET_SIZE 1000

#define NO_ID 0xffffffffU
#define SLOT_ATTEMPTS 4
#define RENAME_NOREPLACE (1U << 0)

static __always_inline bool is_dir(const struct grant *grant)
{
	return S_ISDIR(grant->attr.mode);
}

static __always_inline bool place_find_free(struct outbox *box, __u32 arg, struct place *place)
{
	return place_find(box, box->grant, arg, place) && place_is_absent(box, place) &&
	       place_has_room(box, place);
}

/* The slot of the next id. A file loses its grant to a new node, but a directory keeps its own. */
static __noinline struct grant *find_slot(struct outbox *box)
{
	struct credit *credit = box->credit;

	for (int i = 0; i < SLOT_ATTEMPTS && credit->next_id < credit->end_id; i++) {
		struct grant *grant = grant_slot(box, credit->next_id);

		if (grant && (!grant->id || !is_dir(grant)))
			return grant;
		credit->next_id++;
		credit->next_ino += credit->ino_step;
	}
	return NULL;
}

/* These are the fields that the requests to make an object have between them. */
static __always_inline bool read_new_mode(struct outbox *box, struct post *post)
{
	struct fuse_create_in create;
	struct fuse_mkdir_in mkdir;

	switch (post->opcode) {
	case FUSE_CREATE:
		if (!read_header(box->ctx, &create, sizeof(create)) || (create.flags & O_DIRECT))
			return false;
		post->flags = create.flags;
		post->mode = S_IFREG | (create.mode & ~create.umask & PERMISSION_BITS);
		post->handle = create.flags & O_ACCMODE ? box->credit->writer_handle : 0;
		return true;
	case FUSE_MKDIR:
		if (!read_header(box->ctx, &mkdir, sizeof(mkdir)))
			return false;
		post->mode = S_IFDIR | (mkdir.mode & ~mkdir.umask & PERMISSION_BITS);
		return box->grant->attr.nlink < MAX_LINKS;
	default:
		post->mode = S_IFLNK | 0777;
		return post->sizes[1] <= MAX_TARGET_SIZE;
	}
}

static __always_inline void grant_new(struct outbox *box, struct grant *child, struct post *post)
{
	struct fuse_attr *attr = &child->attr;
	struct credit *credit = box->credit;

	__builtin_memset(child, 0, sizeof(*child));
	post->child = child->id = credit->next_id++;
	post->ino = attr->ino = credit->next_ino;
	credit->next_ino += credit->ino_step;
	attr->mode = post->mode;
	attr->uid = post->uid;
	attr->gid = post->gid;
	attr->nlink = 1;
	attr->blksize = POST_BLOCK;
	attr->flags = granted_hints(post->mode);
	set_time(&attr->atime, &attr->atimensec, post->time);
	stamp_mtime(child, post->time);
	child->flags = GRANT_ATTRS | (box->grant->flags & GRANT_NO_XATTRS);
	if (S_ISLNK(post->mode))
		attr->size = post->sizes[1] - 1;
	if (!S_ISDIR(post->mode))
		return;
	attr->nlink = 2;
	attr->size = credit->dir_size;
	attr->blocks = credit->dir_size / SECTOR_SIZE;
	child->flags |= GRANT_NAMES | GRANT_LISTING;
	child->parent_ino = box->grant->attr.ino;
	box->grant->attr.nlink++;
}

/* CREATE, MKDIR and SYMLINK. A granted directory has no setgid bit and no ACL to hand down. */
static __noinline int take_create(struct outbox *box, struct post *post)
{
	struct fuse_open_out opened = { .open_flags = FOPEN_KEEP_CACHE };
	__u64 caller = bpf_fuse_caller(box->ctx);
	struct grant *child;
	struct place place;

	post->uid = caller >> 32;
	post->gid = caller;
	if (box->ctx->in_numargs != 2 || post->uid == NO_ID || post->gid == NO_ID ||
	    !read_new_mode(box, post) || (post->mode & (S_ISUID | S_ISGID)) ||
	    !place_find_free(box, post->opcode != FUSE_SYMLINK, &place))
		return FUSE_BPF_PASS;
	child = find_slot(box);
	if (!child || !spend(box, post, POST_BLOCK))
		return FUSE_BPF_PASS;
	grant_new(box, child, post);
	place_fill(box, box->grant, &place, child);
	stamp_mtime(box->grant, post->time);
	opened.fh = post->handle;
	/* Only a file that can be mapped for writing has pages for close() to write back. */
	if ((post->flags & O_ACCMODE) != O_RDWR)
		opened.open_flags |= FOPEN_NOFLUSH;
	if (post->opcode == FUSE_CREATE)
		reply_to(box, 1, &opened, sizeof(opened));
	return reply_entry(box, child);
}

static __noinline int take_link(struct outbox *box, struct post *post)
{
	struct grant *child;
	struct place place;

	if (!read_header(box->ctx, &post->child, sizeof(post->child)) ||
	    !place_find_free(box, 1, &place))
		return FUSE_BPF_PASS;
	child = grant_find(box, post->child);
	if (!child || !child->attr.nlink || child->attr.nlink >= MAX_LINKS ||
	    !spend(box, post, POST_BLOCK))
		return FUSE_BPF_PASS;
	child->attr.nlink++;
	stamp_ctime(child, post->time);
	place_fill(box, box->grant, &place, child);
	stamp_mtime(box->grant, post->time);
	return reply_entry(box, child);
}

/* UNLINK and RMDIR */
static __noinline int take_removal(struct outbox *box, struct post *post)
{
	struct place place;
	struct grant *child =
		place_find(box, box->grant, 0, &place) ? place_child(box, &place) : NULL;

	if (!child)
		return FUSE_BPF_PASS;
	if (is_dir(child)) {
		if (!grant_has(child, GRANT_NAMES) || child->name_count)
			return FUSE_BPF_PASS;
		child->attr.nlink = 0;
		box->grant->attr.nlink--;
	} else {
		child->attr.nlink--;
	}
	post->child = child->id;
	stamp_ctime(child, post->time);
	place_clear(box, box->grant, &place);
	stamp_mtime(box->grant, post->time);
	return FUSE_BPF_REPLY;
}

/* A directory that moves to another lists a new "..", of which the daemon must tell the kernel. */
static __noinline int take_rename(struct outbox *box, struct post *post)
{
	struct grant *new_dir, *child, *replaced = NULL;
	struct fuse_rename2_in in;
	struct place from, to;

	/* The arguments of RENAME end before the flags. */
	bpf_fuse_arg_read(box->ctx, 0, 0, &in, sizeof(in));
	new_dir = grant_find(box, in.newdir);
	if (!new_dir || (in.flags & ~RENAME_NOREPLACE) || box->ctx->in_numargs != 3 ||
	    !place_find(box, box->grant, 1, &from) || !place_find(box, new_dir, 2, &to))
		return FUSE_BPF_PASS;
	child = place_child(box, &from);
	if (!child || (is_dir(child) && in.newdir != post->node) || !place_has_room(box, &to))
		return FUSE_BPF_PASS;
	if (!place_is_absent(box, &to)) {
		replaced = place_child(box, &to);
		if (!replaced || replaced->id == child->id || is_dir(replaced) || in.flags)
			return FUSE_BPF_PASS;
	}
	if (!spend(box, post, POST_BLOCK))
		return FUSE_BPF_PASS;
	if (replaced) {
		post->replaced = replaced->id;
		replaced->attr.nlink--;
		stamp_ctime(replaced, post->time);
	}
	post->flags = in.flags;
	post->new_dir = in.newdir;
	post->child = child->id;
	stamp_ctime(child, post->time);
	place_fill(box, new_dir, &to, child);
	place_clear(box, box->grant, &from);
	stamp_mtime(new_dir, post->time);
	stamp_mtime(box->grant, post->time);
	return FUSE_BPF_REPLY;
}

#endif
