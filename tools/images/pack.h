/* SPDX-License-Identifier: Apache-2.0 */
/* Making an archive of the members that a daemon sends, as proto/export.h describes them. */
#ifndef IMAGES_PACK_H
#define IMAGES_PACK_H

#include "proto/message.h"

enum compression {
	COMPRESS_NONE,
	COMPRESS_GZIP,
	COMPRESS_ZSTD,
};

/*
 * Reads @socket up to the daemon's last reply, which goes into @reply for the caller to free. After
 * a failure the archive in @fd has no end. @name is that file's, for errors.
 */
int pack_layer(int socket, int fd, const char *name, enum compression compression,
	       struct message *reply, struct error *error);

#endif
