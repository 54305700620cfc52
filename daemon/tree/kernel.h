/* SPDX-License-Identifier: Apache-2.0 */
/* What a tree may ask of the kernel that it is mounted in. */
#ifndef TREE_KERNEL_H
#define TREE_KERNEL_H

#include <stddef.h>
#include <stdint.h>

struct tree_kernel {
	struct fusebpf *fb;
	struct fusebpf_conn *fast_path; /* may be NULL */
	/* At most one of these two is set. */
	uint32_t mappings; /* the kinds that the fast path shares, as in fusebpf.h */
	uint32_t sharing; /* the classes of files to open for passthrough, as in image/backing.h */
	bool passes_upper; /* the files of a local upper layer may use passthrough too */

	void *context;
	/* Have it ask for the attributes again. This does not wait. */
	void (*expire)(void *context, uint64_t id);
	/* The same, and say whether it still has the node. */
	bool (*holds)(void *context, uint64_t id);
	/* Have it drop stale pages too. With @waits, other requests may have to be served first. */
	void (*invalidate)(void *context, uint64_t id, bool waits);
	/* Free the memory of pages that are still valid, unless the mount is busy. */
	void (*drop_pages)(void *context, const uint64_t *ids, size_t count);
	/* Optional. Let BPF post no more changes of the node, until it is granted again. */
	void (*revoke)(void *context, uint64_t id);
	/* Returns a backing id. */
	int (*open_backing)(void *context, int fd);
	void (*close_backing)(void *context, int backing_id);
};

#endif
