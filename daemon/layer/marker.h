/* SPDX-License-Identifier: Apache-2.0 */
/* How a layer stores its markers, as docs/internals/format.md specifies. */
#ifndef LAYER_MARKER_H
#define LAYER_MARKER_H

#include <limits.h>
#include <linux/limits.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define FORMAT_VERSION 1
/* The version of a layer whose tree may lack changes that are in its log. */
#define FORMAT_WITH_LOG 2

/* Keys of xattrs, after "trusted.overlay." or "user.overlay.". */
#define MARK_OPAQUE "opaque"
#define MARK_WHITEOUT "whiteout"
#define MARK_REDIRECT "redirect"
#define MARK_METACOPY "metacopy"
#define MARK_FORMAT "tenantfs.format"
#define MARK_NEEDS_ROOT "tenantfs.needsroot"
#define MARK_ORIGIN "tenantfs.origin"
#define MARK_PROOF "tenantfs.proof"
#define MARK_LINKS "tenantfs.links"
#define MARK_BLOCKS "tenantfs.blocks"
#define MARK_UNSIZED "tenantfs.unsized"
#define MARK_MTIME "tenantfs.mtime"
#define MARK_ZERO_DEVICE "tenantfs.zerodev"
#define MARK_IMPLIED "tenantfs.implied"
#define MARK_IMAGE "tenantfs.image"
#define MARK_OWNER "tenantfs.owner."
#define MARK_INTENT "tenantfs.intent"
#define MARK_STAGING "tenantfs.staging"
#define MARK_NUMBER "tenantfs.number"
#define MARK_COUNTER "tenantfs.counter"

#define METACOPY_PARTIAL "p"

#define TRUSTED_PREFIX "trusted.overlay."
#define USER_PREFIX "user.overlay."
#define FUSE_OVERLAYFS_PREFIX "user.fuseoverlayfs."

#define NAME_WHITEOUT_PREFIX ".wh."
#define NAME_OPAQUE ".wh..wh..opq"
#define NAME_PRIVATE ".wh..wh.tenantfs"
#define NAME_INDEX "index"
#define NAME_MAPS "maps"
#define NAME_WORK "work"
#define PATH_INDEX NAME_PRIVATE "/" NAME_INDEX
#define PATH_MAPS NAME_PRIVATE "/" NAME_MAPS

#define XATTR_ACCESS_ACL "system.posix_acl_access"
#define XATTR_DEFAULT_ACL "system.posix_acl_default"

/* What a copied-up file looked like below, and where. */
struct origin {
	uint64_t size;
	struct timespec mtime;
	const char *path;
};

/* Two hashes, either of which proves that an origin is still the same file. 0 proves nothing. */
struct proof {
	uint64_t identity; /* of the origin's inodes, which any change to them alters */
	uint64_t image; /* of the id of the imported image that has it */
};

/* Hashes of a partial file's origin. They decide only for a file that has no proof. */
struct stamp {
	uint64_t identity, change, sample;
};

/* The first line of a partial file's marker. */
struct blocks_head {
	uint64_t limit;
	struct stamp stamp;
	uint64_t file, length, sum; /* of the map file */
};

#define MARKER_HEX_SIZE 16L
#define MARKER_BLOCKS_SIZE (7 * (MARKER_HEX_SIZE + 1))
#define MARKER_MAX_LIMIT (1ULL << 44)

/* How a name is stored in a layer of this format, and back. False: it is the layer's own. */
int marker_encode_name(const char *name, char stored[NAME_MAX + 1]);
bool marker_decode_name(const char *stored, char name[NAME_MAX + 1]);
/* The same for xattrs, in any layer. */
int marker_encode_xattr(const char *name, char stored[XATTR_NAME_MAX + 1]);
bool marker_decode_xattr(const char *stored, char name[XATTR_NAME_MAX + 1]);
/* The one of the three prefixes above that @name starts with, or "". */
const char *marker_xattr_prefix(const char *name);

/* @text has a NUL after its @length bytes. False: the marker is damaged. */
bool marker_check_redirect(const char *text, size_t length);
bool marker_parse_number(const char *text, size_t length, uint32_t *number);
bool marker_parse_time(const char *text, size_t length, struct timespec *time);
/* The path points into @text. */
bool marker_parse_origin(const char *text, size_t length, struct origin *origin);
/* These two read no more than their size, and need no NUL. */
bool marker_parse_hex(const char text[MARKER_HEX_SIZE], uint64_t *number);
bool marker_parse_blocks(const char *text, size_t length, struct blocks_head *head);
void marker_format_blocks(const struct blocks_head *head, char text[MARKER_BLOCKS_SIZE + 1]);
/* The caller frees it. */
char *marker_format_origin(const struct origin *origin);

struct time_text {
	char text[48];
};

struct time_text marker_format_time(struct timespec time);

struct proof_text {
	char text[2 * (MARKER_HEX_SIZE + 1)];
};

/* A damaged one proves nothing. */
struct proof marker_parse_proof(const char *text, size_t length);
struct proof_text marker_format_proof(struct proof proof);
bool marker_proofs_agree(struct proof a, struct proof b);
/* For struct proof. @image_id may be NULL. */
uint64_t marker_hash_image(const char *image_id);

#endif
