/* SPDX-License-Identifier: Apache-2.0 */
/* One directory of a store, shown as it is. Unless it is exclusive, others may use it too. */
#ifndef VOLUME_VOLUME_H
#define VOLUME_VOLUME_H

#include "base/error.h"
#include "failover/journal.h"
#include "fusebpf.h"
#include "tree/kernel.h"
#include "tree/tree.h"

/* A time before any other. */
#define VOLUME_LONG_AGO 1

/* It holds descriptors for a successor, each under a number of the volume's choice. */
struct volume_keeper {
	/* @fd must stay open until it is dropped. A second call for @id replaces the first. */
	int (*keep)(void *context, uint64_t id, int fd);
	/* A copy of a predecessor's, or -ENOENT. */
	int (*fetch)(void *context, uint64_t id);
	void (*drop)(void *context, uint64_t id);
	void *context;
};

struct volume_setup {
	struct store_obj *root;
	const char *path; /* of @root from its client's top, in CephFS */
	int consistency; /* as in proto/options.h */
	const char *holder; /* as in layer/owner.h */
	struct timespec deadline;
	struct ledger_section *section;
	struct journal_room *room;
	struct volume_keeper keeper; /* used only with a section */
	/* For a successor */
	uint64_t token; /* volume_token() */
	int64_t inherited_at; /* the predecessor had died by then */
	int64_t last_alive; /* its Ceph session lasted at least until then */
};

/* In nanoseconds, by the wall clock. */
int64_t volume_now(void);

int volume_new(const struct volume_setup *setup, struct tree **out, struct error *error);
uint64_t volume_token(struct tree *tree);
/* The id under which the root is published. */
uint64_t volume_root_alias(struct tree *tree);
/* Before the kernel's INIT is answered, since this decides which locks it keeps. */
void volume_start(struct tree *tree, const struct tree_kernel *kernel);

#endif
