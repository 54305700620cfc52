/* SPDX-License-Identifier: Apache-2.0 */
/* The control socket. Each client has a thread, and makes one request or one mount. */
#ifndef ADMIN_SERVER_H
#define ADMIN_SERVER_H

#include "tenant/daemon.h"

/*
 * Serve @listener until told to stop, by a client or through @signal_fd, or until it is plain
 * that there will be no first mount. False if clients are still being served.
 */
bool server_run(struct daemon *daemon, int listener, int signal_fd);

#endif
