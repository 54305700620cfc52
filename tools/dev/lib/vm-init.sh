#!/busybox sh
# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=dash disable=SC2154
#
# The guest's first process: assemble its root from the host's, then become vm-agent.
# tools/vm-run writes /settings. A failure here ends in a panic, which shows the console.
set -eu

/busybox mkdir -p /bin /dev /proc /live /disk /new
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
# shellcheck source=/dev/null
. /settings

# One for instructions that the processor lacks refuses to load, and another does its work.
for module in /*.ko; do
	[ ! -e "$module" ] || insmod "$module" || true
done

# Put a tmpfs on a directory, and what the host has there on top of it.
# Host entries may vanish at any time, so none of them is required.
shadow() {
	local entry path

	mount -t tmpfs -o "mode=$2" tmpfs "/new$1"
	for entry in "/live$1"/* "/live$1"/.[!.]*; do
		path=${entry#/live}
		case $path in
		/run/ceph | /run/lock | /run/mount | /run/netns | /run/systemd | /run/udev) continue ;;
		/run/scratch | /run/tenantfs | /var/cache/tenantfs) continue ;;
		esac
		if [ -L "$entry" ]; then
			cp -P "$entry" "/new$path" || true
		elif [ -d "$entry" ]; then
			mkdir "/new$path"
			mount -o bind "$entry" "/new$path" || rmdir "/new$path"
		elif [ -f "$entry" ]; then
			: >"/new$path"
			mount -o bind "$entry" "/new$path" || rm "/new$path"
		fi
	done
}

# Two views of the host. The cached one makes interpreters and libraries load quickly, but misses
# what the host changes later, so the places where the two exchange files use the live one.
options=trans=virtio,version=9p2000.L,access=client,msize=512000
mount -t 9p -o "$options,cache=loose" cached /new
mount -t 9p -o "$options,cache=mmap" live /live
for path in /tmp /var/tmp "$cwd"; do
	case $path in
	/ | /dev | /dev/* | /proc | /proc/* | /sys | /sys/* | /run | /run/*) ;;
	*) mount -o bind "/live$path" "/new$path" ;;
	esac
done

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t bpf -o mode=700 bpf /new/sys/fs/bpf
mount -t fusectl fusectl /new/sys/fs/fuse/connections
mount -t tracefs tracefs /new/sys/kernel/tracing
[ ! -d /new/sys/kernel/security ] || mount -t securityfs securityfs /new/sys/kernel/security

mount -t devtmpfs devtmpfs /new/dev
mkdir /dev/pts /dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /new/dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
chmod 666 /dev/fuse

shadow /run 755
shadow /dev/shm 1777
shadow /var/cache 755

mount -t ext4 -o noinit_itable /dev/vda /disk
mkdir -m 1777 /disk/scratch /new/run/lock
mkdir /disk/cache /new/run/scratch /new/var/cache/tenantfs
mount -o bind /disk/scratch /new/run/scratch
mount -o bind /disk/cache /new/var/cache/tenantfs

# As on an installed system, the kernel loads fusebpf and any other module when it first needs it.
if [ -n "$modules" ]; then
	cat >/new/run/modprobe <<-EOF
		#!/bin/sh
		directory='$modules'
		/sbin/modprobe -C /dev/null -d "\$directory" -qn "\$@" || directory=\$directory/debian
		exec /sbin/modprobe -C /dev/null -d "\$directory" "\$@"
	EOF
	chmod 755 /new/run/modprobe
	echo /run/modprobe >/proc/sys/kernel/modprobe
fi

hostname "$hostname"
ip link set lo up
if [ -n "$address" ]; then
	ip address add "$address/32" dev eth0
	ip link set eth0 up
	ip route add "$cluster/32" dev eth0
fi

# The port appears once the host has announced it.
until set -- /dev/vport*p1 && [ -e "$1" ]; do
	sleep 0.02
done
for online in /new/sys/devices/system/cpu/cpu[1-9]*/online; do
	[ ! -e "$online" ] || echo 1 >"$online"
done
cp /vm-agent /new/run/.vm-agent
ulimit -n "$open_files_hard"
ulimit -S -n "$open_files_soft"
umask "$umask"
# Or listmount(2) on Linux 6.12 would take the first of these for the root of another namespace.
umount -l /dev /proc /live /disk
exec switch_root /new /run/.vm-agent "$1" </job
