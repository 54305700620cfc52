/* SPDX-License-Identifier: Apache-2.0 */
/* The operations of tree.h on a file's bytes. */
#ifndef VOLUME_FILE_IO_H
#define VOLUME_FILE_IO_H

#include "volume/file/handle.h"

ssize_t volume_read(struct tree *tree, struct tree_file file, void *buffer, size_t size,
		    uint64_t offset);
ssize_t volume_write(struct tree *tree, const struct tree_caller *caller, struct tree_file file,
		     const struct tree_write *write);
int volume_allocate(struct tree *tree, struct tree_file file, int mode, uint64_t offset,
		    uint64_t length);
int64_t volume_seek(struct tree *tree, struct tree_file file, uint64_t offset, int whence);
int volume_fsync(struct tree *tree, struct tree_file file, bool data_only);

#endif
