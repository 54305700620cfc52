/* SPDX-License-Identifier: Apache-2.0 */
/* Fields of a report. One that is missing or null is 0, false or empty. */
#ifndef TENANTCTL_FIELDS_H
#define TENANTCTL_FIELDS_H

#include <jansson.h>

#include "../../bpf/usage.h"

static inline long long number_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline bool flag_of(json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static inline const char *text_of(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static inline long long bucket_of(json_t *object, const char *histogram, size_t index)
{
	json_t *buckets = json_object_get(json_object_get(object, histogram), "buckets");

	return json_integer_value(json_array_get(buckets, index));
}

/* In seconds. The last bucket has no limit. */
static inline double bucket_limit(size_t index)
{
	return (double)(1ULL << index) / 1e6;
}

/* The other rows collect the counts of mounts and cgroups that are gone, so they have no rate. */
static inline bool is_live_container(json_t *row)
{
	return number_of(row, "mount_id") != FUSEBPF_MOUNT_GONE &&
	       (__u64)number_of(row, "cgroup_id") != FUSEBPF_CGROUP_GONE;
}

/* For one of the mounts in a report's "backlog". */
static inline bool has_backlog(json_t *mount)
{
	return number_of(mount, "bytes") || flag_of(mount, "unmounted") ||
	       *text_of(mount, "obstacle");
}

#endif
