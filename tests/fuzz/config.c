// SPDX-License-Identifier: Apache-2.0
/* A file means the same with other line ends, and when its settings are written out again. */
#include "base/config.h"

#include "fuzz.h"

static bool is_same(const struct config *a, const struct config *b)
{
	return !strcmp(a->cache_dir, b->cache_dir) && !strcmp(a->log_file, b->log_file) &&
	       a->cache_size == b->cache_size && a->map_entries == b->map_entries &&
	       a->map_withdrawals == b->map_withdrawals &&
	       a->map_inline_size == b->map_inline_size && a->threads == b->threads &&
	       a->catalog_memory == b->catalog_memory && a->memory_low == b->memory_low &&
	       a->memory_high == b->memory_high;
}

static void check_means(const char *text, size_t length, const struct config *expected)
{
	struct config config;
	struct error error;

	assert(!config_parse("f", text, length, &config, &error));
	assert(is_same(&config, expected));
}

static void check_crlf(const uint8_t *data, size_t size, const struct config *config)
{
	autofree char *text = malloc(2 * size + 1);
	size_t length = 0;

	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n')
			text[length++] = '\r';
		text[length++] = (char)data[i];
	}
	check_means(text, length, config);
}

static void check_round_trip(const struct config *config)
{
	autofree char *text = NULL;
	int length;

	/* There is no escape for a quote. */
	if (strchr(config->cache_dir, '"') || strchr(config->log_file, '"'))
		return;
	length = asprintf(&text,
			  "%scache_dir=\"%s\"\n%slog_file=\"%s\"\ncache_size=%ju\nmap_entries=%ju\n"
			  "map_withdrawals=%ju\nmap_inline_size=%ju\nthreads=%ju\n"
			  "catalog_memory=%ju\nmemory_low=%ju%%\nmemory_high=%ju%%\n",
			  *config->cache_dir ? "" : "#", config->cache_dir,
			  *config->log_file ? "" : "#", config->log_file,
			  (uintmax_t)config->cache_size, (uintmax_t)config->map_entries,
			  (uintmax_t)config->map_withdrawals, (uintmax_t)config->map_inline_size,
			  (uintmax_t)config->threads, (uintmax_t)config->catalog_memory,
			  (uintmax_t)config->memory_low, (uintmax_t)config->memory_high);
	assert(length > 0);
	check_means(text, length, config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error error = { "" };
	struct config config;
	int err = config_parse("f", (const char *)data, size, &config, &error);

	if (err) {
		fuzz_check_refusal(err, &error);
		assert(!strncmp(error.text, "f:", 2) && strtol(error.text + 2, NULL, 10) > 0);
		return 0;
	}
	assert(!*config.cache_dir || *config.cache_dir == '/');
	assert(!*config.log_file || *config.log_file == '/');
	assert(config.threads >= 2 && config.map_entries && config.map_withdrawals);
	check_crlf(data, size, &config);
	check_round_trip(&config);
	return 0;
}
