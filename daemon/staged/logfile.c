// SPDX-License-Identifier: Apache-2.0
/*
 * A write to a file that already has its length takes one round trip to an OSD, and none to the MDS.
 * So a segment is made longer ahead of the records. A quota counts that length, so the first segment
 * starts short, and doubles.
 */
#include "staged/logfile.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "staged/staged.h"

#define HEAD_NAME "head"
#define HEAD_MAGIC 0x676f6c73666e6574ULL /* "tenfslog" */
#define TRIAL_XATTR "user.trial"
#define LOG_VERSION 1
#define FIRST_LENGTH (256ULL << 10)

/* All numbers are little-endian. It lies in one RADOS object, so it is written whole or not at all. */
struct disk_log_head {
	uint64_t magic, version;
	uint64_t id, upper_ino, area_ino, start, next_number;
	uint64_t checksum; /* of the rest */
};

struct segment_name {
	char text[MARKER_HEX_SIZE + 1];
};

static struct segment_name segment_name(uint64_t index)
{
	struct segment_name name;

	snprintf(name.text, sizeof(name.text), "%016jx", (uintmax_t)index);
	return name;
}

static int reach(struct store_obj *dir, const char *name, mode_t mode, bool creates,
		 struct store_obj **out)
{
	const struct attr attr = { .mode = mode, .uid = geteuid(), .gid = getegid() };
	int err = creates ? store_create(dir, name, &attr, NULL, out) : -EEXIST;

	return err == -EEXIST ? store_walk(dir, name, out) : err;
}

static int reach_file(struct logfile *log, const char *name, bool creates, struct store_obj **out)
{
	return reach(log->dir, name, S_IFREG | S_IRUSR | S_IWUSR, creates, out);
}

static int set_length(struct logfile *log, struct store_obj *obj, struct store_file *file,
		      uint64_t length)
{
	int err = store_change(obj, &(struct attr){ .size = length }, CHANGE_SIZE);

	return err ?: store_fsync(file, false) ?: store_sync_dir(log->dir);
}

int logfile_open(struct logfile *log, struct store_obj *area, bool creates)
{
	autoclose_file struct store_file *file = NULL;
	autoput struct store_obj *head = NULL;
	struct attr attr;
	int err;

	if (log->head)
		return 0;
	err = log->dir ? 0 : reach(area, STAGED_LOG_DIR, S_IFDIR | S_IRWXU, creates, &log->dir);
	err = err ?: reach_file(log, HEAD_NAME, creates, &head);
	err = err ?: store_open_unbuffered(head, &file) ?: store_stat(head, &attr);
	if (!err && creates && attr.size < sizeof(struct disk_log_head))
		err = set_length(log, head, file, sizeof(struct disk_log_head));
	if (!err)
		log->head = take(&file);
	return err;
}

static void close_segment(struct logfile *log)
{
	autoclose_file struct store_file *file = take(&log->segment.file);

	store_put(take(&log->segment.obj));
}

void logfile_close(struct logfile *log)
{
	autoclose_file struct store_file *head = take(&log->head);

	close_segment(log);
	store_put(take(&log->dir));
}

int logfile_remove(struct logfile *log, struct store_obj *area)
{
	int err;

	logfile_close(log);
	err = store_remove_tree(area, STAGED_LOG_DIR);
	if (err)
		return err == -ENOENT ? 0 : err;
	/* Old segments that came back would look like damage to the next log. */
	return store_sync_dir(area);
}

int logfile_try_xattrs(struct store_obj *area, size_t size)
{
	autofree char *value = calloc(1, size);
	autoput struct store_obj *dir = NULL;
	int err = value ? reach(area, STAGED_LOG_DIR, S_IFDIR | S_IRWXU, true, &dir) : -ENOMEM;

	if (err)
		return err;
	store_removexattr(dir, TRIAL_XATTR);
	/* Some versions let an inode's first xattr have any size. The second counts the name again. */
	err = store_setxattr(dir, TRIAL_XATTR, value, 0, 0) ?:
		      store_setxattr(dir, TRIAL_XATTR, value, size - 2 * strlen(TRIAL_XATTR), 0);
	store_removexattr(dir, TRIAL_XATTR);
	return err;
}

static int note_held(void *names, const char *name, struct store_obj *obj, const struct attr *attr)
{
	(void)obj;
	return *name == *STAGED_HELD_PREFIX ? store_names_add(names, name, 0, attr) : 0;
}

int logfile_rescue(struct logfile *log, struct store_obj *area)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	int err = log->dir ? store_list(log->dir, note_held, &names) : 0;

	for (size_t i = 0; !err && i < names.count; i++)
		err = store_rename(log->dir, names.items[i].text, area, names.items[i].text);
	return err;
}

static uint64_t checksum_of(const struct disk_log_head *disk)
{
	return htole64(XXH3_64bits(disk, offsetof(struct disk_log_head, checksum)));
}

int logfile_read_head(struct logfile *log, struct log_head *head)
{
	struct disk_log_head disk = { 0 };
	ssize_t done = store_read(log->head, &disk, sizeof(disk), 0);

	if (done < 0)
		return (int)done;
	if (le64toh(disk.magic) != HEAD_MAGIC || disk.checksum != checksum_of(&disk))
		return -EBADMSG;
	if (le64toh(disk.version) != LOG_VERSION)
		return -EPROTONOSUPPORT;
	*head = (struct log_head){ le64toh(disk.id), le64toh(disk.upper_ino),
				   le64toh(disk.area_ino), le64toh(disk.start),
				   le64toh(disk.next_number) };
	return head->start < INT64_MAX ? 0 : -EBADMSG;
}

int logfile_write_head(struct logfile *log, const struct log_head *head)
{
	struct disk_log_head disk = {
		.magic = htole64(HEAD_MAGIC),
		.version = htole64(LOG_VERSION),
		.id = htole64(head->id),
		.upper_ino = htole64(head->upper_ino),
		.area_ino = htole64(head->area_ino),
		.start = htole64(head->start),
		.next_number = htole64(head->next_number),
	};

	disk.checksum = checksum_of(&disk);
	return store_write_all(log->head, &disk, sizeof(disk), 0);
}

/* Open the segment @index, and make it at least @needed bytes long. */
static int reserve(struct logfile *log, uint64_t index, uint64_t needed)
{
	uint64_t length = index ? LOG_SEGMENT_SIZE : FIRST_LENGTH;
	struct attr attr = { .size = log->segment.length };
	int err = 0;

	if (log->segment.file && log->segment.index == index && needed <= log->segment.length)
		return 0;
	if (!log->segment.file || log->segment.index != index) {
		close_segment(log);
		err = reach_file(log, segment_name(index).text, true, &log->segment.obj) ?:
			      store_stat(log->segment.obj, &attr);
		err = err ?: store_open_unbuffered(log->segment.obj, &log->segment.file);
	}
	while (length < LOG_SEGMENT_SIZE && (length < 2 * needed || length < attr.size))
		length *= 2;
	/* Also if it has that length, since a predecessor may have died before its sync. */
	err = err ?: set_length(log, log->segment.obj, log->segment.file, length);
	if (err) {
		close_segment(log);
		return err;
	}
	log->segment.index = index;
	log->segment.length = length;
	return 0;
}

int logfile_prepare(struct logfile *log, uint64_t position)
{
	return reserve(log, position / LOG_SEGMENT_SIZE, position % LOG_SEGMENT_SIZE + 1);
}

int logfile_write(struct logfile *log, uint64_t position, const void *bytes, size_t size)
{
	int err = 0;

	for (size_t done = 0; !err && done < size;) {
		uint64_t offset = (position + done) % LOG_SEGMENT_SIZE;
		size_t piece = MIN(size - done, LOG_SEGMENT_SIZE - offset);

		err = reserve(log, (position + done) / LOG_SEGMENT_SIZE, offset + piece) ?:
			      store_write_all(log->segment.file, (const char *)bytes + done, piece,
					      offset);
		done += piece;
	}
	return err;
}

/* Each name's offset is its index. */
static int note_segment(void *names, const char *name, struct store_obj *obj,
			const struct attr *attr)
{
	uint64_t index;

	(void)obj;
	if (strlen(name) != MARKER_HEX_SIZE || !marker_parse_hex(name, &index))
		return 0;
	return store_names_add(names, name, index, attr);
}

static int list_segments(struct logfile *log, struct store_names *names)
{
	int err = store_list(log->dir, note_segment, names);

	store_names_sort(names);
	return err;
}

static ssize_t read_segment(struct logfile *log, const char *name, uint64_t offset, void *buffer)
{
	autoclose_file struct store_file *file = NULL;
	autoput struct store_obj *obj = NULL;
	int err = store_walk(log->dir, name, &obj) ?: store_open_uncached(obj, &file);

	return err ?: store_read(file, buffer, LOG_SEGMENT_SIZE - offset, offset);
}

int logfile_read(struct logfile *log, uint64_t start, logfile_visit_t *visit, void *context)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	autofree char *buffer = malloc(LOG_SEGMENT_SIZE);
	int err = buffer ? list_segments(log, &names) : -ENOMEM;
	/* A segment is made before anything is written there, and the first one with the log. */
	bool lacks_first = !start || start % LOG_SEGMENT_SIZE;
	uint64_t position = start;

	for (size_t i = 0; !err && i < names.count; i++) {
		uint64_t index = names.items[i].next;
		ssize_t size;

		if (index < start / LOG_SEGMENT_SIZE)
			continue;
		if (index != position / LOG_SEGMENT_SIZE)
			return 1;
		lacks_first = false;
		size = read_segment(log, names.items[i].text, position % LOG_SEGMENT_SIZE, buffer);
		if (size < 0)
			return (int)size;
		err = visit(context, position, buffer, size);
		position += size;
	}
	return err ?: lacks_first;
}

static int shorten(struct logfile *log, const char *name, uint64_t length)
{
	autoput struct store_obj *obj = NULL;

	return store_walk(log->dir, name, &obj)						?:
		       store_change(obj, &(struct attr){ .size = length }, CHANGE_SIZE) ?:
		       store_barrier(obj);
}

/* From the last, so that a crash leaves no gap. */
int logfile_keep(struct logfile *log, uint64_t start, uint64_t end)
{
	cleanup(store_names_free) struct store_names names = { 0 };
	int err = list_segments(log, &names);

	for (size_t i = names.count; !err && i--;) {
		uint64_t index = names.items[i].next;

		if (index == end / LOG_SEGMENT_SIZE)
			err = store_sync_dir(log->dir) ?:
				      shorten(log, names.items[i].text, end % LOG_SEGMENT_SIZE);
		else if (index > end / LOG_SEGMENT_SIZE || index < start / LOG_SEGMENT_SIZE)
			err = store_remove(log->dir, names.items[i].text, false);
	}
	return err ?: store_sync_dir(log->dir);
}

/* One that stays does no harm, and goes with the log. */
void logfile_drop(struct logfile *log, uint64_t old_start, uint64_t start)
{
	for (uint64_t index = old_start / LOG_SEGMENT_SIZE; index < start / LOG_SEGMENT_SIZE;
	     index++)
		store_remove(log->dir, segment_name(index).text, false);
}
