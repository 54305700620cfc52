// SPDX-License-Identifier: Apache-2.0
#include "admin/rebase.h"

#include "tenant/mount/prepare.h"
#include "tenant/mount/teardown.h"
#include "tenant/mount/upper_image.h"

int rebase_run(struct tenant *tenant, struct message *request, int socket, struct error *error)
{
	bool is_forced = request->kind == MESSAGE_FORCED_REBASE;
	struct mount *mount;
	struct error cause;
	int err = mount_prepare(tenant, request, &mount, error);

	if (err)
		return err;
	message_send_text(socket, MESSAGE_OK, "");
	err = upper_image_rebase(mount, is_forced, socket, &cause);
	if (err)
		error_set(error, err, LAYER_FORMAT ": %s",
			  LAYER_ARGS(&mount->options, mount->options.lower_count), cause.text);
	mount_discard(mount);
	return err;
}
