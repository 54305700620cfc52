/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One mount at a time changes a layer, and none reads it as a lower meanwhile.
 *
 * umount does not wait for the daemon, so these calls wait a while for a holder that may be on
 * its way out, and for one that is applying a log as long as it makes progress. They then call
 * deadline_renew(). Their errors name the holder but not the layer.
 */
#ifndef LAYER_OWNER_H
#define LAYER_OWNER_H

#include "layer/layer.h"

#define OWNER_TEXT_SIZE 640
/* How long a log may make no progress before those who wait for it give up. */
#define OWNER_STALL_MS 20000

struct claim;

/* @layer must outlive the claim. @holder describes the mount to those who are refused. */
int owner_claim(const struct layer *layer, const char *holder, struct timespec deadline,
		struct claim **out, struct error *error);
/* The same for a mount that can take over a log in @work, and so asks its holder to make way. */
int owner_claim_upper(const struct layer *layer, struct store_obj *work, const char *holder,
		      struct timespec deadline, struct claim **out, struct error *error);
/* The same for a lower layer, which many may claim. */
int owner_claim_shared(const struct layer *layer, const char *holder, struct timespec deadline,
		       struct claim **out, struct error *error);

/* Whether a layer that cannot be locked may have had an owner since this shared claim. */
bool owner_was_passed(const struct claim *claim);

/* One word, which an owner leaves as it releases the layer. Only the very next owner finds it. */
struct owner_note {
	char text[128];
};

/* Its text is empty if there was none. */
struct owner_note owner_found_note(const struct claim *claim);
void owner_leave_note(struct claim *claim, struct owner_note note);

/* What proves a successor's right to an exclusive claim. 0 for a shared one, and for NULL. */
uint64_t owner_token(const struct claim *claim);
/*
 * Go on with the claim of a daemon that has ended. A local layer must be open through that daemon's
 * descriptor, which holds its lock. -ESTALE: the layer has been taken.
 */
int owner_resume(const struct layer *layer, const char *holder, uint64_t token,
		 struct timespec deadline, struct claim **out, struct error *error);

/* Make sure that the client at @address never changes @root's store again. */
typedef int owner_fence_t(struct store_obj *root, const char *address, struct timespec deadline,
			  struct error *error);
/* Fence the owner of a remote layer, and free it. @former describes that owner, or is empty. */
int owner_depose(const struct layer *layer, owner_fence_t *fence, struct timespec deadline,
		 char former[OWNER_TEXT_SIZE], struct error *error);

/*
 * For the holder of an upper layer and its work directory, which has announced that it is leaving,
 * and is applying the log: whether a mount of the same two is waiting. Others who wait see
 * @progress change. It never blocks. Only one thread may call it and release the claims.
 */
bool owner_is_wanted(struct claim *upper, struct claim *work, uint64_t progress);

/* For a shared claim, whose mount is gone but still applying a log: that has made progress. */
void owner_show_progress(struct claim *claim);

/* These three accept NULL. The mount is gone, so others should wait for its release. No I/O. */
void owner_retire(struct claim *claim);
/* Tell other daemons the same. */
void owner_announce(struct claim *claim);
void owner_release(struct claim *claim);

#endif
