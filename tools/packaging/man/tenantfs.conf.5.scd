tenantfs.conf(5)

; SPDX-License-Identifier: Apache-2.0

# NAME

tenantfs.conf - the settings of a tenant's daemon

# SYNOPSIS

/etc/tenantfs/_TENANT_.conf

# DESCRIPTION

Each tenant may have one file, of up to 64 KiB. Without it the defaults apply.
*TENANTFS_CONFIG_DIR* names another directory.

A line is _key_ *=* _value_. A key may be in either case, and may be set once. A
value may be in single or double quotes. *#* or *;* starts a comment, at the start
of a line or after a space.

A size is a whole number, with or without *K*, *M*, *G* or *T*. These are powers of
1,024 however they are written: 1G, 1g, 1GB and 1 GiB are the same.

The file is UTF-8, with or without a byte-order mark, and lines end in LF, CRLF or
CR. What could be misread is refused, with the file and the line: another encoding,
an invisible character, a fraction, or a path without quotes that seems to end in
a comment or in punctuation. *tenantctl doctor* checks every file.

A daemon does not start with a file that has an error. One that is running keeps
its settings, and shows the error in *tenantctl status*.

# LIMITS

The daemon applies a change to these within two seconds, or at *tenantctl reload*.
*tenantctl set* changes them without the file. *none* lifts a limit, and is the
default unless another is given.

*cpus*
	The daemon's CPUs, such as 0-3,8.

*cpu_weight*
	Its cgroup's cpu.weight, from 1 to 10000.

*memory_limit*
	Its cgroup's memory.high, at least 64M. Above it the daemon is slowed down, and
	never killed.

*cache_size*
	The most file data to keep from CephFS. The default is 4G.

*ceph_bytes_per_second*
	File data read from and written to CephFS, together. At least 4K.

*ceph_ops_per_second*
	Calls to CephFS.

*accounting*
	*on*, the default, or *off*: whether requests are counted by container.

# OTHER SETTINGS

These are read when a daemon starts, so *tenantctl restart* applies them. Paths are
absolute.

*cache_dir*
	Where _TENANT_.cache is made. The default is /var/cache/tenantfs, or without root
	$XDG_CACHE_HOME/tenantfs. Clones cannot share a cache on overlayfs or FUSE.

*log_file*
	The default is syslog, with the tag tenantfs-_TENANT_.

*cgroup*
	An existing cgroup (v2) for the daemon. By default it makes /tenantfs/_TENANT_, or
	under tenantfs@.service is given one below the unit's.

*containers_cgroup*
	The cgroup above the tenant's containers, for accounting. The default is /.

*catalog_memory*
	How much of each image's names and attributes stays mapped. The default is 64M.

*memory_low*, *memory_high*
	Shares of the memory limit, by default 80% and 90%. Above the high one the daemon
	gives back what is used above the low one.

*map_entries*
	Names, nodes and contents in the BPF maps, each. The default is 262144.

*map_inline_size*
	Memory in the maps for files of up to 4 KiB. The default is 64M.

*map_withdrawals*
	Changes that all mounts together can record before BPF answers less. The default
	is 65536.

*threads*
	The most requests that are served at once, from 2 to 1024. The default is 32.

*poll_microseconds*
	How long a thread looks for a mount's next request before it sleeps, from 0 to
	1000. That shortens round trips and takes processor time, so it stops while all
	CPUs are busy. The default is 100.

*failover*
	*on* by default. With *off* there is no keeper and no journal, and the mounts die
	with the daemon.

*journal_size*
	Memory for changes that the stores do not have yet. The default is 32M.

# EXAMPLE

```
# /etc/tenantfs/acme.conf
cache_dir = /srv/cache
cache_size = 20 GiB
memory_limit = 2G
ceph_bytes_per_second = 100M   # reads and writes together
```

# SEE ALSO

*tenantfs*(8), *tenantctl*(8)
