// SPDX-License-Identifier: Apache-2.0
#include "tenant/settings.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/path.h"

#define OVERRIDES "settings"
#define OVERRIDES_SIZE (2 * CONFIG_CPUS_SIZE + CONFIG_LIVE_KEYS * 96)

static struct stat stat_file(const struct settings *settings)
{
	struct stat st;
	char path[PATH_MAX];

	config_path(settings->tenant->name, path);
	return stat(path, &st) ? (struct stat){ 0 } : st;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

int settings_load(struct settings *settings, struct tenant *tenant, struct error *error)
{
	int err;

	settings->tenant = tenant;
	pthread_mutex_init(&settings->lock, NULL);
	settings->last_read = settings->last_seen = stat_file(settings);
	err = config_load(tenant->name, &settings->file, error);
	if (!err)
		tenant->config = settings->file;
	settings->file = settings->current = tenant->config;
	return err;
}

static int parse_change(char *line, const struct config *file, struct config *config,
			unsigned int *overridden, struct error *error)
{
	const char *name = strsep(&line, "=");
	int key;

	if (!line)
		return error_set(error, -EINVAL, "expected KEY=VALUE, not '%s'", name);
	key = config_find(name, error);
	if (key < 0)
		return key;
	if (key >= CONFIG_LIVE_KEYS)
		return error_set(
			error, -EINVAL,
			"%s cannot change while the daemon runs; set it in the configuration file",
			config_name(key));
	if (!strcmp(line, "default")) {
		*overridden &= ~(1U << key);
		config_copy(config, file, key);
	} else {
		*overridden |= 1U << key;
		if (config_set(config, key, line, error))
			return -EINVAL;
	}
	return key;
}

/* Returns a bit for each key that is named. */
static int parse_changes(const char *changes, const struct config *file, struct config *config,
			 unsigned int *overridden, struct error *error)
{
	autofree char *copy = strdup(changes);
	char *state;
	int named = 0;

	if (!copy)
		return error_errno(error, -ENOMEM, "settings");
	for (char *line = strtok_r(copy, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
		int key = parse_change(line, file, config, overridden, error);

		if (key < 0)
			return key;
		named |= 1 << key;
	}
	return named;
}

/* Each line is a change, a bar, and the value that the file had then. */
void settings_inherit(struct settings *settings)
{
	autofree char *path = path_join(settings->tenant->run_path, OVERRIDES);
	char text[OVERRIDES_SIZE], number[CONFIG_NUMBER_SIZE], *state;
	struct error ignored;

	if (!path || path_read(path, text, sizeof(text)) <= 0)
		return;
	for (char *line = strtok_r(text, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
		int key = parse_change(strsep(&line, "|"), &settings->file, &settings->current,
				       &settings->overridden, &ignored);

		if (key < 0 || (line && !strcmp(line, config_format(&settings->file, key, number))))
			continue;
		config_copy(&settings->current, &settings->file, key);
		settings->overridden &= ~(1U << key);
	}
}

static int save_overrides(struct settings *settings, const struct config *config,
			  unsigned int overridden, struct error *error)
{
	char text[OVERRIDES_SIZE], numbers[2][CONFIG_NUMBER_SIZE];
	size_t length = 0;
	int err;

	for (int key = 0; key < CONFIG_LIVE_KEYS; key++)
		if (overridden & 1U << key)
			length += snprintf(text + length, sizeof(text) - length, "%s=%s|%s\n",
					   config_name(key), config_format(config, key, numbers[0]),
					   config_format(&settings->file, key, numbers[1]));
	err = path_replace(settings->tenant->run_fd, OVERRIDES, text, length);
	return err ? error_errno(error, err, "%s/" OVERRIDES, settings->tenant->run_path) : 0;
}

void settings_close(struct settings *settings, bool for_good)
{
	guard(&settings->lock);
	limits_restore(settings->tenant);
	if (for_good)
		unlinkat(settings->tenant->run_fd, OVERRIDES, 0);
}

/* Under settings.lock, like the other helpers below. */
static int apply(struct settings *settings, const struct config *config, enum config_key key)
{
	struct error cause, *unenforced = &settings->unenforced[key];
	int err = limits_apply(&settings->limits, config, key, &cause);
	char text[CONFIG_NUMBER_SIZE];

	*unenforced->text = 0;
	if (err)
		error_set(unenforced, err, "%s=%s cannot be enforced: %s", config_name(key),
			  config_format(config, key, text), cause.text);
	return err;
}

static void apply_or_warn(struct settings *settings, enum config_key key)
{
	if (apply(settings, &settings->current, key))
		log_warning("%s", settings->unenforced[key].text);
}

void settings_start(struct settings *settings)
{
	guard(&settings->lock);
	for (int key = 0; key < CONFIG_LIVE_KEYS; key++)
		apply_or_warn(settings, key);
}

static void reload(struct settings *settings)
{
	struct error *problem = &settings->file_problem;
	unsigned int changed = 0;
	struct config file;

	settings->last_read = stat_file(settings);
	if (config_load(settings->tenant->name, &file, problem))
		return;
	*problem->text = 0;
	for (int key = 0; key < CONFIG_LIVE_KEYS; key++) {
		if (config_equal(&file, &settings->file, key))
			continue;
		config_copy(&settings->current, &file, key);
		changed |= 1U << key;
	}
	settings->file = file;
	for (int key = 0; key < CONFIG_LIVE_KEYS; key++)
		if ((changed & 1U << key) || *settings->unenforced[key].text)
			apply_or_warn(settings, key);
	for (int key = CONFIG_LIVE_KEYS; key < CONFIG_KEYS; key++)
		if (!config_equal(&file, &settings->tenant->config, key))
			error_set(problem, 0, "the new %s takes effect when the daemon next starts",
				  config_name(key));
	if (settings->overridden & changed) {
		settings->overridden &= ~changed;
		save_overrides(settings, &settings->current, settings->overridden, problem);
	}
}

int settings_change(struct settings *settings, const char *changes, struct error *error)
{
	struct stat st = stat_file(settings);
	unsigned int overridden;
	struct config wanted;
	int named, key, err = 0;

	guard(&settings->lock);
	/* An edit that has not been noticed yet is the earlier change. */
	if (!is_same_file(&st, &settings->last_read))
		reload(settings);
	wanted = settings->current;
	overridden = settings->overridden;
	named = parse_changes(changes, &settings->file, &wanted, &overridden, error);
	if (named < 0)
		return named;
	for (key = 0; !err && key < CONFIG_LIVE_KEYS; key++) {
		if (named & 1 << key)
			err = apply(settings, &wanted, key);
		if (err)
			*error = settings->unenforced[key];
	}
	err = err ?: save_overrides(settings, &wanted, overridden, error);
	if (!err) {
		settings->current = wanted;
		settings->overridden = overridden;
	}
	while (err && key--)
		if (named & 1 << key)
			apply(settings, &settings->current, key);
	return err;
}

int settings_reload(struct settings *settings, struct error *error)
{
	pthread_mutex_lock(&settings->lock);
	reload(settings);
	pthread_mutex_unlock(&settings->lock);
	return settings_check(settings, error);
}

int settings_check(struct settings *settings, struct error *error)
{
	guard(&settings->lock);
	*error = settings->file_problem;
	for (int key = 0; !*error->text && key < CONFIG_LIVE_KEYS; key++)
		*error = settings->unenforced[key];
	return *error->text ? -EINVAL : 0;
}

void settings_watch(struct settings *settings)
{
	struct stat st = stat_file(settings);

	guard(&settings->lock);
	/* Not while it is still changing, since half a file would lift the other half's limits. */
	if (is_same_file(&st, &settings->last_seen) && !is_same_file(&st, &settings->last_read)) {
		reload(settings);
		if (*settings->file_problem.text)
			log_warning("%s", settings->file_problem.text);
	}
	settings->last_seen = st;
	limits_refit(&settings->limits, &settings->current);
}
