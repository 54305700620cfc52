// SPDX-License-Identifier: Apache-2.0
/* Quotas in CephFS. Its statfs knows only that of the client's root. */
#include "store/ceph/client.h"

#include <math.h>
#include <sys/param.h>

#define QUOTA_SETTING "client_quota"
#define DEFAULT_MAX_FILE_SIZE (1ULL << 40)

void cephfs_suspend_quotas(struct store_obj *obj)
{
	struct cephfs *client = cephfs_obj(obj)->client;

	guard(&client->quota_lock);
	if (client->quota_suspensions++)
		return;
	if (!ceph_conf_get(client->mount, QUOTA_SETTING, client->quota_setting,
			   sizeof(client->quota_setting)))
		ceph_conf_set(client->mount, QUOTA_SETTING, "false");
}

void cephfs_resume_quotas(struct store_obj *obj)
{
	struct cephfs *client = cephfs_obj(obj)->client;

	guard(&client->quota_lock);
	if (!--client->quota_suspensions && *client->quota_setting)
		ceph_conf_set(client->mount, QUOTA_SETTING, client->quota_setting);
}

static uint64_t number_of(struct store_obj *dir, const char *name)
{
	char text[32] = "";

	return store_getxattr(dir, name, text, sizeof(text) - 1) > 0 ? strtoull(text, NULL, 10) : 0;
}

/* This xattr exists if either limit is set. */
static bool has_quota(struct store_obj *dir)
{
	return store_getxattr(dir, "ceph.quota", NULL, 0) > 0;
}

/* The nearest directory, from @dir up, with a limit on bytes, or with any limit. */
static struct store_obj *find_quota(struct store_obj *dir, bool any)
{
	autoput struct store_obj *parent = NULL;

	if (any ? has_quota(dir) : number_of(dir, "ceph.quota.max_bytes"))
		return store_get(dir);
	return cephfs_parent(dir, &parent) ? NULL : find_quota(parent, any);
}

static void apply_quota(struct store_obj *dir, struct store_obj *exempt,
			struct store_allowance *out)
{
	static const struct {
		const char *limit, *total;
	} names[STORE_RESOURCES] = {
		[STORE_BYTES] = { "ceph.quota.max_bytes", "ceph.dir.rbytes" },
		[STORE_INODES] = { "ceph.quota.max_files", "ceph.dir.rentries" },
	};

	for (enum store_resource resource = 0; resource < STORE_RESOURCES; resource++) {
		uint64_t used, limit = number_of(dir, names[resource].limit);

		if (!limit)
			continue;
		used = number_of(dir, names[resource].total);
		if (exempt) {
			uint64_t uncounted = number_of(exempt, names[resource].total);

			used -= MIN(used, uncounted);
		}
		out->left[resource] = MIN(out->left[resource], (double)limit - (double)used);
	}
}

int cephfs_allowance(struct store_obj *dir, struct store_obj *exempt, struct store_allowance *out)
{
	struct cephfs *client = cephfs_obj(dir)->client;

	/* A write may reach the limit, but a truncation must stay below it. */
	*out = (struct store_allowance){ { INFINITY, INFINITY },
					 (client->max_file_size ?: DEFAULT_MAX_FILE_SIZE) - 1 };
	for (struct store_obj *at = store_get(dir), *parent; at; at = parent) {
		if (has_quota(at))
			apply_quota(at, exempt, out);
		if (cephfs_parent(at, &parent))
			parent = NULL;
		store_put(at);
	}
	return cephfs_check_session(client);
}

int cephfs_statfs(struct store_obj *dir, struct statvfs *st)
{
	autoput struct store_obj *quota = find_quota(dir, false);
	uint64_t limit, available;
	int err;

	cephfs_charge();
	err = ASK_MDS(dir, ceph_ll_statfs(ON(dir), st));
	if (err || !quota)
		return err;
	limit = number_of(quota, "ceph.quota.max_bytes");
	available = limit - MIN(limit, number_of(quota, "ceph.dir.rbytes"));
	/* A cluster that has no manager reports no space at all. */
	if (st->f_blocks)
		available = MIN(available, st->f_bavail * st->f_frsize);
	st->f_bsize = st->f_frsize = 4096;
	st->f_blocks = limit / st->f_frsize;
	st->f_bfree = st->f_bavail = available / st->f_frsize;
	return 0;
}

static bool are_siblings(struct store_obj *first, struct store_obj *second)
{
	autoput struct store_obj *first_parent = NULL, *second_parent = NULL;

	return !cephfs_parent(first, &first_parent) && !cephfs_parent(second, &second_parent) &&
	       cephfs_obj(first_parent)->inode == cephfs_obj(second_parent)->inode;
}

bool cephfs_can_rename(struct store_obj *from_dir, struct store_obj *to_dir)
{
	autoput struct store_obj *from = NULL, *to = NULL;

	/* Each question is a round trip, and what is above both directories makes no difference. */
	if (are_siblings(from_dir, to_dir) && !has_quota(from_dir) && !has_quota(to_dir))
		return true;
	from = find_quota(from_dir, true);
	to = find_quota(to_dir, true);
	return from && to ? cephfs_obj(from)->inode == cephfs_obj(to)->inode : from == to;
}
