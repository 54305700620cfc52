// SPDX-License-Identifier: Apache-2.0
#include "platform.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/utsname.h>

#include "base/cleanup.h"

#define MAX_VERSION 99
/* Worse than any variant of the wanted architecture. */
#define RANK_32_BIT ((MAX_VERSION + 1) * (MAX_VERSION + 1))
/* Armv9.0 includes Armv8.5, Armv9.1 Armv8.6, and so on. */
#define ARMV9_LEAD 5

/* What images and uname call an architecture, and the variant that they mean if they give none. */
static const struct alias {
	const char *name, *architecture;
	unsigned int major;
} aliases[] = {
	{ "amd64", "amd64", 1 }, { "x86_64", "amd64", 1 },  { "x86-64", "amd64", 1 },
	{ "i386", "386", 0 },	 { "i586", "386", 0 },	    { "i686", "386", 0 },
	{ "arm64", "arm64", 8 }, { "aarch64", "arm64", 8 }, { "arm", "arm", 7 },
	{ "armhf", "arm", 7 },	 { "armel", "arm", 6 },	    { "armv6l", "arm", 6 },
	{ "armv7l", "arm", 7 },	 { "armv8l", "arm", 8 },    { "loongarch64", "loong64", 0 },
};

static void set_variant(struct platform *platform, const char *variant)
{
	unsigned long major, minor = 0;
	char *end;

	major = strtoul(variant + !strncasecmp(variant, "v", 1), &end, 10);
	if (*end == '.')
		minor = strtoul(end + 1, &end, 10);
	platform->has_odd_variant = *end || major > MAX_VERSION || minor > MAX_VERSION;
	platform->major = major;
	platform->minor = minor;
}

/* Any of the three may be NULL. */
static struct platform normalize(const char *os, const char *architecture, const char *variant)
{
	struct platform platform = { 0 };

	architecture = architecture ?: "";
	for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
		if (!strcasecmp(architecture, aliases[i].name)) {
			architecture = aliases[i].architecture;
			platform.major = aliases[i].major;
			break;
		}
	}
	snprintf(platform.os, sizeof(platform.os), "%s", os && *os ? os : "linux");
	snprintf(platform.architecture, sizeof(platform.architecture), "%s", architecture);
	if (variant && *variant)
		set_variant(&platform, variant);
	return platform;
}

struct platform platform_parse(const char *text)
{
	struct platform platform;
	char copy[sizeof(platform.text)], *rest = copy;
	const char *os, *architecture;
	struct utsname host = { 0 };

	uname(&host);
	snprintf(copy, sizeof(copy), "%s", text ?: "linux");
	os = strsep(&rest, "/");
	architecture = strsep(&rest, "/") ?: host.machine;
	platform = normalize(os, architecture, rest);
	platform.is_host = !text;
	if (text)
		snprintf(platform.text, sizeof(platform.text), "%s", text);
	else
		snprintf(platform.text, sizeof(platform.text), "linux/%s", platform.architecture);
	return platform;
}

static struct platform platform_of(json_t *fields)
{
	return normalize(json_string_value(json_object_get(fields, "os")),
			 json_string_value(json_object_get(fields, "architecture")),
			 json_string_value(json_object_get(fields, "variant")));
}

static bool is_architecture(const struct platform *platform, const char *name)
{
	return !strcasecmp(platform->architecture, name);
}

/* The latest variant that @wanted can run is the best. */
static int rank_variant(const struct platform *wanted, const struct platform *offered)
{
	unsigned int newest_minor = wanted->minor + ARMV9_LEAD * (wanted->major - offered->major);

	if (wanted->has_odd_variant || offered->has_odd_variant)
		return wanted->has_odd_variant && offered->has_odd_variant ? 0 : PLATFORM_UNFIT;
	if (offered->major > wanted->major || offered->minor > newest_minor)
		return PLATFORM_UNFIT;
	return (int)((wanted->major - offered->major) * (MAX_VERSION + 1) + MAX_VERSION -
		     offered->minor);
}

int platform_rank(const struct platform *wanted, json_t *fields)
{
	const struct platform offered = platform_of(fields);
	bool is_32_bit_sibling =
		(is_architecture(wanted, "amd64") && is_architecture(&offered, "386")) ||
		(is_architecture(wanted, "arm64") && is_architecture(&offered, "arm"));
	int rank = rank_variant(wanted, &offered);

	if (rank == PLATFORM_UNFIT || strcasecmp(wanted->os, offered.os) != 0)
		return PLATFORM_UNFIT;
	if (is_architecture(&offered, wanted->architecture))
		return rank;
	return wanted->is_host && is_32_bit_sibling ? RANK_32_BIT + rank : PLATFORM_UNFIT;
}

bool platform_has_architecture(const struct platform *wanted, json_t *config)
{
	const struct platform offered = platform_of(config);

	return !strcasecmp(wanted->os, offered.os) &&
	       is_architecture(&offered, wanted->architecture);
}
