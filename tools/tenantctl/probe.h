/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Trying what the host offers. A probe returns 0 or says what is missing, and leaves nothing
 * behind.
 */
#ifndef TENANTCTL_PROBE_H
#define TENANTCTL_PROBE_H

#include "base/error.h"

/* The error of a probe that only root could pass. */
#define PROBE_NEEDS_ROOT (-EACCES)

/* In probe_kernel.c. */
int probe_fuse(struct error *error);
int probe_passthrough(struct error *error);
int probe_failover(struct error *error);
int probe_request_accounting(struct error *error);
int probe_passthrough_accounting(struct error *error);
int probe_traffic_accounting(struct error *error);
int probe_cgroup(struct error *error);
int probe_memory_limit(struct error *error);
int probe_cpu_weight(struct error *error);

/* In probe_bpf.c. The second finds the remedy for the first's error, and may refine its reason. */
int probe_bpf(struct error *error);
void probe_bpf_explain(int err, struct error *reason, struct error *remedy);

/* In probe_system.c. */
int probe_daemon(struct error *error);
int probe_configuration(struct error *error);
int probe_ceph(struct error *error);
int probe_cache(struct error *error);
int probe_mount_helper(struct error *error);
int probe_rootless(struct error *error);
int probe_podman(struct error *error);
int probe_containerd(struct error *error);

#endif
