/* SPDX-License-Identifier: Apache-2.0 */
/* Asking a tenant's daemon, which is started if need be, to open the layers that options name. */
#ifndef CLIENT_REQUEST_H
#define CLIENT_REQUEST_H

#include "proto/message.h"
#include "proto/options.h"

/* A zeroed one has no options yet, and may be freed. */
struct request {
	char *text, *ceph_conf, *ceph_keyring;
	struct options options;
	struct message message;
};

void request_free(struct request *request);
int request_add_options(struct request *request, const char *more, struct error *error);
/* Parse the options and open the local layers. @mountpoint must outlive the request. */
int request_make(struct request *request, enum message_kind kind, const char *mountpoint,
		 struct error *error);
/* Returns the socket of the daemon that has agreed to it. The caller frees @reply. */
int request_send(const struct request *request, struct message *reply, struct error *error);
/*
 * As message_call(), but it returns only once a daemon that is left idle has gone. Without a
 * @message it waits for a further reply.
 */
int request_call(int socket, const struct message *message, struct message *reply,
		 struct error *error);

#endif
