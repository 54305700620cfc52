// SPDX-License-Identifier: Apache-2.0
/* Keeping the count while the layer changes. */
#include "union/usage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/deadline.h"
#include "union/lookup.h"
#include "union/posted.h"
#include "union/usage_measure.h"

/* A deleted file is freed by the kernel's FORGET, which the caller's next request can overtake. */
#define FORGET_MS 200

/* What a claim adds to a charge. */
struct growth {
	const struct charge *whole; /* in place of all that it has */
	uint64_t end; /* the least length */
	uint64_t filled; /* bytes that it stops borrowing */
	uint32_t extra, links;
	bool is_urgent; /* it does not wait */
};

static thread_local bool overdraws;

struct usage_account *usage_account_of(struct node *node)
{
	return node == node->fs->root ? &node->fs->usage.cell->root : &node->cell->usage;
}

/* These four under usage.lock. */
static void book(struct node *node, struct charge charge)
{
	struct usage_cell *cell = node->fs->usage.cell;
	struct usage_account *account = usage_account_of(node);
	struct union_usage old = charge_cost(&account->charge), new = charge_cost(&charge);

	cell->booking.charge = charge;
	cell->booking.total = (struct union_usage){ cell->total.bytes + new.bytes - old.bytes,
						    cell->total.inodes + new.inodes - old.inodes };
	/* Only a layer that was changed behind its owner's back can give more than it has. */
	if (cell->total.bytes + new.bytes < old.bytes ||
	    cell->total.inodes + new.inodes < old.inodes) {
		cell->booking.total = cell->total;
		cell->is_inexact = true;
	}
	cell->booking.node = node->id;
	atomic_signal_fence(memory_order_seq_cst);
	account->charge = charge;
	cell->total = cell->booking.total;
	cell->booking.node = 0;
}

static bool has_room(uint64_t limit, uint64_t used, uint64_t old, uint64_t new)
{
	return !limit || new <= old || (used <= limit && new - old <= limit - used);
}

static bool fits(const struct usage *usage, const struct charge *from, const struct charge *to)
{
	struct union_usage old = charge_cost(from), new = charge_cost(to);
	struct union_usage used = { usage->cell->total.bytes + usage->reserved.bytes,
				    usage->cell->total.inodes + usage->reserved.inodes };

	/* A post has had its room granted, and cannot be refused any more. */
	return overdraws || posted_is_applying() ||
	       (has_room(usage->limit.bytes, used.bytes, old.bytes, new.bytes) &&
		has_room(usage->limit.inodes, used.inodes, old.inodes, new.inodes));
}

/* False if there is no more hope. @deadline starts zeroed. @is_dying is about the caller's node. */
static bool await_refund(struct usage *usage, bool is_dying, struct timespec *deadline)
{
	if (usage->dying <= is_dying)
		return false;
	if (!deadline->tv_sec)
		*deadline = deadline_after(FORGET_MS);
	return !pthread_cond_clockwait(&usage->refunded, &usage->lock, CLOCK_MONOTONIC, deadline);
}

static int claim(struct node *node, struct growth growth)
{
	struct usage *usage = &node->fs->usage;
	struct timespec deadline = { 0 };
	struct usage_account *account;

	if (!usage->cell)
		return 0;
	guard(&usage->lock);
	account = usage_account_of(node);
	do {
		struct charge next = growth.whole ? *growth.whole : account->charge;

		next.length = MAX(next.length, growth.end);
		next.borrowed -= MIN(next.borrowed, growth.filled);
		next.extra += growth.extra;
		next.links += growth.links;
		if (fits(usage, &account->charge, &next)) {
			book(node, next);
			return 0;
		}
	} while (!growth.is_urgent && await_refund(usage, account->is_dying, &deadline));
	return -ENOSPC;
}

/* False if the charge is not known yet. Then @found, unless NULL, becomes it. */
static bool try_begin(struct node *node, const struct charge *found)
{
	struct usage_account *account = usage_account_of(node);

	guard(&node->fs->usage.lock);
	if (!account->charge.is_known) {
		if (!found)
			return false;
		/* The total has it already. Of a torn copy, a successor must know nothing. */
		account->charge = (struct charge){ found->length, found->borrowed,  found->extra,
						   found->links,  found->is_object, false };
		atomic_signal_fence(memory_order_seq_cst);
		account->charge.is_known = true;
	}
	account->changes++;
	account->begun++;
	return true;
}

/* An object that cannot be read must still be deletable, so no caller fails. */
static void give_up_exactness(struct usage *usage)
{
	guard(&usage->lock);
	usage->cell->is_inexact = true;
}

void usage_begin(struct usage_change *change, struct node *node)
{
	struct charge found;

	if (!node || !node->fs->usage.cell)
		return;
	change->node = node;
	if (try_begin(node, NULL))
		return;
	if (measure_node(node, &found))
		give_up_exactness(&node->fs->usage);
	try_begin(node, &found);
}

void usage_begin_removal(struct usage_change *change, struct node *node, bool may_overdraw)
{
	usage_begin(change, node);
	change->is_exact = change->drops_name = true;
	change->overdraws = overdraws = may_overdraw;
}

static void set_dying(struct node *node, bool is_dying)
{
	node->fs->usage.dying += is_dying - usage_account_of(node)->is_dying;
	usage_account_of(node)->is_dying = is_dying;
}

/* Under usage.lock, which it gives up meanwhile. */
static void measure_again(struct node *node)
{
	struct usage_account *account = usage_account_of(node);
	struct usage *usage = &node->fs->usage;
	uint32_t begun = account->begun;
	struct charge found;
	int err;

	pthread_mutex_unlock(&usage->lock);
	err = measure_node(node, &found);
	pthread_mutex_lock(&usage->lock);
	if (begun != account->begun)
		return;
	if (err)
		usage->cell->is_inexact = true;
	else
		book(node, found);
	account->is_stale = false;
}

void usage_end(struct usage_change *change)
{
	struct node *node = take(&change->node);
	struct usage_account *account;

	if (change->overdraws)
		overdraws = false;
	if (!node)
		return;
	guard(&node->fs->usage.lock);
	account = usage_account_of(node);
	account->is_stale |= !change->is_exact || (change->drops_name && account->charge.links);
	while (account->is_stale && account->changes == 1)
		measure_again(node);
	set_dying(node, node_is_dead(node) && account->charge.is_object);
	account->changes--;
}

int usage_claim_copy(struct node *node, uint64_t size, bool with_data)
{
	struct charge charge =
		charge_of(node->type, S_ISREG(node->type) ? size : node->lower->attr.size);
	autoput struct store_obj *origin = NULL;
	int err = 0;

	charge.borrowed = with_data ? 0 : charge.length;
	if (node->fs->usage.cell && node->lower->xattr_filter)
		err = image_open(node->fs->image, node->lower, &origin) ?:
			      measure_xattrs(origin, &charge);
	return err ?: claim(node, (struct growth){ .whole = &charge });
}

int usage_claim_length(struct node *node, uint64_t length)
{
	return claim(node, (struct growth){ .end = length });
}

/* A range that starts past what is borrowed completes no block. */
static uint64_t filled_by(const struct node *node, uint64_t offset, uint64_t end)
{
	if (offset >= node->borrowed_size)
		return 0;
	return measure_borrowed(node, offset - offset % USAGE_BLOCK, roundup(end, USAGE_BLOCK));
}

int usage_claim_blocks(struct node *node, uint64_t offset, uint64_t end)
{
	return claim(node, (struct growth){ .filled = filled_by(node, offset, end) });
}

int usage_claim_write(struct node *node, uint64_t offset, size_t *size)
{
	struct growth growth = { .end = offset + *size };

	for (;;) {
		growth.filled = filled_by(node, offset, growth.end);
		if (!claim(node, growth))
			break;
		growth.end = (growth.end - 1) / USAGE_BLOCK * USAGE_BLOCK;
		growth.is_urgent = true;
		if (growth.end <= offset)
			return -ENOSPC;
	}
	*size = growth.end - offset;
	return 0;
}

static uint64_t charged_length(struct node *node)
{
	guard(&node->fs->usage.lock);
	return usage_account_of(node)->charge.length;
}

int usage_claim_allocation(struct node *node, int mode, uint64_t offset, uint64_t *length)
{
	const struct usage *usage = &node->fs->usage;
	uint64_t end = offset + *length;

	if (!usage->cell || (mode & FALLOC_FL_PUNCH_HOLE))
		return 0;
	/* Nothing would tell of blocks past the end, so they must fit now, and are not taken. */
	if ((mode & FALLOC_FL_KEEP_SIZE) && usage->limit.bytes) {
		uint64_t kept = charged_length(node);

		*length = kept > offset ? MIN(kept, end) - offset : 0;
	}
	return usage_claim_length(node, end);
}

int usage_claim_xattr(struct usage_change *change, const char *stored, size_t size)
{
	uint32_t old = 0, new = charge_of_xattr(stored, size);
	autoput struct store_obj *obj = NULL;
	bool may_be_dropped;
	ssize_t length;

	if (!change->node)
		return 0;
	length = node_reach(change->node, &obj) ?: store_getxattr(obj, stored, NULL, 0);
	if (length >= 0)
		old = charge_of_xattr(stored, length);
	/* A store drops an ACL that says no more than the mode. */
	may_be_dropped = !strncmp(stored, "system.", strlen("system."));
	change->is_exact = !may_be_dropped && (length >= 0 || length == -ENODATA) && old <= new;
	return claim(change->node, (struct growth){ .extra = new - MIN(old, new) });
}

void usage_await_room(struct unionfs *fs, mode_t mode)
{
	struct charge none = { 0 }, charge = charge_of(mode, 0);
	struct timespec deadline = { 0 };
	struct usage *usage = &fs->usage;

	if (!usage->cell)
		return;
	guard(&usage->lock);
	while (!fits(usage, &none, &charge) && await_refund(usage, false, &deadline))
		;
}

int usage_claim_link(struct node *node)
{
	return claim(node, (struct growth){ .links = !node_is_dead(node), .is_urgent = true });
}

static int reserve(struct usage_creation *creation, struct charge charge)
{
	struct usage *usage = &creation->fs->usage;

	guard(&usage->lock);
	if (!fits(usage, &creation->charge, &charge))
		return -ENOSPC;
	usage->reserved.bytes += charge_cost(&charge).bytes;
	usage->reserved.inodes++;
	creation->charge = charge;
	return 0;
}

/* Under usage.lock. */
static void unreserve(struct usage_creation *creation)
{
	struct union_usage cost = charge_cost(&creation->charge);

	creation->fs->usage.reserved.bytes -= cost.bytes;
	creation->fs->usage.reserved.inodes -= cost.inodes;
	creation->charge = (struct charge){ 0 };
}

int usage_claim_new(struct usage_creation *creation, const struct dentry *dentry, mode_t mode,
		    const char *target, size_t acl_size)
{
	struct charge charge = charge_of(mode, target ? strlen(target) : 0);
	struct creation_cell *cell;
	int err;

	if (!creation->fs->usage.cell)
		return 0;
	if (acl_size)
		charge.extra += (1 + S_ISDIR(mode)) * charge_of_xattr(XATTR_DEFAULT_ACL, acl_size);
	creation->change.is_exact = !acl_size;
	err = reserve(creation, charge);
	if (err || !dentry)
		return err;
	cell = cell_new(creation->fs->section, sizeof(*cell) + strlen(dentry->name) + 1);
	if (!cell)
		return -ENOMEM;
	*cell = (struct creation_cell){ true, dentry->dir->id };
	memcpy(cell->name, dentry->name, strlen(dentry->name) + 1);
	cell_show(cell, CELL_USAGE);
	creation->cell = cell;
	return 0;
}

void usage_charge_new(struct usage_creation *creation, struct node *node)
{
	if (!creation->fs->usage.cell)
		return;
	creation->change.node = node_hold(node);
	try_begin(node, &(struct charge){ 0 });
	guard(&creation->fs->usage.lock);
	book(node, creation->charge);
	unreserve(creation);
}

/* After an error or a death, only the layer knows whether the name was made. */
static void find_new(struct usage_creation *creation)
{
	struct tree_name name = { creation->cell->dir, creation->cell->name };
	struct unionfs *fs = creation->fs;
	struct tree_entry entry;

	if (union_lookup(fs, name, &entry))
		give_up_exactness(&fs->usage);
	if (!entry.id)
		return;
	creation->change = (struct usage_change){ .node = node_find(fs, entry.id) };
	try_begin(creation->change.node, &(struct charge){ 0 });
	union_forget(&fs->tree, entry.id, 1);
}

void usage_end_new(struct usage_creation *creation)
{
	autoput_node struct node *node = NULL;

	if (creation->cell && !creation->change.node)
		find_new(creation);
	node = creation->change.node;
	usage_end(&creation->change);
	/* While the node is held, or a successor might charge its object a second time. */
	cell_free(creation->fs->section, take(&creation->cell));
	if (creation->charge.is_object) {
		guard(&creation->fs->usage.lock);
		unreserve(creation);
	}
}

void usage_release(struct node *node)
{
	struct usage *usage = &node->fs->usage;

	if (!usage->cell || !node_is_dead(node))
		return;
	guard(&usage->lock);
	book(node, (struct charge){ .is_known = true });
	set_dying(node, false);
	pthread_cond_broadcast(&usage->refunded);
}
