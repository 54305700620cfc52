// SPDX-License-Identifier: Apache-2.0
/* mirrorfs's commands for fusebpf_outbox.h. Nothing applies a post: the test reads and drops it. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "fusebpf_outbox.h"
#include "mirror.h"

/* A structure as a later header might have it. */
#define LATER(type)                \
	struct {                   \
		struct type known; \
		uint64_t added;    \
	}

static struct outbox {
	struct fusebpf_outbox *box;
	struct fusebpf_outbox *predecessor; /* never called again or freed */
	/* Set by "grow BYTES ADDED", for all structures that are passed afterwards */
	long growth;
	uint64_t added;
} outboxes[MOUNTS_MAX];

static struct outbox *outbox;

#define GROW(later) \
	((later).known.size = sizeof((later).known) + outbox->growth, (later).added = outbox->added)

static bool wants(const char *command)
{
	return !strcmp(text(2), command);
}

static const char *word(int index)
{
	return text(3 + index);
}

static uint64_t value(int index)
{
	return number(3 + index);
}

/*
 * grant_room BYTES INODES MAX_FILE_SIZE WRITER_HANDLE DIR_SIZE DELAYS_UNMOUNT HAS_FINE_CLOCK
 * BLOCK_SIZE
 */
static int grant_room(void)
{
	LATER(fusebpf_room)
	room = { .known = { .bytes = value(0),
			    .inodes = value(1),
			    .max_file_size = value(2),
			    .writer_handle = value(3),
			    .dir_size = value(4),
			    .delays_unmount = value(5),
			    .has_fine_clock = value(6),
			    .block_size = value(7) } };

	GROW(room);
	return fusebpf_grant_room(outbox->box, &room.known);
}

/* grant_node ID PATH FLAGS PARENT_INO */
static int grant_node(void)
{
	LATER(fusebpf_grant) grant = { .known = { .flags = value(2), .parent_ino = value(3) } };

	if (mirror_learn(word(1), &grant.known.attr))
		err(1, "%s", word(1));
	GROW(grant);
	return fusebpf_grant_node(outbox->box, value(0), &grant.known);
}

static int is_child(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* grant_names DIR PATH */
static int grant_names(void)
{
	struct dirent **entries;
	int count = scandir(word(1), &entries, is_child, alphasort), result;
	LATER(fusebpf_dirent) dirent;
	size_t stride = outbox->growth > 0 ? sizeof(dirent) : sizeof(dirent.known);
	char *dirents = count < 0 ? NULL : calloc(count + 1, stride);

	if (!dirents)
		err(1, "%s", word(1));
	for (int i = 0; i < count; i++) {
		const struct stat st = { .st_ino = entries[i]->d_ino,
					 .st_mode = DTTOIF(entries[i]->d_type) };

		dirent.known = fusebpf_make_dirent(entries[i]->d_name, st.st_ino, &st, 0);
		GROW(dirent);
		memcpy(dirents + i * stride, &dirent, stride);
	}
	result = fusebpf_grant_names(outbox->box, value(0), (void *)dirents, count);
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	free(dirents);
	return result;
}

/* grant_name DIR NAME NODE TYPE */
static int grant_name(void)
{
	const struct stat st = { .st_ino = value(2), .st_mode = value(3) };
	LATER(fusebpf_dirent) dirent = { .known = fusebpf_make_dirent(word(1), value(2), &st, 0) };

	GROW(dirent);
	return fusebpf_grant_name(outbox->box, value(0), &dirent.known);
}

/* Like each of the next three, it prints a member of an object, unless that is 0 or NULL. */
static void print_number(const char *key, uint64_t number)
{
	if (number)
		printf(",\"%s\":%ju", key, (uintmax_t)number);
}

static void print_time(const char *key, struct timespec time)
{
	print_number(key, time.tv_sec * 1000000000ULL + time.tv_nsec);
}

static void print_name(const char *key, const char *name)
{
	if (name)
		printf(",\"%s\":\"%s\"", key, name);
}

static void print_data(const unsigned char *data, size_t length)
{
	if (!data)
		return;
	printf(",\"data\":\"");
	for (size_t i = 0; i < length; i++) {
		putchar_unlocked("0123456789abcdef"[data[i] / 16]);
		putchar_unlocked("0123456789abcdef"[data[i] % 16]);
	}
	putchar('"');
}

static void print_post(const struct fusebpf_post *post)
{
	printf("{\"opcode\":%u", post->opcode);
	print_number("flags", post->flags);
	print_number("node", post->node);
	print_time("time", post->time);
	print_name("name", post->name);
	print_name("new_name", post->new_name);
	print_name("target", post->target);
	print_number("new_dir", post->new_dir);
	print_number("child", post->child);
	print_number("replaced", post->replaced);
	print_number("ino", post->attr.st_ino);
	print_number("mode", post->attr.st_mode);
	print_number("uid", post->attr.st_uid);
	print_number("gid", post->attr.st_gid);
	print_time("atime", post->attr.st_atim);
	print_time("mtime", post->attr.st_mtim);
	print_number("handle", post->handle);
	print_data(post->data, post->length);
	print_number("offset", post->offset);
	print_number("lookups", post->lookups);
	putchar('}');
}

/* peek END, which gives a post or an error */
static void peek(void)
{
	LATER(fusebpf_post) post;
	int error;

	GROW(post);
	error = fusebpf_outbox_peek(outbox->box, value(0), &post.known);
	if (!error && outbox->growth && post.added)
		errx(1, "a field that the library does not know has not been zeroed");
	if (error)
		printf("%d", error);
	else
		print_post(&post.known);
}

/* take, which gives all posts and drops them */
static void take(void)
{
	struct fusebpf_post post = { .size = sizeof(post) };
	uint64_t end = fusebpf_outbox_end(outbox->box);

	putchar('[');
	for (int i = 0; !fusebpf_outbox_peek(outbox->box, end, &post); i++) {
		printf("%s", i ? "," : "");
		print_post(&post);
		fusebpf_outbox_drop(outbox->box);
	}
	putchar(']');
}

static void run_without_result(struct fusebpf_outbox *box)
{
	if (wants("set_open")) {
		fusebpf_outbox_set_open(box, value(0));
	} else if (wants("free")) {
		fusebpf_outbox_free(box);
		outbox->box = NULL;
	} else if (wants("drop")) {
		fusebpf_outbox_drop(box);
	} else if (wants("grant_ids")) {
		fusebpf_grant_ids(box, value(0), value(1), value(2), value(3));
	} else if (wants("revoke_node")) {
		fusebpf_revoke_node(box, value(0));
	} else if (wants("revoke_all")) {
		fusebpf_revoke_all(box);
	} else if (wants("grow")) {
		outbox->growth = (long)value(0);
		outbox->added = value(1);
	} else {
		errx(1, "unknown command %s", text(2));
	}
}

static long run(struct fusebpf *fb, struct fusebpf_conn *conn, struct fusebpf_outbox *box)
{
	if (wants("new"))
		return fusebpf_outbox_new(conn, value(0), &outbox->box);
	if (wants("inherit")) {
		outbox->predecessor = box;
		return fusebpf_outbox_inherit(value(0) ? fb : NULL, fusebpf_outbox_get_fd(box),
					      &outbox->box);
	}
	if (wants("install"))
		return fusebpf_outbox_install(box);
	if (wants("is_readable"))
		return poll(&(struct pollfd){ fusebpf_outbox_get_fd(box), POLLIN, 0 }, 1, 0);
	if (wants("end"))
		return (long)fusebpf_outbox_end(box);
	if (wants("has"))
		return fusebpf_outbox_has(box, value(0));
	if (wants("grant_room"))
		return grant_room();
	if (wants("ids_left"))
		return (long)fusebpf_get_ids_left(box);
	if (wants("grant_node"))
		return grant_node();
	if (wants("grant_names"))
		return grant_names();
	if (wants("grant_no_names"))
		return fusebpf_grant_names(box, value(0), NULL, 0);
	if (wants("has_names"))
		return fusebpf_has_names(box, value(0));
	if (wants("grant_name"))
		return grant_name();
	if (wants("revoke_name"))
		return fusebpf_revoke_name(box, value(0), word(1));
	if (wants("name_offset"))
		return (long)fusebpf_name_offset(word(0));
	run_without_result(box);
	return 0;
}

void outbox_run(struct fusebpf *fb, struct fusebpf_conn *conn)
{
	outbox = &outboxes[number(1)];
	if (wants("peek"))
		peek();
	else if (wants("take"))
		take();
	else
		printf("%ld", run(fb, conn, outbox->box));
	putchar('\n');
}

void outbox_reset(int mount)
{
	fusebpf_outbox_free(outboxes[mount].box);
	outboxes[mount] = (struct outbox){ .predecessor = outboxes[mount].predecessor };
}
