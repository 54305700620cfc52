// SPDX-License-Identifier: Apache-2.0
#include "ustar.h"

#include <string.h>

#define MAGIC "ustar"
#define NUMBER_SIZE 8

enum {
	MODE_OFFSET = 100,
	MAGIC_OFFSET = 257,
	MAJOR_OFFSET = 329,
	MINOR_OFFSET = 337,
};

/* Octal, or with its first bit set a big-endian binary number. */
static uint64_t parse_number(const char *field)
{
	char text[NUMBER_SIZE + 1] = "";
	uint64_t number = 0;

	if (!(*field & 0x80))
		return strtoull(memcpy(text, field, NUMBER_SIZE), NULL, 8);
	for (size_t i = 1; i < NUMBER_SIZE; i++)
		number = number << 8 | (unsigned char)field[i];
	return number;
}

void ustar_watch(struct ustar_watch *watch, const char *bytes, size_t size, uint64_t offset)
{
	const char *block = watch->block;

	memcpy(watch->block + offset % USTAR_BLOCK, bytes, size);
	if ((offset + size) % USTAR_BLOCK ||
	    memcmp(block + MAGIC_OFFSET, MAGIC, strlen(MAGIC)) != 0)
		return;
	watch->previous = watch->last;
	watch->last = (struct ustar_header){ offset + size, parse_number(block + MODE_OFFSET),
					     parse_number(block + MAJOR_OFFSET),
					     parse_number(block + MINOR_OFFSET) };
}

void ustar_restore(const struct ustar_watch *watch, struct archive_entry *entry, uint64_t start,
		   uint64_t end)
{
	const struct ustar_header *header = watch->last.end > end ? &watch->previous : &watch->last;
	mode_t type = archive_entry_filetype(entry);

	/* An archive from before ustar has no pax records either. */
	if (header->end <= start)
		return;
	archive_entry_set_perm(entry, header->mode & ALLPERMS);
	if (S_ISCHR(type) || S_ISBLK(type)) {
		archive_entry_set_rdevmajor(entry, header->major);
		archive_entry_set_rdevminor(entry, header->minor);
	}
}
