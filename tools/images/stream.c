// SPDX-License-Identifier: Apache-2.0
/* A diff id is the digest of the bytes between decompressing and parsing, so each has a reader. */
#include "stream.h"

#include <string.h>
#include <sys/param.h>

#include "hash.h"
#include "progress_bar.h"
#include "ustar.h"

struct stream {
	const struct manifest_layer *layer;
	struct budget *budget;
	struct blob blob;
	uint64_t offset;
	bool hashes_blob;
	struct hash blob_hash, diff_hash;
	struct archive *raw, *tar;
	bool is_drained;
	const char *unread; /* the rest of what @raw gave last */
	size_t unread_size;
	/* Offsets in what @tar is fed. The entry's own bytes end at @data_end. */
	uint64_t fed, data_end, entry_end;
	struct ustar_watch headers;
	size_t header_room;
	char *buffer;
	/* A callback's failure, which libarchive would report in its own words. */
	int err;
	struct error cause;
	struct error *error;
};

static void stream_free(struct stream *stream)
{
	archive_read_free(stream->tar);
	archive_read_free(stream->raw);
	hash_free(&stream->blob_hash);
	hash_free(&stream->diff_hash);
	blob_close(&stream->blob);
	free(stream->buffer);
}

static la_ssize_t feed_raw(struct archive *raw, void *context, const void **bytes)
{
	struct stream *stream = context;
	ssize_t done = blob_read(&stream->blob, stream->buffer, TAR_BUFFER_SIZE, stream->offset);

	(void)raw;
	if (done < 0) {
		stream->err = error_errno(&stream->cause, (int)done, "cannot read it");
		return ARCHIVE_FATAL;
	}
	if (stream->hashes_blob)
		hash_add(&stream->blob_hash, stream->buffer, done);
	progress_bar.bytes_done = stream->offset += done;
	*bytes = stream->buffer;
	return done;
}

/* Returns whether there is more. */
static bool decompress(struct stream *stream)
{
	const void *bytes = NULL;
	la_int64_t offset;
	size_t size = 0;
	int status = stream->is_drained ?
			     ARCHIVE_EOF :
			     archive_read_data_block(stream->raw, &bytes, &size, &offset);

	stream->is_drained = status == ARCHIVE_EOF;
	if (stream->is_drained)
		return false;
	if (status && !stream->err)
		stream->err = tar_explain(stream->raw, &stream->cause);
	if (!stream->err)
		stream->err = budget_spend(stream->budget, bytes, size, &stream->cause) ?:
				      progress_bar_tick(&stream->cause);
	if (stream->err)
		return false;
	hash_add(&stream->diff_hash, bytes, size);
	stream->unread = bytes;
	stream->unread_size = size;
	return true;
}

/*
 * containerd reads two kinds of archive in which libarchive would look for bytes that are not
 * there: one that ends without padding its last file, and one with a size in the header of a link.
 * So libarchive gets zeros in their place, and never more than one header's block in advance.
 */
static la_ssize_t feed_tar(struct archive *tar, void *context, const void **bytes)
{
	static const char zeros[USTAR_BLOCK];
	struct stream *stream = context;
	size_t size = USTAR_BLOCK - stream->fed % USTAR_BLOCK;
	bool is_in_entry = stream->fed < stream->entry_end;

	(void)tar;
	while (!stream->unread_size && decompress(stream))
		;
	if (!stream->err)
		stream->err = tar_take_room(&stream->header_room, size, &stream->cause);
	if (stream->err)
		return ARCHIVE_FATAL;
	if (is_in_entry && stream->fed >= stream->data_end &&
	    (!stream->unread_size || stream->fed >= roundup(stream->data_end, USTAR_BLOCK))) {
		*bytes = zeros;
	} else if (!stream->unread_size) {
		return 0;
	} else {
		if (stream->fed < stream->data_end)
			size = stream->data_end - stream->fed;
		size = MIN(size, stream->unread_size);
		*bytes = stream->unread;
		if (!is_in_entry)
			ustar_watch(&stream->headers, stream->unread, size, stream->fed);
		stream->unread += size;
		stream->unread_size -= size;
	}
	stream->fed += size;
	return (la_ssize_t)size;
}

static int open_readers(struct stream *stream)
{
	struct archive_entry *entry;
	int err;

	stream->buffer = malloc(TAR_BUFFER_SIZE);
	stream->raw = tar_new(archive_read_support_format_raw, true);
	stream->tar = tar_new(archive_read_support_format_tar, false);
	if (!stream->buffer || !stream->raw || !stream->tar)
		return error_errno(stream->error, -ENOMEM, "libarchive");
	if (archive_read_open(stream->raw, stream, NULL, feed_raw, NULL))
		return tar_explain(stream->raw, stream->error);
	err = tar_check_filters(stream->raw, stream->error) ?:
		      tar_next(stream->raw, &entry, stream->error);
	if (err)
		return err;
	stream->is_drained = !entry;
	if (archive_read_open(stream->tar, stream, NULL, feed_tar, NULL))
		return tar_explain(stream->tar, stream->error);
	return 0;
}

/* What the archive holds of an entry, which for a sparse file is less than its size. */
static uint64_t stored_size(struct archive_entry *entry)
{
	la_int64_t offset, length;
	uint64_t size = 0;

	if (!archive_entry_sparse_reset(entry))
		return archive_entry_size(entry);
	while (!archive_entry_sparse_next(entry, &offset, &length))
		size += length;
	return size;
}

static void begin_entry(struct stream *stream, struct archive_entry *entry)
{
	uint64_t start = archive_filter_bytes(stream->tar, 0), size = stored_size(entry);

	ustar_restore(&stream->headers, entry, stream->entry_end, start);
	stream->data_end = start + (tar_has_data(entry) ? size : 0);
	stream->entry_end = roundup(start + size, USTAR_BLOCK);
}

static int visit_all(struct stream *stream, stream_visit_t *visit, void *context)
{
	struct archive_entry *entry;
	int err = open_readers(stream);

	while (!err &&
	       !(err = tar_next_within(stream->tar, &stream->header_room, &entry, stream->error)) &&
	       entry) {
		uint64_t decompressed = stream->fed + stream->unread_size, rest;

		begin_entry(stream, entry);
		rest = stream->data_end - MIN(stream->data_end, decompressed);
		/* Refused by its header, before any of it is decompressed. */
		err = budget_check(stream->budget, rest, stream->error);
		err = err ?: visit(context, stream, entry, stream->error);
	}
	/* The digest covers what follows the last entry. */
	while (!err && decompress(stream))
		;
	if (stream->err)
		*stream->error = stream->cause;
	return stream->err ?: err;
}

static int verify_blob(struct stream *stream)
{
	const void *rest;
	la_ssize_t done;

	while ((done = feed_raw(NULL, stream, &rest)) > 0)
		;
	if (done < 0)
		return error_set(stream->error, stream->err, "%s", stream->cause.text);
	return hash_verify(&stream->blob_hash, &stream->layer->digest, "the file", stream->error);
}

int stream_read(struct source *source, const struct manifest_layer *layer, struct budget *budget,
		stream_visit_t *visit, void *context, struct error *error)
{
	cleanup(stream_free) struct stream stream = {
		layer,
		budget,
		.blob.fd = -1,
		.hashes_blob =
			*layer->digest.hex && strcmp(layer->digest.hex, layer->diff_id.hex) != 0,
		.error = error,
	};
	int err = layer->path ? source_find(source, layer->path, &stream.blob, error) : 0;

	if (err)
		return err;
	progress_bar.bytes = stream.blob.size;
	err = visit_all(&stream, visit, context);
	/* A wrong digest says more than whatever the damage has led to. */
	if (stream.hashes_blob && (!err || err == -EBADMSG))
		err = verify_blob(&stream) ?: err;
	return err ?: hash_verify(&stream.diff_hash, &layer->diff_id, "its content", error);
}

ssize_t stream_data(struct stream *stream, const char **bytes, uint64_t *offset)
{
	la_int64_t at = 0;
	size_t size = 0;
	int status;

	do
		status = archive_read_data_block(stream->tar, (const void **)bytes, &size, &at);
	while (!status && !size);
	if (status)
		return status == ARCHIVE_EOF ? 0 : tar_explain(stream->tar, stream->error);
	*offset = at;
	return (ssize_t)size;
}
