// SPDX-License-Identifier: Apache-2.0
#include "fuse/inflight.h"

#include <errno.h>
#include <linux/fuse.h>
#include <string.h>

#include "base/cleanup.h"
#include "fuse/notify.h"
#include "host/task.h"

/* This is newer than some systems' headers. */
#define UNIQUE_RESENT (1ULL << 63)

/* A cell of the ledger. Each node has a string: a name in that directory, or an empty one. */
struct change {
	uint64_t unique;
	_Atomic uint64_t retry_note;
	uint64_t nodes[2];
	char names[];
};

struct inherited {
	struct table_link link;
	struct change *change;
};

static thread_local struct inflight *current;

int inflight_list_init(struct inflight_list *list, int fd, struct ledger_section *section)
{
	*list = (struct inflight_list){ fd, section, PTHREAD_MUTEX_INITIALIZER,
					.orphans_changed = PTHREAD_COND_INITIALIZER };
	for (struct change *change; (change = section_inherit(section, CELL_INFLIGHT));) {
		struct inherited *inherited = malloc(sizeof(*inherited));

		if (!inherited) {
			cell_free(section, change);
			return -ENOMEM;
		}
		inherited->change = change;
		table_add(&list->inherited, &inherited->link, change->unique);
	}
	return 0;
}

static void drop_inherited(struct table_link *link, void *context)
{
	struct inherited *inherited = container_of(link, struct inherited, link);
	struct inflight_list *list = context;

	cell_free(list->section, inherited->change);
	free(inherited);
}

void inflight_list_destroy(struct inflight_list *list)
{
	table_clear(&list->inherited, drop_inherited, list);
}

/* The kernel has not learned of this change. */
static void expire_inherited(struct table_link *link, void *context)
{
	const struct change *change = container_of(link, struct inherited, link)->change;

	notify_expire(((struct inflight_list *)context)->fd, change->nodes, change->names);
	drop_inherited(link, context);
}

void inflight_drop_inherited(struct inflight_list *list)
{
	struct table left;

	pthread_mutex_lock(&list->lock);
	left = list->inherited;
	list->inherited = (struct table){ 0 };
	pthread_mutex_unlock(&list->lock);
	table_clear(&left, expire_inherited, list);
}

bool inflight_saw_new(struct inflight_list *list)
{
	guard(&list->lock);
	return list->saw_new;
}

static struct change *describe(struct ledger_section *section, uint64_t unique,
			       const struct target *target)
{
	const char *last = target->names[1] ?: target->names[0];
	size_t length = last ? last + strlen(last) + 1 - target->names[0] : 0;
	struct change *change =
		target->nodes[0] ? cell_new(section, sizeof(*change) + length + 2) : NULL;

	if (!change)
		return NULL;
	change->unique = unique & ~UNIQUE_RESENT;
	memcpy(change->nodes, target->nodes, sizeof(change->nodes));
	if (length)
		memcpy(change->names, target->names[0], length);
	cell_show(change, CELL_INFLIGHT);
	return change;
}

static struct change *take_inherited(struct inflight_list *list, uint64_t unique)
{
	autofree struct inherited *inherited = NULL;

	guard(&list->lock);
	inherited = table_find_entry(&list->inherited, unique, struct inherited, link);
	if (!inherited)
		return NULL;
	table_remove(&list->inherited, &inherited->link);
	return inherited->change;
}

/* A successor has its INIT from the ledger, and the kernel puts the others ahead of the queue. */
static bool waits_its_turn(uint32_t opcode)
{
	return opcode != FUSE_INIT && opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET &&
	       opcode != FUSE_INTERRUPT;
}

bool inflight_begin(struct inflight_list *list, struct inflight *entry, const void *request,
		    const struct target *target)
{
	const struct fuse_in_header *header = request;
	bool is_resent = header->unique & UNIQUE_RESENT;

	*entry = (struct inflight){ .request = request,
				    .unique = header->unique,
				    .caller = (pid_t)header->pid };
	if (is_resent)
		entry->change = take_inherited(list, header->unique & ~UNIQUE_RESENT);
	if (entry->change)
		entry->is_repeat = true;
	else
		entry->change = describe(list->section, header->unique, target);
	current = entry;

	guard(&list->lock);
	LIST_INSERT_HEAD(&list->all, entry, link);
	list->saw_new |= !is_resent && waits_its_turn(header->opcode);
	/* An orphan has lost the kernel's locks, and must not overwrite a later change. */
	while (entry->change && list->orphans && !entry->abandoned)
		pthread_cond_wait(&list->orphans_changed, &list->lock);
	entry->is_changing = entry->change && !entry->abandoned;
	return !entry->abandoned;
}

void inflight_end(struct inflight_list *list, struct inflight *entry)
{
	bool was_orphan;

	current = NULL;
	pthread_mutex_lock(&list->lock);
	LIST_REMOVE(entry, link);
	was_orphan = entry->abandoned && entry->is_changing;
	if (was_orphan && !--list->orphans)
		pthread_cond_broadcast(&list->orphans_changed);
	pthread_mutex_unlock(&list->lock);
	if (was_orphan || (entry->abandoned && entry->is_repeat))
		notify_expire(list->fd, entry->change->nodes, entry->change->names);
	cell_free(list->section, entry->change);
}

void inflight_release_dying(struct inflight_list *list)
{
	struct inflight *entry;

	guard(&list->lock);
	LIST_FOREACH(entry, &list->all, link) {
		const struct fuse_out_header reply = { sizeof(reply), -EINTR, entry->unique };

		/* Writeback has no caller. */
		if (entry->was_seen && !entry->abandoned && entry->caller &&
		    task_is_dying(entry->caller) && write(list->fd, &reply, sizeof(reply)) > 0) {
			entry->abandoned = true;
			list->orphans += entry->is_changing;
			pthread_cond_broadcast(&list->orphans_changed);
		}
		entry->was_seen = true;
	}
}

bool inflight_is_repeat(void)
{
	return current->is_repeat;
}

uint64_t inflight_retry_note(void)
{
	return current->change ? current->change->retry_note : 0;
}

void inflight_set_retry_note(uint64_t retry_note)
{
	if (current->change)
		current->change->retry_note = retry_note;
}

const void *inflight_arguments(void)
{
	return (const struct fuse_in_header *)current->request + 1;
}
