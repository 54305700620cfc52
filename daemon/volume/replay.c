// SPDX-License-Identifier: Apache-2.0
#include "volume/replay.h"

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

struct patient {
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
	struct table patients;
};

/*
 * The times that a write leaves, in the inode and in its objects, come from the writer's clock. When
 * a client dies, the MDS moves the mtime up to that of the objects, so an earlier write's may show.
 */
static enum verdict judge(const struct replay *replay, const struct vnode *node,
			  const struct attr *attr)
{
	int64_t mtime = vredo_nanoseconds(attr->mtime), ctime = vredo_nanoseconds(attr->ctime);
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

static int admit(const struct replay *replay, struct patient *patient)
{
	struct vnode *node = patient->ref.node;
	struct attr attr;
	int err = vnode_open(node, &patient->ref.obj);

	err = err ?: store_open(patient->ref.obj, true, &patient->file);
	err = err ?: store_stat(patient->ref.obj, &attr);
	if (err)
		return err;
	patient->verdict = judge(replay, node, &attr);
	patient->version = attr.version;
	return 0;
}

/* It keeps the marks as a first write does, since this daemon may die too. */
static int redo(struct patient *patient, const struct record *record, const void *bytes)
{
	struct redo_marks *marks = &patient->ref.node->cell->marks;
	struct attr attr;
	int err = store_stat(patient->ref.obj, &attr);

	if (err)
		return err;
	if (patient->ref.node->volume->tree.is_shared && attr.version != patient->version) {
		patient->verdict = VERDICT_COMPARE;
		return 0;
	}
	marks->version = patient->version = attr.version + 1;
	marks->until = 0;
	err = store_write_all(patient->file, bytes, record->length, record->offset);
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

static int compare(struct patient *patient, const struct record *record, const void *bytes)
{
	autofree char *stored = malloc(record->length);
	struct extent *extent;
	size_t kept = 0;
	ssize_t size;

	if (!stored)
		return -ENOMEM;
	size = store_read(patient->file, stored, record->length, record->offset);
	if (size < 0)
		return (int)size;
	/* An earlier write that this one covers no longer matters. */
	for (size_t i = 0; i < patient->missing_count; i++) {
		extent = &patient->missing[i];
		if (extent->offset < record->offset ||
		    extent->offset + extent->length > record->offset + record->length)
			patient->missing[kept++] = *extent;
	}
	patient->missing_count = kept;
	if (has_write(patient->verdict, stored, size, bytes, record->length))
		return 0;
	extent = array_push(&patient->missing, &patient->missing_count);
	if (extent)
		*extent = (struct extent){ record->offset, record->length };
	return extent ? 0 : -ENOMEM;
}

static int visit(void *context, const struct record *record, const void *bytes)
{
	struct replay *replay = context;
	struct patient *patient = (struct patient *)table_find(&replay->patients, record->node);
	autoput_vnode struct vnode *node = NULL;

	if (vnode_get(replay->volume, record->node, &node) || record->flags != node->cell->epoch)
		return 0;
	if (!patient) {
		patient = calloc(1, sizeof(*patient));
		if (!patient)
			return -ENOMEM;
		table_add(&replay->patients, &patient->link, record->node);
		patient->ref.node = take(&node);
		patient->err = admit(replay, patient);
	}
	patient->mtime = record->mtime;
	if (!patient->err && patient->verdict == VERDICT_REDO)
		patient->err = redo(patient, record, bytes);
	if (!patient->err && patient->verdict != VERDICT_REDO)
		patient->err = compare(patient, record, bytes);
	return 0;
}

static void discharge(struct table_link *link, void *context)
{
	autofree struct patient *patient = container_of(link, struct patient, link);
	struct vnode *node = patient->ref.node;
	int err = patient->err;

	(void)context;
	if (!err && patient->verdict == VERDICT_REDO)
		err = store_change(patient->ref.obj, &(struct attr){ .mtime = patient->mtime },
				   CHANGE_MTIME);
	if (patient->file) {
		err = store_fsync(patient->file, false) ?: err;
		store_close(patient->file);
	}
	if (err || patient->missing_count) {
		const char *why = err ? strerror(-err) : "another client got to it first";
		autofree char *path = vnode_path(node);

		log_error("writes to ceph@%s are lost: %s", path ?: "(a deleted file)", why);
		node->cell->has_lost_writes = true;
		node->cell->write_error = -EIO;
	}
	node->cell->epoch++;
	free(patient->missing);
	vref_put(&patient->ref);
}

int replay_writes(struct volume *volume, const struct volume_setup *setup)
{
	struct replay replay = { volume, setup, { 0 } };
	int err = journal_replay(volume->journal, visit, &replay);

	table_clear(&replay.patients, discharge, NULL);
	if (!err)
		journal_release(volume->journal, journal_seal(volume->journal));
	return err;
}
