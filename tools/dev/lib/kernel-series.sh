# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2154,SC2034
#
# Which series of kernel patches TENANTFS_LINUX selects, and where its source is. Needs $root and
# common.sh.

# shellcheck source=tools/dev/lib/sources.sh
. "$root/tools/dev/lib/sources.sh"

linux=${TENANTFS_LINUX:-6.12}
series_dir=$root/kernel-patches/$linux
[ -e "$series_dir/series" ] ||
	die "TENANTFS_LINUX is '$linux'; there are patches for: $(cd "$root/kernel-patches" && echo [0-9]*)"
linux_package=$(cat "$series_dir/base")
linux_suite=$(source_suite "$linux_package")

# A source from a later suite is not installed: tools/dev/deps-build fetches it.
if [ -n "$linux_suite" ]; then
	linux_tarball=$cache_dir/deps/src/$linux_package.tar.xz
else
	linux_tarball=/usr/src/$linux_package.tar.xz
fi
