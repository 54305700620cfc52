// SPDX-License-Identifier: Apache-2.0
/*
 * A manifest may come after the layers that it describes, and each layer is read twice. So what
 * cannot be read in place, from a pipe or a compressed archive, is first copied to a spool file.
 */
#include "source.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/path.h"
#include "tar.h"

#define MAX_MEMBERS 65536
/* No manifest names a file with a longer path. */
#define MAX_NAME 1024
#define MAX_HOPS 8

struct member {
	char *name;
	char *link; /* the member that it stands for, or NULL */
	struct blob blob; /* it borrows the descriptor */
};

struct source {
	int fd, spool;
	bool is_directory;
	uint64_t spooled;
	struct member *members;
	size_t count;
};

/* Reads the outer archive. One that is compressed or piped passes through @raw. */
struct scanner {
	struct archive *raw, *tar;
	struct budget *budget;
	bool is_direct, is_drained;
	bool has_size; /* so the budget is final */
	size_t header_room;
	uint64_t written; /* to the spool, which has holes for the rest */
	int err; /* of feed() */
	struct error cause;
};

/* @path as seen from the directory of the member @from, without "." and "..". */
static char *resolve(const char *from, const char *path)
{
	const char *slash = *path == '/' ? NULL : strrchr(from, '/');
	size_t length = slash ? (size_t)(slash - from) : 0, part;
	char *result = malloc(length + strlen(path) + 2);

	if (!result)
		return NULL;
	memcpy(result, from, length);
	for (; *path; path += part + !!path[part]) {
		part = strcspn(path, "/");
		if (part == 2 && !strncmp(path, "..", 2)) {
			slash = memrchr(result, '/', length);
			length = slash ? (size_t)(slash - result) : 0;
		} else if (part > 1 || (part && *path != '.')) {
			if (length)
				result[length++] = '/';
			memcpy(result + length, path, part);
			length += part;
		}
	}
	result[length] = 0;
	return result;
}

static const char *spool_dir(void)
{
	return getenv("TMPDIR") ?: "/var/tmp";
}

static int open_spool(struct source *source)
{
	autofree char *path = path_join(spool_dir(), "tenantfs-import-XXXXXX");

	if (!path)
		return -ENOMEM;
	source->spool = mkostemp(path, O_CLOEXEC);
	return source->spool < 0 || unlink(path) ? -errno : 0;
}

static int write_spool(struct source *source, const char *bytes, size_t size, uint64_t offset)
{
	for (size_t total = 0; total < size;) {
		ssize_t done =
			pwrite(source->spool, bytes + total, size - total, (off_t)(offset + total));

		if (done < 0)
			return -errno;
		total += done;
	}
	return 0;
}

/* Of a pipe, only what has come so far is known. */
static int check_growth(struct scanner *scanner, uint64_t total, struct error *error)
{
	struct budget *budget = scanner->budget, spool;

	budget->input = MAX(budget->input, (uint64_t)archive_filter_bytes(scanner->raw, -1));
	spool = *budget;
	spool.size = MIN(scanner->written, total);
	return budget_check(&spool, total - spool.size, error);
}

static int spool(struct source *source, struct scanner *scanner, struct blob *blob,
		 struct error *error)
{
	struct archive *tar = scanner->tar;
	int status = ARCHIVE_EOF, err = source->spool < 0 ? open_spool(source) : 0;
	const void *bytes;
	la_int64_t offset;
	size_t size;

	blob->fd = source->spool;
	blob->offset = source->spooled;
	while (!err && !(status = archive_read_data_block(tar, &bytes, &size, &offset))) {
		bool is_hole = tar_is_zero(bytes, size);

		scanner->written += is_hole ? 0 : size;
		if (check_growth(scanner, blob->offset + offset + size, error))
			return -EFBIG;
		if (!is_hole)
			err = write_spool(source, bytes, size, blob->offset + offset);
	}
	if (!err && status != ARCHIVE_EOF)
		return tar_explain(tar, error);
	if (!err && check_growth(scanner, blob->offset + blob->size, error))
		return -EFBIG;
	source->spooled += blob->size;
	if (!err && ftruncate(source->spool, (off_t)source->spooled))
		err = -errno;
	return err ? error_errno(error, err, "cannot keep a copy in %s (TMPDIR)", spool_dir()) : 0;
}

static int add_member(struct source *source, struct scanner *scanner, struct archive_entry *entry,
		      struct error *error)
{
	const char *name = archive_entry_pathname(entry) ?: "";
	const char *hard = archive_entry_hardlink(entry), *soft = archive_entry_symlink(entry);
	struct member *member;

	if (source->count == MAX_MEMBERS)
		return error_set(error, -EFBIG, "it has more than the limit of %d files",
				 MAX_MEMBERS);
	if (strlen(name) > MAX_NAME || strlen(hard ?: soft ?: "") > MAX_NAME)
		return error_set(error, -ENAMETOOLONG, "it has a name of over %d bytes", MAX_NAME);
	member = array_push(&source->members, &source->count);
	if (!member || !(member->name = resolve("", name)))
		return error_errno(error, -ENOMEM, "its files");
	if (hard || soft) {
		member->link = hard ? resolve("", hard) : resolve(member->name, soft);
		return member->link ? 0 : error_errno(error, -ENOMEM, "its files");
	}
	member->blob = (struct blob){ source->fd, archive_filter_bytes(scanner->tar, 0),
				      archive_entry_size(entry) };
	if (scanner->is_direct && !archive_entry_sparse_count(entry))
		return 0;
	if (scanner->has_size && check_growth(scanner, source->spooled + member->blob.size, error))
		return -EFBIG;
	return spool(source, scanner, &member->blob, error);
}

static void scanner_free(struct scanner *scanner)
{
	archive_read_free(scanner->tar);
	archive_read_free(scanner->raw);
}

static la_ssize_t feed(struct archive *tar, void *context, const void **bytes)
{
	struct scanner *scanner = context;
	la_int64_t offset;
	size_t size = 0;
	int status = scanner->is_drained ?
			     ARCHIVE_EOF :
			     archive_read_data_block(scanner->raw, bytes, &size, &offset);

	(void)tar;
	scanner->is_drained = status == ARCHIVE_EOF;
	if (scanner->is_drained)
		return 0;
	if (!scanner->err)
		scanner->err = status ? tar_explain(scanner->raw, &scanner->cause) :
					tar_take_room(&scanner->header_room, size, &scanner->cause);
	return scanner->err ? ARCHIVE_FATAL : (la_ssize_t)size;
}

static int scanner_open(struct scanner *scanner, int fd, struct error *error)
{
	struct archive_entry *entry;
	int err;

	scanner->raw = tar_new(archive_read_support_format_raw, true);
	scanner->tar = tar_new(archive_read_support_format_tar, false);
	if (!scanner->raw || !scanner->tar)
		return error_errno(error, -ENOMEM, "libarchive");
	if (archive_read_open_fd(scanner->raw, fd, TAR_BUFFER_SIZE))
		return tar_explain(scanner->raw, error);
	err = tar_check_filters(scanner->raw, error) ?: tar_next(scanner->raw, &entry, error);
	if (err)
		return err;
	scanner->is_drained = !entry;
	scanner->is_direct = scanner->has_size && archive_filter_count(scanner->raw) == 1 &&
			     !lseek(fd, 0, SEEK_SET);
	if (scanner->is_direct ? archive_read_open_fd(scanner->tar, fd, TAR_BUFFER_SIZE) :
				 archive_read_open(scanner->tar, scanner, NULL, feed, NULL))
		return tar_explain(scanner->tar, error);
	return 0;
}

/* @size is that of the archive, or -1 if it cannot be read twice. */
static int read_members(struct source *source, off_t size, struct budget *budget,
			struct error *error)
{
	cleanup(scanner_free) struct scanner scanner = { .budget = budget, .has_size = size >= 0 };
	struct archive_entry *entry;
	int err = scanner_open(&scanner, source->fd, error);

	budget->input = MAX(size, 0);
	while (!err && !(err = tar_next_within(scanner.tar, &scanner.header_room, &entry, error)) &&
	       entry)
		err = check_growth(&scanner, archive_filter_bytes(scanner.tar, 0), error) ?:
			      add_member(source, &scanner, entry, error);
	if (scanner.err)
		*error = scanner.cause;
	return scanner.err ?: err;
}

int source_open(const char *path, struct budget *budget, struct source **out, struct error *error)
{
	struct source *source = *out = calloc(1, sizeof(*source));
	struct stat st;

	if (!source)
		return error_errno(error, -ENOMEM, "cannot open");
	source->spool = -1;
	source->fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
	if (source->fd < 0 || fstat(source->fd, &st))
		return error_errno(error, -errno, "cannot open");
	source->is_directory = S_ISDIR(st.st_mode);
	if (source->is_directory)
		return 0;
	if (!S_ISREG(st.st_mode) || lseek(source->fd, 0, SEEK_CUR))
		st.st_size = -1;
	return read_members(source, st.st_size, budget, error);
}

void source_free(struct source *source)
{
	if (!source)
		return;
	for (size_t i = 0; i < source->count; i++) {
		free(source->members[i].name);
		free(source->members[i].link);
	}
	free(source->members);
	cleanup_close(&source->fd);
	cleanup_close(&source->spool);
	free(source);
}

static int find_file(struct source *source, const char *name, struct blob *blob)
{
	const struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
				      .resolve = RESOLVE_BENEATH };
	autoclose int fd = (int)syscall(SYS_openat2, source->fd, name, &how, sizeof(how));
	struct stat st;

	if (fd < 0 || fstat(fd, &st))
		return -errno;
	if (!S_ISREG(st.st_mode))
		return -EINVAL;
	*blob = (struct blob){ take_fd(&fd), 0, st.st_size };
	return 0;
}

/* As in extracting, the last of a name counts. */
static int find_member(struct source *source, const char *name, unsigned int hops,
		       struct blob *blob)
{
	for (size_t i = source->count; i--;) {
		const struct member *member = &source->members[i];

		if (strcmp(member->name, name) != 0)
			continue;
		if (member->link)
			return hops < MAX_HOPS ? find_member(source, member->link, hops + 1, blob) :
						 -ELOOP;
		*blob = member->blob;
		blob->fd = dup(blob->fd);
		return blob->fd < 0 ? -errno : 0;
	}
	return -ENOENT;
}

int source_find(struct source *source, const char *name, struct blob *blob, struct error *error)
{
	autofree char *path = resolve("", name);
	int err = -ENOMEM;

	if (path && source->is_directory)
		err = find_file(source, path, blob);
	else if (path)
		err = find_member(source, path, 0, blob);
	if (err == -ENOENT)
		return error_set(error, err, "%.300s is missing", name);
	if (err == -EXDEV)
		return error_set(error, err, "%.300s leads out of the directory", name);
	if (err == -EINVAL)
		return error_set(error, err, "%.300s is not a regular file", name);
	return err ? error_errno(error, err, "%.300s", name) : 0;
}

ssize_t blob_read(const struct blob *blob, void *buffer, size_t size, uint64_t offset)
{
	size = MIN(size, blob->size - offset);
	for (size_t total = 0; total < size;) {
		ssize_t done = pread(blob->fd, (char *)buffer + total, size - total,
				     (off_t)(blob->offset + offset + total));

		if (done <= 0)
			return done ? -errno : -ENODATA;
		total += done;
	}
	return (ssize_t)size;
}

void blob_close(struct blob *blob)
{
	cleanup_close(&blob->fd);
	blob->fd = -1;
}
