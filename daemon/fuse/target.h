/* SPDX-License-Identifier: Apache-2.0 */
/* What a request changes. */
#ifndef FUSE_TARGET_H
#define FUSE_TARGET_H

#include <stddef.h>
#include <stdint.h>

/* The kernel holds the locks of these nodes, except when it writes pages back. */
struct target {
	uint64_t nodes[2]; /* the request's own; and a rename's other directory, or a link's file */
	const char *names[2]; /* in those, or NULL. The second directly follows the first. */
};

/* Whether such a request changes something. */
bool target_changes(uint32_t opcode);
/* It has no nodes if the request changes nothing, or is bound to be refused. */
struct target target_of(const void *request, size_t size);

#endif
