tenantfs(8)

; SPDX-License-Identifier: Apache-2.0

# NAME

tenantfs, mount.fuse.tenantfs, tenantfsd, tenantfs-keeper - mount a union of layers from CephFS or local directories

# SYNOPSIS

*tenantfs* [*-fnsv*] [_SOURCE_] _MOUNTPOINT_ *-o* _OPTIONS_

*mount -t fuse.tenantfs* _SOURCE_ _MOUNTPOINT_ *-o* _OPTIONS_

# DESCRIPTION

*tenantfs* mounts read-only layers under one writable layer, as the root of a
container, or one directory as a volume. A layer written *ceph@*_/path_ is a
directory in CephFS, and any other is local. _SOURCE_ is only a label.

All of a tenant's mounts are served by one daemon, *tenantfsd*, which its first
mount starts and *tenantctl stop* ends. The daemon starts *tenantfs-keeper*, which
holds the mounts while a daemon that has died is replaced. Neither is run by hand.

*umount*(8) and *fusermount3 -u* unmount. *mount -i -o remount* changes a mount's
generic flags.

# FLAGS

*-o* _OPTIONS_
	A list with commas between its items. It may be repeated. A backslash escapes a
	colon, a comma and itself.

*-f*
	Check the options and the local layers, and mount nothing.

*-n*
	No effect, since there is no mtab to write.

*-s*
	The same as the option *sloppy*.

*-v*
	Say what was mounted.

*-h*, *--help*
	Print a summary.

# OPTIONS

## Layers

*lowerdir*=_A_:_B_...
	Up to 500 read-only layers, topmost first. None may change while it is mounted.

*image*=_NAME_, *store*=_DIR_
	In place of *lowerdir*, an image of *tenantctl import*, by name or id. The default
	store is /var/lib/tenantfs/store.

*upperdir*=_DIR_, *workdir*=_DIR_
	The writable layer, and a directory on the same mount or in the same CephFS.
	Without them the mount is read-only. One mount at a time has them, across hosts.

*cow*=*block*|*file*
	With *block*, the default, a write to a large file of the image copies only the
	blocks that it touches. With *file* any change copies the whole file.

*share*=*auto*|*mapped*|*all*|*none*
	Which files of the image all clones map as one. *auto*, the default, shares them
	only on a mount with no upper layer. *mapped* shares ELF files on any mount, and
	*all* every file, which is unsafe for databases. A shared file that the mount has
	open cannot be written (*ETXTBSY*), and an earlier mapping keeps the old bytes.

*upper_passthrough*
	Let the kernel read and write new files of a local upper layer by itself. That is
	faster, but open files can be written even after the mount has ended, and
	*msync*(2) and *O_SYNC* do not sync a file's name.

*io_uring*
	Take requests over io_uring, with threads for each CPU. It needs Linux 6.14 and
	the module parameter fuse.enable_uring, or else the mount uses /dev/fuse. Such a
	mount has no failover: when the daemon dies, it gives errors until it is mounted
	again. It is not for volumes.

## As podman's mount program

*uidmapping*=_S_:_M_:_N_..., *gidmapping*=_S_:_M_:_N_...
	Show the _N_ ids that are stored from _S_ on as those from _M_ on.

*squash_to_uid*=_ID_, *squash_to_gid*=_ID_, *squash_to_root*
	Show one owner for everything.

*xattr_permissions*=*0*|*1*|*2*
	Keep owners and modes in an xattr: with *2*, user.containers.override_stat. Such a
	mount has no fast path.

*volatile*, *fsync*=*0*
	*fsync*(2) does not wait for the store.

*private*
	If a lower layer is inside a tenantfs mount, use the tenant _NAME_-nested.

## Volumes

*volume*=_DIR_
	One directory with no union, in place of the layers.

*consistency*=*strict*|*close-to-open*|*exclusive*
	When a volume shows other clients' changes: at once, which is the default, at the
	next open, or never, since the mount owns it.

## The tenant

*tenant*=_NAME_
	Up to 64 letters, digits, underscores and hyphens. The default is *default*.

*cgroup*=_PATH_
	An existing cgroup for the daemon. It counts at the mount that starts it.

*ceph_conf*=_FILE_, *ceph_id*=_ID_, *ceph_keyring*=_FILE_, *ceph_fs*=_NAME_
	The defaults are those of Ceph's own tools. The tenant's first mount from CephFS
	fixes them, and a later one that differs is refused.

*bpf*=*auto*|*on*|*off*
	The fast path, which needs the patched kernel. *on* refuses to mount without it.

## Generic

*ro*, *rw*, *nosuid*, *suid*, *nodev*, *dev*, *noexec*, *exec*, *sync*, *async*, *dirsync*, *nodirsync*, *noatime*, *atime*, *nodiratime*, *diratime*, *relatime*, *norelatime*, *strictatime*, *nostrictatime*, *lazytime*, *nolazytime*, *nosymfollow*, *symfollow*, *silent*, *loud*
	As in *mount*(8). *nodev* is the default: pass *dev* for a plain chroot that relies on
	the image's /dev. Set-id programs and file capabilities work if a directory above
	the mount point is closed to other users, or if an id map shows nothing as root's.
	Otherwise the default is *nosuid*, since any user of the host could run them.

*context*=, *fscontext*=, *defcontext*=, *rootcontext*=
	SELinux's labels, in double quotes if they have commas.

*allow_other*
	Let every user in. It is the default for root.

*sloppy*
	Ignore unknown options.

*defaults*, *auto*, *noauto*, *user*, *nouser*, *users*, *nofail*, *\_netdev*, *default_permissions*, *x-*...
	No effect here.

# ENVIRONMENT

*CEPH_CONF*, *CEPH_KEYRING*, *CEPH_ARGS*
	As for Ceph's own tools.

*TENANTFS_CONFIG_DIR*
	Takes the place of /etc/tenantfs.

*XDG_RUNTIME_DIR*, *XDG_CACHE_HOME*
	Without root, they take the places of /run and /var/cache.

# FILES

/etc/tenantfs/_TENANT_.conf
	See *tenantfs.conf*(5).

/run/tenantfs/_TENANT_/
	The control socket.

/sys/fs/bpf/tenantfs/_TENANT_/
	The pinned maps.

/var/cache/tenantfs/_TENANT_.cache/
	The cache, which may be wiped at any time.

# EXIT STATUS

0 once the mount serves requests. Otherwise 1, with one line that names the cause,
and nothing left behind.

# EXAMPLES

A container's root:

```
tenantfs /run/web1 -o tenant=acme,lowerdir=ceph@/images/debian \\
    -o upperdir=ceph@/web1/upper,workdir=ceph@/web1/work
```

A volume in /etc/fstab, served by the tenant's systemd unit:

```
data /srv/data fuse.tenantfs volume=ceph@/acme/data,tenant=acme,_netdev,x-systemd.after=tenantfs@acme.service 0 0
```

# SEE ALSO

*tenantctl*(8), *tenantfs.conf*(5), *mount*(8), *fstab*(5), and the manual in
share/doc/tenantfs under the prefix
