/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a daemon sends between the two replies to MESSAGE_EXPORT: the members of an OCI layer, in
 * order. The client makes the archive, so that no daemon has to load libarchive.
 *
 *	MESSAGE_XATTR	name, length; then that many bytes. It belongs to the next member.
 *	MESSAGE_MEMBER	the fields below
 *	MESSAGE_BYTES	length; then that many bytes of the last member
 *	MESSAGE_NOTICE	a warning
 */
#ifndef PROTO_EXPORT_H
#define PROTO_EXPORT_H

#define EXPORT_MAX_BYTES (1 << 20)

enum {
	MEMBER_PATH,
	MEMBER_TARGET, /* of a symbolic link, or empty */
	MEMBER_HARD_LINK, /* the earlier member that it is a hard link to, or empty */
	MEMBER_NUMBERS, /* those below, in decimal, with a space after each */
	MEMBER_FIELDS
};

enum {
	MEMBER_MODE,
	MEMBER_UID,
	MEMBER_GID,
	MEMBER_DEVICE,
	MEMBER_SIZE,
	MEMBER_SECONDS,
	MEMBER_NANOSECONDS,
	MEMBER_NUMBER_COUNT
};

#endif
