/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Making an object in a shared volume so that a successor, which gets the request again and finds
 * the name taken, can tell its predecessor's work from another client's.
 */
#ifndef VOLUME_NAMES_CREATE_ONCE_H
#define VOLUME_NAMES_CREATE_ONCE_H

#include "volume/names/names.h"

/* As store_create(), for @object with the mode and the owners of @attr. */
int create_once(const struct vref *dir, const char *name, struct attr attr,
		const struct tree_object *object, struct store_obj **out);

/*
 * In CephFS a directory that tenantfs is still making is *unfinished*: it has the setuid bit,
 * which means nothing on a directory and which mkdir() cannot give.
 */
int unfinished_dir_create(const struct vref *dir, const char *name, struct attr attr,
			  struct store_obj **out);
int unfinished_dir_finish(struct store_obj *obj);
/*
 * As names_find(), but it gives whoever is making an unfinished directory the time to finish.
 * Returns 1 if the directory stays unfinished.
 */
int unfinished_dir_find(const struct vref *dir, const char *name, struct found *found);
/* Whether another host is probably at work on it right now. */
bool unfinished_dir_is_fresh(const struct volume *volume, const struct attr *attr);

#endif
