tenantctl(8)

; SPDX-License-Identifier: Apache-2.0

# NAME

tenantctl, tenantfs-images - inspect and control the tenants and images of tenantfs

# SYNOPSIS

*tenantctl* _COMMAND_ [_ARGUMENT_...]

*tenantctl* [_COMMAND_] *--help*

# DESCRIPTION

Each tenant has one daemon, which serves all of its mounts. Only root and the
daemon's own user can reach it. _OPTIONS_ are those of a mount: see *tenantfs*(8).

# REPORTS

Without a _TENANT_ these cover all that are running.

*doctor* [*--json*]
	Try each feature as the calling user, and show whether this host has it, and if
	not, why and how to get it. It fails only if nothing could be mounted.

*status* [*--json*] [_TENANT_]
	Show the daemon, its mounts, and which features are off and why. *--json* prints
	an object, or without a _TENANT_ an array of them.

*stats* [*--json*] [_TENANT_]
	Show the requests and bytes so far.

*top* [*-d*|*--interval* _SECONDS_] [*-n*|*--count* _TABLES_] [_TENANT_]
	Show each container's rates, every second by default. Unless the output is a
	terminal, it prints one table.

*metrics* [_TENANT_]
	Print the counts in Prometheus's text format.

# TENANTS

*set* _TENANT_ _KEY_=_VALUE_...
	Change the limits of *tenantfs.conf*(5) until the tenant stops: all of them, or
	none. The value *none* lifts a limit, and *default* is the file's value.

*reload* _TENANT_
	Apply the configuration file now.

*sync* _TENANT_
	Return once the stores hold every change, and unmounted layers are free.
	*syncfs*(2) does not reach a FUSE daemon.

*run* [*--delegated*] _TENANT_
	Start the daemon, or *restart* it if it is running, and wait until the tenant
	ends, through failovers and restarts. SIGTERM and SIGINT stop the tenant, and
	any other signal leaves it running. It tells
	*NOTIFY_SOCKET* when the daemon is ready, and fails if the tenant dies.

	With *--delegated* the daemon lives in a child of the caller's cgroup, unless the
	configuration file names another. The unit tenantfs@_TENANT_.service runs this.

*restart* _TENANT_
	Move the mounts to a new daemon, from the program that is installed now. It reads
	the configuration and the keyring afresh. Programs see only a pause. It refuses
	while a mount uses io_uring.

*stop* _TENANT_
	Unmount everything, in use or not, write back, and end the daemon. Of a dead
	tenant it removes what is left.

# LAYERS

*warm* _MOUNTPOINT_|*-o* _OPTIONS_ [*--list* _FILE_] [_PATH_...]
	Load an image into the cache, or those paths in it. *-o* names an image that is not
	mounted. *--list* takes more paths from a file, or with - from the input.

*flatten* _MOUNTPOINT_
	Give each file in the upper layer the bytes that it still takes from the image. Do
	this before replacing the image. The mount may be in use.

*rebase* [*--force*] *-o* _OPTIONS_
	Move an upper layer that is not mounted to the *image*= or *lowerdir*= of _OPTIONS_.
	It is refused if a file would lose bytes that it borrows, so flatten the layer first.
	With *--force* it is moved anyway, and those files give EIO.

*check* [*--repair* [*--trust-origins*]] [*--json*] *-o* _OPTIONS_
	Find damage in an upper layer that is not mounted, and with *--repair* mend it or
	set it aside in lost+found. *--trust-origins* takes each origin that has the right
	path, size and mtime for the right one. Use it after copying the lower layers.

*takeover* [*-o* _OPTIONS_] [_LAYER_]
	Fence the owner of an upper layer or an exclusive volume in CephFS, and free it.
	What that owner had not synced is lost. The key must be able to blocklist.

*export* [*--compress* *none*|*gzip*|*zstd*] *-o* _OPTIONS_ _FILE_
	Write an upper layer that is not mounted as an OCI layer, or with - to the output.
	By default the compression follows the file's name.

# IMAGES

Here _OPTIONS_ are *store*= and the *ceph\_* options. These commands and *export* are
carried out by *tenantfs-images*, which is not run by hand.

*import* [*-o* _OPTIONS_] [*--name* _NAME_] [*--platform* _OS_/_ARCH_] [*--max-size* _SIZE_] [*--max-entries* _COUNT_] [*-q*|*--quiet*] _ARCHIVE_
	Verify and store the images of *docker save* or of an OCI layout, for mounts with
	*image*=. _ARCHIVE_ is a directory, a tar archive that may have gzip or zstd, or -
	for the input.

	*--name* takes the place of the archive's names, and *--platform* of this host's
	platform. By default it refuses to store more than 1 GiB plus 100 times the
	archive's size, or more than 2,000,000 entries.

*images* [*-o* _OPTIONS_] [*--json*]
	List the store's images, and whether any host uses them. *--json* also lists the upper
	layers that need each.

*rmi* [*-o* _OPTIONS_] [*--force*] _IMAGE_...|*--unused*
	Remove names, or by an id all of an image's names. An image goes with its last name,
	and so do the layers that no other image has. An image that is mounted is refused. So
	is one that an upper layer needs, unless *--force* is given.

	*--unused* removes every image that has no name and is neither mounted nor needed.

# EXIT STATUS

0 on success. 2 if *check* leaves damage. Otherwise 1, with one line that names the
cause.

# EXAMPLES

```
tenantctl doctor
tenantctl import -o store=ceph@/store app.tar
tenantctl set acme cpus=2-3 memory_limit=2G
tenantctl top --count 1
tenantctl restart acme
```

# SEE ALSO

*tenantfs*(8), *tenantfs.conf*(5), and the manual in share/doc/tenantfs under the
prefix
