/* SPDX-License-Identifier: Apache-2.0 */
/* uthash with xxHash, which reads a key by words where uthash's own function reads it by bytes. */
#ifndef FUSEBPF_HASH_H
#define FUSEBPF_HASH_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HASH_FUNCTION(key, length, hash) ((hash) = XXH64(key, length, 0))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#endif
