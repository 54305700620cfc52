/* SPDX-License-Identifier: Apache-2.0 */
/* The log's files in CephFS: its head, and the segments that hold the stream of records. */
#ifndef STAGED_LOGFILE_H
#define STAGED_LOGFILE_H

#include "store/store.h"

#define LOG_SEGMENT_SIZE (8ULL << 20)

struct log_head {
	uint64_t id;
	uint64_t upper_ino, area_ino; /* these tell the log from a copy of it */
	uint64_t start;
	uint64_t next_number; /* past every number that was given before the start */
};

/* It starts zeroed. Once it is open, one thread may write records while another moves the head. */
struct logfile {
	struct store_obj *dir;
	struct store_file *head;
	struct {
		struct store_obj *obj;
		struct store_file *file;
		uint64_t index, length;
	} segment; /* the one that was written last */
};

/* Unless it is open. Without @creates, -ENOENT if there is none. */
int logfile_open(struct logfile *log, struct store_obj *area, bool creates);
void logfile_close(struct logfile *log);
/* Move the inodes that wait in its directory, if it has one, to @area. */
int logfile_rescue(struct logfile *log, struct store_obj *area);
/* It closes @log. It is no error if there is none. */
int logfile_remove(struct logfile *log, struct store_obj *area);
/* Whether the MDS lets an inode have @size bytes of xattrs. It is tried on the log's directory. */
int logfile_try_xattrs(struct store_obj *area, size_t size);

/* -EBADMSG: it is damaged. -EPROTONOSUPPORT: it is of a later version. */
int logfile_read_head(struct logfile *log, struct log_head *head);
/* Each of these three is durable when it returns. */
int logfile_write_head(struct logfile *log, const struct log_head *head);
int logfile_write(struct logfile *log, uint64_t position, const void *bytes, size_t size);
/* Make the segment for @position, so that a small write there needs no MDS. */
int logfile_prepare(struct logfile *log, uint64_t position);

/*
 * Read the log from @start to the end of its files, in order. Returns 1 if files are missing or
 * short although later ones are there.
 */
typedef int logfile_visit_t(void *context, uint64_t position, const void *bytes, size_t size);
int logfile_read(struct logfile *log, uint64_t start, logfile_visit_t *visit, void *context);
/* Remove all but the records from @start to @end, durably. No segment may be open. */
int logfile_keep(struct logfile *log, uint64_t start, uint64_t end);
/* The start has moved, so remove the segments that it has passed. */
void logfile_drop(struct logfile *log, uint64_t old_start, uint64_t start);

#endif
