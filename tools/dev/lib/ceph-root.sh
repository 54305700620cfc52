# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2154
#
# Roots of the Debian suites that have other versions of Ceph, for tools/with-ceph. Needs $root and
# common.sh.

# shellcheck source=tools/dev/lib/sources.sh
. "$root/tools/dev/lib/sources.sh"

# Print the root's directory, building it if the cache lacks it.
# usage: ceph_root_provide MAJOR_VERSION
ceph_root_provide() {
	local suite packages directory version

	suite=$(source_suite "ceph-$1")
	[ -n "$suite" ] || die "TENANTFS_CEPH_VERSION is '$1', not 18 or 20"
	packages=$("$root/tools/dev/setup" list-ceph-root) || return
	directory=$("$root/tools/dev/debian-root" "$suite" "$packages") || return
	version=$(dpkg-query --admindir="$directory/var/lib/dpkg" -W -f '${Version}' ceph-common) || return
	source_check "ceph-$1" "$version"
	echo "$directory"
}

# Move this mount namespace to the root, keeping the caller's files and Python where they were. A
# chroot would not do: the kernel refuses new user namespaces in one.
# usage: ceph_root_enter DIRECTORY
ceph_root_enter() {
	local new=$1 start=$PWD python path

	python=$(python -c 'import sys; print(sys.base_prefix)')
	[ "$python" != /usr ] || die "another version of Ceph needs a Python that is outside /usr/bin"
	mount --bind "$new" "$new"
	for path in /dev /proc /sys; do
		mount --rbind "$path" "$new$path"
	done
	mount -t tmpfs -o mode=755 tmpfs "$new/run"
	for path in /tmp /var/tmp "$root" "$cache_dir" "$python"; do
		mount --bind --mkdir "$path" "$new$path"
	done
	cd "$new" || return
	PATH=$PATH:/usr/sbin:/sbin pivot_root . .
	hash -r
	umount --lazy .
	cd "$start" 2>/dev/null || die "another version of Ceph sees only the checkout, /tmp and /var/tmp"
}
