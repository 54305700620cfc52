/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stream of bytes in the ledger, which grows at its end and is dropped from its start. Its owner
 * knows which positions are in use, and nobody reads what another thread may write or drop.
 */
#ifndef STAGED_SPOOL_H
#define STAGED_SPOOL_H

#include <pthread.h>

#include "failover/ledger.h"

struct spool {
	struct ledger_section *section;
	enum cell_kind kind;
	pthread_mutex_t lock;
	struct spool_chunk **chunks; /* lock */
	size_t count, capacity; /* lock */
	uint64_t first; /* lock; the index of chunks[0] in the stream */
};

/* It starts with the cells of that kind which the section has inherited. */
int spool_open(struct spool *spool, struct ledger_section *section, enum cell_kind kind);
void spool_close(struct spool *spool);

/* Make room for these bytes, so that writing them cannot fail. */
int spool_reserve(struct spool *spool, uint64_t position, size_t size);
void spool_write(struct spool *spool, uint64_t position, const void *bytes, size_t size);
void spool_read(struct spool *spool, uint64_t position, void *bytes, size_t size);
/* Nothing before @position is needed any more. */
void spool_drop(struct spool *spool, uint64_t position);
/* Nor is anything from @position on. */
void spool_cut(struct spool *spool, uint64_t position);

#endif
