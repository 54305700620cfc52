/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Between a daemon and its keeper. The keeper holds items: messages whose first field is a name,
 * and whose other fields and descriptors it does not look at. Every request gets one reply.
 */
#ifndef FAILOVER_KEEPER_PROTOCOL_H
#define FAILOVER_KEEPER_PROTOCOL_H

#define DAEMON_PROGRAM "tenantfsd"
#define KEEPER_PROGRAM "tenantfs-keeper"

/* Where either program finds its socket to the other, and the keeper its first daemon. */
#define KEEPER_SOCKET_FD 3
#define KEEPER_PIDFD 4
/* The file that it was started from. It stays open, since an interpreter needs it for a script. */
#define KEEPER_PROGRAM_FD 5

/*
 * This item has the files from which the two start each other. An upgrade puts other files at
 * their paths, and those may not understand what the running pair holds.
 */
#define ITEM_PROGRAMS "programs"
enum {
	PROGRAM_DAEMON,
	PROGRAM_KEEPER,
	PROGRAM_FDS
};

/* An item with this prefix has a FUSE connection, and as its second field the mount's device. */
#define ITEM_CONNECTION "connection/"

/* These go on from enum message_kind, for whose replies they leave room. */
enum {
	KEEPER_KEEP = 1000, /* an item, which replaces any of that name; also to a successor */
	KEEPER_DROP, /* a name */
	KEEPER_ARM, /* the items are complete, and each resent request has been answered */
	KEEPER_RENEW, /* the daemon is about to exit on purpose */
	KEEPER_END, /* to a successor: that was the last item */
};

#endif
