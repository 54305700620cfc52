/* SPDX-License-Identifier: Apache-2.0 */
/* The bytes that this process has exchanged over TCP, as its sockets count them. */
#ifndef HOST_TRAFFIC_H
#define HOST_TRAFFIC_H

#include <stdint.h>

struct traffic {
	uint64_t received, sent;
};

/* It never falls, but misses what a socket moved between the last sample and its closing. */
struct traffic traffic_sample(void);

#endif
