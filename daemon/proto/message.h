/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Messages on a daemon's control socket: a header, then NUL-terminated fields, then descriptors
 * in batches. Each request gets one reply, and before that perhaps reports of its progress.
 */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define MESSAGE_VERSION 1
#define MESSAGE_MAX_FIELDS 8
#define MESSAGE_MAX_FDS 512
#define MESSAGE_MAX_BYTES (64 << 20)

enum message_kind {
	MESSAGE_OK, /* the result, if there is one, or else perhaps a warning */
	MESSAGE_ERROR, /* the cause */
	MESSAGE_LAST_ERROR, /* the cause; the daemon has nothing to serve and is about to exit */
	/*
	 * The fields below, and a descriptor for each local layer. With image= and upperdir=, a
	 * local image store and upper layer then come again, as the caller's own mounts show them.
	 */
	MESSAGE_PREPARE,
	MESSAGE_SERVE, /* after PREPARE: the mount's device number; the FUSE descriptor */
	MESSAGE_CANCEL, /* after PREPARE: the cause, which comes back in an error */
	MESSAGE_STATUS,
	MESSAGE_STATS,
	MESSAGE_SYNC,
	MESSAGE_STOP,
	MESSAGE_FLATTEN, /* the mount's device number */
	MESSAGE_PROGRESS, /* the numbers below */
	MESSAGE_WARM, /* the mount's device number, and paths in its image, one to a line */
	MESSAGE_SET, /* lines of KEY=VALUE */
	MESSAGE_RELOAD,
	MESSAGE_LIFT, /* a STOP will follow, once the caller has written its pages back */
	MESSAGE_CHECK, /* as PREPARE, with no mount point; its result is a second reply */
	MESSAGE_REPAIR, /* likewise */
	MESSAGE_LAST_OK, /* the result; the daemon has nothing to serve and is about to exit */
	MESSAGE_RESTART, /* the program that is to take over */
	MESSAGE_TAKEOVER, /* as PREPARE, with no mount point */
	MESSAGE_EXPORT, /* as CHECK; the next four come before its second reply. See export.h. */
	MESSAGE_MEMBER,
	MESSAGE_XATTR,
	MESSAGE_BYTES,
	MESSAGE_NOTICE,
	MESSAGE_TRUST, /* as REPAIR */
	MESSAGE_REBASE, /* as CHECK, with the descriptors of PREPARE */
	MESSAGE_FORCED_REBASE, /* likewise */
};

enum {
	PROGRESS_FILES_DONE,
	PROGRESS_FILES,
	PROGRESS_BYTES_DONE,
	PROGRESS_BYTES,
	PROGRESS_FIELDS
};

/* Those that are not set are empty. */
enum {
	PREPARE_OPTIONS,
	PREPARE_MOUNTPOINT,
	PREPARE_CEPH_CONF,
	PREPARE_CEPH_KEYRING,
	PREPARE_CEPH_ARGS,
	PREPARE_FIELDS
};

struct message {
	uint32_t kind;
	const char *fields[MESSAGE_MAX_FIELDS];
	size_t field_count;
	int *fds;
	size_t fd_count;
	char *storage; /* of a received message's fields */
};

int message_send(int socket, const struct message *message);
/* A message with the single field @text. */
int message_send_text(int socket, enum message_kind kind, const char *text);
/* -ECONNRESET: the peer has gone. -EPROTONOSUPPORT: it has another version. */
int message_receive(int socket, struct message *message);
/* Give @copy its own fields, as if it were received. The descriptors stay the same numbers. */
int message_copy(const struct message *message, struct message *copy);
/* Of a received message. Closes the descriptors that were not replaced by -1. */
void message_free(struct message *message);

/* Send @request and receive its reply, which the caller frees. An error reply gives -EREMOTEIO. */
int message_call(int socket, const struct message *request, struct message *reply,
		 struct error *error);
/* Its second half, for a request that has been sent. */
int message_await_reply(int socket, struct message *reply, struct error *error);
/* As message_call(), and @show gets each report of progress. */
int message_call_watching(int socket, const struct message *request,
			  void (*show)(const struct message *progress), struct message *reply,
			  struct error *error);

#endif
