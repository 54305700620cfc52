// SPDX-License-Identifier: Apache-2.0
/*
 * The recovery of a staged store from its log, in a local directory.
 *
 * Chance would never get a checksum right, so the input is a recipe. Each six bytes are an item or
 * a flaw. The items are encoded as records, of which each says that the earlier ones are durable. A
 * forgery changes a byte before the records are signed, and damage changes one afterwards.
 *
 * The log must end at its first damaged record, and be refused if a whole one follows. Whatever is
 * replayed must leave a view that makes sense, and that can be freed.
 */
#include <fcntl.h>
#include <sys/param.h>

#include "fuzz.h"
#include "staged/batch.h"
#include "staged/recover.h"
#include "store/local/local.h"

#define LOG_ID 0x1234
#define MAX_STEPS 128
#define MAX_BYTES (MAX_STEPS * 1024)

#define ENDS_RECORD 0x80
#define FORGERY 0x7e
#define DAMAGE 0x7f

/* In a flaw, @inode and @first are the offset, and @second has the bits to flip. */
struct step {
	uint8_t kind, inode, first, second, text, attr;
};

struct recipe {
	const struct step *steps;
	size_t step_count;
	char bytes[MAX_BYTES];
	size_t size;
	size_t starts[MAX_STEPS + 1], count; /* of the records, and then their end */
	bool is_forged;
};

static char path[PATH_MAX];
static struct store_obj *area;

/* 1 and 2 are the roots, up to 15 are CephFS's, and up to 127 the store's own. */
static uint64_t number_of(uint8_t code)
{
	if (code < 128)
		return code < 16 ? code : LAYER_INO_STAGED | (code - 15);
	return (code & 1 ? UINT64_MAX : INT64_MAX) - (code - 128) / 2;
}

static uint64_t amount_of(uint8_t code)
{
	return code < 128 ? code * 10ULL : number_of(code);
}

static struct item item_of(const struct step *step)
{
	static const char *const names[] = { "", "a", "b", "c", "log", ".", "..", "a/b" };
	static const mode_t types[] = { S_IFREG, S_IFDIR, S_IFLNK, S_IFMT };
	/* Its first 9 bytes are a packed xattr. */
	static const char value[256] = "\3\0\0\0a\0xyz";
	const enum item_kind kind = step->kind % ENDS_RECORD % (ITEM_KINDS + 1);
	uint64_t (*meaning)(uint8_t) = kind < ITEM_WRITE ? number_of : amount_of;

	return (struct item){
		.kind = kind,
		.inode = number_of(step->inode),
		.offset = meaning(step->first),
		.length = meaning(step->second),
		.source = amount_of(step->attr),
		.attr = { .mode = types[step->attr % 4],
			  .nlink = step->attr / 4 % 4,
			  .size = amount_of(step->attr / 16) },
		.name = names[step->text % 8],
		.value = value,
		.value_size = step->text / 8,
	};
}

static void emit(void *to, size_t offset, const void *bytes, size_t size)
{
	if (size)
		memcpy((char *)to + offset, bytes, size);
}

static void add_record(struct recipe *recipe, struct log_record *record)
{
	record_encode(record, emit, recipe->bytes + recipe->size);
	recipe->size += record_size(record);
	recipe->starts[++recipe->count] = recipe->size;
	record->count = 0;
}

static void encode(struct recipe *recipe)
{
	struct log_record record = { 0 };

	for (size_t i = 0; i < recipe->step_count; i++) {
		const struct step *step = &recipe->steps[i];

		if (step->kind == FORGERY || step->kind == DAMAGE)
			continue;
		record_add(&record, item_of(step));
		if (step->kind & ENDS_RECORD || record.count == RECORD_MAX_ITEMS)
			add_record(recipe, &record);
	}
}

/* Returns whether the recipe has any of that kind. */
static bool flip_bits(const struct recipe *recipe, uint8_t kind, char *bytes)
{
	bool has_any = false;

	for (size_t i = 0; i < recipe->step_count; i++) {
		const struct step *step = &recipe->steps[i];

		if (step->kind != kind)
			continue;
		((uint8_t *)bytes)[(step->inode << 8 | step->first) % recipe->size] ^= step->second;
		has_any = true;
	}
	return has_any;
}

static void sign(struct recipe *recipe)
{
	for (size_t i = 0; i < recipe->count; i++) {
		size_t start = recipe->starts[i], size = record_read_size(recipe->bytes + start);

		if (size && size <= recipe->size - start)
			record_sign(recipe->bytes + start, LOG_ID, start, start);
	}
}

/* The linker puts this in the place of a call that only CephFS has. */
int open_plainly(struct store_obj *obj,
		 struct store_file **out) __asm__("__wrap_store_open_unbuffered");
int open_plainly(struct store_obj *obj, struct store_file **out)
{
	return store_open(obj, true, out);
}

static void remove_area(void)
{
	struct logfile log = { 0 };

	logfile_remove(&log, area);
	store_put(area);
	rmdir(path);
}

static void make_area(void)
{
	const struct log_head head = { LOG_ID, 1, 2, .next_number = 1 };
	struct logfile log = { 0 };

	snprintf(path, sizeof(path), "%s/tenantfs-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	assert(mkdtemp(path) && !local_open(open(path, O_RDONLY), &area));
	atexit(remove_area);
	assert(!logfile_open(&log, area, true) && !logfile_write_head(&log, &head));
	logfile_close(&log);
}

static void write_segment(const char *bytes, size_t size)
{
	char name[PATH_MAX + 32];

	snprintf(name, sizeof(name), "%s/%s/%016x", path, STAGED_LOG_DIR, 0);
	autoclose int fd = open(name, O_WRONLY | O_CREAT, 0600);

	assert(write(fd, bytes, size) == (ssize_t)size && !ftruncate(fd, (off_t)size));
}

static void check_delta(const struct staged *store, const struct delta *delta)
{
	const struct name_change *change;
	uint64_t end = 0;

	assert((delta->attr.mode & S_IFMT) == delta->inode->type);
	for (size_t i = 0; i < delta->extents.count; i++) {
		const struct extent *extent = &delta->extents.items[i];

		assert(end <= extent->start && extent->start < extent->end);
		end = extent->end;
		assert(end <= INT64_MAX && S_ISREG(delta->inode->type));
		assert(extent->kind != EXTENT_LOGGED ||
		       extent->source + (end - extent->start) <= store->cell->end);
	}
	/* No name may lead the applier out of the layer, or into the log. */
	LIST_FOREACH(change, &delta->names, alias) {
		const char *name = change->entry->name;

		assert(change->new == delta && S_ISDIR(change->dir->inode->type));
		assert(*name && !strchr(name, '/') && strcmp(name, ".") != 0 &&
		       strcmp(name, "..") != 0);
		assert(change->dir->inode != store->area || strcmp(name, STAGED_LOG_DIR) != 0);
	}
}

static void replay(struct staged *store)
{
	struct error error = { "" };
	const struct batch *batch;
	const struct delta *delta;
	int err = recover_view(store, &error);

	if (err) {
		fuzz_check_refusal(err, &error);
		return;
	}
	assert(!recover_streams(store));
	TAILQ_FOREACH(batch, &store->batches, link) {
		assert(batch->start < batch->end && batch->end <= store->cell->end);
		STAILQ_FOREACH(delta, &batch->deltas, link)
			check_delta(store, delta);
	}
}

/* Returns where the log ends, or an error. */
static int64_t recover(bool cuts_damage)
{
	struct staged_room room = { .limit = 1 << 20, .stores = 1 };
	struct staged_cell cell = { .log_id = LOG_ID };
	const struct layer upper = { .ino = 1 };
	struct staged store = { .upper = &upper,
				.room = &room,
				.cuts_damage = cuts_damage,
				.cell = &cell,
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.shipper.store = &store,
				.applier.store = &store,
				.is_closing = true /* so that no worker starts */ };
	struct error error = { "" };
	int64_t result;

	TAILQ_INIT(&store.idle);
	TAILQ_INIT(&store.batches);
	spool_open(&store.records, NULL, CELL_RECORDS);
	spool_open(&store.bulk, NULL, CELL_BULK);
	store.root = view_add(&store, &(struct attr){ .ino = 1, .mode = S_IFDIR }, NULL, 0);
	store.area = view_add(&store, &(struct attr){ .ino = 2, .mode = S_IFDIR }, NULL, 0);
	store.area->stored = store_get(area);

	result = recover_log(&store, &error);
	if (result) {
		fuzz_check_refusal((int)result, &error);
	} else {
		result = (int64_t)cell.end;
		replay(&store);
	}
	while (!TAILQ_EMPTY(&store.batches))
		batch_retire(&store);
	view_free(&store);
	logfile_close(&store.log);
	spool_close(&store.records);
	spool_close(&store.bulk);
	assert(!room.idle_bytes && !store.delta_count);
	return result;
}

static void check_recovery(const struct recipe *recipe, const char *stored)
{
	size_t end = recipe->size;
	bool is_damaged = false;

	for (size_t i = 0; i < recipe->count; i++) {
		size_t start = recipe->starts[i], size = recipe->starts[i + 1] - start;

		if (memcmp(stored + start, recipe->bytes + start, size) != 0)
			end = MIN(end, start);
		else
			is_damaged |= end < start;
	}
	assert(recover(false) == (is_damaged ? -EBADMSG : (int64_t)end));
	assert(!is_damaged || recover(true) == (int64_t)end);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct recipe recipe;
	static char stored[MAX_BYTES];

	recipe.steps = (const struct step *)data;
	recipe.step_count = size / sizeof(struct step);
	recipe.size = recipe.count = 0;
	if (recipe.step_count > MAX_STEPS)
		return -1;
	encode(&recipe);
	if (!recipe.size)
		return -1;
	recipe.is_forged = flip_bits(&recipe, FORGERY, recipe.bytes);
	sign(&recipe);
	flip_bits(&recipe, DAMAGE, memcpy(stored, recipe.bytes, recipe.size));

	if (!area)
		make_area();
	write_segment(stored, recipe.size);
	if (recipe.is_forged)
		recover(false);
	else
		check_recovery(&recipe, stored);
	return 0;
}
