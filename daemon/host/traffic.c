// SPDX-License-Identifier: Apache-2.0
#include "host/traffic.h"

#include <dirent.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/array.h"
#include "base/cleanup.h"

struct reading {
	uint64_t cookie;
	struct traffic traffic;
};

struct readings {
	struct reading *items;
	size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct readings last; /* lock */
static struct traffic total; /* lock */

/* Another thread may close the descriptor and reuse its number at any time. */
static int read_socket(int fd, struct reading *reading)
{
	socklen_t size = sizeof(reading->cookie), info_size = sizeof(struct tcp_info);
	struct tcp_info info = { 0 };
	uint64_t after = 0;

	if (getsockopt(fd, SOL_SOCKET, SO_COOKIE, &reading->cookie, &size) ||
	    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size) ||
	    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &after, &size) || after != reading->cookie)
		return -1;
	reading->traffic = (struct traffic){ info.tcpi_bytes_received, info.tcpi_bytes_acked };
	return 0;
}

static struct traffic last_of(uint64_t cookie)
{
	for (size_t i = 0; i < last.count; i++)
		if (last.items[i].cookie == cookie)
			return last.items[i].traffic;
	return (struct traffic){ 0 };
}

struct traffic traffic_sample(void)
{
	struct readings now = { 0 };
	DIR *dir;

	guard(&lock);
	dir = opendir("/proc/self/fd");
	if (!dir)
		return total;
	for (const struct dirent *entry; (entry = readdir(dir));) {
		struct reading reading, *slot;

		if (*entry->d_name == '.' ||
		    read_socket((int)strtol(entry->d_name, NULL, 10), &reading))
			continue;
		slot = array_push(&now.items, &now.count);
		if (!slot)
			continue;
		*slot = reading;
		total.received += reading.traffic.received - last_of(reading.cookie).received;
		total.sent += reading.traffic.sent - last_of(reading.cookie).sent;
	}
	closedir(dir);
	free(last.items);
	last = now;
	return total;
}
