// SPDX-License-Identifier: Apache-2.0
/*
 * Where a mount's count comes from, where it goes, and how it is shown.
 *
 * Between mounts it is a note in the owner record. Whoever claims the layer next supersedes that
 * record, so after a crash, a repair or a mount by a release that does not count there is no note.
 */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/array.h"
#include "host/process.h"
#include "layer/owner.h"
#include "union/usage_measure.h"

/* A mount with no limit counts a layer only if that is next to no work. */
#define FEW_NAMES 32
/* In a note, in place of the id of the boot whose memory the layer may still need. */
#define DURABLE "-"

static bool is_limited(const struct usage *usage)
{
	return usage->limit.bytes || usage->limit.inodes;
}

static struct process self(void)
{
	struct process process = { 0 };
	char text[PROCESS_TEXT_SIZE];

	process_format_self(text);
	process_parse(text, &process);
	return process;
}

static struct owner_note note_of(const struct unionfs *fs, struct union_usage total,
				 const char *boot)
{
	struct owner_note note;

	snprintf(note.text, sizeof(note.text), "%ju,%ju,%ju,%s", (uintmax_t)total.bytes,
		 (uintmax_t)total.inodes, (uintmax_t)fs->upper.ino, boot);
	return note;
}

static bool read_note(const struct unionfs *fs, struct union_usage *total)
{
	struct owner_note found = owner_found_note(fs->upper_claim);
	char *rest;

	total->bytes = strtoull(found.text, &rest, 10);
	total->inodes = strtoull(rest + !!*rest, NULL, 10);
	return !fs->usage.doubts_note &&
	       (!strcmp(found.text, note_of(fs, *total, DURABLE).text) ||
		!strcmp(found.text, note_of(fs, *total, self().boot).text));
}

static int start_afresh(struct unionfs *fs)
{
	struct usage *usage = &fs->usage;
	struct union_usage total;
	int err = 0;

	if (!read_note(fs, &total))
		err = measure_layer(&fs->upper, is_limited(usage) ? UINT64_MAX : FEW_NAMES, &total);
	if (err)
		return is_limited(usage) ? err : 0;
	usage->cell = cell_new(fs->section, sizeof(*usage->cell));
	if (!usage->cell)
		return -ENOMEM;
	usage->cell->total = total;
	cell_show(usage->cell, CELL_USAGE);
	return 0;
}

static void finish_booking(struct unionfs *fs)
{
	struct usage_cell *cell = fs->usage.cell;
	autoput_node struct node *node = node_find(fs, cell->booking.node);

	if (!node)
		return;
	usage_account_of(node)->charge = cell->booking.charge;
	cell->total = cell->booking.total;
	cell->booking.node = 0;
}

static void settle(struct node *node)
{
	struct usage_account *account = usage_account_of(node);
	autoput_node struct node *awake = NULL;
	/* A replay wakes the files whose maps it restores, and a lost write takes blocks back. */
	bool is_unsure = account->changes || node->cell->lost_write ||
			 (account->charge.borrowed && node->copy != COPY_DORMANT);
	struct usage_change change = { node, .is_exact = !is_unsure };

	account->is_dying = false;
	if (!account->charge.is_known)
		return;
	account->changes = 1;
	if (is_unsure && node_get(node->fs, node->id, &awake))
		node->fs->usage.cell->is_inexact = true;
	usage_end(&change);
}

static int resume(struct unionfs *fs, const struct node_list *inherited)
{
	autofree struct usage_creation *creations = NULL;
	size_t count = 0;

	for (void *cell; (cell = section_inherit(fs->section, CELL_USAGE));) {
		struct usage_creation *creation;

		if (!((struct creation_cell *)cell)->is_creation) {
			fs->usage.cell = cell;
			continue;
		}
		creation = array_push(&creations, &count);
		if (!creation) {
			cell_free(fs->section, cell);
			return -ENOMEM;
		}
		*creation = (struct usage_creation){ fs, .cell = cell };
	}
	if (!fs->usage.cell)
		return 0;
	finish_booking(fs);
	settle(fs->root);
	for (size_t i = 0; i < inherited->count; i++)
		settle(inherited->items[i]);
	for (size_t i = 0; i < count; i++)
		usage_end_new(&creations[i]);
	return 0;
}

int usage_start(struct unionfs *fs, const struct node_list *inherited)
{
	/* The daemon does not see what is written by passthrough. */
	if (!fs->upper.root || fs->purpose != UNION_MOUNT || fs->kernel.passes_upper)
		return 0;
	fs->usage.is_local = store_traits(fs->upper.root).has_fds;
	return fs->is_resumed ? resume(fs, inherited) : start_afresh(fs);
}

int usage_stop(struct unionfs *fs, bool is_sound)
{
	struct usage *usage = &fs->usage;
	bool is_durable = !usage->is_local;
	int err = 0;

	if (!usage->cell && fs->upper_claim && !fs->changed && !usage->doubts_note)
		owner_leave_note(fs->upper_claim, owner_found_note(fs->upper_claim));
	if (!usage->cell)
		return 0;
	is_sound &= !usage->cell->is_inexact;
	/* A power cut must not keep the note and lose what it counts. Others do not wait for that. */
	if (is_sound && !is_durable && is_limited(usage) && !fs->is_volatile) {
		err = store_sync_all(fs->upper.root);
		is_durable = true;
	}
	if (is_sound && !err)
		owner_leave_note(fs->upper_claim, note_of(fs, usage->cell->total,
							  is_durable ? DURABLE : self().boot));
	cell_free(fs->section, take(&usage->cell));
	return err;
}

bool union_usage(struct unionfs *fs, struct union_usage *used)
{
	guard(&fs->usage.lock);
	if (fs->usage.cell)
		*used = fs->usage.cell->total;
	return fs->usage.cell;
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
	return limit - MIN(limit, used);
}

void usage_adjust_statfs(struct unionfs *fs, struct statvfs *st)
{
	struct union_usage limit = fs->usage.limit, used;

	if (!union_usage(fs, &used))
		return;
	if (limit.bytes) {
		/* A store that does not know its size has no blocks at all. */
		uint64_t room = MIN(left_of(limit.bytes, used.bytes),
				    st->f_blocks ? st->f_bavail * st->f_frsize : UINT64_MAX);

		st->f_bsize = st->f_frsize = USAGE_BLOCK;
		st->f_blocks = MIN(limit.bytes, used.bytes + room) / USAGE_BLOCK;
		st->f_bfree = st->f_bavail = room / USAGE_BLOCK;
	}
	if (limit.inodes) {
		/* A store with no bound on inodes has 0 of them, or more free than it has. */
		bool is_bounded = st->f_files && st->f_ffree <= st->f_files;
		uint64_t room = MIN(left_of(limit.inodes, used.inodes),
				    is_bounded ? st->f_ffree : UINT64_MAX);

		st->f_files = MIN(limit.inodes, used.inodes + room);
		st->f_ffree = st->f_favail = room;
	}
}
