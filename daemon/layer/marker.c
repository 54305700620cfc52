// SPDX-License-Identifier: Apache-2.0
#include "layer/marker.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/cleanup.h"

#define ESCAPE "+"

/* ".snap" is CephFS's door to snapshots. */
static const char *const reserved_names[] = { NAME_PRIVATE, ".snap" };
static const char *const reserved_xattrs[] = { TRUSTED_PREFIX, USER_PREFIX, FUSE_OVERLAYFS_PREFIX };
/* Anything else, such as "ceph.", gives orders to the store. */
static const char *const namespaces[] = { "user.", "trusted.", "security.", "system.posix_acl_" };

static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* The run of escapes that ends @name, if the rest of it is a reserved name. */
static const char *escapes_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(reserved_names); i++) {
		const char *rest = after(name, reserved_names[i]);

		if (rest && !rest[strspn(rest, ESCAPE)])
			return rest;
	}
	return NULL;
}

int marker_encode_name(const char *name, char stored[NAME_MAX + 1])
{
	int length = snprintf(stored, NAME_MAX + 1, "%s%s", name, escapes_of(name) ? ESCAPE : "");

	return length > NAME_MAX ? -ENAMETOOLONG : 0;
}

bool marker_decode_name(const char *stored, char name[NAME_MAX + 1])
{
	const char *escapes = escapes_of(stored);
	size_t length = strlen(stored) - !!escapes;

	if ((escapes && !*escapes) || length > NAME_MAX)
		return false;
	*(char *)mempcpy(name, stored, length) = 0;
	return true;
}

static bool is_ordinary(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(namespaces); i++)
		if (after(name, namespaces[i]))
			return true;
	return false;
}

const char *marker_xattr_prefix(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(reserved_xattrs); i++)
		if (after(name, reserved_xattrs[i]))
			return reserved_xattrs[i];
	return "";
}

/* As in overlayfs, a reserved prefix is escaped by saying its last word twice. */
static const char *last_word(const char *prefix)
{
	return *prefix ? strchr(prefix, '.') + 1 : "";
}

int marker_encode_xattr(const char *name, char stored[XATTR_NAME_MAX + 1])
{
	const char *prefix = marker_xattr_prefix(name);

	if (!is_ordinary(name))
		return -EOPNOTSUPP;
	if (snprintf(stored, XATTR_NAME_MAX + 1, "%s%s%s", prefix, last_word(prefix),
		     name + strlen(prefix)) > XATTR_NAME_MAX)
		return -ERANGE;
	return 0;
}

bool marker_decode_xattr(const char *stored, char name[XATTR_NAME_MAX + 1])
{
	const char *prefix = marker_xattr_prefix(stored);
	const char *rest = after(stored + strlen(prefix), last_word(prefix));

	return rest && is_ordinary(stored) &&
	       snprintf(name, XATTR_NAME_MAX + 1, "%s%s", prefix, rest) <= XATTR_NAME_MAX;
}

static bool is_name(const char *name, size_t length)
{
	return length && length <= NAME_MAX && (length > 2 || strspn(name, ".") < length);
}

bool marker_check_redirect(const char *text, size_t length)
{
	if (!length || strlen(text) != length)
		return false;
	if (*text != '/')
		return !strchr(text, '/') && is_name(text, length);
	for (; *text; text += length) {
		length = strcspn(++text, "/");
		if (!is_name(text, length))
			return false;
	}
	return true;
}

/* A decimal number and the character that must end it. */
static bool scan(const char **text, char end, int64_t least, int64_t most, int64_t *number)
{
	char *rest;

	if (!isdigit((unsigned char)(*text)[**text == '-']))
		return false;
	errno = 0;
	*number = strtoll(*text, &rest, 10);
	*text = rest + 1;
	return !errno && *rest == end && *number >= least && *number <= most;
}

bool marker_parse_number(const char *text, size_t length, uint32_t *number)
{
	int64_t value;

	if (!length || strlen(text) != length || !scan(&text, 0, 0, INT32_MAX, &value))
		return false;
	*number = value;
	return true;
}

static bool scan_time(const char **text, char end, struct timespec *time)
{
	int64_t seconds, nanoseconds;

	if (!scan(text, '.', INT64_MIN, INT64_MAX, &seconds) ||
	    !scan(text, end, 0, 999999999, &nanoseconds))
		return false;
	*time = (struct timespec){ seconds, nanoseconds };
	return true;
}

bool marker_parse_time(const char *text, size_t length, struct timespec *time)
{
	return length && strlen(text) == length && scan_time(&text, 0, time);
}

struct time_text marker_format_time(struct timespec time)
{
	struct time_text text;

	snprintf(text.text, sizeof(text.text), "%jd.%09ld", (intmax_t)time.tv_sec, time.tv_nsec);
	return text;
}

bool marker_parse_origin(const char *text, size_t length, struct origin *origin)
{
	struct timespec mtime;
	int64_t size;

	if (!length || strlen(text) != length || !scan(&text, ' ', 0, INT64_MAX, &size) ||
	    !scan_time(&text, ' ', &mtime))
		return false;
	*origin = (struct origin){ size, mtime, text };
	return *text == '/' && marker_check_redirect(text, strlen(text));
}

char *marker_format_origin(const struct origin *origin)
{
	char *text;

	if (asprintf(&text, "%ju %s %s", (uintmax_t)origin->size,
		     marker_format_time(origin->mtime).text, origin->path) < 0)
		return NULL;
	return text;
}

bool marker_parse_hex(const char text[MARKER_HEX_SIZE], uint64_t *number)
{
	*number = 0;
	for (int i = 0; i < MARKER_HEX_SIZE; i++) {
		bool is_letter = text[i] >= 'a' && text[i] <= 'f';

		if (!is_letter && !isdigit((unsigned char)text[i]))
			return false;
		*number = *number << 4 | (is_letter ? text[i] - 'a' + 10 : text[i] - '0');
	}
	return true;
}

bool marker_parse_blocks(const char *text, size_t length, struct blocks_head *head)
{
	uint64_t *const fields[] = { &head->limit,	  &head->stamp.identity,
				     &head->stamp.change, &head->stamp.sample,
				     &head->file,	  &head->length,
				     &head->sum };

	if (length < MARKER_BLOCKS_SIZE)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++, text += MARKER_HEX_SIZE + 1)
		if (!marker_parse_hex(text, fields[i]) ||
		    text[MARKER_HEX_SIZE] != (i + 1 < ARRAY_SIZE(fields) ? ' ' : '\n'))
			return false;
	return head->limit <= MARKER_MAX_LIMIT;
}

void marker_format_blocks(const struct blocks_head *head, char text[MARKER_BLOCKS_SIZE + 1])
{
	snprintf(text, MARKER_BLOCKS_SIZE + 1, "%016jx %016jx %016jx %016jx %016jx %016jx %016jx\n",
		 (uintmax_t)head->limit, (uintmax_t)head->stamp.identity,
		 (uintmax_t)head->stamp.change, (uintmax_t)head->stamp.sample,
		 (uintmax_t)head->file, (uintmax_t)head->length, (uintmax_t)head->sum);
}

struct proof marker_parse_proof(const char *text, size_t length)
{
	struct proof proof;

	if (length != sizeof(struct proof_text) - 1 || text[MARKER_HEX_SIZE] != ' ' ||
	    !marker_parse_hex(text, &proof.identity) ||
	    !marker_parse_hex(text + MARKER_HEX_SIZE + 1, &proof.image))
		return (struct proof){ 0 };
	return proof;
}

struct proof_text marker_format_proof(struct proof proof)
{
	struct proof_text text;

	snprintf(text.text, sizeof(text.text), "%016jx %016jx", (uintmax_t)proof.identity,
		 (uintmax_t)proof.image);
	return text;
}

bool marker_proofs_agree(struct proof a, struct proof b)
{
	return (a.identity && a.identity == b.identity) || (a.image && a.image == b.image);
}

uint64_t marker_hash_image(const char *image_id)
{
	return image_id ? XXH3_64bits(image_id, strlen(image_id)) : 0;
}
