# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Messages and the cache location, for the scripts in tools/.

# Downloads and builds that outlive a checkout.
# shellcheck disable=SC2034
cache_dir=${TENANTFS_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tenantfs-build}

say() {
	echo "${0##*/}: $*" >&2
}

die() {
	say "$@"
	exit 1
}

digest() {
	sha256sum | cut -c1-16
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	else
		sudo "$@"
	fi
}
