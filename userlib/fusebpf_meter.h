/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A meter counts the use of a daemon's FUSE mounts, by mount and by calling cgroup, and the
 * daemon's network traffic. It needs no kernel module. Its maps are pinned, and the next meter
 * with the same pins goes on from their counts.
 *
 * Functions return 0 or a negative errno value, and may be called from any thread.
 */
#ifndef FUSEBPF_METER_API_H
#define FUSEBPF_METER_API_H

#include "fusebpf.h"
#include "fusebpf_usage.h"

#ifdef __cplusplus
extern "C" {
#endif

/* @pin_dir is an existing directory on bpffs. Pins of another layout are replaced. */
FUSEBPF_API int fusebpf_meter_new(const char *pin_dir, struct fusebpf_meter **out);
/* The pins stay. Unlinking them is what ends the counts. */
FUSEBPF_API void fusebpf_meter_free(struct fusebpf_meter *meter);

/* What feeds a meter, besides the fast path. A kernel may refuse some and allow others. */
enum fusebpf_probe {
	FUSEBPF_PROBE_REQUESTS, /* requests that reach the daemon; it takes no cgroup */
	FUSEBPF_PROBE_PASSTHROUGH, /* calls on passthrough files, by callers in or below a cgroup */
	FUSEBPF_PROBE_TRAFFIC, /* packets of the sockets that are made in or below a cgroup */
	FUSEBPF_PROBE_OWN_TRAFFIC, /* ... by this process, from now on */
};

/* -EPERM: the kernel refuses such programs. -EOPNOTSUPP: it lacks what they attach to. */
FUSEBPF_API int fusebpf_meter_start(struct fusebpf_meter *meter, enum fusebpf_probe probe,
				    int cgroup_fd);
FUSEBPF_API void fusebpf_meter_stop(struct fusebpf_meter *meter, enum fusebpf_probe probe);

/* Call it after mounting and before answering INIT. The meter never gives an @id twice, or 0. */
FUSEBPF_API int fusebpf_meter_add_mount(struct fusebpf_meter *meter, dev_t device, uint32_t *id);
FUSEBPF_API void fusebpf_meter_remove_mount(struct fusebpf_meter *meter, uint32_t id);

/* Move the counts of removed mounts, and of cgroups that are gone, to the rows for those. */
FUSEBPF_API int fusebpf_meter_sweep(struct fusebpf_meter *meter,
				    bool (*is_gone)(void *context, uint64_t cgroup), void *context);

typedef void fusebpf_usage_visit_t(void *context, const struct fusebpf_usage_key *key,
				   const struct fusebpf_usage *usage);
/* Give each row, summed over the CPUs, to @visit, which must not use the meter. */
FUSEBPF_API int fusebpf_meter_read(struct fusebpf_meter *meter, fusebpf_usage_visit_t *visit,
				   void *context);
FUSEBPF_API int fusebpf_meter_traffic(struct fusebpf_meter *meter, struct fusebpf_traffic *traffic);
FUSEBPF_API void fusebpf_usage_add(struct fusebpf_usage *sum, const struct fusebpf_usage *more);

#ifdef __cplusplus
}
#endif

#endif
