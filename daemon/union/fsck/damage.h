/* SPDX-License-Identifier: Apache-2.0 */
/* Finding and repairing damage in an upper layer that is not mounted. */
#ifndef UNION_FSCK_DAMAGE_H
#define UNION_FSCK_DAMAGE_H

#include "union/node.h"

struct damage {
	enum damage_kind kind;
	char *path; /* as stored, from the layer's root */
	char *uncovered; /* of DAMAGE_SHOWN_TWICE: where a whiteout would end it, or NULL */
	int err; /* of DAMAGE_UNREADABLE */
};

struct damages {
	struct damage *items;
	size_t count;
};

/* scan.c. It changes nothing, and does not enter a directory whose own marker is damaged. */
int scan_upper(struct unionfs *fs, struct union_check *check, struct damages *found);
void damages_free(struct damages *found);

/* What one check's repairs have set aside. A zeroed one, with @fs, has nothing. */
struct repair {
	struct unionfs *fs;
	char lost[32]; /* the directory for it, or empty */
	struct table names; /* by inode number, how many of its names are there */
};

/* repair.c. @remedy says what was done, or stays NULL if nothing can be. The caller frees it. */
int repair_damage(struct repair *repair, const struct damage *damage, char **remedy);
/* For a record of a change that cannot be undone. Only then may the work area be used. */
int repair_work_area(struct repair *repair, char **remedy);
/* The directory for what is set aside, which the first call makes. */
int repair_open_lost(struct repair *repair, struct store_obj **lost);
void repair_free(struct repair *repair);

#endif
