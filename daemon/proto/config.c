// SPDX-License-Identifier: Apache-2.0
#include "proto/config.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdckdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/throttle.h"
#include "host/cpus.h"

#define MAX_FILE_SIZE 65536
#define UNSET UINT64_MAX
#define MEMORY_LOW 80
#define MEMORY_HIGH 90
#define NO_BREAK_SPACE 0xa0
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum kind {
	PATH,
	CPUS,
	SWITCH,
	SIZE,
	COUNT,
	PERCENT
};

static const char *const examples[] = {
	[PATH] = "an absolute path", [CPUS] = "a list of CPUs such as 0-3,8",
	[SWITCH] = "on or off",	     [SIZE] = "a size such as 512M or 2 GiB",
	[COUNT] = "a whole number",  [PERCENT] = "a percentage such as 85%",
};

#define FIELD(name) #name, offsetof(struct config, name), sizeof(((struct config *)0)->name)

static const struct setting {
	const char *name;
	size_t offset, size;
	enum kind kind;
	bool optional; /* it may be "none", which for a number is the same as 0 */
	uint64_t least, most;
} settings[CONFIG_KEYS] = {
	[CONFIG_CPUS] = { FIELD(cpus), CPUS, true, 0, 0 },
	[CONFIG_CPU_WEIGHT] = { FIELD(cpu_weight), COUNT, true, 1, 10000 },
	[CONFIG_MEMORY_LIMIT] = { FIELD(memory_limit), SIZE, true, 64 << 20, INT64_MAX },
	[CONFIG_CACHE_SIZE] = { FIELD(cache_size), SIZE, false, 0, INT64_MAX },
	[CONFIG_BACKLOG_SIZE] = { FIELD(backlog_size), SIZE, false, 8 << 20, 8ULL << 30 },
	[CONFIG_CEPH_BYTES] = { FIELD(ceph_bytes_per_second), SIZE, true, 4096, THROTTLE_MAX_RATE },
	[CONFIG_CEPH_OPS] = { FIELD(ceph_ops_per_second), COUNT, true, 1, THROTTLE_MAX_RATE },
	[CONFIG_ACCOUNTING] = { FIELD(accounting), SWITCH, false, 0, 1 },
	[CONFIG_CACHE_DIR] = { FIELD(cache_dir), PATH, false, 0, 0 },
	[CONFIG_LOG_FILE] = { FIELD(log_file), PATH, false, 0, 0 },
	[CONFIG_CGROUP] = { FIELD(cgroup), PATH, false, 0, 0 },
	[CONFIG_CONTAINERS_CGROUP] = { FIELD(containers_cgroup), PATH, false, 0, 0 },
	[CONFIG_CATALOG_MEMORY] = { FIELD(catalog_memory), SIZE, false, 1 << 20, INT64_MAX },
	[CONFIG_MEMORY_LOW] = { FIELD(memory_low), PERCENT, false, 0, 100 },
	[CONFIG_MEMORY_HIGH] = { FIELD(memory_high), PERCENT, false, 0, 100 },
	[CONFIG_MAP_ENTRIES] = { FIELD(map_entries), COUNT, false, 1, 1 << 24 },
	[CONFIG_MAP_WITHDRAWALS] = { FIELD(map_withdrawals), COUNT, false, 1, 1 << 24 },
	[CONFIG_MAP_INLINE_SIZE] = { FIELD(map_inline_size), SIZE, false, 0, 16ULL << 30 },
	[CONFIG_OUTBOX_SIZE] = { FIELD(outbox_size), SIZE, false, 0, 256 << 20 },
	[CONFIG_THREADS] = { FIELD(threads), COUNT, false, 2, 1024 },
	[CONFIG_POLL] = { FIELD(poll_microseconds), COUNT, false, 0, 1000 },
	[CONFIG_FAILOVER] = { FIELD(failover), SWITCH, false, 0, 1 },
	[CONFIG_JOURNAL_SIZE] = { FIELD(journal_size), SIZE, false, 0, 4ULL << 30 },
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
static bool parse_number(const char *text, enum kind kind, uint64_t *number)
{
	bool is_size = kind == SIZE, means_bytes;
	static const char units[] = "KMGT";
	const char *unit;
	char *rest;

	if (kind == SWITCH) {
		*number = !strcasecmp(text, "on");
		return *number || !strcasecmp(text, "off");
	}
	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*number = strtoull(text, &rest, 10);
	if (errno)
		return false;
	rest += strspn(rest, " \t");
	if (kind == PERCENT)
		return !*rest || !strcmp(rest, "%");
	if (!*rest || (is_size && !strcasecmp(rest, "B")))
		return true;
	unit = strchr(units, toupper((unsigned char)*rest++));
	means_bytes = is_size && (!strcasecmp(rest, "B") || !strcasecmp(rest, "iB"));
	if (!unit || (*rest && !means_bytes))
		return false;
	return !ckd_mul(number, *number, 1ULL << 10 * (unit - units + 1));
}

bool config_parse_number(const char *text, bool is_size, uint64_t *number)
{
	return parse_number(text, is_size ? SIZE : COUNT, number);
}

static bool is_text(const struct setting *setting)
{
	return setting->kind == PATH || setting->kind == CPUS;
}

static bool is_valid_text(const struct setting *setting, const char *value)
{
	cpu_set_t cpus;

	if (strlen(value) >= setting->size)
		return false;
	return setting->kind == PATH ? *value == '/' : cpus_parse(value, &cpus);
}

const char *config_name(enum config_key key)
{
	return settings[key].name;
}

int config_find(const char *name, struct error *error)
{
	for (int key = 0; key < CONFIG_KEYS; key++)
		if (!strcasecmp(name, settings[key].name))
			return key;
	return error_set(error, -EINVAL, "unknown setting '%s'", name);
}

int config_set(struct config *config, enum config_key key, const char *value, struct error *error)
{
	const struct setting *setting = &settings[key];
	void *field = (char *)config + setting->offset;
	uint64_t number = 0;

	if (setting->optional && !strcasecmp(value, "none")) {
		memset(field, 0, setting->size);
		return 0;
	}
	if (is_text(setting) && is_valid_text(setting, value)) {
		strncpy(field, value, setting->size);
		return 0;
	}
	if (is_text(setting) || !parse_number(value, setting->kind, &number))
		return error_set(error, -EINVAL, "%s must be %s%s, not '%s'", setting->name,
				 examples[setting->kind], setting->optional ? ", or none" : "",
				 value);
	if ((number < setting->least && (number || !setting->optional)) || number > setting->most)
		return error_set(error, -ERANGE, "%s must be from %ju to %ju, not %s",
				 setting->name, (uintmax_t)setting->least, (uintmax_t)setting->most,
				 value);
	*(uint64_t *)field = number;
	if (config->memory_low != UNSET && config->memory_low > config->memory_high)
		return error_set(error, -ERANGE, "memory_low must not be above memory_high");
	return 0;
}

const char *config_format(const struct config *config, enum config_key key,
			  char text[CONFIG_NUMBER_SIZE])
{
	const struct setting *setting = &settings[key];
	const void *field = (const char *)config + setting->offset;
	uint64_t number = is_text(setting) ? !!*(const char *)field : *(const uint64_t *)field;

	if (setting->optional && !number)
		return "none";
	if (setting->kind == SWITCH)
		return number ? "on" : "off";
	if (is_text(setting))
		return field;
	snprintf(text, CONFIG_NUMBER_SIZE, "%ju", (uintmax_t)number);
	return text;
}

/* Texts are padded with zeros. */
bool config_equal(const struct config *a, const struct config *b, enum config_key key)
{
	size_t offset = settings[key].offset;

	return !memcmp((const char *)a + offset, (const char *)b + offset, settings[key].size);
}

void config_copy(struct config *to, const struct config *from, enum config_key key)
{
	size_t offset = settings[key].offset;

	memcpy((char *)to + offset, (const char *)from + offset, settings[key].size);
}

/* Controls, odd spaces and marks of no width, which come with text that was pasted. */
static bool is_invisible(wchar_t character)
{
	static const wchar_t ranges[][2] = {
		{ 0x01, 0x08 },	    { 0x0e, 0x1f },	{ 0x7f, 0xa0 },
		{ 0xad, 0xad },	    { 0x2000, 0x200f }, { 0x2028, 0x202f },
		{ 0x205f, 0x206f }, { 0x3000, 0x3000 }, { 0xfeff, 0xfeff },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (character >= ranges[i][0] && character <= ranges[i][1])
			return true;
	return false;
}

/* In a path, either fault would silently name another file than the one that the user sees. */
static int check_characters(char *line, struct error *error)
{
	size_t left = strlen(line), room = left * sizeof(wchar_t);
	autofree wchar_t *wide = calloc(left + 1, sizeof(*wide));
	char *out = (char *)wide;
	iconv_t decoder = wide ? iconv_open("WCHAR_T", "UTF-8") : NULL;

	if (!wide || (intptr_t)decoder == -1)
		return error_errno(error, -errno, "cannot decode UTF-8");
	iconv(decoder, &line, &left, &out, &room);
	iconv_close(decoder);
	if (left)
		return error_set(error, -EINVAL, "not UTF-8 text; save the file as UTF-8");
	for (const wchar_t *at = wide; *at; at++) {
		if (*at == NO_BREAK_SPACE)
			return error_set(error, -EINVAL,
					 "a no-break space where a plain one belongs");
		if (is_invisible(*at))
			return error_set(error, -EINVAL,
					 "an invisible character, U+%04X, in column %td",
					 (unsigned int)*at, at - wide + 1);
	}
	return 0;
}

/* Whether a path that has no quotes may end in a comment, or in another format's punctuation. */
static bool is_ambiguous(const char *path)
{
	static const char *const comments[] = { "# ", "; ", " //", "\t//", " /*" };

	if (*path != '/')
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(comments); i++)
		if (strstr(path, comments[i]))
			return true;
	return strchr(";,\"'\\", path[strlen(path) - 1]);
}

static int parse_line(char *line, struct config *config, unsigned int *seen, struct error *error)
{
	char *name;
	int key, err;

	cut_comment(line);
	err = check_characters(line, error);
	if (err)
		return err;
	name = trim(strsep(&line, "="));
	if (!line && !*name)
		return 0;
	if (!line)
		return error_set(error, -EINVAL, "expected 'key = value', not '%s'", name);
	key = config_find(name, error);
	if (key < 0)
		return key;
	if (*seen & 1U << key)
		return error_set(error, -EINVAL, "%s is set twice", name);
	*seen |= 1U << key;
	line = trim(line);
	if (settings[key].kind == PATH && is_ambiguous(line))
		return error_set(
			error, -EINVAL,
			"if all of '%s' is the path, put it in quotes; ' #' starts a comment",
			line);
	line = unquote(line);
	return config_set(config, key, is_text(&settings[key]) ? line : trim(line), error);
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
		.outbox_size = 8 << 20,
		.backlog_size = 512 << 20,
		.catalog_memory = 64 << 20,
		.memory_low = UNSET,
		.memory_high = UNSET,
		.map_entries = 1 << 18,
		.map_withdrawals = 1 << 16,
		.map_inline_size = 64 << 20,
		.threads = 32,
		.poll_microseconds = 100,
		.failover = true,
		.journal_size = 32 << 20,
		.accounting = true,
	};
	if (!copy)
		return error_errno(error, -ENOMEM, "%s", file);
	if (strlen(copy) != length) {
		int number = 0;

		for (; rest; number++)
			next_line(&rest);
		return error_set(error, -EINVAL,
				 "%s:%d: not UTF-8 text (UTF-16, perhaps); save the file as UTF-8",
				 file, number);
	}
	if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);

	for (int number = 1; rest; number++) {
		struct error cause;
		int err = parse_line(next_line(&rest), config, &seen, &cause);

		if (err)
			return error_set(error, err, "%s:%d: %s", file, number, cause.text);
	}
	/* If only one watermark is set, the other moves so that low stays below high. */
	if (config->memory_low == UNSET)
		config->memory_low = MIN(MEMORY_LOW, config->memory_high);
	if (config->memory_high == UNSET)
		config->memory_high = MAX(MEMORY_HIGH, config->memory_low);
	return 0;
}

void config_path(const char *tenant, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/%s.conf", getenv("TENANTFS_CONFIG_DIR") ?: "/etc/tenantfs",
		 tenant);
}

int config_load(const char *tenant, struct config *config, struct error *error)
{
	autofree char *text = malloc(MAX_FILE_SIZE + 1);
	char path[PATH_MAX];
	struct stat st;
	size_t length;
	FILE *file;
	int err;

	config_path(tenant, path);
	if (!text)
		return error_errno(error, -ENOMEM, "%s", path);
	file = fopen(path, "re");
	if (!file && errno != ENOENT)
		return error_errno(error, -errno, "%s", path);
	if (!file && !lstat(path, &st) && S_ISLNK(st.st_mode))
		return error_set(error, -ENOENT, "%s: a symbolic link to nothing", path);
	if (!file)
		return config_parse(path, "", 0, config, error);
	length = fread(text, 1, MAX_FILE_SIZE + 1, file);
	err = ferror(file) ? -errno : 0;
	fclose(file);
	if (err)
		return error_errno(error, err, "%s", path);
	if (length > MAX_FILE_SIZE)
		return error_set(error, -EFBIG, "%s: larger than %d bytes", path, MAX_FILE_SIZE);
	return config_parse(path, text, length, config, error);
}
