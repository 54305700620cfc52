// SPDX-License-Identifier: Apache-2.0
#include "proto/options.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "host/rundir.h"
#include "proto/config.h"

#define CEPH_PREFIX "ceph@"
/* One block. Anything less is likelier to lack its unit than to be meant. */
#define LEAST_SIZE 4096

static const struct {
	const char *set, *clear;
	unsigned long flag;
} generic_flags[] = {
	{ "ro", "rw", MS_RDONLY },
	{ "nosuid", "suid", MS_NOSUID },
	{ "nodev", "dev", MS_NODEV },
	{ "noexec", "exec", MS_NOEXEC },
	{ "sync", "async", MS_SYNCHRONOUS },
	{ "dirsync", "nodirsync", MS_DIRSYNC },
	{ "noatime", "atime", MS_NOATIME },
	{ "nodiratime", "diratime", MS_NODIRATIME },
	{ "relatime", "norelatime", MS_RELATIME },
	{ "strictatime", "nostrictatime", MS_STRICTATIME },
	{ "lazytime", "nolazytime", MS_LAZYTIME },
	{ "nosymfollow", "symfollow", MS_NOSYMFOLLOW },
	{ "silent", "loud", MS_SILENT },
};

/* Meant for mount(8), or always in force. */
static const char *const without_effect[] = { "defaults", "auto",    "noauto",
					      "user",	  "nouser",  "users",
					      "nofail",	  "_netdev", "default_permissions",
					      NULL };
static const char *const security_keys[] = { "context", "fscontext", "defcontext", "rootcontext",
					     NULL };
static const char *const union_keys[] = { "lowerdir", "upperdir", "workdir", "cow",    "share",
					  "image",    "store",	  "size",    "inodes", NULL };
/* A volume cannot use io_uring: it answers waits for locks from another thread. */
static const char *const union_flags[] = { "squash_to_root", "volatile", "upper_passthrough",
					   "io_uring", NULL };
/* fuse-overlayfs's options, which podman passes to any mount program. Only unions take them. */
static const char *const podman_keys[] = {
	"uidmapping", "gidmapping", "squash_to_uid", "squash_to_gid", "xattr_permissions",
	"fsync",      NULL
};

static int word_index(const char *const *words, const char *word)
{
	for (int i = 0; words[i]; i++)
		if (!strcmp(words[i], word))
			return i;
	return -1;
}

/* Like strsep(), but passes over escaped separators. */
static char *split(char **rest, char separator)
{
	char *start = *rest, *at = start;

	for (; *at && *at != separator; at++)
		if (*at == '\\' && at[1])
			at++;
	*rest = *at ? at + 1 : NULL;
	*at = 0;
	return start;
}

/* Only a security context is quoted. Anywhere else a quote is part of a path. */
static char *next_option(char **rest)
{
	char *start = *rest, *equals = start + strcspn(start, "=,");

	if (equals - start >= 7 && !strncmp(equals - 7, "context=\"", 9))
		*rest = strchr(equals + 2, '"') ?: start;
	split(rest, ',');
	return start;
}

static int set_string(char **field, const char *key, const char *value, struct error *error)
{
	char *out;

	if (!*value)
		return error_set(error, -EINVAL, "option '%s' has an empty value", key);
	free(*field);
	*field = out = malloc(strlen(value) + 1);
	if (!out)
		return error_errno(error, -ENOMEM, "option '%s'", key);
	for (; *value; value++) {
		if (*value == '\\' && value[1])
			value++;
		*out++ = *value;
	}
	*out = 0;
	return 0;
}

static int set_layer(struct layer_spec *layer, const char *key, const char *value,
		     struct error *error)
{
	if (layer->path)
		return error_set(error, -EINVAL, "option '%s' is given twice", key);
	layer->ceph = !strncmp(value, CEPH_PREFIX, strlen(CEPH_PREFIX));
	if (layer->ceph && value[strlen(CEPH_PREFIX)] != '/')
		return error_set(error, -EINVAL,
				 "%s %s: a CephFS path must be absolute, as in %s/dir", key, value,
				 CEPH_PREFIX);
	return set_string(&layer->path, key, value + (layer->ceph ? strlen(CEPH_PREFIX) : 0),
			  error);
}

static int set_lowers(struct options *options, char *list, struct error *error)
{
	if (options->lower_count)
		return error_set(error, -EINVAL,
				 "option 'lowerdir' is given twice; join them with ':'");
	while (list) {
		struct layer_spec *layer;
		int err;

		if (options->lower_count == OPTIONS_MAX_LOWERS)
			return error_set(error, -E2BIG,
					 "lowerdir has too many layers; the limit is %d",
					 OPTIONS_MAX_LOWERS);
		layer = array_push(&options->lowers, &options->lower_count);
		if (!layer)
			return error_errno(error, -ENOMEM, "lowerdir");
		err = set_layer(layer, "lowerdir", split(&list, ':'), error);
		if (err)
			return err;
	}
	return 0;
}

static int set_choice(int *field, const char *key, const char *value, const char *const *words,
		      struct error *error)
{
	char others[64] = "";
	size_t last = 0;

	*field = word_index(words, value);
	if (*field >= 0)
		return 0;
	for (; words[last + 1]; last++)
		snprintf(others + strlen(others), sizeof(others) - strlen(others), "%s%s",
			 last ? ", " : "", words[last]);
	return error_set(error, -EINVAL, "option '%s' must be %s or %s, not '%s'", key, others,
			 words[last], value);
}

static int set_limit(uint64_t *field, const char *key, const char *value, struct error *error)
{
	bool is_size = !strcmp(key, "size");

	if (!config_parse_number(value, is_size, field) || *field > INT64_MAX)
		return error_set(error, -EINVAL,
				 "option '%s' must be a whole number such as %s, not '%s'", key,
				 is_size ? "500M or 10G" : "5000 or 100k", value);
	if (*field < (is_size ? LEAST_SIZE : 1))
		return error_set(
			error, -EINVAL,
			"option '%s' must be at least %s, not '%s'; leave it out for no limit", key,
			is_size ? "4K" : "1", value);
	return 0;
}

static int add_security(struct options *options, const char *key, const char *value,
			struct error *error)
{
	size_t length = strlen(value);
	bool is_quoted = *value == '"' && strchr(value + 1, '"') == value + length - 1;
	char *longer;

	if (!length)
		return error_set(error, -EINVAL, "option '%s' has an empty value", key);
	/* The kernel would take what follows a stray quote or comma for another option. */
	if (!is_quoted && strpbrk(value, "\","))
		return error_set(error, -EINVAL, "option '%s' is wrongly quoted", key);
	if (asprintf(&longer, "%s,%s=%s", options->security ?: "", key, value) < 0)
		return error_errno(error, -ENOMEM, "option '%s'", key);
	free(options->security);
	options->security = longer;
	return 0;
}

static int need_ids(struct options *options, struct error *error)
{
	if (!options->ids)
		options->ids = idmap_new();
	return options->ids ? 0 : error_errno(error, -ENOMEM, "options");
}

/* @key is uidmapping, gidmapping, squash_to_uid or squash_to_gid. */
static int set_ids(struct options *options, const char *key, const char *value, struct error *error)
{
	struct id_rule *rule;
	int err = need_ids(options, error);

	if (err)
		return err;
	rule = &options->ids->rules[strstr(key, "uid") ? ID_USER : ID_GROUP];
	if (strstr(key, "mapping"))
		return idmap_parse_ranges(rule, key, value, error);
	return idmap_parse_squash(rule, key, value, error);
}

/* squash_to_uid and squash_to_gid override it, whether they come before or after. */
static int squash_to_root(struct options *options, struct error *error)
{
	int err = need_ids(options, error);

	for (int kind = 0; !err && kind < ID_KINDS; kind++)
		if (options->ids->rules[kind].squash == IDMAP_NONE)
			options->ids->rules[kind].squash = 0;
	return err;
}

static int parse_podman_pair(struct options *options, int index, const char *value,
			     struct error *error)
{
	static const char *const xattrs[] = { NULL, "security.fuseoverlayfs.override_stat",
					      "user.containers.override_stat" };
	static const char *const places[] = { "0", "1", "2", NULL };
	static const char *const fsync[] = { "0", "1", NULL };
	const char *key = options->union_key = podman_keys[index];
	int choice, err;

	if (!strcmp(key, "xattr_permissions")) {
		err = set_choice(&choice, key, value, places, error);
		options->override_xattr = err ? NULL : xattrs[choice];
	} else if (!strcmp(key, "fsync")) {
		err = set_choice(&choice, key, value, fsync, error);
		options->is_volatile = !choice;
	} else {
		err = set_ids(options, key, value, error);
	}
	return err;
}

static int parse_pair(struct options *options, const char *key, char *value, struct error *error)
{
	static const char *const bpf[] = { "auto", "on", "off", NULL };
	static const char *const cow[] = { "block", "file", NULL };
	static const char *const share[] = { "auto", "mapped", "all", "none", NULL };
	static const char *const consistency[] = { "strict", "close-to-open", "exclusive", NULL };

	if (word_index(union_keys, key) >= 0)
		options->union_key = union_keys[word_index(union_keys, key)];
	if (!strcmp(key, "lowerdir"))
		return set_lowers(options, value, error);
	if (!strcmp(key, "image"))
		return set_string(&options->image, key, value, error);
	if (!strcmp(key, "store"))
		return set_layer(&options->store, key, value, error);
	if (!strcmp(key, "upperdir"))
		return set_layer(&options->upper, key, value, error);
	if (!strcmp(key, "workdir"))
		return set_layer(&options->work, key, value, error);
	if (!strcmp(key, "tenant"))
		return set_string(&options->tenant, key, value, error);
	if (!strcmp(key, "cgroup"))
		return set_string(&options->cgroup, key, value, error);
	if (!strcmp(key, "ceph_conf"))
		return set_string(&options->ceph_conf, key, value, error);
	if (!strcmp(key, "ceph_id"))
		return set_string(&options->ceph_id, key, value, error);
	if (!strcmp(key, "ceph_keyring"))
		return set_string(&options->ceph_keyring, key, value, error);
	if (!strcmp(key, "ceph_fs"))
		return set_string(&options->ceph_fs, key, value, error);
	if (!strcmp(key, "bpf"))
		return set_choice(&options->bpf, key, value, bpf, error);
	if (!strcmp(key, "cow"))
		return set_choice(&options->cow, key, value, cow, error);
	if (!strcmp(key, "share"))
		return set_choice(&options->share, key, value, share, error);
	if (!strcmp(key, "size"))
		return set_limit(&options->size, key, value, error);
	if (!strcmp(key, "inodes"))
		return set_limit(&options->inodes, key, value, error);
	if (word_index(security_keys, key) >= 0)
		return add_security(options, key, value, error);
	if (!strcmp(key, "volume"))
		return set_layer(&options->volume, key, value, error);
	if (!strcmp(key, "consistency")) {
		options->has_consistency = true;
		return set_choice(&options->consistency, key, value, consistency, error);
	}
	if (word_index(podman_keys, key) >= 0)
		return parse_podman_pair(options, word_index(podman_keys, key), value, error);
	return error_set(error, -ENOPROTOOPT, "unknown option '%s'", key);
}

static int parse_flag(struct options *options, const char *word, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(generic_flags); i++) {
		if (!strcmp(word, generic_flags[i].set))
			options->flags |= generic_flags[i].flag;
		else if (!strcmp(word, generic_flags[i].clear))
			options->flags &= ~generic_flags[i].flag;
		else
			continue;
		return 0;
	}
	if (word_index(union_flags, word) >= 0)
		options->union_key = union_flags[word_index(union_flags, word)];
	if (!strcmp(word, "squash_to_root"))
		return squash_to_root(options, error);
	if (!strcmp(word, "volatile"))
		options->is_volatile = true;
	else if (!strcmp(word, "upper_passthrough"))
		options->upper_passthrough = true;
	else if (!strcmp(word, "io_uring"))
		options->io_uring = true;
	else if (!strcmp(word, "allow_other"))
		options->allow_other = true;
	else if (!strcmp(word, "private"))
		options->may_nest = true;
	else if (word_index(without_effect, word) < 0)
		return error_set(error, -ENOPROTOOPT, "unknown option '%s', or it needs a value",
				 word);
	return 0;
}

static char *default_store(void)
{
	const char *data = getenv("XDG_DATA_HOME"), *below = "";
	char *path;

	if (rundir_is_privileged())
		return strdup("/var/lib/tenantfs/store");
	if (!data || *data != '/') {
		data = getenv("HOME") ?: "";
		below = "/.local/share";
	}
	return asprintf(&path, "%s%s/tenantfs/store", data, below) < 0 ? NULL : path;
}

static int check_image(struct options *options, struct error *error)
{
	if (!options->image)
		return error_set(error, -EINVAL, "option 'store' needs an 'image'");
	if (options->lower_count)
		return error_set(error, -EINVAL, "option 'image' cannot go with 'lowerdir'");
	if (!options->store.path)
		options->store.path = default_store();
	if (!options->store.path || !array_push(&options->lowers, &options->lower_count))
		return error_errno(error, -ENOMEM, "option 'store'");
	*options->lowers = options->store;
	options->store.path = NULL;
	return 0;
}

static int check_limits(const struct options *options, struct error *error)
{
	const char *key = options->size ? "size" : "inodes";

	if (!options->size && !options->inodes)
		return 0;
	/* podman gives its mountopt to every mount, and adds "ro" where there is no upper layer. */
	if (!options->upper.path && !(options->flags & MS_RDONLY))
		return error_set(error, -EINVAL,
				 "option '%s' limits an upper layer, and needs an 'upperdir'", key);
	if (options->upper_passthrough)
		return error_set(
			error, -EINVAL,
			"option '%s' cannot go with 'upper_passthrough', whose writes are not counted",
			key);
	return 0;
}

static int check_union(struct options *options, struct error *error)
{
	int err = options->image || options->store.path ? check_image(options, error) : 0;

	if (err)
		return err;
	if (options->has_consistency)
		return error_set(error, -EINVAL, "option 'consistency' needs a 'volume'");
	if (!options->lower_count)
		return error_set(error, -EINVAL,
				 "option 'lowerdir' is missing, and so are 'image' and 'volume'");
	if (options->upper.path && !options->work.path)
		return error_set(error, -EINVAL, "upperdir needs a workdir");
	if (options->work.path && !options->upper.path)
		return error_set(error, -EINVAL, "workdir needs an upperdir");
	if (options->upper.ceph != options->work.ceph)
		return error_set(error, -EINVAL,
				 "upperdir and workdir must be on the same filesystem");
	err = check_limits(options, error);
	if (!options->upper.path)
		options->flags |= MS_RDONLY;
	return err;
}

static int check_owners(struct options *options, struct error *error)
{
	if (idmap_is_identity(options->ids))
		free(take(&options->ids));
	if (options->override_xattr && options->bpf == BPF_ON)
		return error_set(error, -EINVAL, "bpf=on, but " OPTIONS_OVERRIDE_IS_SLOW);
	if (options->override_xattr)
		options->bpf = BPF_OFF;
	return 0;
}

static int check(struct options *options, struct error *error)
{
	int err = options->volume.path ? 0 : check_union(options, error);

	if (options->volume.path && options->union_key)
		return error_set(error, -EINVAL,
				 "option '%s' is for unions, and cannot go with 'volume'",
				 options->union_key);
	err = err ?: check_owners(options, error);
	if (err)
		return err;
	if (options->cgroup && *options->cgroup != '/')
		return error_set(error, -EINVAL, "cgroup must be an absolute path, not '%s'",
				 options->cgroup);
	if (!options->tenant)
		return set_string(&options->tenant, "tenant", "default", error);
	return rundir_check_name(options->tenant, error);
}

int options_parse(const char *text, struct options *options, struct error *error)
{
	autofree char *copy = strdup(text);
	struct error unknown = { "" };
	bool is_sloppy = false;

	*options = (struct options){ 0 };
	if (!copy)
		return error_errno(error, -ENOMEM, "options");
	for (char *rest = copy; rest;) {
		char *value = next_option(&rest), *key = strsep(&value, "=");
		int err;

		if ((!*key && !value) || !strncmp(key, "x-", 2))
			continue;
		if (!value && !strcmp(key, "sloppy")) {
			is_sloppy = true;
			continue;
		}
		err = value ? parse_pair(options, key, value, error) :
			      parse_flag(options, key, error);
		if (err && err != -ENOPROTOOPT)
			return err;
		if (err && !*unknown.text)
			unknown = *error;
	}
	if (*unknown.text && !is_sloppy)
		return error_set(error, -EINVAL, "%s", unknown.text);
	return check(options, error);
}

void options_free(struct options *options)
{
	for (size_t i = 0; i < options->lower_count; i++)
		free(options->lowers[i].path);
	free(options->lowers);
	free(options->upper.path);
	free(options->work.path);
	free(options->volume.path);
	free(options->image);
	free(options->store.path);
	free(options->tenant);
	free(options->cgroup);
	free(options->ceph_conf);
	free(options->ceph_id);
	free(options->ceph_keyring);
	free(options->ceph_fs);
	free(options->security);
	free(options->ids);
	*options = (struct options){ 0 };
}

size_t options_layer_count(const struct options *options)
{
	if (options->volume.path)
		return 1;
	return options->lower_count + (options->upper.path ? 2 : 0);
}

const struct layer_spec *options_layer(const struct options *options, size_t index)
{
	if (options->volume.path)
		return &options->volume;
	if (index < options->lower_count)
		return &options->lowers[index];
	return index == options->lower_count ? &options->upper : &options->work;
}

const char *options_layer_role(const struct options *options, size_t index)
{
	if (options->volume.path)
		return "volume";
	if (index < options->lower_count)
		return options->image ? "store" : "lowerdir";
	return index == options->lower_count ? "upperdir" : "workdir";
}

int options_blame(const struct options *options, size_t index, int err, struct error *error)
{
	struct error cause;

	if (!err || index == options_layer_count(options))
		return err;
	cause = *error;
	return error_set(error, err, "%s %s%.400s: %s", LAYER_ARGS(options, index), cause.text);
}

int options_check_overlap(const struct options *options,
			  bool (*holds)(void *context, size_t outer, size_t inner), void *context,
			  struct error *error)
{
	for (size_t i = options->lower_count; i < options_layer_count(options); i++) {
		for (size_t j = 0; j < i; j++) {
			bool inside = holds(context, j, i);

			if (inside || holds(context, i, j))
				return error_set(error, -EINVAL,
						 "layers overlap: " LAYER_FORMAT
						 " is inside " LAYER_FORMAT,
						 LAYER_ARGS(options, inside ? i : j),
						 LAYER_ARGS(options, inside ? j : i));
		}
	}
	return 0;
}
