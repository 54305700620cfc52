# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2154
#
# The cached kernel source tree and the patch series on top of it. Needs $root and common.sh.

patch_dir=$root/kernel-patches
kernel_cache=$cache_dir/kernel
package=$(cat "$patch_dir/base")
tarball=/usr/src/$package.tar.xz
[ -e "$tarball" ] || die "$tarball is missing; 'make setup' installs $package"

source_id=$(stat -L -c '%n %s %Y' "$tarball" | digest)
tree=$kernel_cache/src-$source_id
mapfile -t patches < <(sed "s|^|$patch_dir/|" "$patch_dir/series")

# Held until the script exits: there is one tree, and building changes it.
tree_lock() {
	mkdir -p "$kernel_cache"
	exec {tree_lock_fd}>"$kernel_cache/lock"
	flock -n "$tree_lock_fd" || {
		say "waiting for another kernel build"
		flock "$tree_lock_fd"
	}
}

tree_unpack() {
	[ ! -d "$tree" ] || return 0
	rm -rf "$tree.new"
	mkdir -p "$tree.new/.applied"
	tar -xf "$tarball" -C "$tree.new" --strip-components=1
	mv "$tree.new" "$tree"
}

# Leave exactly the given patches applied. .applied holds a copy of each, to take it off again.
tree_patch() {
	local applied file i

	applied=("$tree"/.applied/*.patch)
	[ -e "${applied[0]}" ] || applied=()
	if [ "$(cat /dev/null "${applied[@]}" | digest)" = "$(cat /dev/null "$@" | digest)" ]; then
		return 0
	fi
	for ((i = ${#applied[@]} - 1; i >= 0; i--)); do
		patch -d "$tree" -p1 -s -f -R --no-backup-if-mismatch <"${applied[i]}"
		rm "${applied[i]}"
	done
	for file in "$@"; do
		patch -d "$tree" -p1 -s -f --dry-run <"$file" || die "${file##*/} does not apply"
		patch -d "$tree" -p1 -s -f --no-backup-if-mismatch <"$file"
		cp "$file" "$tree/.applied/"
	done
}

# usage: tree_make OBJECT_DIR TARGET...
tree_make() {
	local obj=$1

	shift
	env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS make -C "$tree" O="$obj" -j"$(nproc)" "$@"
}

# usage: tree_configure OBJECT_DIR FRAGMENT...
tree_configure() {
	local obj=$1

	shift
	mkdir -p "$obj"
	{
		tree_make "$obj" tinyconfig &&
			(cd "$obj" && "$tree/scripts/kconfig/merge_config.sh" -m .config "$@") &&
			tree_make "$obj" olddefconfig
	} >"$obj/config.log" 2>&1 || die "the kernel could not be configured; see $obj/config.log"
}
