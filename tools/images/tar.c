// SPDX-License-Identifier: Apache-2.0
#include "tar.h"

#include <errno.h>
#include <string.h>

#define MAX_HEADER (8 << 20)

struct archive *tar_new(int (*format)(struct archive *), bool decompresses)
{
	autotar struct archive *tar = archive_read_new();

	if (!tar || format(tar) || archive_read_support_format_empty(tar))
		return NULL;
	if (decompresses &&
	    (archive_read_support_filter_gzip(tar) || archive_read_support_filter_zstd(tar)))
		return NULL;
	return take(&tar);
}

void tar_free_scoped(struct archive **tar)
{
	archive_read_free(*tar);
}

/* What one filter hands to the next is not counted, and so would have no limit. */
int tar_check_filters(struct archive *tar, struct error *error)
{
	if (archive_filter_count(tar) > 2)
		return error_set(error, -EINVAL, "it is compressed more than once");
	return 0;
}

/*
 * The program stays in the C locale, since in any other libarchive would normalize names. Here it
 * warns of one that is not ASCII, and gives its bytes as they are. It also warns of an ACL in text
 * that it cannot parse, which no runtime reads.
 */
static bool is_harmless(const char *warning)
{
	return strstr(warning, "can't be converted") || strstr(warning, "SCHILY.acl.");
}

int tar_next(struct archive *tar, struct archive_entry **entry, struct error *error)
{
	int status = archive_read_next_header(tar, entry);

	if (status == ARCHIVE_EOF)
		*entry = NULL;
	/* libarchive 3.8 drops an xattr whose name has over 128 bytes, and warns without words. */
	else if (status == ARCHIVE_WARN && !archive_error_string(tar))
		return error_set(
			error, -EBADMSG,
			"entry '%.300s': %s cannot read all of its header, as when an xattr's name has over 128 bytes",
			archive_entry_pathname(*entry) ?: "", archive_version_string());
	else if (status &&
		 (status != ARCHIVE_WARN || !is_harmless(archive_error_string(tar) ?: "")))
		return tar_explain(tar, error);
	return 0;
}

int tar_next_within(struct archive *tar, size_t *room, struct archive_entry **entry,
		    struct error *error)
{
	int err;

	if (archive_file_count(tar) && archive_read_data_skip(tar))
		return tar_explain(tar, error);
	*room = MAX_HEADER;
	err = tar_next(tar, entry, error);
	*room = 0;
	return err;
}

int tar_take_room(size_t *room, size_t size, struct error *error)
{
	if (*room && size >= *room)
		return error_set(error, -EFBIG, "an entry's header exceeds the limit of %d MiB",
				 MAX_HEADER >> 20);
	*room -= *room ? size : 0;
	return 0;
}

/* libarchive takes a file whose name ends in a slash for a directory. */
bool tar_has_data(struct archive_entry *entry)
{
	mode_t type = archive_entry_filetype(entry);

	return (S_ISREG(type) || S_ISDIR(type)) && !archive_entry_hardlink(entry);
}

int tar_explain(struct archive *tar, struct error *error)
{
	return error_set(error, -EBADMSG, "not a sound tar archive, plain or with gzip or zstd: %s",
			 archive_error_string(tar) ?: "it ends too soon");
}

bool tar_is_zero(const char *bytes, size_t size)
{
	return !size || (!*bytes && !memcmp(bytes, bytes + 1, size - 1));
}
