// SPDX-License-Identifier: Apache-2.0
/* A file means the same with other line ends, and when its settings are written out again. */
#include "proto/config.h"

#include "fuzz.h"

static bool is_same(const struct config *a, const struct config *b)
{
	for (int key = 0; key < CONFIG_KEYS; key++)
		if (!config_equal(a, b, key))
			return false;
	return true;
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
	static char text[CONFIG_KEYS * (PATH_MAX + 64)];
	char number[CONFIG_NUMBER_SIZE];
	size_t length = 0;

	for (int key = 0; key < CONFIG_KEYS; key++) {
		const char *value = config_format(config, key, number);

		/* There is no escape for a quote. */
		if (strchr(value, '"'))
			return;
		if (*value)
			length += sprintf(text + length, "%s=\"%s\"\n", config_name(key), value);
	}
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
