/* SPDX-License-Identifier: Apache-2.0 */
/* Where the work area is: in the work directory, or in CephFS perhaps inside the upper layer. */
#ifndef UNION_AREA_H
#define UNION_AREA_H

#include "layer/layer.h"

enum area_place {
	AREA_IN_WORKDIR,
	AREA_IN_LAYER,
	AREA_STRANDED, /* in the work directory for its log's sake, though a quota has cut it off */
};

/* @expects_log: a log that is found may have changes which the layer lacks. */
enum area_place area_locate(const struct layer *upper, struct store_obj *workdir, bool expects_log);
/* It is made if need be. */
int area_open(const struct layer *upper, struct store_obj *workdir, enum area_place place,
	      struct store_obj **out);
/* The same, but it changes nothing: if there is no such area, @out stays NULL. */
int area_find(const struct layer *upper, struct store_obj *workdir, enum area_place place,
	      struct store_obj **out);

#endif
