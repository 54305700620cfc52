// SPDX-License-Identifier: Apache-2.0
/*
 * Applying one post, by the operations that its request would have called.
 *
 * No later change has been made to what it touches. So a repeat that finds a name made, or gone,
 * has found its own work, and has only to finish.
 */
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "fuse/notify.h"
#include "fuse/posting/state.h"

#define CALL(posting, operation, ...) (posting)->tree->ops->operation((posting)->tree, __VA_ARGS__)

/* The kernel has checked its rights, and the mode is already without its umask. */
static const struct tree_caller no_caller;

bool post_may_succeed_later(int err)
{
	return err == -ENOSPC || err == -EDQUOT || err == -ENOMEM || err == -EMFILE ||
	       err == -ENFILE || err == -ESHUTDOWN || err == -ETIMEDOUT;
}

/* A successor lets go of a deleted node that the kernel no longer has, whatever is still posted. */
static int accept_gone(const struct posting *posting, int err)
{
	return err == -ESTALE && posting->inherited ? 0 : err;
}

static int stamp(struct posting *posting, uint64_t id, unsigned int what)
{
	return id ? accept_gone(posting, posting->ops->stamp(posting->tree, id, what)) : 0;
}

/* Setting a time costs as much as a small write. */
static int stamp_node(struct posting *posting, const struct fusebpf_post *post)
{
	unsigned int what = post->opcode == FUSE_WRITE ? CHANGE_TIMES : CHANGE_MTIME;

	return stamp(posting, post->node, post->is_stamped_later ? 0 : what);
}

static int find_made(struct posting *posting, const struct fusebpf_post *post, int err,
		     struct tree_entry *entry)
{
	if (err == -EEXIST && posting->is_repeat)
		err = CALL(posting, lookup, (struct tree_name){ post->node, post->name }, entry);
	if (!err && entry->id != post->child)
		return -EEXIST;
	return err;
}

/* A filesystem that is mounted with grpid gives every object the group of its directory. */
static int keep_group(struct posting *posting, const struct fusebpf_post *post,
		      const struct attr *made)
{
	struct attr attr = { .gid = post->attr.st_gid };

	if (made->gid == attr.gid)
		return 0;
	return CALL(posting, setattr, &no_caller, (struct tree_file){ .id = post->child }, &attr,
		    CHANGE_GID);
}

/* The next attempt counts the lookup again. */
static int uncount_if(int err, struct posting *posting, const struct fusebpf_post *post)
{
	if (post_may_succeed_later(err))
		CALL(posting, forget, post->child, 1);
	return err;
}

static int apply_create(struct posting *posting, const struct fusebpf_post *post)
{
	const struct tree_caller caller = { .uid = post->attr.st_uid, .gid = post->attr.st_gid };
	const struct tree_object object = { .mode = post->attr.st_mode, .target = post->target };
	/* A later write sets both times. A change in a new directory would set only its mtime. */
	bool awaits_write = post->opcode == FUSE_CREATE && post->child_is_stamped_later;
	struct tree_opened opened;
	struct tree_entry entry;
	int err = CALL(posting, create, &caller, (struct tree_name){ post->node, post->name },
		       &object, &entry);

	err = find_made(posting, post, err, &entry);
	if (err)
		return err;
	err = keep_group(posting, post, &entry.attr) ?:
		      stamp(posting, post->child, awaits_write ? 0 : CHANGE_TIMES);
	err = err ?: stamp_node(posting, post);
	if (!err && post->handle)
		err = CALL(posting, open, post->child, (int)post->flags, &opened);
	return uncount_if(err, posting, post);
}

static int stamp_names(struct posting *posting, const struct fusebpf_post *post)
{
	int err = stamp(posting, post->child, 0) ?: stamp(posting, post->replaced, 0);

	if (!err && post->new_dir != post->node)
		err = stamp(posting, post->new_dir, CHANGE_MTIME);
	return err ?: stamp_node(posting, post);
}

static int apply_link(struct posting *posting, const struct fusebpf_post *post)
{
	struct tree_entry entry;
	int err = CALL(posting, link, post->child, (struct tree_name){ post->node, post->name },
		       &entry);

	return find_made(posting, post, err, &entry) ?:
		       uncount_if(stamp_names(posting, post), posting, post);
}

static int apply_removal(struct posting *posting, const struct fusebpf_post *post)
{
	const struct tree_name from = { post->node, post->name };
	uint64_t moved_dirs[2];
	int err;

	if (post->opcode == FUSE_RENAME)
		err = CALL(posting, rename, from,
			   (struct tree_name){ post->new_dir, post->new_name }, post->flags,
			   moved_dirs);
	else
		err = CALL(posting, remove, from, post->opcode == FUSE_RMDIR);
	if (err && !(err == -ENOENT && posting->is_repeat))
		return err;
	return stamp_names(posting, post);
}

static int apply_write(struct posting *posting, const struct fusebpf_post *post)
{
	const struct tree_file file = { post->node, post->handle };
	struct tree_write rest = { post->data, post->length, post->offset,
				   .flags = (int)post->flags };

	while (rest.size) {
		ssize_t done = CALL(posting, write, &no_caller, file, &rest);

		if (done <= 0)
			return accept_gone(posting, (int)done ?: -EIO);
		rest.bytes = (const char *)rest.bytes + done;
		rest.size -= done;
		rest.offset += done;
	}
	return stamp_node(posting, post);
}

static int apply_setattr(struct posting *posting, const struct fusebpf_post *post)
{
	struct attr attr = { .mode = post->attr.st_mode,
			     .uid = post->attr.st_uid,
			     .gid = post->attr.st_gid,
			     .atime = post->attr.st_atim,
			     .mtime = post->attr.st_mtim };
	unsigned int what = (post->flags & FATTR_MODE ? CHANGE_MODE : 0) |
			    (post->flags & FATTR_UID ? CHANGE_UID : 0) |
			    (post->flags & FATTR_GID ? CHANGE_GID : 0) |
			    (post->flags & FATTR_ATIME ? CHANGE_ATIME : 0) |
			    (post->flags & FATTR_MTIME ? CHANGE_MTIME : 0);
	int err = CALL(posting, setattr, &no_caller, (struct tree_file){ .id = post->node }, &attr,
		       what);

	return accept_gone(posting, err) ?: stamp(posting, post->node, 0);
}

static int apply(struct posting *posting, const struct fusebpf_post *post)
{
	switch (post->opcode) {
	case FUSE_CREATE:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
		return apply_create(posting, post);
	case FUSE_LINK:
		return apply_link(posting, post);
	case FUSE_WRITE:
		return apply_write(posting, post);
	case FUSE_SETATTR:
		return apply_setattr(posting, post);
	/* A count that was lowered a second time would be too low. One that is too high is safe. */
	case FUSE_RELEASE:
		if (!posting->is_repeat)
			CALL(posting, close, (struct tree_file){ post->node, post->handle }, 0);
		return 0;
	case FUSE_FORGET:
		if (!posting->is_repeat)
			CALL(posting, forget, post->node, post->lookups);
		return 0;
	default:
		return apply_removal(posting, post);
	}
}

int post_apply(struct posting *posting, const struct fusebpf_post *post)
{
	const struct tree_post promised = {
		.time = post->time,
		.atime = post->opcode == FUSE_WRITE ? post->attr.st_atim : post->time,
		.id = post->attr.st_ino ? post->child : 0,
		.ino = post->attr.st_ino,
	};
	int err;

	posting->ops->set_post(posting->tree, &promised);
	err = apply(posting, post);
	posting->ops->set_post(posting->tree, NULL);
	return err;
}

void post_give_up(struct posting *posting, const struct fusebpf_post *post, int err)
{
	char names[2 * (NAME_MAX + 1)];

	log_error("%s: a change that had been acknowledged is lost: %s", posting->setup.name,
		  strerror(-err));
	posting->ops->note_loss(posting->tree, post->node, err);
	/* Or BPF would go on answering FLUSH with success. */
	posting_revoke(posting, post->node);
	snprintf(names, sizeof(names), "%s%c%s", post->name ?: "", 0, post->new_name ?: "");
	guard(&posting->lock);
	posting->has_lost = true;
	if (posting->dev_fd >= 0)
		notify_expire(posting->dev_fd, (uint64_t[2]){ post->node, post->new_dir }, names);
}
