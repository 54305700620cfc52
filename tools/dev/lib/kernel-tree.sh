# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2154
#
# The cached kernel source tree and the patch series on top of it. Needs $root and common.sh.

# shellcheck source=tools/dev/lib/kernel-series.sh
. "$root/tools/dev/lib/kernel-series.sh"

# shellcheck disable=SC2034
guest_configs=("$root/kernel-patches/guest.config" "$series_dir/guest.config")
kernel_cache=$cache_dir/kernel
[ -e "$linux_tarball" ] || [ -z "$linux_suite" ] || "$root/tools/dev/deps-build" linux
[ -e "$linux_tarball" ] || "$root/tools/dev/setup" guest-kernel

source_id=$(stat -L -c '%n %s %Y' "$linux_tarball" | digest)
# shellcheck disable=SC2034
mapfile -t patches < <(sed "s|^|$series_dir/|" "$series_dir/series")

# usage: tree_lock NAME
#
# Select the source and object trees of that name, as $tree and $obj, and hold them until the
# script exits. Each name has its own source, because a build patches it in place.
tree_lock() {
	tree=$kernel_cache/src-$source_id-$1
	obj=$kernel_cache/obj-$source_id-$1
	mkdir -p "$kernel_cache"
	exec {tree_lock_fd}>"$kernel_cache/lock-$linux-$1"
	flock -n "$tree_lock_fd" || {
		say "waiting for another kernel build"
		flock "$tree_lock_fd"
	}
}

# usage: tree_unpack [PATTERN...]
#
# With patterns, which start at the top of the tree, it has only the files that match.
# shellcheck disable=SC2120
tree_unpack() {
	[ ! -d "$tree" ] || return 0
	rm -rf "$tree.new"
	mkdir -p "$tree.new/.applied"
	tar -xf "$linux_tarball" -C "$tree.new" --strip-components=1 --wildcards \
		"${@/#/$linux_package/}"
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

# With Debian's compiler, which is the one that Debian tests these sources with.
# usage: tree_make TARGET...
tree_make() {
	env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS PATH="/usr/bin:$PATH" \
		make -C "$tree" O="$obj" -j"$(nproc)" "$@"
}

# usage: tree_configure FRAGMENT...
tree_configure() {
	mkdir -p "$obj"
	{
		tree_make tinyconfig &&
			(cd "$obj" && "$tree/scripts/kconfig/merge_config.sh" -m .config "$@") &&
			tree_make olddefconfig
	} >"$obj/config.log" 2>&1 || die "the kernel could not be configured; see $obj/config.log"
}

# usage: tree_require FRAGMENT...
#
# Kconfig silently drops what it cannot satisfy, and a kernel without KASAN would pass its tests.
tree_require() {
	local option value actual

	while IFS='=' read -r option value; do
		actual=$(sed -n "s/^$option=//p" "$obj/.config")
		[ "${actual:-n}" = "$value" ] || die "$option=$value could not be configured"
	done < <(grep -h '^CONFIG_' "$@")
}
