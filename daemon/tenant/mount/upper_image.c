// SPDX-License-Identifier: Apache-2.0
/* The mount has pinned its image by now, so no removal can come between the record and the hold. */
#include "tenant/mount/upper_image.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "image_store/hold.h"
#include "image_store/record.h"
#include "store/local/local.h"

/* A search of the upper layer for files whose origins the mount's image lacks. */
struct origin_search {
	struct mount_check run;
	char orphan[400]; /* the first file that does not find its origin */
	char unknown[400]; /* the first place that could not be examined */
};

static int note_damage(struct union_check *check, const struct union_damage *damage)
{
	struct origin_search *search = container_of(check, struct origin_search, run.check);

	if (damage->kind == DAMAGE_ORIGIN || damage->kind == DAMAGE_UNPROVEN) {
		snprintf(search->orphan, sizeof(search->orphan), "/%s", damage->path);
		return -ESTALE;
	}
	if (*search->unknown || damage->kind == DAMAGE_STRAY_MAP ||
	    damage->kind == DAMAGE_SHOWN_TWICE)
		return 0;
	if (damage->path)
		snprintf(search->unknown, sizeof(search->unknown), "/%s", damage->path);
	else
		stpcpy(search->unknown, "a file of an unfinished change");
	return 0;
}

static struct tag_text describe_lowers(const struct mount *mount)
{
	if (mount->options.image)
		return tag_describe(&mount->pinned.tag);
	return (struct tag_text){ "the layers of lowerdir" };
}

/* Whether the mount's lower layers have the origin of every file that is known to borrow. */
static int check_origins(struct mount *mount, struct origin_search *search, const char *advice,
			 struct error *error)
{
	int err;

	search->run.check = (struct union_check){ .found = note_damage,
						  .is_cancelled = mount_check_is_cancelled };
	search->run.mount = mount;
	err = union_check(mount->fs, &search->run.check, error);
	if (!*search->orphan)
		return err;
	return error_set(error, -ESTALE, "%s borrows from a file that is not in %s; %s",
			 search->orphan, describe_lowers(mount).text, advice);
}

/* The old image may be removed afterwards, so what could not be examined is refused too. */
static int check_movable(struct mount *mount, int socket, struct error *error)
{
	struct origin_search search = { .run.socket = socket };
	int err = check_origins(
		mount, &search,
		"mount the layer over its own image and run tenantctl flatten first, or give up those bytes with --force",
		error);

	if (err || !*search.unknown)
		return err;
	return error_set(
		error, -EUCLEAN,
		"cannot tell whether %s borrows from its image; see tenantctl check, or use --force",
		search.unknown);
}

/* It refuses a layer that needs another image. */
static int read_own_record(const struct mount *mount, struct image_record *record,
			   struct error *error)
{
	const struct tag *needed;
	int err = image_record_read(record, mount->upper, error);

	if (!err && mount->staged && (*record->image.id.hex || mount->options.image)) {
		autoput struct store_obj *view = staged_root(mount->staged);

		err = image_record_look_through(record, view, error);
	}
	if (err)
		return err;
	needed = image_record_needs(record);
	if (!needed || digest_equal(&needed->id, &mount->pinned.tag.id))
		return 0;
	return error_set(
		error, -ESTALE,
		"it was written over %s, not over %s; give image=%.12s, or move it with tenantctl rebase",
		tag_describe(needed).text, describe_lowers(mount).text, needed->id.hex);
}

int upper_image_verify(struct mount *mount, struct error *error)
{
	struct image_record record;

	return read_own_record(mount, &record, error);
}

static int locate_upper(const struct mount *mount, int fd, struct hold *hold)
{
	const struct options *options = &mount->options;

	if (!options->upper.ceph)
		return hold_locate_local(hold, fd);
	return hold_locate_remote(hold, mount->upper, options->upper.path,
				  hold_remote_filesystem(mount->request.fields[PREPARE_CEPH_CONF],
							 options->ceph_fs ?: "",
							 mount->request.fields[PREPARE_CEPH_ARGS]));
}

/* The request's last descriptors are on the caller's own mounts, which they must not keep busy. */
static int add_hold(struct mount *mount)
{
	const struct options *options = &mount->options;
	int *end = mount->request.fds + mount->request.fd_count;
	autoclose int upper_fd = options->upper.ceph ? -1 : take_fd(--end);
	autoclose int store_fd = options->lowers->ceph ? -1 : take_fd(--end);
	struct hold hold = { .image = mount->pinned.tag.id };
	autoput struct store_obj *store = NULL;
	int err = locate_upper(mount, upper_fd, &hold);

	if (err)
		return err;
	if (options->lowers->ceph)
		return hold_add(mount->pinned.image_store.root, &hold);
	return local_open(take_fd(&store_fd), &store) ?: hold_add(store, &hold);
}

static void warn_unprotected(const struct mount *mount, const char *what, int err)
{
	log_warning("upperdir %s: cannot %s, so rmi will not know that it needs %s: %s",
		    mount->options.upper.path, what, describe_lowers(mount).text, strerror(-err));
}

/* An image store that may only be read is enough to mount. */
static void try_to_hold(struct mount *mount)
{
	int err = mount->options.image ? add_hold(mount) : 0;

	if (err)
		warn_unprotected(mount, "write to the store", err);
}

static int update_record(struct image_record *record, const struct tag *image)
{
	/* A mount by id leaves the name, by which the next may ask again. */
	if (digest_equal(&record->image.id, &image->id) && (*record->image.name || !*image->name))
		return 0;
	return image_record_write(record, image);
}

int upper_image_bind(struct mount *mount, struct error *error)
{
	const struct tag *image = &mount->pinned.tag;
	struct image_record record;
	bool has_record;
	int err = read_own_record(mount, &record, error);

	if (err)
		return err;
	has_record = *record.image.id.hex;
	/* It is older than records, or was written over lowerdir=. The name may have moved. */
	if (!has_record && !record.is_empty && mount->options.image) {
		err = check_origins(
			mount, &(struct origin_search){ .run.socket = -1 },
			"give the id of the image that the layer was written over (see tenantctl images), or see tenantctl rebase",
			error);
		if (err)
			return err;
	}
	err = update_record(&record, image);
	/* A full layer must mount, so that its user can make room. */
	if (!has_record && (store_is_no_room(err) || err == -EDQUOT))
		warn_unprotected(mount, "record its image", err);
	else if (err)
		return error_errno(error, err, "cannot record its image");

	try_to_hold(mount);
	return 0;
}

static int rebase(struct mount *mount, int socket, struct error *error)
{
	struct image_record record;
	int err = image_record_read(&record, mount->upper, error);

	if (err && err != -EBADMSG)
		return err;
	err = mount->request.kind == MESSAGE_FORCED_REBASE ? 0 :
							     check_movable(mount, socket, error);
	if (err)
		return err;
	/* Until the record is written, this hold counts for nothing and the former one for all. */
	try_to_hold(mount);
	if (mount->options.image)
		err = update_record(&record, &mount->pinned.tag);
	else /* It may be a damaged one, which reads as none. */
		err = image_record_write(&record, &mount->pinned.tag);
	err = err ?: store_sync_all(mount->upper);
	return err ? error_errno(error, err, "cannot record its image") : 0;
}

int upper_image_rebase(struct mount *mount, int socket, struct error *error)
{
	return options_blame(&mount->options, mount->options.lower_count,
			     rebase(mount, socket, error), error);
}
