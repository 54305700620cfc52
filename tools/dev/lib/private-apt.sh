# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2154
#
# Other Debian suites on the system's own mirror, through an apt configuration that the system never
# sees. Needs common.sh, and a directory in $work for apt's state and downloads.

# Sources have an index of their own, which only a private_apt that is asked for them fetches.
# usage: private_apt SUITE apt-get|apt-cache ARGUMENT...
private_apt() {
	local suite=$1 program=$2 type=deb state mirror

	shift 2
	[ "$1" != source ] || type=deb-src
	state=$work/apt-$suite-$type
	if [ ! -d "$state" ]; then
		mirror=$(debian_mirror "$suite") || exit
		mkdir -p "$state"/{lists/partial,cache/archives/partial,parts}
		echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
			>"$state/sources.list"
		cat >"$state/apt.conf" <<-EOF
			Dir::Etc::SourceList "$state/sources.list";
			Dir::Etc::SourceParts "$state/parts";
			Dir::State::Lists "$state/lists";
			Dir::State::Status "/dev/null";
			Dir::Cache "$state/cache";
			APT::Sandbox::User "$(id -un)";
			Acquire::Languages "none";
		EOF
		apt-get -c "$state/apt.conf" -qq update || return
	fi
	(cd "$work" && "$program" -c "$state/apt.conf" -qq "$@")
}
