// SPDX-License-Identifier: Apache-2.0
#include "pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "budget.h"
#include "padding.h"
#include "proto/export.h"

#define BLOCK_SIZE (128 << 10)

struct packer {
	struct archive *archive;
	struct archive_entry *next; /* the member whose xattrs are arriving */
	struct error odd_xattr; /* the name of one of those that cannot be written, or empty */
	int socket;
	int fd; /* -1 once nothing more may be written */
	const char *name;
	char *buffer; /* of EXPORT_MAX_BYTES */
	struct hole_count holes;
	struct error *error;
};

static void packer_free(struct packer *packer)
{
	archive_entry_free(packer->next);
	/* Only closing frees its buffers, but an archive that has failed must get no proper end. */
	packer->fd = -1;
	if (packer->archive) {
		archive_write_fail(packer->archive);
		archive_write_close(packer->archive);
	}
	archive_write_free(packer->archive);
	free(packer->buffer);
}

static int write_failure(const struct packer *packer)
{
	int err = archive_errno(packer->archive);

	return error_set(packer->error, -EIO, "cannot write %s: %s", packer->name,
			 err > 0 ? strerror(err) : archive_error_string(packer->archive));
}

static int malformed(const struct packer *packer)
{
	return error_set(packer->error, -EPROTO, "the daemon's answer is malformed");
}

static la_ssize_t write_block(struct archive *archive, void *context, const void *bytes,
			      size_t size)
{
	const struct packer *packer = context;
	ssize_t done = write(packer->fd, bytes, size);

	if (done < 0)
		archive_set_error(archive, errno, "write");
	return done;
}

static int start(struct packer *packer, enum compression compression)
{
	/* Names stay bytes, xattrs are as Go reads them, and equal layers give equal archives. */
	static const char pax_options[] = "pax:hdrcharset=BINARY,pax:xattrheader=SCHILY";
	struct archive *archive = packer->archive;

	if (!archive || !packer->next || !packer->buffer)
		return error_errno(packer->error, -ENOMEM, "export");
	if (archive_write_set_format_pax(archive) ||
	    archive_write_set_options(archive, pax_options) ||
	    (compression == COMPRESS_ZSTD && archive_write_add_filter_zstd(archive)) ||
	    (compression == COMPRESS_GZIP &&
	     (archive_write_add_filter_gzip(archive) ||
	      archive_write_set_options(archive, "gzip:!timestamp"))) ||
	    archive_write_set_bytes_per_block(archive, BLOCK_SIZE) ||
	    archive_write_set_bytes_in_last_block(archive, 1) ||
	    archive_write_open(archive, packer, NULL, write_block, NULL))
		return write_failure(packer);
	return 0;
}

/* Into the buffer. Returns how many there were. */
static ssize_t receive_bytes(struct packer *packer, const char *length)
{
	size_t size = strtoul(length, NULL, 10);

	if (size > EXPORT_MAX_BYTES)
		return malformed(packer);
	for (size_t at = 0; at < size;) {
		ssize_t done = recv(packer->socket, packer->buffer + at, size - at, 0);

		if (done <= 0)
			return error_errno(packer->error, done ? -errno : -ECONNRESET,
					   "no answer from the tenant's daemon");
		at += done;
	}
	return (ssize_t)size;
}

/* libarchive would escape the others, in a way that no runtime undoes. */
static bool is_plain(const char *name)
{
	for (; *name; name++)
		if (*name <= ' ' || *name > '~' || *name == '%' || *name == '=')
			return false;
	return true;
}

static int add_xattr(struct packer *packer, const char *name, const char *length)
{
	ssize_t size = receive_bytes(packer, length);

	if (size < 0)
		return (int)size;
	if (!is_plain(name))
		error_set(&packer->odd_xattr, 0, "%s", name);
	archive_entry_xattr_add_entry(packer->next, name, packer->buffer, size);
	return 0;
}

static bool parse_numbers(const char *text, intmax_t numbers[MEMBER_NUMBER_COUNT])
{
	for (size_t i = 0; i < MEMBER_NUMBER_COUNT; i++) {
		char *end;

		numbers[i] = strtoimax(text, &end, 10);
		if (end == text || *end != ' ')
			return false;
		text = end + 1;
	}
	return true;
}

static int add_member(struct packer *packer, const char *const *fields)
{
	struct archive_entry *entry = packer->next;
	intmax_t numbers[MEMBER_NUMBER_COUNT];
	int status;

	if (!parse_numbers(fields[MEMBER_NUMBERS], numbers))
		return malformed(packer);
	if (*packer->odd_xattr.text)
		return error_set(packer->error, -EINVAL,
				 "/%.600s: an OCI layer cannot hold the name of the xattr '%.255s'",
				 fields[MEMBER_PATH], packer->odd_xattr.text);
	archive_entry_copy_pathname(entry, fields[MEMBER_PATH]);
	if (*fields[MEMBER_HARD_LINK])
		archive_entry_copy_hardlink(entry, fields[MEMBER_HARD_LINK]);
	else if (*fields[MEMBER_TARGET])
		archive_entry_copy_symlink(entry, fields[MEMBER_TARGET]);
	archive_entry_set_mode(entry, numbers[MEMBER_MODE]);
	archive_entry_set_uid(entry, numbers[MEMBER_UID]);
	archive_entry_set_gid(entry, numbers[MEMBER_GID]);
	archive_entry_set_rdev(entry, numbers[MEMBER_DEVICE]);
	archive_entry_set_size(entry, numbers[MEMBER_SIZE]);
	archive_entry_set_mtime(entry, numbers[MEMBER_SECONDS], numbers[MEMBER_NANOSECONDS]);
	packer->holes.is_in_run = false;
	status = archive_write_header(packer->archive, entry);
	archive_entry_clear(entry);
	return status ? write_failure(packer) : 0;
}

static int add_bytes(struct packer *packer, const char *length)
{
	ssize_t size = receive_bytes(packer, length);

	if (size < 0)
		return (int)size;
	budget_count_holes(&packer->holes, packer->buffer, size);
	if (archive_write_data(packer->archive, packer->buffer, size) != size)
		return write_failure(packer);
	return 0;
}

/* Returns 1 at the last reply. */
static int take_message(struct packer *packer, struct message *message)
{
	int err = message_receive(packer->socket, message);
	size_t count = message->field_count;

	if (err)
		return error_errno(packer->error, err, "no answer from the tenant's daemon");
	if (message->kind == MESSAGE_MEMBER && count == MEMBER_FIELDS)
		return add_member(packer, message->fields);
	if (message->kind == MESSAGE_XATTR && count == 2)
		return add_xattr(packer, message->fields[0], message->fields[1]);
	if (count != 1)
		return malformed(packer);
	if (message->kind == MESSAGE_BYTES)
		return add_bytes(packer, message->fields[0]);
	if (message->kind == MESSAGE_OK || message->kind == MESSAGE_LAST_OK)
		return 1;
	if (message->kind != MESSAGE_NOTICE)
		return error_set(packer->error, -EREMOTEIO, "%s", message->fields[0]);
	fprintf(stderr, "tenantctl: warning: %s\n", message->fields[0]);
	return 0;
}

static int finish(struct packer *packer, enum compression compression)
{
	uint64_t least, written;
	int err;

	if (archive_write_close(packer->archive))
		return write_failure(packer);
	least = budget_least_input(archive_filter_bytes(packer->archive, 0), packer->holes.bytes);
	written = archive_filter_bytes(packer->archive, -1);
	if (written >= least)
		return 0;
	err = padding_write(packer->fd, compression, least - written);
	return err ? error_errno(packer->error, err, "cannot write %s", packer->name) : 0;
}

int pack_layer(int socket, int fd, const char *name, enum compression compression,
	       struct message *reply, struct error *error)
{
	cleanup(packer_free) struct packer packer = {
		.archive = archive_write_new(),
		.next = archive_entry_new(),
		.socket = socket,
		.fd = fd,
		.name = name,
		.buffer = malloc(EXPORT_MAX_BYTES),
		.error = error,
	};
	int result = start(&packer, compression);

	while (!result) {
		message_free(reply);
		result = take_message(&packer, reply);
	}
	return result > 0 ? finish(&packer, compression) : result;
}
