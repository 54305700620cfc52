// SPDX-License-Identifier: Apache-2.0
/*
 * CephFS keeps seconds in 32 unsigned bits. A time that does not fit goes into an xattr, and the
 * inode gets the nearer of two sentinel times. The xattr counts only while the inode has one of
 * those, so the next write overrides it as it should.
 */
#include "store/ceph/client.h"

#include <stdio.h>

static const struct timespec too_early = { 0, 1 }, too_late = { UINT32_MAX, 999999999 };

static bool is_sentinel(struct timespec time)
{
	return (time.tv_sec == too_early.tv_sec && time.tv_nsec == too_early.tv_nsec) ||
	       (time.tv_sec == too_late.tv_sec && time.tv_nsec == too_late.tv_nsec);
}

int cephfs_narrow_time(struct store_obj *obj, const char *xattr, struct timespec *time)
{
	char text[48];
	int length;

	if (time->tv_nsec == UTIME_NOW)
		clock_gettime(CLOCK_REALTIME, time);
	if (time->tv_sec >= 0 && time->tv_sec <= UINT32_MAX && !is_sentinel(*time))
		return 0;
	length = snprintf(text, sizeof(text), "%jd.%09ld", (intmax_t)time->tv_sec, time->tv_nsec);
	*time = time->tv_sec > 0 ? too_late : too_early;
	return store_setxattr(obj, xattr, text, length, 0);
}

int cephfs_widen_time(struct store_obj *obj, const char *xattr, struct timespec *time)
{
	char text[48] = "", *rest;
	ssize_t length =
		is_sentinel(*time) ? store_getxattr(obj, xattr, text, sizeof(text) - 1) : 0;
	struct timespec wide;

	if (length <= 0)
		return length == -ENODATA || length == -ERANGE ? 0 : (int)length;
	wide.tv_sec = strtoll(text, &rest, 10);
	wide.tv_nsec = *rest == '.' ? strtol(rest + 1, &rest, 10) : -1;
	if (!*rest && wide.tv_nsec >= 0 && wide.tv_nsec <= too_late.tv_nsec)
		*time = wide;
	return 0;
}
