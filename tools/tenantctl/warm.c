// SPDX-License-Identifier: Apache-2.0
#include "warm.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "arguments.h"
#include "base/path.h"
#include "host/mounts.h"
#include "proto/options.h"
#include "tenants.h"

#define HELPER "tenantfs"
#define LIST_MAX_MIB 32
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

/* Lines end in LF or CRLF. */
static int copy_lines(FILE *list, const char *path, FILE *paths, struct error *error)
{
	autofree char *text = malloc((LIST_MAX_MIB << 20) + 1);
	size_t length, at = 0;

	if (!text)
		return error_errno(error, -errno, "%s", path);
	length = fread(text, 1, (LIST_MAX_MIB << 20) + 1, list);
	if (ferror(list))
		return error_errno(error, -errno, "%s", path);
	if (length > LIST_MAX_MIB << 20)
		return error_set(error, -EFBIG, "%s: larger than %d MiB", path, LIST_MAX_MIB);
	text[length] = 0;
	if (strlen(text) != length)
		return error_set(error, -EINVAL, "%s: not lines of text (UTF-16, perhaps)", path);
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		at = strlen(BYTE_ORDER_MARK);
	for (; at < length; at++)
		if (text[at] != '\r' || text[at + 1] != '\n')
			putc(text[at], paths);
	return 0;
}

static int copy_list(const char *path, FILE *paths, struct error *error)
{
	FILE *list;
	int err;

	if (!strcmp(path, "-"))
		return copy_lines(stdin, path, paths, error);
	list = fopen(path, "re");
	if (!list)
		return error_errno(error, -errno, "%s", path);
	err = copy_lines(list, path, paths, error);
	fclose(list);
	return err;
}

/* The caller frees @text, whatever the result. */
static int collect_paths(char **arguments, const char *list, char **text, struct error *error)
{
	size_t size;
	cleanup(close_stream) FILE *paths = open_memstream(text, &size);

	if (!paths)
		return error_errno(error, -errno, "paths");
	if (!*arguments && !list)
		fputs("/", paths);
	for (; *arguments; arguments++) {
		if (!**arguments || strchr(*arguments, '\n'))
			return error_set(error, -EINVAL,
					 "a path may not be empty or hold a newline");
		fprintf(paths, "%s\n", *arguments);
	}
	return list ? copy_list(list, paths, error) : 0;
}

/* The mount helper's error message becomes @error. */
static int run_helper(char *mountpoint, char *options, struct error *error)
{
	autoclose int caught = memfd_create(HELPER, MFD_CLOEXEC);
	char path[PATH_MAX], cause[sizeof(error->text)] = "";
	posix_spawn_file_actions_t actions;
	int status = 0, err = caught < 0 ? -errno : path_of_sibling(HELPER, path);
	pid_t child;

	if (err)
		return error_errno(error, err, "cannot run " HELPER);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, caught, STDERR_FILENO);
	err = -posix_spawn(&child, path, &actions, NULL,
			   (char *[]){ HELPER, mountpoint, "-o", options, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (!err && waitpid(child, &status, 0) < 0)
		err = -errno;
	if (err)
		return error_errno(error, err, "cannot run %s", path);
	if (!status)
		return 0;
	if (pread(caught, cause, sizeof(cause) - 1, 0) > 0)
		cause[strcspn(cause, "\n")] = 0;
	return error_set(error, -ECHILD, "%s", *cause ? cause : HELPER " failed");
}

/* Returns a descriptor that alone keeps the mount, so that it goes however this program ends. */
static int mount_detached(char *options, struct error *error)
{
	autofree char *mountpoint = path_join(getenv("TMPDIR") ?: "/tmp", "tenantfs-warm-XXXXXX");
	int fd;

	if (!mountpoint || !mkdtemp(mountpoint))
		return error_errno(error, -errno, "cannot make a mount point");
	fd = run_helper(mountpoint, options, error);
	if (!fd) {
		fd = open(mountpoint, O_PATH | O_CLOEXEC);
		if (fd < 0)
			fd = error_errno(error, -errno, "%s", mountpoint);
		mounts_detach(mountpoint);
	}
	rmdir(mountpoint);
	return fd;
}

static int warm_unmounted(char *text, const char *paths, struct error *error)
{
	cleanup(options_free) struct options options = { 0 };
	autoclose int fd = -1;
	char root[32];
	int err = options_parse(text, &options, error);

	if (err)
		return err;
	if (options.upper.path)
		return error_set(error, -EINVAL,
				 "an image has no upperdir; give its lowerdir alone");
	fd = mount_detached(text, error);
	if (fd < 0)
		return fd;
	snprintf(root, sizeof(root), "/proc/self/fd/%d", fd);
	return tenants_run_job(root, "the image", MESSAGE_WARM, paths, error);
}

int warm_run(int argc, char **argv, struct error *error)
{
	static const struct option long_options[] = { { "list", required_argument, NULL, 'l' },
						      { 0 } };
	char *options = NULL, *list = NULL, *mountpoint;
	autofree char *paths = NULL;
	int letter, err;

	opterr = 0;
	while ((letter = getopt_long(argc, argv, "o:", long_options, NULL)) != -1) {
		char **value = letter == 'o' ? &options : &list;

		if (letter == '?')
			return bad_argument(argv[optind - 1], error);
		if (*value)
			return error_set(error, -EINVAL,
					 "repeated argument '%s'; see tenantctl --help",
					 argv[optind - 1]);
		*value = optarg;
	}
	if (!options && optind == argc)
		return error_set(
			error, -EINVAL,
			"usage: tenantctl warm MOUNTPOINT|-o OPTIONS [--list FILE] [PATH...]");
	mountpoint = options ? NULL : argv[optind++];
	err = collect_paths(argv + optind, list, &paths, error);
	if (err)
		return err;
	return options ? warm_unmounted(options, paths, error) :
			 tenants_run_job(mountpoint, mountpoint, MESSAGE_WARM, paths, error);
}
