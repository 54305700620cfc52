// SPDX-License-Identifier: Apache-2.0
/* The input is taken for each kind of marker in turn. What is accepted survives a round trip. */
#include "host/process.h"
#include "fuzz.h"
#include "layer/blockmap.h"
#include "layer/intent.h"
#include "layer/marker.h"

static void check_name(const char *text)
{
	char stored[NAME_MAX + 1], name[NAME_MAX + 1];

	if (!marker_encode_name(text, stored)) {
		assert(strcmp(stored, NAME_PRIVATE) != 0 && strcmp(stored, ".snap") != 0);
		assert(marker_decode_name(stored, name) && !strcmp(name, text));
	}
	if (marker_decode_name(text, name) && strlen(text) <= NAME_MAX)
		assert(!marker_encode_name(name, stored) && !strcmp(stored, text));
}

static void check_xattr(const char *text)
{
	char stored[XATTR_NAME_MAX + 1], name[XATTR_NAME_MAX + 1];

	/* Markers are what does not decode, so this also shows that none can be forged. */
	if (!marker_encode_xattr(text, stored))
		assert(marker_decode_xattr(stored, name) && !strcmp(name, text));
	if (marker_decode_xattr(text, name) && strlen(text) <= XATTR_NAME_MAX)
		assert(!marker_encode_xattr(name, stored) && !strcmp(stored, text));
}

static void check_stays_inside(const char *path)
{
	autofree char *framed = NULL;

	assert(asprintf(&framed, "/%s/", path + (*path == '/')) > 0);
	assert(!strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../"));
}

static bool is_same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static void check_numbers(const char *text, size_t size)
{
	struct timespec time, again;
	struct time_text written;
	uint32_t number;

	if (marker_parse_number(text, size, &number))
		assert(number <= INT32_MAX && number == strtoull(text, NULL, 10));
	if (!marker_parse_time(text, size, &time))
		return;
	assert(time.tv_nsec >= 0 && time.tv_nsec < 1000000000);
	written = marker_format_time(time);
	assert(marker_parse_time(written.text, strlen(written.text), &again));
	assert(is_same_time(time, again));
}

static void check_origin(const char *text, size_t size)
{
	autofree char *written = NULL;
	struct origin origin, again;

	if (!marker_parse_origin(text, size, &origin))
		return;
	check_stays_inside(origin.path);
	written = marker_format_origin(&origin);
	assert(marker_parse_origin(written, strlen(written), &again));
	assert(again.size == origin.size && is_same_time(again.mtime, origin.mtime));
	assert(!strcmp(again.path, origin.path));
}

static void check_blocks_head(const char *bytes, size_t size)
{
	char written[MARKER_BLOCKS_SIZE + 1];
	struct blocks_head head;

	if (!marker_parse_blocks(bytes, size, &head))
		return;
	marker_format_blocks(&head, written);
	assert(head.limit <= MARKER_MAX_LIMIT && !memcmp(written, bytes, MARKER_BLOCKS_SIZE));
}

static void check_blocks_item(const char *bytes, size_t size)
{
	const uint64_t blocks = 1000ULL * BLOCKMAP_UNIT_BLOCKS;
	char written[BLOCKMAP_ITEM_MAX + 1];
	struct blockmap map, again;
	uint64_t unit = 0;
	size_t length;

	assert(!blockmap_init(&map, blocks) && !blockmap_init(&again, blocks));
	blockmap_parse(&map, bytes, size);
	length = blockmap_format(&map, &unit, written, sizeof(written));
	assert(!length || !blockmap_parse(&again, written, length - 1));
	for (uint64_t at = 0, end; at < blocks; at = end) {
		bool first, second;

		end = blockmap_run(&map, at, blocks, &first);
		assert(end > at && end == blockmap_run(&again, at, blocks, &second));
		assert(first == second);
	}
	blockmap_destroy(&map);
	blockmap_destroy(&again);
}

static void check_place(const char *path)
{
	assert(*path == *INTENT_UPPER || *path == *INTENT_WORK);
	if (path[1])
		check_stays_inside(path + 1);
}

static void check_intent(const char *bytes, size_t size)
{
	struct intent intent, again;
	autofree char *written = NULL;
	int err = intent_parse(bytes, size, &intent);
	ssize_t length;

	assert(!err || err == -ENODATA || err == -EIO);
	if (err)
		return;
	length = intent_format(&intent, &written);
	assert(length > 0 && !intent_parse(written, length, &again));
	assert(again.upper_ino == intent.upper_ino && again.count == intent.count);
	for (size_t i = 0; i < intent.count; i++) {
		const struct step *a = &intent.steps[i], *b = &again.steps[i];

		assert(a->kind == b->kind && a->number == b->number);
		assert(a->nanoseconds == b->nanoseconds);
		assert(!strcmp(a->path, b->path) && !strcmp(a->to, b->to));
		check_place(a->path);
		if (a->kind == STEP_MOVE)
			check_place(a->to);
	}
	/* Wherever a crash cuts it, no part of it is taken for a record. */
	for (ssize_t cut = 0; cut < length; cut++)
		assert(intent_parse(written, cut, &again) == -ENODATA);
}

static void check_process(const char *text)
{
	char written[PROCESS_TEXT_SIZE];
	struct process process;
	int length;

	if (!process_parse(text, &process))
		return;
	length = snprintf(written, sizeof(written), "%s,%s,%s,%s,%s,", process.host,
			  process.machine, process.boot, process.pid_namespace, process.start);
	assert(length < PROCESS_TEXT_SIZE && !strncmp(text, written, length));
	assert(process.pid >= 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = fuzz_text(data, size);

	check_name(text);
	check_xattr(text);
	if (marker_check_redirect(text, size))
		check_stays_inside(text);
	check_numbers(text, size);
	check_origin(text, size);
	check_blocks_head((const char *)data, size);
	check_blocks_item((const char *)data, size);
	check_intent((const char *)data, size);
	check_process(text);
	return 0;
}
