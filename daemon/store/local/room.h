/* SPDX-License-Identifier: Apache-2.0 */
/* What a local filesystem is sure to accept. @root is a layer's root. */
#ifndef STORE_LOCAL_ROOM_H
#define STORE_LOCAL_ROOM_H

#include "store/room.h"
#include "store/store.h"

/* statfs() does not show the quotas of users and groups. */
bool local_has_owner_quotas(struct store_obj *root);
struct store_room local_get_room(struct store_obj *root);

#endif
