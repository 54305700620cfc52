# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# Messages, the cache location and the mirror, for the scripts in tools/.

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

system_suite() (
	# shellcheck source=/dev/null
	. /etc/os-release && echo "$VERSION_CODENAME"
)

# usage: debian_mirror [SUITE]
debian_mirror() {
	local label=Debian mirror

	[[ ${1:-} != *-security ]] || label=Debian-Security
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Label: $label" | sed -n 1p)
	[ -n "$mirror" ] || die "apt knows no $label mirror; run 'apt-get update'"
	echo "$mirror"
}
