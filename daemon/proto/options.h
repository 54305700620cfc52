/* SPDX-License-Identifier: Apache-2.0 */
/* Mount options. The helper and the daemon parse the same string. */
#ifndef PROTO_OPTIONS_H
#define PROTO_OPTIONS_H

#include <stddef.h>

#include "base/error.h"
#include "host/idmap.h"

#define OPTIONS_MAX_LOWERS 500
#define OPTIONS_OVERRIDE_IS_SLOW "with xattr_permissions only the daemon knows owners and modes"

struct layer_spec {
	char *path; /* NULL if not given; without the "ceph@" */
	bool ceph;
};

enum {
	BPF_AUTO,
	BPF_ON,
	BPF_OFF
};
enum {
	COW_BLOCK,
	COW_FILE
};
enum {
	SHARE_AUTO,
	SHARE_MAPPED,
	SHARE_ALL,
	SHARE_NONE
};
enum {
	CONSISTENCY_STRICT,
	CONSISTENCY_CLOSE_TO_OPEN,
	CONSISTENCY_EXCLUSIVE
};

struct options {
	struct layer_spec *lowers; /* topmost first */
	size_t lower_count;
	struct layer_spec upper, work;
	struct layer_spec volume; /* in place of all those */
	char *image; /* with it, the one lower layer is the image store that has the real ones */
	struct layer_spec store; /* only while parsing */
	char *tenant, *cgroup;
	char *ceph_conf, *ceph_id, *ceph_keyring, *ceph_fs;
	int bpf, cow, share, consistency;
	uint64_t size, inodes; /* limits on the upper layer, or 0 */
	bool has_consistency;
	const char *union_key; /* an option that was given, and means nothing to a volume */
	unsigned long flags; /* MS_* */
	bool allow_other;
	char *security; /* SELinux's options, each after a comma, for the kernel */
	bool is_volatile;
	bool io_uring;
	bool upper_passthrough;
	bool may_nest; /* "private", which podman passes for an overlay on a volume or an image */
	struct idmap *ids; /* NULL if ids are shown as they are stored */
	const char *override_xattr; /* the xattr that holds owners and modes, or NULL */
};

/* Call options_free() whatever the result. */
int options_parse(const char *text, struct options *options, struct error *error);
void options_free(struct options *options);

/* The lowers, then the upper and the work directory if there are any. Or else the volume. */
size_t options_layer_count(const struct options *options);
const struct layer_spec *options_layer(const struct options *options, size_t index);
/* "lowerdir", "store", "upperdir", "workdir" or "volume". */
const char *options_layer_role(const struct options *options, size_t index);
/* Check that no two layers overlap, other than lowers. @holds says if one is or holds another. */
int options_check_overlap(const struct options *options,
			  bool (*holds)(void *context, size_t outer, size_t inner), void *context,
			  struct error *error);

/* Unless @err is 0, put the layer before the text of @error. Returns @err. */
int options_blame(const struct options *options, size_t index, int err, struct error *error);

/* How a user wrote a layer, for messages. */
#define LAYER_FORMAT "%s %s%s"
#define LAYER_ARGS(options, index)                                                              \
	options_layer_role(options, index), options_layer(options, index)->ceph ? "ceph@" : "", \
		options_layer(options, index)->path

#endif
