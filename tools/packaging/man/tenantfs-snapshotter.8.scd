tenantfs-snapshotter(8)

; SPDX-License-Identifier: Apache-2.0

# NAME

tenantfs-snapshotter - serve containerd's snapshots as tenantfs mounts

# SYNOPSIS

*tenantfs-snapshotter* *--store* _DIR_ [_OPTION_...]

*tenantfs-snapshotter* *--store* _DIR_ [*-o* _OPTIONS_] *hosts* _TENANT_

*tenantfs-snapshotter* *--store* _DIR_ [*-o* _OPTIONS_] *forget* _TENANT_ _HOST_

# DESCRIPTION

A proxy snapshotter for containerd, with its layers in CephFS. Each namespace is a
tenant. An image that one host has unpacked is there for the others with no download.

*hosts* lists the hosts that hold a tenant's layers. *forget* releases all that one
of them holds, and deletes what no other does. It is for a host that is gone for good.

# OPTIONS

*--store* _DIR_
	Holds a directory for each tenant: *ceph@*_/path_, or a local one.

*-o* _OPTIONS_
	Options of *tenantfs*(8) for every mount. {tenant} stands for the tenant's name.

*--address* _SOCKET_
	Where containerd connects. The default is /run/tenantfs-snapshotter/snapshotter.sock.

*--root* _DIR_
	This host's list of snapshots. The default is /var/lib/tenantfs-snapshotter.

*--label-namespace* _NAME_
	Let that namespace's containers name their tenant, with the label
	containerd.io/snapshot/tenantfs.tenant. It may be repeated.

# EXAMPLES

```
tenantfs-snapshotter --store ceph@/containerd -o 'ceph_id={tenant}'
```

In /etc/containerd/config.toml:

```
[proxy_plugins.tenantfs]
  type = "snapshot"
  address = "/run/tenantfs-snapshotter/snapshotter.sock"
```

# SEE ALSO

*tenantfs*(8), *tenantctl*(8), and containerd.md in share/doc/tenantfs/docs under the
prefix
