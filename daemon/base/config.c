// SPDX-License-Identifier: Apache-2.0
#include "base/config.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/cleanup.h"

#define MAX_FILE_SIZE 65536
#define UNSET UINT64_MAX
#define MEMORY_LOW 80
#define MEMORY_HIGH 90
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum kind {
	PATH,
	SIZE,
	COUNT,
	PERCENT
};

static const char *const examples[] = {
	[SIZE] = "a size such as 512M or 2 GiB",
	[COUNT] = "a whole number",
	[PERCENT] = "a percentage such as 85%",
};

static const struct setting {
	const char *key;
	size_t offset;
	enum kind kind;
	uint64_t least, most;
} settings[] = {
	{ "cache_dir", offsetof(struct config, cache_dir), PATH, 0, 0 },
	{ "log_file", offsetof(struct config, log_file), PATH, 0, 0 },
	{ "cache_size", offsetof(struct config, cache_size), SIZE, 0, INT64_MAX },
	{ "catalog_memory", offsetof(struct config, catalog_memory), SIZE, 1 << 20, INT64_MAX },
	{ "memory_low", offsetof(struct config, memory_low), PERCENT, 0, 100 },
	{ "memory_high", offsetof(struct config, memory_high), PERCENT, 0, 100 },
	{ "map_entries", offsetof(struct config, map_entries), COUNT, 1, 1 << 24 },
	{ "map_withdrawals", offsetof(struct config, map_withdrawals), COUNT, 1, 1 << 24 },
	{ "map_inline_size", offsetof(struct config, map_inline_size), SIZE, 0, 16ULL << 30 },
	{ "threads", offsetof(struct config, threads), COUNT, 2, 1024 },
};

static char *trim(char *text)
{
	char *end = text + strlen(text);

	while (end > text && isspace((unsigned char)end[-1]))
		*--end = 0;
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* In the middle of a word, or within a quoted value, a comment sign is part of a path. */
static void cut_comment(char *line)
{
	char *value = line + strcspn(line, "=#;"), *at = line;

	if (*value == '=') {
		value += 1 + strspn(value + 1, " \t");
		if ((*value == '"' || *value == '\'') && strchr(value + 1, *value))
			at = strchr(value + 1, *value);
	}
	for (; *at; at++) {
		if ((*at == '#' || *at == ';') && (at == line || isspace((unsigned char)at[-1]))) {
			*at = 0;
			return;
		}
	}
}

static char *unquote(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || (text[0] != '"' && text[0] != '\'') || text[length - 1] != text[0])
		return text;
	text[length - 1] = 0;
	return text + 1;
}

/* K, M, G and T are powers of 1024, with or without "iB" or "B". */
static bool parse_number(char *text, enum kind kind, uint64_t *number)
{
	bool is_size = kind == SIZE;
	static const char units[] = "KMGT";
	const char *unit;
	char *rest;

	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*number = strtoull(text, &rest, 10);
	if (errno)
		return false;
	rest = trim(rest);
	if (kind == PERCENT)
		return !*rest || !strcmp(rest, "%");
	if (!*rest || (is_size && !strcasecmp(rest, "B")))
		return true;
	unit = strchr(units, toupper((unsigned char)*rest++));
	if (!unit ||
	    (*rest && (!is_size || (strcasecmp(rest, "B") != 0 && strcasecmp(rest, "iB") != 0))))
		return false;
	return !__builtin_mul_overflow(*number, 1ULL << 10 * (unit - units + 1), number);
}

static int apply(const struct setting *setting, char *value, struct config *config,
		 struct error *error)
{
	void *field = (char *)config + setting->offset;
	uint64_t number;

	if (setting->kind == PATH) {
		if (*value != '/' || strlen(value) >= PATH_MAX)
			return error_set(error, -EINVAL, "%s must be an absolute path, not '%s'",
					 setting->key, value);
		memcpy(field, value, strlen(value) + 1);
		return 0;
	}
	if (!parse_number(value, setting->kind, &number))
		return error_set(error, -EINVAL, "%s must be %s, not '%s'", setting->key,
				 examples[setting->kind], value);
	if (number < setting->least || number > setting->most)
		return error_set(error, -ERANGE, "%s must be from %ju to %ju, not %s", setting->key,
				 (uintmax_t)setting->least, (uintmax_t)setting->most, value);
	*(uint64_t *)field = number;
	if (config->memory_low != UNSET && config->memory_low > config->memory_high)
		return error_set(error, -ERANGE, "memory_low must not be above memory_high");
	return 0;
}

static int parse_line(char *line, struct config *config, unsigned int *seen, struct error *error)
{
	char *key;

	cut_comment(line);
	if (strstr(line, NO_BREAK_SPACE))
		return error_set(error, -EINVAL, "a no-break space where a plain one belongs");
	key = trim(strsep(&line, "="));
	if (!line)
		return *key ? error_set(error, -EINVAL, "expected 'key = value', not '%s'", key) :
			      0;
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (strcasecmp(key, settings[i].key) != 0)
			continue;
		if (*seen & 1U << i)
			return error_set(error, -EINVAL, "%s is set twice", key);
		*seen |= 1U << i;
		return apply(&settings[i], unquote(trim(line)), config, error);
	}
	return error_set(error, -EINVAL, "unknown setting '%s'", key);
}

/* Lines end in LF, CRLF or CR. */
static char *next_line(char **rest)
{
	char *end = strpbrk(*rest, "\r\n"), *line = *rest;

	*rest = end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
	if (end)
		*end = 0;
	return line;
}

int config_parse(const char *file, const char *text, size_t length, struct config *config,
		 struct error *error)
{
	autofree char *copy = strndup(text, length);
	unsigned int seen = 0;
	char *rest = copy;

	*config = (struct config){
		.cache_size = 4ULL << 30,
		.catalog_memory = 64 << 20,
		.memory_low = UNSET,
		.memory_high = UNSET,
		.map_entries = 1 << 18,
		.map_withdrawals = 1 << 16,
		.map_inline_size = 64 << 20,
		.threads = 32,
	};
	if (!copy)
		return error_errno(error, -ENOMEM, "%s", file);
	if (strlen(copy) != length) {
		int number = 0;

		for (; rest; number++)
			next_line(&rest);
		return error_set(error, -EINVAL, "%s:%d: not UTF-8 text (UTF-16, perhaps)", file,
				 number);
	}
	if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);

	for (int number = 1; rest; number++) {
		struct error cause;
		int err = parse_line(next_line(&rest), config, &seen, &cause);

		if (err)
			return error_set(error, err, "%s:%d: %s", file, number, cause.text);
	}
	/* A watermark that is not set gives way to the one that is. */
	if (config->memory_low == UNSET)
		config->memory_low = MIN(MEMORY_LOW, config->memory_high);
	if (config->memory_high == UNSET)
		config->memory_high = MAX(MEMORY_HIGH, config->memory_low);
	return 0;
}

int config_load(const char *tenant, struct config *config, struct error *error)
{
	autofree char *text = malloc(MAX_FILE_SIZE + 1);
	char path[PATH_MAX];
	size_t length;
	FILE *file;
	int err;

	snprintf(path, sizeof(path), "%s/%s.conf", getenv("TENANTFS_CONFIG_DIR") ?: "/etc/tenantfs",
		 tenant);
	if (!text)
		return error_errno(error, -ENOMEM, "%s", path);
	file = fopen(path, "re");
	if (!file)
		return errno == ENOENT ? config_parse(path, "", 0, config, error) :
					 error_errno(error, -errno, "%s", path);
	length = fread(text, 1, MAX_FILE_SIZE + 1, file);
	err = ferror(file) ? -errno : 0;
	fclose(file);
	if (err)
		return error_errno(error, err, "%s", path);
	if (length > MAX_FILE_SIZE)
		return error_set(error, -EFBIG, "%s: larger than %d bytes", path, MAX_FILE_SIZE);
	return config_parse(path, text, length, config, error);
}
