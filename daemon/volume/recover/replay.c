// SPDX-License-Identifier: Apache-2.0
/* Redoing the writes in a predecessor's journal, unless that would undo another client's. */
#include "volume/recover/restore.h"

#include <string.h>

#include "base/array.h"
#include "base/log.h"

/* Half of the time for which the MDS, by default, keeps others waiting for a silent client. */
#define SESSION_NS (30 * 1000000000LL)

/* What to do with the recorded writes of a file. */
enum verdict {
	VERDICT_REDO, /* nobody else has written */
	VERDICT_STORED, /* somebody has changed it before the crash, so other bytes are theirs */
	VERDICT_COMPARE, /* somebody has, or may be about to, since its session ended */
};

struct extent {
	uint64_t offset, length;
};

struct replayed_file {
	struct table_link link;
	struct vref ref;
	struct store_file *file;
	enum verdict verdict;
	uint64_t version; /* that the file has, unless somebody else has changed it */
	struct timespec mtime;
	struct extent *missing; /* recorded writes that the store lacks */
	size_t missing_count;
	int err;
};

struct replay {
	struct volume *volume;
	const struct volume_setup *setup;
	struct table files;
};

/*
 * The times that a write leaves, in the inode and in its objects, come from the writer's clock.
 * When a client dies, the MDS moves the mtime up to that of the objects, so an earlier write's may
 * show.
 */
static enum verdict choose_verdict(const struct replay *replay, const struct vnode *node,
				   const struct attr *attr)
{
	int64_t mtime = nanoseconds_of(attr->mtime), ctime = nanoseconds_of(attr->ctime);
	const struct redo_marks *marks = &node->cell->marks;
	int64_t until = marks->until ?: replay->setup->inherited_at;
	enum verdict own = node->cell->has_lost_lock ? VERDICT_COMPARE : VERDICT_REDO;
	bool is_changed = attr->version > marks->version;
	bool was_alive = ctime < replay->setup->last_alive && ctime < until + SESSION_NS;

	if (!replay->volume->tree.is_shared)
		return own;
	/* A rename or a chmod moves the ctime on. A writer whose clock is behind moves neither. */
	if (mtime >= marks->since && mtime <= until)
		return is_changed && ctime <= until ? VERDICT_COMPARE : own;
	/* Nothing was flushed, or else somebody has written and then put the mtime back. */
	if (mtime == marks->old_mtime || (mtime > marks->old_mtime && mtime < marks->since))
		return !is_changed && (ctime <= until || was_alive) ? own : VERDICT_COMPARE;
	return is_changed && was_alive ? VERDICT_STORED : VERDICT_COMPARE;
}

static int open_replayed(const struct replay *replay, struct replayed_file *replayed)
{
	struct vnode *node = replayed->ref.node;
	struct attr attr;
	int err = vnode_open(node, &replayed->ref.obj);

	err = err ?: store_open(replayed->ref.obj, true, &replayed->file);
	err = err ?: store_stat(replayed->ref.obj, &attr);
	if (err)
		return err;
	replayed->verdict = choose_verdict(replay, node, &attr);
	replayed->version = attr.version;
	return 0;
}

/* It keeps the marks as a first write does, since this daemon may die too. */
static int redo(struct replayed_file *replayed, const struct record *record, const void *bytes)
{
	struct redo_marks *marks = &replayed->ref.node->cell->marks;
	struct attr attr;
	int err = store_stat(replayed->ref.obj, &attr);

	if (err)
		return err;
	if (replayed->ref.node->volume->tree.is_shared && attr.version != replayed->version) {
		replayed->verdict = VERDICT_COMPARE;
		return 0;
	}
	marks->version = replayed->version = attr.version + 1;
	marks->until = 0;
	err = store_write_all(replayed->file, bytes, record->length, record->offset);
	marks->until = volume_now();
	return err;
}

/* A file's size can reach the MDS without its bytes. Another client's zeros look the same. */
static bool has_hole(const char *stored, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (!stored[i] && bytes[i])
			return true;
	return false;
}

/* Whether the store has a write, given the @size bytes that are @stored in its place. */
static bool has_write(enum verdict verdict, const char *stored, size_t size, const void *bytes,
		      size_t length)
{
	if (verdict == VERDICT_STORED)
		return !has_hole(stored, bytes, size);
	return size == length && !memcmp(stored, bytes, size);
}

static int compare(struct replayed_file *replayed, const struct record *record, const void *bytes)
{
	autofree char *stored = malloc(record->length);
	struct extent *extent;
	size_t kept = 0;
	ssize_t size;

	if (!stored)
		return -ENOMEM;
	size = store_read(replayed->file, stored, record->length, record->offset);
	if (size < 0)
		return (int)size;
	/* An earlier write that this one covers no longer matters. */
	for (size_t i = 0; i < replayed->missing_count; i++) {
		extent = &replayed->missing[i];
		if (extent->offset < record->offset ||
		    extent->offset + extent->length > record->offset + record->length)
			replayed->missing[kept++] = *extent;
	}
	replayed->missing_count = kept;
	if (has_write(replayed->verdict, stored, size, bytes, record->length))
		return 0;
	extent = array_push(&replayed->missing, &replayed->missing_count);
	if (extent)
		*extent = (struct extent){ record->offset, record->length };
	return extent ? 0 : -ENOMEM;
}

static int replay_record(void *context, const struct record *record, const void *bytes)
{
	struct replay *replay = context;
	struct replayed_file *replayed =
		(struct replayed_file *)table_find(&replay->files, record->node);
	autoput_vnode struct vnode *node = NULL;

	if (vnode_get(replay->volume, record->node, &node) || record->flags != node->cell->epoch)
		return 0;
	if (!replayed) {
		replayed = calloc(1, sizeof(*replayed));
		if (!replayed)
			return -ENOMEM;
		table_add(&replay->files, &replayed->link, record->node);
		replayed->ref.node = take(&node);
		replayed->err = open_replayed(replay, replayed);
	}
	replayed->mtime = record->mtime;
	if (!replayed->err && replayed->verdict == VERDICT_REDO)
		replayed->err = redo(replayed, record, bytes);
	if (!replayed->err && replayed->verdict != VERDICT_REDO)
		replayed->err = compare(replayed, record, bytes);
	return 0;
}

static void finish_replayed(struct table_link *link, void *context)
{
	autofree struct replayed_file *replayed = container_of(link, struct replayed_file, link);
	struct vnode *node = replayed->ref.node;
	int err = replayed->err;

	(void)context;
	if (!err && replayed->verdict == VERDICT_REDO)
		err = store_change(replayed->ref.obj, &(struct attr){ .mtime = replayed->mtime },
				   CHANGE_MTIME);
	if (replayed->file) {
		err = store_fsync(replayed->file, false) ?: err;
		store_close(replayed->file);
	}
	if (err || replayed->missing_count) {
		const char *why = err ? strerror(-err) : "another client got to it first";
		autofree char *path = vnode_path(node);

		log_error("writes to ceph@%s are lost: %s", path ?: "(a deleted file)", why);
		node->cell->has_lost_writes = true;
		node->cell->write_error = -EIO;
	}
	node->cell->epoch++;
	free(replayed->missing);
	vref_put(&replayed->ref);
}

int replay_writes(struct volume *volume, const struct volume_setup *setup)
{
	struct replay replay = { volume, setup, { 0 } };
	int err = journal_replay(volume->journal, replay_record, &replay);

	table_clear(&replay.files, finish_replayed, NULL);
	if (!err)
		journal_release(volume->journal, journal_seal(volume->journal));
	return err;
}
