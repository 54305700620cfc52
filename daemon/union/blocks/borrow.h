/* SPDX-License-Identifier: Apache-2.0 */
/* Reading a file that borrows bytes, which means that they are still in the image. */
#ifndef UNION_BLOCKS_BORROW_H
#define UNION_BLOCKS_BORROW_H

#include "union/node.h"

/* These four with no lock held. The file may have stopped borrowing. */

/* Whether it has exactly the bytes of its origin. */
bool borrow_is_whole(struct node *node);
/* Whether a new reader should bypass the page cache, since BPF will answer nearly all its reads. */
bool borrow_is_direct(struct node *node);
ssize_t borrow_read(struct node *node, void *buffer, size_t size, uint64_t offset);
int64_t borrow_seek(struct node *node, uint64_t offset, int whence);

/* Of a file that has a copy. Not under tree_lock or map_lock. */
int borrow_get_size(struct node *node, uint64_t *size);
/* Under either of the node's locks. Whether borrow_run() can be called. */
bool borrow_is_loaded(const struct node *node);

/* The rest are under copy_lock. Afterwards a partial file has its @blocks. */
int borrow_load(struct node *node);
/* Make a loaded copy partial, so far in memory alone. */
int borrow_start(struct node *node);
/* Of a loaded file, as blocks_run(). */
uint64_t borrow_run(const struct node *node, uint64_t offset, uint64_t end, bool *own);
/* The copy now has all of each block in the range. */
int borrow_hold(struct node *node, uint64_t offset, uint64_t end);
/* The copy now has, or has lost, all bytes from @limit on. */
void borrow_cut(struct node *node, uint64_t limit);
void borrow_end(struct node *node);
/* It takes @blocks, which is NULL but for DATA_MAP_LOADED. */
void borrow_set_data(struct node *node, enum node_data data, struct blocks *blocks);
/* The blocks that the stored map lacks are borrowed again. */
void borrow_revert(struct node *node);
/* Before a marker vouches for the copy's data. If that is lost, it calls borrow_revert(). */
int borrow_sync(struct node *node, struct store_file *file);
/* -EIO if the image no longer has the file's bytes. */
int borrow_check_origin(const struct node *node);

#endif
