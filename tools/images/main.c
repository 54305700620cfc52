// SPDX-License-Identifier: Apache-2.0
/* tenantfs-images: the commands of tenantctl that work on images. Their help is in tenantctl. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/version.h"
#include "command.h"
#include "connection.h"
#include "proto/config.h"

static const char usage[] = "usage: tenantfs-images import|images|rmi|export [ARGUMENT...]\n"
			    "\n"
			    "A part of tenantctl, which runs it for those commands.\n"
			    "\n"
			    "Example:\n"
			    "  tenantctl import --help\n";

static const struct verb {
	const char *name;
	int (*run)(struct command *command, struct error *error);
	const char *letters; /* of its options */
	const char *operands; /* what it expects, in words */
	size_t least, most;
	bool uses_store;
} verbs[] = {
	{ "import", import_run, "onpseq", "one archive", 1, 1, true },
	{ "images", list_run, "oj", "only options", 0, 0, true },
	{ "rmi", remove_run, "ouf", "an image or --unused", 1, SIZE_MAX, true },
	{ "export", export_layer, "oc", "one file", 1, 1, false },
};

static const struct option long_options[] = {
	{ "name", required_argument, NULL, 'n' },
	{ "platform", required_argument, NULL, 'p' },
	{ "max-size", required_argument, NULL, 's' },
	{ "max-entries", required_argument, NULL, 'e' },
	{ "quiet", no_argument, NULL, 'q' },
	{ "json", no_argument, NULL, 'j' },
	{ "unused", no_argument, NULL, 'u' },
	{ "force", no_argument, NULL, 'f' },
	{ "compress", required_argument, NULL, 'c' },
	{ 0 },
};

int command_blame_store(const struct command *command, int err, struct error *error)
{
	const struct error cause = *error;

	if (!err || err == -EINTR)
		return err;
	return error_set(error, err, "%s %s%.200s: %s", LAYER_ARGS(&command->options, 0),
			 cause.text);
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

static int parse_option(int letter, struct command *command, struct error *error)
{
	if (letter == 'o')
		return request_add_options(&command->request, optarg, error);
	if (letter == 's')
		return parse_size(optarg, &command->budget.max_size, error);
	if (letter == 'e')
		return parse_count(optarg, &command->budget.max_entries, error);
	if (letter == 'n')
		command->name = optarg;
	if (letter == 'p')
		command->platform = optarg;
	if (letter == 'c')
		command->compression = optarg;
	command->is_quiet |= letter == 'q';
	command->as_json |= letter == 'j';
	command->wants_unused |= letter == 'u';
	command->is_forced |= letter == 'f';
	return 0;
}

/* The options are those of a mount, so that one string can serve for both. */
static int parse_store(struct command *command, struct error *error)
{
	struct request *request = &command->request;
	int err;

	command->has_store = request->text && strstr(request->text, "store=");
	err = request_add_options(request, "image=any", error);
	return err ?: options_parse(request->text, &command->options, error);
}

static int parse_arguments(const struct verb *verb, int argc, char **argv, struct command *command,
			   struct error *error)
{
	int letter, err = 0;

	opterr = 0;
	while (!err && (letter = getopt_long(argc, argv, "o:q", long_options, NULL)) != -1) {
		if (!strchr(verb->letters, letter))
			return error_set(error, -EINVAL,
					 "bad argument '%s'; see tenantctl %s --help",
					 argv[optind - 1], verb->name);
		err = parse_option(letter, command, error);
	}
	if (err)
		return err;
	command->operands = argv + optind;
	command->operand_count = argc - optind;
	if (command->operand_count + command->wants_unused < verb->least ||
	    command->operand_count > verb->most)
		return error_set(error, -EINVAL, "expected %s; see tenantctl %s --help",
				 verb->operands, verb->name);
	return verb->uses_store ? parse_store(command, error) : 0;
}

static int run(int argc, char **argv, struct command *command, struct error *error)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(argv[1], verbs[i].name))
			return parse_arguments(&verbs[i], argc - 1, argv + 1, command, error) ?:
				       verbs[i].run(command, error);
	if (argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")))
		return fputs(usage, stdout) < 0 ? error_errno(error, -errno, "output") : 0;
	if (argc == 2 && !strcmp(argv[1], "--version"))
		return version_print("tenantfs-images") ? error_errno(error, -errno, "output") : 0;
	return error_set(error, -EINVAL, "this is a part of tenantctl; see tenantctl --help");
}

/* Walking a layer takes a descriptor for each directory on the way down. */
static void raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

int main(int argc, char **argv)
{
	struct command command = { .budget.max_entries = BUDGET_ENTRIES };
	struct error error = { "" };
	int fd, err;

	/* No file of a store may take the place of a standard stream that the caller has closed. */
	while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	raise_file_limit();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	err = run(argc, argv, &command, &error);
	if (fflush(stdout) && !err)
		err = error_errno(&error, -errno, "output");
	if (err)
		fprintf(stderr, "tenantctl: %s\n", error.text);
	if (connection_is_stuck())
		_exit(err ? EXIT_FAILURE : EXIT_SUCCESS);
	options_free(&command.options);
	request_free(&command.request);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
