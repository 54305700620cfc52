// SPDX-License-Identifier: Apache-2.0
/* Setting the program up, and sizing, mapping and pinning its maps. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fastpath.skel.h>

#include "loader.h"
#include "meter.h"
#include "program.h"
#include "sized.h"
#include "state.h"

static_assert(FUSEBPF_MAX_OPCODE == OPCODE_COUNT, "the statistics are copied by opcode");

/* Few nodes have xattrs and few files are partial, and an empty bucket costs memory too. */
#define SIDE_TABLE_DIVISOR 4
#define SIDE_TABLE_MIN 16
/* A window takes four times the memory of a node. */
#define WINDOW_TABLE_DIVISOR 16
/* Most directories are never listed. */
#define DIRENT_TABLE_DIVISOR 2

/* The descriptors of a legacy. Other versions of the library rely on their order. */
enum {
	LEGACY_TABLE,
	LEGACY_PROGRAM,
	LEGACY_MANIFEST
};

static size_t fraction_of(size_t entries, size_t divisor)
{
	return MAX(entries / divisor, SIDE_TABLE_MIN);
}

static void set_limits(struct fusebpf *fb, const struct fusebpf_options *options)
{
	size_t side = fraction_of(options->max_entries, SIDE_TABLE_DIVISOR);

	fb->timeout = options->timeout;
	fb->flags = options->flags;
	fb->max_entries = options->max_entries;
	fb->max_inline_bytes = options->max_inline_bytes;
	fb->names.limit = options->max_entries;
	fb->dirents.limit = fraction_of(options->max_entries, DIRENT_TABLE_DIVISOR);
	fb->nodes.limit = options->max_entries;
	fb->xattrs.limit = side;
	fb->data.limit = options->max_entries;
	fb->data.inline_bytes.limit = options->max_inline_bytes;
	fb->data.group_entries.limit = side;
	fb->windows.limit = fraction_of(options->max_entries, WINDOW_TABLE_DIVISOR);
	fb->withdrawals.room = options->max_withdrawals;
}

static uint64_t tail_limit(const struct data_table *data, unsigned int class)
{
	return MIN(data->inline_bytes.limit / (DATA_SLAB + TAIL_SLAB(class)), data->limit);
}

static int get_program(struct fusebpf *fb, const int *inherited_fds, bool *is_inherited)
{
	int ret = -ESTALE;

	if (inherited_fds)
		ret = program_take_over(fb->object, &fb->hook, inherited_fds[LEGACY_PROGRAM],
					inherited_fds[LEGACY_MANIFEST]);
	*is_inherited = ret >= 0;
	if (ret == -ESTALE)
		ret = program_load(fb->object, &fb->hook);
	if (ret < 0)
		return ret;
	fb->manifest_fd = ret;
	return 0;
}

static int set_up_maps(struct fusebpf *fb, const int *inherited_fds, bool *is_inherited)
{
	typeof(fb->object->maps) *maps = &fb->object->maps;
	uint64_t withdrawals = fb->withdrawals.room;
	const struct {
		struct bpf_map *source;
		uint64_t entries;
		struct map *map;
	} table[] = {
		{ maps->layout, 1, NULL },
		{ maps->cpus, fb->drain.cpu_count, NULL },
		{ maps->connections, FUSEBPF_MAX_CONNECTIONS, NULL },
		{ maps->last_uses, 1 << USE_BITS, NULL },
		{ maps->credits, FUSEBPF_MAX_CONNECTIONS, NULL },
		{ maps->outbox_tables, FUSEBPF_MAX_CONNECTIONS, NULL },
		{ maps->outbox_rings, FUSEBPF_MAX_CONNECTIONS, NULL },
		{ maps->names, fb->names.limit, &fb->names.short_names },
		{ maps->long_names, fb->names.limit, &fb->names.long_names },
		{ maps->complete_dirs, fb->names.limit, &fb->names.complete_dirs },
		{ maps->dirents, fb->dirents.limit, &fb->dirents.map },
		{ maps->nodes, fb->nodes.limit, &fb->nodes.map },
		{ maps->xattrs, fb->xattrs.limit, &fb->xattrs.map },
		{ maps->contents, fb->data.limit, &fb->data.map },
		{ maps->tails_512, tail_limit(&fb->data, 0), &fb->data.tails[0] },
		{ maps->tails_1k, tail_limit(&fb->data, 1), &fb->data.tails[1] },
		{ maps->tails_2k, tail_limit(&fb->data, 2), &fb->data.tails[2] },
		{ maps->tails_4k, tail_limit(&fb->data, 3), &fb->data.tails[3] },
		{ maps->block_groups, fb->data.group_entries.limit, &fb->data.groups },
		{ maps->windows, fb->windows.limit, &fb->windows.map },
		{ maps->withdrawn_nodes, withdrawals, &fb->withdrawals.nodes },
		{ maps->withdrawn_names, withdrawals, &fb->withdrawals.short_names },
		{ maps->withdrawn_long, withdrawals, &fb->withdrawals.long_names },
	};
	const size_t count = sizeof(table) / sizeof(*table);
	int err = 0;

	for (size_t i = 0; i < count && !err; i++)
		err = bpf_map__set_max_entries(table[i].source, MAX(table[i].entries, 1));
	err = err ?: get_program(fb, inherited_fds, is_inherited);
	for (size_t i = 0; i < count && !err; i++)
		if (table[i].map)
			map_init(table[i].map, table[i].source, fb, *is_inherited);
	return err;
}

static size_t array_size(const struct bpf_map *map)
{
	return (size_t)bpf_map__max_entries(map) * bpf_map__value_size(map);
}

static void *array_map(const struct bpf_map *map)
{
	void *array = mmap(NULL, array_size(map), PROT_READ | PROT_WRITE, MAP_SHARED,
			   bpf_map__fd(map), 0);

	return array == MAP_FAILED ? NULL : array;
}

static void array_unmap(const void *array, const struct bpf_map *map)
{
	if (array)
		munmap((void *)array, array_size(map));
}

static int load(struct fusebpf *fb, struct fusebpf_meter *meter, const int *inherited_fds)
{
	const struct layout layout = { .version = LAYOUT_VERSION };
	const uint32_t zero = 0;
	uint32_t key_type, slot_type;
	struct fastpath *object;
	bool is_inherited;
	int cpus = loader_start(), err;

	if (cpus < 0)
		return cpus;
	fb->drain.cpu_count = cpus;
	fb->object = object = fastpath__open();
	if (!object)
		return -errno;
	key_type = bpf_map__btf_key_type_id(object->maps.template_table);
	slot_type = bpf_map__btf_value_type_id(object->maps.template_table);
	object->rodata->timeout = fb->timeout;
	object->rodata->no_ioctl = fb->flags & FUSEBPF_NO_IOCTL;
	object->rodata->no_opendir = fb->flags & FUSEBPF_NO_OPENDIR;
	if (meter)
		err = meter_lend_maps(meter, object->obj);
	else
		err = bpf_map__set_max_entries(object->maps.usage, 1);
	err = err ?: set_up_maps(fb, inherited_fds, &is_inherited);
	if (err)
		return err;

	fb->drain.cpus = array_map(object->maps.cpus);
	fb->connections = array_map(object->maps.connections);
	fb->last_uses = array_map(object->maps.last_uses);
	fb->outboxes = (struct outbox_maps){
		.credits = array_map(object->maps.credits),
		.rings_fd = bpf_map__fd(object->maps.outbox_rings),
		.tables_fd = bpf_map__fd(object->maps.outbox_tables),
		.key_type = key_type,
		.slot_type = slot_type,
	};
	if (!fb->drain.cpus || !fb->connections || !fb->last_uses || !fb->outboxes.credits)
		return -errno;
	if (is_inherited)
		slots_inherit(fb);
	return bpf_map_update_elem(bpf_map__fd(object->maps.layout), &zero, &layout, 0);
}

/* Replaces what a crashed instance left. The kernel gives a pin mode 0600. */
static int pin_add(int map_fd, const char *path)
{
	unlink(path);
	return bpf_obj_pin(map_fd, path);
}

/* A successor may already have put its own pin there. */
static int pin_remove(int map_fd, const char *path)
{
	int pinned = bpf_obj_get(path);

	if (pinned < 0)
		return 0;
	if (loader_map_id(pinned) == loader_map_id(map_fd))
		unlink(path);
	close(pinned);
	return 0;
}

static int for_each_pin(struct fusebpf *fb, int (*action)(int map_fd, const char *path))
{
	struct bpf_map *map;
	char path[PATH_MAX];

	bpf_object__for_each_map(map, fb->object->obj) {
		int err;

		if (bpf_map__is_internal(map) || map == fb->object->maps.template_ops ||
		    map == fb->object->maps.template_table || map == fb->object->maps.usage)
			continue;
		err = loader_pin_path(fb->pin_dir, map, path) ?: action(bpf_map__fd(map), path);
		if (err)
			return err;
	}
	return 0;
}

static int pin_maps(struct fusebpf *fb, const char *dir)
{
	int err = loader_check_pin_dir(dir);

	if (err)
		return err;
	fb->pin_dir = realpath(dir, NULL);
	return fb->pin_dir ? for_each_pin(fb, pin_add) : -errno;
}

static int take_over(struct fusebpf *fb)
{
	struct fusebpf_stats counted = { .size = sizeof(counted) };
	int mark = hook_mark_backings(&fb->hook);

	if (mark < 0)
		return mark;
	fb->legacy.mark = mark;
	fusebpf_get_stats(fb, &counted);
	fb->inherited_stats = counted;
	return 0;
}

static int make(const struct fusebpf_options *options, const int *inherited_fds,
		struct fusebpf **out)
{
	struct fusebpf *fb;
	int err;

	if (!is_understood(options) || !options->max_entries ||
	    (options->flags & ~(FUSEBPF_NO_IOCTL | FUSEBPF_NO_OPENDIR)))
		return -EINVAL;
	fb = calloc(1, sizeof(*fb));
	if (!fb)
		return -ENOMEM;
	pthread_mutex_init(&fb->drain.lock, NULL);
	pthread_mutex_init(&fb->names.lock, NULL);
	facts_init(&fb->dirents, sizeof(struct dirent_key), &fb->evictions);
	facts_init(&fb->nodes, sizeof(struct node_key), &fb->evictions);
	facts_init(&fb->xattrs, sizeof(struct xattr_key), &fb->evictions);
	pthread_mutex_init(&fb->data.lock, NULL);
	pthread_mutex_init(&fb->windows.lock, NULL);
	pthread_mutex_init(&fb->slots.lock, NULL);
	pthread_mutex_init(&fb->legacy.lock, NULL);
	fb->manifest_fd = -1;
	set_limits(fb, options);

	if (inherited_fds)
		err = hook_inherit(&fb->hook, inherited_fds[LEGACY_TABLE]);
	else
		err = hook_open(&fb->hook);
	err = err ?: load(fb, options->meter, inherited_fds);
	if (!err && inherited_fds)
		err = take_over(fb);
	if (!err && options->pin_dir)
		err = pin_maps(fb, options->pin_dir);
	if (err) {
		fusebpf_free(fb);
		return err;
	}
	*out = fb;
	return 0;
}

uint32_t fusebpf_version(void)
{
	return FUSEBPF_VERSION;
}

int fusebpf_new(const struct fusebpf_options *options, struct fusebpf **out)
{
	return make(options, NULL, out);
}

int fusebpf_inherit(const struct fusebpf_options *options, const int fds[FUSEBPF_LEGACY_FDS],
		    struct fusebpf **out)
{
	return make(options, fds, out);
}

void fusebpf_get_legacy(const struct fusebpf *fb, int fds[FUSEBPF_LEGACY_FDS])
{
	if (!fb) {
		for (int i = 0; i < FUSEBPF_LEGACY_FDS; i++)
			fds[i] = -1;
		return;
	}
	fds[LEGACY_TABLE] = fb->hook.table_fd;
	fds[LEGACY_PROGRAM] = fb->hook.program_fd;
	fds[LEGACY_MANIFEST] = fb->manifest_fd;
}

void fusebpf_free(struct fusebpf *fb)
{
	if (!fb)
		return;
	if (fb->pin_dir)
		for_each_pin(fb, pin_remove);
	if (fb->object) {
		array_unmap(fb->drain.cpus, fb->object->maps.cpus);
		array_unmap(fb->connections, fb->object->maps.connections);
		array_unmap(fb->last_uses, fb->object->maps.last_uses);
		array_unmap(fb->outboxes.credits, fb->object->maps.credits);
	}
	facts_free(&fb->dirents);
	names_free(&fb->names);
	facts_free(&fb->nodes);
	facts_free(&fb->xattrs);
	data_free(&fb->data);
	for (struct map *map = fb->maps; map; map = map->next)
		map_free(map);
	fastpath__destroy(fb->object);
	if (fb->manifest_fd >= 0)
		close(fb->manifest_fd);
	hook_close(&fb->hook);
	free(fb->legacy.spared.ids);
	free(fb->pin_dir);
	free(fb);
}

void fusebpf_set_budget(struct fusebpf *fb, uint32_t max_entries, uint64_t max_inline_bytes)
{
	size_t entries;

	if (!fb)
		return;
	entries = MAX(MIN(max_entries, fb->max_entries), 1);
	names_set_limit(fb, entries);
	facts_set_limit(&fb->dirents, fraction_of(entries, DIRENT_TABLE_DIVISOR));
	facts_set_limit(&fb->nodes, entries);
	facts_set_limit(&fb->xattrs, fraction_of(entries, SIDE_TABLE_DIVISOR));
	data_set_limits(fb, entries, MIN(max_inline_bytes, fb->max_inline_bytes));
}

int fusebpf_get_stats(struct fusebpf *fb, struct fusebpf_stats *stats)
{
	size_t size = stats->size;

	if (!size_is_valid(size, sizeof(*stats)))
		return -EINVAL;
	memset(stats, 0, size);
	stats->size = size;
	if (!fb)
		return -EOPNOTSUPP;
	stats->evictions = fb->evictions;
	stats->overflows = fb->overflows;
	for (unsigned int i = 0; i < fb->drain.cpu_count; i++) {
		const struct cpu *cpu = &fb->drain.cpus[i];

		stats->read_bytes += __atomic_load_n(&cpu->read_bytes, __ATOMIC_RELAXED);
		for (unsigned int op = 0; op < OPCODE_COUNT; op++)
			stats->answers[op] += __atomic_load_n(&cpu->answers[op], __ATOMIC_RELAXED);
	}
	stats->read_bytes -= fb->inherited_stats.read_bytes;
	for (unsigned int op = 0; op < OPCODE_COUNT; op++)
		stats->answers[op] -= fb->inherited_stats.answers[op];
	return 0;
}
