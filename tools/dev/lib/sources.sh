# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
#
# What the project takes from Debian suites other than the system's, and the versions that it has
# been tested with. Needs common.sh.
#
# A mirror keeps only the current version of a package, so an exact pin would soon break. Each range
# takes the bug fixes of the tested release, and no later release.

declare -A sources=(
	# NAME="SUITE OLDEST TOO_NEW"
	[fuse3]="forky 3.18.3 3.19"
	[libbpf]="trixie 1.5 1.6"
	[bpftool]="bookworm-backports 7.5 7.6"
	[qemu-system-x86]="bookworm-backports 10.0 10.1"
	[containerd]="trixie 1.7 1.8"
	[linux-source-7.3]="trixie-backports 7.3 7.4"
	[ceph-18]="trixie 18.2 18.3"
	[ceph-20]="forky 20.2 20.3"
)

# Print nothing if the table lacks the name.
# usage: source_suite NAME
source_suite() {
	local entry=${sources[$1]:-}

	echo "${entry%% *}"
}

# End the script unless this version of a Debian package is in the tested range.
# usage: source_check NAME VERSION
source_check() {
	local version=${2#*:} suite oldest too_new problem

	read -r suite oldest too_new <<<"${sources[$1]}"
	# With the tilde, a candidate for the next release is too new as well.
	if dpkg --compare-versions "$version" ge "$oldest" &&
		dpkg --compare-versions "$version" lt "$too_new~"; then
		return 0
	fi
	problem="Debian $suite has $1 $version, but the tested range is from $oldest to below $too_new"
	[ "${TENANTFS_UNTESTED_SOURCES:-}" = 1 ] ||
		die "$problem. To try it, set TENANTFS_UNTESTED_SOURCES=1." \
			"If the tests pass with it, widen the range in tools/dev/lib/sources.sh."
	say "warning: $problem"
}
