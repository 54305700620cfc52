// SPDX-License-Identifier: Apache-2.0
#include "tenant/tenant_cgroup.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/deadline.h"
#include "base/path.h"
#include "host/cgroup.h"
#include "host/rundir.h"

/* Holds the cgroups that daemons make. The last one to leave removes it. */
#define PARENT "/tenantfs"
#define LEAF "/tenantfsd"
#define USER_MANAGER "/user@"
#define TRIES 8
#define EMPTY_MS 1000
#define EMPTY_POLL_US 2000

static const char no_hierarchy[] = "cgroup v2 is not mounted in /sys/fs/cgroup";

static const char *parent_dir(char dir[PATH_MAX])
{
	snprintf(dir, PATH_MAX, "%s" PARENT, cgroup_root());
	return dir;
}

static int make_dir(const char *dir)
{
	return mkdir(dir, 0755) && errno != EEXIST ? -errno : 0;
}

static int move_to(const char *dir)
{
	return cgroup_write(dir, "cgroup.procs", "0");
}

static int make_and_move(struct tenant_cgroup *cgroup, const char *dir)
{
	int err = make_dir(dir) ?: move_to(dir);

	if (err)
		rmdir(dir);
	else
		snprintf(cgroup->made, PATH_MAX, "%s", dir);
	return err;
}

static void enable(const char *controller)
{
	char change[32], parent[PATH_MAX];

	snprintf(change, sizeof(change), "+%s", controller);
	if (!cgroup_write(cgroup_root(), "cgroup.subtree_control", change))
		cgroup_write(parent_dir(parent), "cgroup.subtree_control", change);
}

static int enter_own(struct tenant_cgroup *cgroup, const char *tenant, struct error *error)
{
	char parent[PATH_MAX], dir[PATH_MAX];
	int err = -ENOENT;

	if (!rundir_is_privileged())
		return error_set(error, -EPERM,
				 "making a cgroup needs root; name one with cgroup=");
	if (!cgroup_root())
		return error_set(error, -EOPNOTSUPP, no_hierarchy);
	snprintf(dir, sizeof(dir), "%s" PARENT "/%s", cgroup_root(), tenant);
	/* Another daemon that leaves may remove the parent in between. */
	for (int tries = 0; (err == -ENOENT || err == -ENODEV) && tries < TRIES; tries++)
		err = make_dir(parent_dir(parent)) ?: make_and_move(cgroup, dir);
	if (err) {
		rmdir(parent);
		return error_errno(error, err, "cannot make the cgroup %s", dir);
	}
	memcpy(cgroup->dir, dir, sizeof(dir));
	cgroup->is_own = true;
	/* At once, since what is already cached would not be charged to it later. */
	enable("memory");
	return 0;
}

/* A cgroup that passes controllers on to its children cannot also hold a process. */
static bool is_for_children(const char *dir)
{
	autofree char *path = path_join(dir, "cgroup.subtree_control");
	char text[8];

	return path && strcmp(dir, cgroup_root()) != 0 && path_read(path, text, sizeof(text)) > 1;
}

static int enter_named(struct tenant_cgroup *cgroup, const char *named, struct error *error)
{
	char dir[PATH_MAX], leaf[PATH_MAX + sizeof(LEAF)];
	int err = cgroup_dir(named, dir);

	if (err == -EOPNOTSUPP)
		return error_set(error, err, "cgroup %s: %s", named, no_hierarchy);
	if (!err && is_for_children(dir)) {
		snprintf(leaf, sizeof(leaf), "%s" LEAF, dir);
		err = make_and_move(cgroup, leaf);
	} else if (!err) {
		err = move_to(dir);
	}
	if (err)
		return error_errno(error, err, "cannot enter the cgroup %s", named);
	memcpy(cgroup->dir, dir, sizeof(dir));
	return 0;
}

/*
 * A user's daemon starts in the unit of whichever container came first, and systemd kills all that
 * is in a unit when it stops. So it moves to a cgroup directly below the user's service manager,
 * which all of that user's daemons and keepers share, and which goes with the manager.
 */
static void leave_user_unit(void)
{
	char dir[PATH_MAX + sizeof(PARENT)], *manager, *below;

	if (cgroup_own_dir(dir))
		return;
	manager = strstr(dir, USER_MANAGER);
	below = manager ? strchr(manager + 1, '/') : NULL;
	if (!below)
		return;
	memcpy(below, PARENT, sizeof(PARENT));
	if (!make_dir(dir))
		move_to(dir);
}

int tenant_cgroup_enter(struct tenant_cgroup *cgroup, const char *tenant, const char *named,
			struct error *error)
{
	if (!rundir_is_privileged())
		leave_user_unit();
	if (cgroup_own_dir(cgroup->origin))
		*cgroup->origin = 0;
	if (*named)
		return enter_named(cgroup, named, error);
	enter_own(cgroup, tenant, &cgroup->missing);
	return 0;
}

void tenant_cgroup_leave(struct tenant_cgroup *cgroup)
{
	struct timespec deadline = deadline_after(EMPTY_MS);
	char parent[PATH_MAX];

	if (!*cgroup->made)
		return;
	if (!*cgroup->origin || !strcmp(cgroup->origin, cgroup->made) || move_to(cgroup->origin))
		move_to(cgroup_root());
	/* A thread that is exiting does not move, nor do the last threads of a killed daemon. */
	while (rmdir(cgroup->made) && errno == EBUSY && !deadline_passed(deadline))
		usleep(EMPTY_POLL_US);
	if (cgroup->is_own)
		rmdir(parent_dir(parent));
}

int tenant_cgroup_check(const struct tenant_cgroup *cgroup, const char *named, struct error *error)
{
	char dir[PATH_MAX];

	if (!cgroup_dir(named, dir) && !strcmp(dir, cgroup->dir))
		return 0;
	return error_set(
		error, -EINVAL,
		"cgroup %.400s: the tenant's daemon is in another; stop it, or use another tenant",
		named);
}

int tenant_cgroup_set(const struct tenant_cgroup *cgroup, const char *file, const char *value,
		      struct error *error)
{
	char controller[16];
	int err;

	if (!*cgroup->dir)
		return error_set(error, -EOPNOTSUPP, "%s", cgroup->missing.text);
	snprintf(controller, sizeof(controller), "%.*s", (int)strcspn(file, "."), file);
	err = cgroup_write(cgroup->dir, file, value);
	if (err == -ENOENT && cgroup->is_own) {
		enable(controller);
		err = cgroup_write(cgroup->dir, file, value);
	}
	if (err == -ENOENT)
		return error_set(error, -EOPNOTSUPP, "the cgroup %.400s has no %s controller",
				 cgroup->dir, controller);
	return err ? error_errno(error, err, "cannot write %s/%s", cgroup->dir, file) : 0;
}
