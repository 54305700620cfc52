// SPDX-License-Identifier: Apache-2.0
/* tenantfs-images: the commands of tenantctl that work on a store of images, and need no daemon. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/config.h"
#include "command.h"
#include "helper/request.h"
#include "site.h"
#include "store/local.h"

#define STORE_HELP                                                                                  \
	"  -o OPTIONS            store=DIR or store=ceph@/path, and the ceph_ options of a mount\n" \
	"                        (default store: /var/lib/tenantfs/store)\n"

static const char import_help[] =
	"Store the images of an OCI layout or of docker save, for mounts with -o image=NAME.\n"
	"ARCHIVE is a directory, a tar archive that may have gzip or zstd, or - for the input.\n"
	"\n" STORE_HELP "  --name NAME           in place of the names in the archive\n"
	"  --platform OS/ARCH    which variant to take (default: this host's)\n"
	"  --max-size SIZE       the most to unpack (default: 1G plus 100 times the archive)\n"
	"  --max-entries COUNT   the most files to unpack (default: 2000000)\n"
	"  -q, --quiet           show no progress\n"
	"\n"
	"Example:\n"
	"  tenantctl import -o store=ceph@/store app.tar\n";

static const char list_help[] = "List the images of a store, and whether any host has them in use.\n"
				"\n" STORE_HELP "  --json                print an array of objects\n"
				"\n"
				"Example:\n"
				"  tenantctl images -o store=ceph@/store\n";

static const char remove_help[] =
	"Remove images, by name or id, unless one is in use on any host. Also remove all that is\n"
	"left unused: images without a name, layers, and what interrupted imports have left.\n"
	"\n" STORE_HELP "  --unused              name no image, and remove only what is unused\n"
	"\n"
	"Example:\n"
	"  tenantctl rmi -o store=ceph@/store localhost/app:1.0\n";

static const struct verb {
	const char *name, *arguments, *help;
	const char *letters; /* of its options */
	size_t least, most; /* operands */
	int (*run)(struct command *command, struct error *error);
} verbs[] = {
	{ "import", "[OPTIONS] ARCHIVE", import_help, "onpseq", 1, 1, import_run },
	{ "images", "[OPTIONS]", list_help, "oj", 0, 0, list_run },
	{ "rmi", "[OPTIONS] IMAGE...|--unused", remove_help, "ou", 1, SIZE_MAX, remove_run },
};

static const struct option long_options[] = {
	{ "help", no_argument, NULL, 'h' },
	{ "name", required_argument, NULL, 'n' },
	{ "platform", required_argument, NULL, 'p' },
	{ "max-size", required_argument, NULL, 's' },
	{ "max-entries", required_argument, NULL, 'e' },
	{ "quiet", no_argument, NULL, 'q' },
	{ "json", no_argument, NULL, 'j' },
	{ "unused", no_argument, NULL, 'u' },
	{ 0 },
};

int command_blame_store(const struct command *command, int err, struct error *error)
{
	const struct error cause = *error;

	if (!err || err == -EINTR)
		return err;
	return error_set(error, err, "%s %s%.200s: %s", LAYER_ARGS(&command->options, 0), cause.text);
}

/* A size is spelt as in a configuration file. */
static int parse_size(const char *text, uint64_t *size, struct error *error)
{
	struct config config = { 0 };

	if (config_set(&config, CONFIG_CACHE_SIZE, text, error) || !config.cache_size)
		return error_set(error, -EINVAL, "--max-size must be a size such as 50G, not '%s'",
				 text);
	*size = config.cache_size;
	return 0;
}

static int parse_count(const char *text, uint64_t *count, struct error *error)
{
	*count = strtoull(text, NULL, 10);
	if (text[strspn(text, "0123456789")] || !*count || *count > UINT32_MAX)
		return error_set(error, -EINVAL, "--max-entries must be a whole number, not '%s'",
				 text);
	return 0;
}

static int parse_option(int letter, struct command *command, struct request *request,
			struct error *error)
{
	if (letter == 'o')
		return request_add_options(request, optarg, error);
	if (letter == 's')
		return parse_size(optarg, &command->budget.max_size, error);
	if (letter == 'e')
		return parse_count(optarg, &command->budget.max_entries, error);
	if (letter == 'n' || letter == 'p')
		*(letter == 'n' ? &command->name : &command->platform) = optarg;
	command->is_quiet |= letter == 'q';
	command->as_json |= letter == 'j';
	command->wants_unused |= letter == 'u';
	return 0;
}

/* The options are those of a mount, so that one string can serve for both. */
static int parse_store(struct command *command, struct request *request, struct error *error)
{
	int err;

	command->has_store = request->text && strstr(request->text, "store=");
	err = request_add_options(request, "image=any", error);
	return err ?: options_parse(request->text, &command->options, error);
}

/* Returns 1 if it has done all that was asked. */
static int parse_arguments(const struct verb *verb, int argc, char **argv, struct command *command,
			   struct error *error)
{
	cleanup(request_free) struct request request = { 0 };
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "ho:q", long_options, NULL)) != -1) {
		if (letter == 'h') {
			printf("usage: tenantctl %s %s\n\n%s", verb->name, verb->arguments, verb->help);
			return 1;
		}
		if (!strchr(verb->letters, letter))
			return error_set(error, -EINVAL, "bad argument '%s'; see tenantctl %s --help",
					 argv[optind - 1], verb->name);
		err = parse_option(letter, command, &request, error);
	}
	command->operands = argv + optind;
	command->operand_count = argc - optind;
	if (!err && (command->operand_count + command->wants_unused < verb->least ||
		     command->operand_count > verb->most))
		return error_set(error, -EINVAL, "usage: tenantctl %s %s", verb->name,
				 verb->arguments);
	return err ?: parse_store(command, &request, error);
}

static int run(int argc, char **argv, struct command *command, struct error *error)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(argv[1], verbs[i].name))
			return parse_arguments(&verbs[i], argc - 1, argv + 1, command, error) ?:
				       verbs[i].run(command, error);
	return error_set(error, -EINVAL, "this program is run by tenantctl import, images and rmi");
}

int main(int argc, char **argv)
{
	struct command command = { .budget.max_entries = BUDGET_ENTRIES };
	struct error error = { "" };
	int fd, err;

	/* No file of a store may take the place of a standard stream that the caller has closed. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	local_init();
	err = run(argc, argv, &command, &error);
	if (fflush(stdout) && err >= 0)
		err = error_errno(&error, -errno, "output");
	if (err < 0)
		fprintf(stderr, "tenantctl: %s\n", error.text);
	if (site_is_stuck())
		_exit(err < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
	options_free(&command.options);
	return err < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
