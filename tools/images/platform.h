/* SPDX-License-Identifier: Apache-2.0 */
/* Which variant of an image a host should get. The order of preference is containerd's. */
#ifndef IMAGES_PLATFORM_H
#define IMAGES_PLATFORM_H

#include <jansson.h>
#include <limits.h>

#define PLATFORM_UNFIT INT_MAX

struct platform {
	char os[32], architecture[32];
	unsigned int major, minor; /* of a variant such as v8.2 */
	bool has_odd_variant; /* one that is no such version */
	bool is_host; /* nobody chose it, so the host's 32-bit architecture will do too */
	char text[128]; /* for messages */
};

/* From OS/ARCH[/VARIANT], or with NULL this host's. */
struct platform platform_parse(const char *text);
/* How well the platform of a descriptor suits @wanted. Lower is better. */
int platform_rank(const struct platform *wanted, json_t *fields);
/* The same test for a configuration, few of which give their variant. */
bool platform_has_architecture(const struct platform *wanted, json_t *config);

#endif
