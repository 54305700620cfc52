// SPDX-License-Identifier: Apache-2.0
/*
 * Cells lie one after another, each behind a header with its size, which never changes. So a
 * successor can walk them, and needs nothing else: the lists of free cells are made anew.
 */
#include "failover/ledger.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/table.h"

#define GROWTH (256ULL << 10)
#define ID_BITS 40

/* Sizes are multiples of the grain up to the limit, and powers of two beyond it. */
#define GRAIN 32
#define GRAINED_LIMIT 1024
#define CLASSES (GRAINED_LIMIT / GRAIN + 7)

struct head {
	uint64_t version;
	uint64_t generation;
	_Atomic uint64_t end;
	_Atomic uint64_t sections, serials, losses;
	uint64_t spare[2];
};

struct cell {
	uint32_t size;
	_Atomic uint32_t kind;
	uint64_t section;
};

struct free_cell {
	struct cell cell;
	struct free_cell *next;
	bool trimmed;
};

static_assert(CELL_MAX_SIZE + sizeof(struct cell) == GRAINED_LIMIT << 6, "the largest class");

struct ledger_section {
	struct table_link link; /* ledger.lock; until it is opened. The key is its number. */
	struct ledger *ledger;
	struct {
		struct cell **cells;
		size_t count;
	} inherited[CELL_KINDS];
};

struct ledger {
	int fd;
	struct head *head;
	uint64_t mapped;
	pthread_mutex_t lock;
	uint64_t size; /* lock; of the file */
	struct free_cell *free[CLASSES]; /* lock */
	struct table unopened; /* lock */
};

/* Round @size up. Returns the index of its list of free cells. */
static unsigned int class_of(size_t *size)
{
	unsigned int index = GRAINED_LIMIT / GRAIN;
	size_t room = GRAINED_LIMIT;

	if (*size <= GRAINED_LIMIT) {
		*size = roundup(*size, GRAIN);
		return *size / GRAIN;
	}
	for (; room < *size; room *= 2)
		index++;
	*size = room;
	return index;
}

static void release(struct ledger *ledger, struct cell *cell)
{
	struct free_cell *freed = container_of(cell, struct free_cell, cell);
	size_t size = cell->size;
	struct free_cell **list = &ledger->free[class_of(&size)];

	cell->kind = CELL_HIDDEN;
	guard(&ledger->lock);
	freed->next = *list;
	freed->trimmed = false;
	*list = freed;
}

static int inherit(struct ledger *ledger, struct cell *cell)
{
	struct table_link *link = table_find(&ledger->unopened, cell->section);
	struct ledger_section *section = link ? container_of(link, struct ledger_section, link) :
						calloc(1, sizeof(*section));
	struct cell **slot;

	if (!section)
		return -ENOMEM;
	if (!link) {
		section->ledger = ledger;
		table_add(&ledger->unopened, &section->link, cell->section);
	}
	slot = array_push(&section->inherited[cell->kind].cells,
			  &section->inherited[cell->kind].count);
	if (!slot)
		return -ENOMEM;
	*slot = cell;
	return 0;
}

static int read_cells(struct ledger *ledger)
{
	struct cell *cell;
	int err = 0;

	if (ledger->head->version != STATE_VERSION || ledger->head->end > ledger->size)
		return -EPROTO;
	for (uint64_t at = sizeof(struct head); !err && at < ledger->head->end; at += cell->size) {
		cell = (struct cell *)((char *)ledger->head + at);
		if (cell->size < GRAIN || cell->size > sizeof(*cell) + CELL_MAX_SIZE ||
		    cell->kind >= CELL_KINDS)
			return -EPROTO;
		if (cell->kind == CELL_HIDDEN)
			release(ledger, cell);
		else
			err = inherit(ledger, cell);
	}
	ledger->head->generation++;
	return err;
}

/* Far more than the file has, so that it can grow in place. */
static int map(struct ledger *ledger)
{
	for (ledger->mapped = LEDGER_MAX_SIZE; ledger->mapped >= ledger->size;
	     ledger->mapped /= 2) {
		void *memory = mmap(NULL, ledger->mapped, PROT_READ | PROT_WRITE, MAP_SHARED,
				    ledger->fd, 0);

		if (memory != MAP_FAILED) {
			madvise(memory, ledger->mapped, MADV_DONTDUMP);
			ledger->head = memory;
			return 0;
		}
	}
	return -ENOMEM;
}

static int start(struct ledger *ledger)
{
	struct stat st;
	int err;

	if (ledger->fd >= 0) {
		if (fstat(ledger->fd, &st) || st.st_size < (off_t)GROWTH)
			return -EPROTO;
		ledger->size = st.st_size;
		return map(ledger) ?: read_cells(ledger);
	}
	ledger->fd = memfd_create("tenantfs-ledger", MFD_CLOEXEC);
	ledger->size = GROWTH;
	if (ledger->fd < 0 || ftruncate(ledger->fd, GROWTH))
		return -errno;
	err = map(ledger);
	if (!err)
		*ledger->head = (struct head){ STATE_VERSION, .end = sizeof(struct head) };
	return err;
}

int ledger_open(int fd, struct ledger **out)
{
	struct ledger *ledger = malloc(sizeof(*ledger));
	int err;

	if (!ledger) {
		cleanup_close(&fd);
		return -ENOMEM;
	}
	*ledger = (struct ledger){ .fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER };
	err = start(ledger);
	if (err)
		ledger_free(ledger);
	else
		*out = ledger;
	return err;
}

/* It leaves the cells to a daemon that comes later. */
static void forget_section(struct table_link *link, void *context)
{
	struct ledger_section *section = container_of(link, struct ledger_section, link);

	(void)context;
	for (size_t kind = 0; kind < CELL_KINDS; kind++)
		free(section->inherited[kind].cells);
	free(section);
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	table_clear(&ledger->unopened, forget_section, NULL);
	if (ledger->head)
		munmap(ledger->head, ledger->mapped);
	cleanup_close(&ledger->fd);
	free(ledger);
}

int ledger_fd(const struct ledger *ledger)
{
	return ledger->fd;
}

uint64_t ledger_generation(const struct ledger *ledger)
{
	return ledger->head->generation;
}

uint64_t ledger_first_id(const struct ledger *ledger)
{
	return ledger->head->generation % (1ULL << (62 - ID_BITS)) << ID_BITS;
}

_Atomic uint64_t *ledger_losses(struct ledger *ledger)
{
	return &ledger->head->losses;
}

_Atomic uint64_t *ledger_serials(struct ledger *ledger)
{
	return &ledger->head->serials;
}

static void drop_section(struct table_link *link, void *context)
{
	(void)context;
	section_close(container_of(link, struct ledger_section, link));
}

void ledger_drop_unopened(struct ledger *ledger)
{
	struct table sections;

	pthread_mutex_lock(&ledger->lock);
	sections = ledger->unopened;
	ledger->unopened = (struct table){ 0 };
	pthread_mutex_unlock(&ledger->lock);
	table_clear(&sections, drop_section, NULL);
}

void ledger_trim(struct ledger *ledger)
{
	size_t page = getpagesize();

	guard(&ledger->lock);
	for (struct free_cell *at = ledger->free[CLASSES - 1]; at && !at->trimmed; at = at->next) {
		uint64_t offset = (char *)at - (char *)ledger->head;
		uint64_t first = roundup(offset + sizeof(*at), page);
		uint64_t end = (offset + at->cell.size) / page * page;

		if (first < end)
			madvise((char *)ledger->head + first, end - first, MADV_REMOVE);
		at->trimmed = true;
	}
}

int section_open(struct ledger *ledger, uint64_t number, struct ledger_section **out)
{
	struct table_link *link;

	guard(&ledger->lock);
	link = number ? table_find(&ledger->unopened, number) : NULL;
	if (link)
		table_remove(&ledger->unopened, link);
	*out = link ? container_of(link, struct ledger_section, link) : calloc(1, sizeof(**out));
	if (!*out)
		return -ENOMEM;
	(*out)->ledger = ledger;
	(*out)->link.key = number ?: ++ledger->head->sections;
	return 0;
}

void section_close(struct ledger_section *section)
{
	if (!section)
		return;
	for (size_t kind = 0; kind < CELL_KINDS; kind++)
		for (void *cell; (cell = section_inherit(section, kind));)
			cell_free(section, cell);
	free(section);
}

uint64_t section_number(const struct ledger_section *section)
{
	return section->link.key;
}

uint64_t section_first_id(const struct ledger_section *section)
{
	return section ? ledger_first_id(section->ledger) : 0;
}

bool section_has(const struct ledger_section *section, enum cell_kind kind)
{
	return section->inherited[kind].count;
}

void *section_inherit(struct ledger_section *section, enum cell_kind kind)
{
	if (!section)
		return NULL;
	if (section->inherited[kind].count)
		return section->inherited[kind].cells[--section->inherited[kind].count] + 1;
	free(take(&section->inherited[kind].cells));
	return NULL;
}

static struct cell *allocate(struct ledger *ledger, size_t size)
{
	struct free_cell **list = &ledger->free[class_of(&size)];
	struct cell *cell;
	uint64_t end;

	guard(&ledger->lock);
	if (*list) {
		cell = &(*list)->cell;
		*list = (*list)->next;
		return cell;
	}
	end = ledger->head->end + size;
	if (end > ledger->size) {
		if (end + GROWTH > ledger->mapped ||
		    ftruncate(ledger->fd, (off_t)roundup(end, GROWTH)))
			return NULL;
		ledger->size = roundup(end, GROWTH);
	}
	cell = (struct cell *)((char *)ledger->head + ledger->head->end);
	cell->size = size;
	ledger->head->end = end;
	return cell;
}

void *cell_new(struct ledger_section *section, size_t size)
{
	struct cell *cell;

	if (size > CELL_MAX_SIZE)
		return NULL;
	cell = section ? allocate(section->ledger, sizeof(*cell) + size) :
			 malloc(sizeof(*cell) + size);
	if (!cell)
		return NULL;
	cell->section = section ? section_number(section) : 0;
	return memset(cell + 1, 0, size < CELL_MAX_SIZE ? size : 0);
}

void cell_show(void *cell, enum cell_kind kind)
{
	atomic_store_explicit(&((struct cell *)cell)[-1].kind, kind, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
}

void cell_hide(void *cell)
{
	cell_show(cell, CELL_HIDDEN);
}

void cell_free(struct ledger_section *section, void *cell)
{
	if (cell && section)
		release(section->ledger, (struct cell *)cell - 1);
	else if (cell)
		free((struct cell *)cell - 1);
}
