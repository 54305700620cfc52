// SPDX-License-Identifier: Apache-2.0
#include "store/waiver.h"

#include <string.h>

#include "store/ceph/client.h"

#define SETTING "client_quota"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, waiver) waivers = LIST_HEAD_INITIALIZER(waivers);

static const struct waiver *find(const struct cephfs *client)
{
	struct waiver *waiver;

	LIST_FOREACH(waiver, &waivers, link)
		if (waiver->client == client)
			break;
	return waiver;
}

void waiver_begin(struct waiver *waiver, struct store_obj *obj)
{
	const struct waiver *earlier;

	*waiver = (struct waiver){ .client = obj->ops == &cephfs_ops ? cephfs_obj(obj)->client :
								       NULL };
	if (!waiver->client)
		return;
	guard(&lock);
	earlier = find(waiver->client);
	if (earlier)
		memcpy(waiver->setting, earlier->setting, sizeof(waiver->setting));
	else if (!ceph_conf_get(waiver->client->mount, SETTING, waiver->setting,
				sizeof(waiver->setting)))
		ceph_conf_set(waiver->client->mount, SETTING, "false");
	LIST_INSERT_HEAD(&waivers, waiver, link);
}

void waiver_end(struct waiver *waiver)
{
	if (!waiver->client)
		return;
	guard(&lock);
	LIST_REMOVE(waiver, link);
	if (*waiver->setting && !find(waiver->client))
		ceph_conf_set(waiver->client->mount, SETTING, waiver->setting);
}
