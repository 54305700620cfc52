// SPDX-License-Identifier: Apache-2.0
/*
 * Sending an upper layer that is not mounted as the members of an OCI layer.
 *
 * The layer is held and checked as by tenantctl check, and then read as the top of a stack of lower
 * layers. Nothing that reads those can write.
 */
#include "admin/commands.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/deadline.h"
#include "image/data.h"
#include "image/diff.h"
#include "proto/export.h"
#include "store/local/local.h"
#include "union/idmap/override.h"

#define CLAIM_MS 20000
#define WAIT_MS 500
/* The host's policy gives it, so it is no part of an image. */
#define SELINUX_LABEL "security.selinux"

struct exporter {
	struct mount_check run;
	struct image *image;
	struct override override; /* its xattr may be NULL */
	char *buffer; /* of EXPORT_MAX_BYTES */
	struct error *error; /* empty until the cause is known */
};

/* The client's output may be a pipe that nobody reads for a long time. */
static int await_room(struct exporter *exporter)
{
	while (!mount_check_is_cancelled(&exporter->run.check))
		if (poll(&(struct pollfd){ exporter->run.socket, POLLOUT, 0 }, 1, WAIT_MS) > 0)
			return 0;
	return -ECANCELED;
}

static int send_message(struct exporter *exporter, const struct message *message)
{
	return await_room(exporter) ?: message_send(exporter->run.socket, message);
}

/* @name is NULL for a member's own bytes. */
static int send_bytes(struct exporter *exporter, const char *name, const char *bytes, size_t size)
{
	char length[24];
	struct message message = { MESSAGE_BYTES, { length }, .field_count = 1 };
	int err;

	if (name)
		message = (struct message){ MESSAGE_XATTR, { name, length }, .field_count = 2 };
	snprintf(length, sizeof(length), "%zu", size);
	err = send_message(exporter, &message);
	for (size_t sent = 0; !err && sent < size;) {
		ssize_t done = send(exporter->run.socket, bytes + sent, size - sent,
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		if (done < 0)
			err = errno == EAGAIN || errno == EINTR ? await_room(exporter) : -errno;
		else
			sent += done;
	}
	/* The client would take a last reply for more of the bytes. */
	if (err)
		shutdown(exporter->run.socket, SHUT_WR);
	return err;
}

static int send_member(struct exporter *exporter, const char *path, const char *target,
		       const char *hard_link, const struct attr *attr)
{
	const intmax_t numbers[MEMBER_NUMBER_COUNT] = {
		[MEMBER_MODE] = attr->mode,
		[MEMBER_UID] = attr->uid,
		[MEMBER_GID] = attr->gid,
		[MEMBER_DEVICE] = (intmax_t)attr->rdev,
		[MEMBER_SIZE] = S_ISREG(attr->mode) && !hard_link ? (intmax_t)attr->size : 0,
		[MEMBER_SECONDS] = attr->mtime.tv_sec,
		[MEMBER_NANOSECONDS] = attr->mtime.tv_nsec,
	};
	char text[MEMBER_NUMBER_COUNT * 24], *end = text;
	const struct message message = {
		MESSAGE_MEMBER,
		{ [MEMBER_PATH] = *path ? path : ".",
		  [MEMBER_TARGET] = target,
		  [MEMBER_HARD_LINK] = hard_link ?: "",
		  [MEMBER_NUMBERS] = text },
		.field_count = MEMBER_FIELDS,
	};

	for (size_t i = 0; i < MEMBER_NUMBER_COUNT; i++)
		end += snprintf(end, text + sizeof(text) - end, "%jd ", numbers[i]);
	return send_message(exporter, &message);
}

/* An empty file, named by the first @length bytes of @path, then @middle and @end. */
static int send_marker(struct exporter *exporter, const char *path, size_t length,
		       const char *middle, const char *end)
{
	autofree char *whole = malloc(length + strlen(middle) + strlen(end) + 1);

	if (!whole)
		return -ENOMEM;
	stpcpy(stpcpy(mempcpy(whole, path, length), middle), end);
	return send_member(exporter, whole, "", NULL, &(struct attr){ .mode = S_IFREG });
}

static int send_whiteout(struct exporter *exporter, const struct change *change)
{
	return send_marker(exporter, change->path, strlen(change->path) - strlen(change->name),
			   NAME_WHITEOUT_PREFIX, change->name);
}

static int refuse(struct exporter *exporter, const char *path, const char *what, const char *detail)
{
	return error_set(exporter->error, -EINVAL, "/%.600s: an OCI layer cannot hold %s%s", path,
			 what, detail);
}

static int send_xattrs(struct exporter *exporter, const char *path, struct store_obj *obj)
{
	autofree char *names = NULL;
	ssize_t length = store_load_xattr_names(obj, &names);
	int err = (int)MIN(length, 0);

	for (ssize_t at = 0; !err && at < length; at += (ssize_t)strlen(names + at) + 1) {
		char shown[XATTR_NAME_MAX + 1];
		autofree char *value = NULL;
		ssize_t size;

		if (!marker_decode_xattr(names + at, shown) || !strcmp(shown, SELINUX_LABEL))
			continue;
		if (exporter->override.xattr && override_hides(&exporter->override, shown))
			continue;
		/* It is stored under an escaped name, and would be a marker once unpacked. */
		if (strcmp(shown, names + at) != 0)
			return refuse(exporter, path, "overlayfs's own xattr ", shown);
		size = store_load_xattr(obj, shown, &value);
		err = size < 0 ? (int)size : send_bytes(exporter, shown, value, size);
	}
	return err;
}

static int send_contents(struct exporter *exporter, const struct image_entry *entry)
{
	autoclose_image struct image_file file = { exporter->image, entry, NULL };
	int err = 0;

	for (uint64_t at = 0; !err && at < entry->attr.size; at += EXPORT_MAX_BYTES) {
		size_t size = MIN(entry->attr.size - at, EXPORT_MAX_BYTES);

		err = image_file_read(&file, exporter->buffer, size, at) ?:
			      send_bytes(exporter, NULL, exporter->buffer, size);
	}
	return err;
}

/* A hard link has its xattrs too, since unpacking it sets the owner, which clears capabilities. */
static int send_object(struct exporter *exporter, const struct change *change,
		       struct store_obj *obj, const struct attr *attr)
{
	char target[PATH_MAX] = "";
	int err = send_xattrs(exporter, change->path, obj);

	if (!err && S_ISLNK(attr->mode) && !change->link_target) {
		ssize_t length = store_readlink(obj, target, sizeof(target) - 1);

		err = (int)MIN(length, 0);
	}
	err = err ?: send_member(exporter, change->path, target, change->link_target, attr);
	if (!err && change->is_opaque)
		return send_marker(exporter, change->path, strlen(change->path), "/", NAME_OPAQUE);
	if (!err && S_ISREG(attr->mode) && !change->link_target)
		return send_contents(exporter, change->entry);
	return err;
}

/* Many programs leave a socket behind, and none can use one again. */
static int leave_out_socket(struct exporter *exporter, const struct change *change)
{
	struct error notice;
	int err;

	error_set(&notice, 0, "/%.600s: left out, since an OCI layer cannot hold a socket",
		  change->path);
	err = send_message(exporter,
			   &(struct message){ MESSAGE_NOTICE, { notice.text }, .field_count = 1 });
	if (!err && change->replaces)
		err = send_whiteout(exporter, change);
	return err;
}

static int send_entry(struct exporter *exporter, const struct change *change)
{
	struct attr attr = change->entry->attr;
	autoput struct store_obj *obj = NULL;
	int err = change->entry->damaged ? -EIO : image_open(exporter->image, change->entry, &obj);

	if (!err && exporter->override.xattr)
		err = override_apply_stored(&exporter->override, obj, &attr);
	if (err)
		return err;
	if (S_ISCHR(attr.mode) && !attr.rdev)
		return refuse(exporter, change->path, "the device 0:0, which means a whiteout", "");
	return S_ISSOCK(attr.mode) ? leave_out_socket(exporter, change) :
				     send_object(exporter, change, obj, &attr);
}

static int send_change(void *context, const struct change *change)
{
	struct exporter *exporter = context;
	int err;

	if (!change)
		return mount_check_is_cancelled(&exporter->run.check) ? -ECANCELED : 0;
	if (!strncmp(change->name, NAME_WHITEOUT_PREFIX, strlen(NAME_WHITEOUT_PREFIX)))
		return refuse(exporter, change->path, "a name that starts with ",
			      NAME_WHITEOUT_PREFIX);
	if (!change->entry)
		return send_whiteout(exporter, change);
	err = send_entry(exporter, change);
	if (err && !*exporter->error->text)
		error_errno(exporter->error, err, "cannot export /%.600s", change->path);
	return err;
}

static int refuse_damage(struct union_check *check, const struct union_damage *damage)
{
	struct exporter *exporter = container_of(check, struct exporter, run.check);

	if (damage->kind == DAMAGE_STRAY_MAP)
		return 0;
	if (!damage->path)
		return error_set(exporter->error, -EUCLEAN,
				 "the upper layer has an unfinished change; see tenantctl check");
	return error_set(exporter->error, -EUCLEAN,
			 "the upper layer is damaged at /%.600s; see tenantctl check",
			 damage->path);
}

static int stack_upper(struct exporter *exporter, struct image_ref **image_ref)
{
	struct mount *mount = exporter->run.mount;
	size_t count = mount->options.lower_count + 1;
	autofree struct store_obj **roots = calloc(count, sizeof(struct store_obj *));
	struct image_request request = {
		roots, count, "an export", .deadline = deadline_after(CLAIM_MS),
		.base_id = mount->options.image ? mount->pinned.tag.id.hex : NULL
	};
	autoput struct store_obj *top = NULL;
	int err = 0;

	if (!roots)
		return -ENOMEM;
	/* A mount may come to share this lower layer, so its lock must outlast the check's. */
	if (!store_traits(mount->upper).has_fds)
		top = store_get(mount->upper);
	else
		err = local_reopen(mount->upper, &top);
	if (err)
		return err;
	for (size_t i = 0; i < count; i++)
		roots[i] = i ? image_table_root(mount->image_ref, i - 1) : top;
	return image_table_get(mount->tenant->images, &request, image_ref, &exporter->image,
			       exporter->error);
}

int export_run(struct mount *mount, int socket, struct error *error)
{
	autofree char *buffer = malloc(EXPORT_MAX_BYTES);
	struct exporter exporter = {
		{ { .found = refuse_damage, .is_cancelled = mount_check_is_cancelled },
		  mount,
		  socket },
		.override.xattr = mount->options.override_xattr,
		.buffer = buffer,
		.error = error,
	};
	struct image_ref *image_ref = NULL;
	struct error check_error;
	int err;

	if (!buffer)
		return error_errno(error, -ENOMEM, "export");
	*error->text = 0;
	err = union_check(mount->fs, &exporter.run.check, &check_error);
	if (err && !*error->text)
		*error = check_error;
	err = err ?: stack_upper(&exporter, &image_ref);
	err = err ?: diff_top_layer(exporter.image, send_change, &exporter);
	if (err != -ECANCELED && union_upper_was_taken(mount->fs))
		err = error_set(error, -EBUSY, "the upper layer was mounted during the export");
	if (err && !*error->text)
		error_errno(error, err, "the export stopped");
	if (image_ref)
		image_table_put(image_ref);
	return err;
}
