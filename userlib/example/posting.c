// SPDX-License-Identifier: Apache-2.0
/*
 * Letting BPF take changes. The first change of a directory reaches us, and we then grant it. From
 * there on BPF makes, writes, renames and deletes new nodes in it, and posts what it has done.
 *
 * Nobody can see the tree without a request, so posts simply wait for the next one. A filesystem
 * that stores its changes would also poll fusebpf_outbox_get_fd(), and set delays_unmount.
 */
#include "posting.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>

#define RING_SIZE (4 << 20)
#define SLOTS (RING_SIZE / FUSEBPF_BYTES_PER_SLOT)

/* NULL where there is no fast path. */
static struct fusebpf_outbox *box;

void posting_start(void)
{
	/* We have no limit but the machine's memory. Handles and the sizes of directories are 0. */
	const struct fusebpf_room room = { sizeof(room), .bytes = UINT64_MAX, .inodes = UINT64_MAX,
					   .max_file_size = FILE_SIZE_MAX, .has_fine_clock = true };

	/* An error costs only round trips. */
	if (fusebpf_outbox_new(conn, RING_SIZE, &box))
		return;
	fusebpf_outbox_install(box);
	fusebpf_grant_room(box, &room);
	fusebpf_outbox_set_open(box, true);
}

static void apply(const struct fusebpf_post *post)
{
	switch (post->opcode) {
	case FUSE_CREATE:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
		tree_make(post->node, post->name, &post->attr, post->target, post->time);
		break;
	case FUSE_LINK:
		tree_link(post->node, post->name, post->child, post->time);
		break;
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		tree_remove(post->node, post->name, post->time);
		break;
	case FUSE_RENAME:
		tree_rename(post->node, post->name, post->new_dir, post->new_name, post->time);
		break;
	case FUSE_SETATTR: /* FUSE_SET_ATTR_* have the values of FATTR_* */
		tree_setattr(post->node, &post->attr, (int)post->flags, post->time);
		break;
	case FUSE_WRITE: /* its caller has been told that it succeeded */
		if (tree_write(post->node, post->data, post->length, post->offset, post->time))
			errx(1, "out of memory");
		break;
	default: /* RELEASE and FORGET, since we count neither opens nor lookups */
		break;
	}
}

void posting_apply(void)
{
	struct fusebpf_post post = { .size = sizeof(post) };
	uint64_t end = box ? fusebpf_outbox_end(box) : 0;

	while (box && !fusebpf_outbox_peek(box, end, &post)) {
		apply(&post);
		fusebpf_outbox_drop(box);
	}
}

/* In this order, no post about the node is left and none can follow. */
void posting_revoke(fuse_ino_t ino)
{
	if (box)
		fusebpf_revoke_node(box, ino);
	posting_apply();
}

/* BPF never frees the slot of a name, so we start afresh when it has none left. */
static void revoke_all(void)
{
	fusebpf_outbox_set_open(box, false);
	posting_apply();
	fusebpf_revoke_all(box);
	fusebpf_outbox_set_open(box, true);
}

/* With no id, BPF leaves a loaded node's name to what is published, and its changes to us. */
static struct fusebpf_dirent dirent_of(const char *name, fuse_ino_t ino)
{
	if (!ino)
		return fusebpf_make_dirent(name, 0, &(struct stat){ 0 }, 0);
	return fusebpf_make_dirent(name, nodes[ino]->source ? 0 : ino, &nodes[ino]->attr, 0);
}

static void grant_names(fuse_ino_t ino, const struct node *dir)
{
	struct fusebpf_dirent *list = checked(calloc(dir->count, sizeof(*list)));

	for (size_t i = DOTS; i < dir->count; i++)
		list[i] = dirent_of(dir->entries[i].name, dir->entries[i].ino);
	if (fusebpf_grant_names(box, ino, list + DOTS, dir->count - DOTS) == -ENOSPC)
		revoke_all();
	free(list);
}

void posting_grant(fuse_ino_t ino)
{
	struct fusebpf_grant grant = { sizeof(grant), .flags = FUSEBPF_GRANT_NO_XATTRS };
	const struct node *node = ino ? nodes[ino] : NULL;

	/* A loaded file stays with what is published of it. */
	if (!box || !node || (node->source && !S_ISDIR(node->attr.st_mode)))
		return;
	if (!fusebpf_get_ids_left(box)) {
		fuse_ino_t first = tree_reserve_ids(SLOTS);

		fusebpf_grant_ids(box, first, first, 1, SLOTS);
	}
	grant.attr = node->attr;
	if (S_ISDIR(node->attr.st_mode)) {
		grant.parent_ino = tree_find(ino, "..");
		grant.flags |= FUSEBPF_GRANT_LISTING;
	}
	if (node->source) {
		fusebpf_withdraw_node(conn, ino, FUSEBPF_ATTR | FUSEBPF_DATA);
		grant.flags |= FUSEBPF_GRANT_PUBLISHED;
	}
	/* It refuses a node with set-id bits, which then stays revoked. */
	if (fusebpf_grant_node(box, ino, &grant) > 0 && node->count < SLOTS / 2)
		grant_names(ino, node);
}

void posting_grant_name(fuse_ino_t dir, const char *name)
{
	fuse_ino_t ino = tree_find(dir, name);
	struct fusebpf_dirent dirent = dirent_of(name, ino);

	if (box && fusebpf_grant_name(box, dir, &dirent) == -ENOSPC)
		revoke_all();
	posting_grant(ino);
	posting_grant(dir);
}

void posting_stop(void)
{
	if (box)
		fusebpf_outbox_set_open(box, false);
	posting_apply();
	fusebpf_outbox_free(box);
}
