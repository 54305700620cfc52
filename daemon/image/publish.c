// SPDX-License-Identifier: Apache-2.0
#include "image/publish.h"

#include <string.h>

#include "host/idxattr.h"
#include "image/backing.h"
#include "image/internal.h"

/* BPF then copies straight from the tenant's one copy, and no mount has pages of its own. */
bool publish_is_direct(const struct image *image, const struct image_entry *entry)
{
	struct cache_source source = data_last_source(image, entry);

	return entry->attr.size <= FUSEBPF_INLINE_MAX ||
	       (cache_backs(&source) && cache_fits(&source));
}

void publish_entry(struct image *image, const struct image_entry *entry)
{
	struct fusebpf_node node = { .size = sizeof(node) };

	if (!image_attr_is_loaded(entry) || entry->data_lost)
		return;
	node.attr = attr_to_stat(&entry->attr);
	node.attr.st_uid = idmap_show(image->stack->ids, ID_USER, entry->attr.uid);
	node.attr.st_gid = idmap_show(image->stack->ids, ID_GROUP, entry->attr.gid);
	node.btime = entry->attr.btime;
	node.xattr_filter = entry->xattr_filter;
	if (node.btime.tv_sec)
		node.flags |= FUSEBPF_BTIME;
	if (S_ISREG(entry->attr.mode))
		node.flags |= FUSEBPF_OPEN | FUSEBPF_SKIP_OPEN |
			      (publish_is_direct(image, entry) ? FUSEBPF_DIRECT_IO : 0) |
			      (backing_is_mappable(image, entry) ? FUSEBPF_MAP : 0);
	/* No one file has the bytes of a partial one, so it is read through windows. */
	if (!S_ISDIR(entry->attr.mode) && !entry->partial)
		node.data = backing_data_id(image, entry);
	fusebpf_publish_node(image->stack->fb, entry->id, &node);
}

static void publish_dir(struct image *image, const struct image_entry *dir)
{
	autofree struct fusebpf_name *names = calloc(dir->child_count + 1, sizeof(*names));
	const struct image_child *children = image_children(image, dir);

	if (!names)
		return;
	for (uint32_t i = 0; i < dir->child_count; i++) {
		names[i] = (struct fusebpf_name){ image_string(image, children[i].name),
						  children[i].id };
		publish_entry(image, image_entry(image, children[i].id));
	}
	fusebpf_publish_dir(image->stack->fb, dir->id, names, dir->child_count);
}

void publish_lookup(struct image *image, const struct image_entry *dir, const char *name,
		    const struct image_entry *child)
{
	struct fusebpf *fb = image->stack->fb;

	if (fusebpf_wants_dir(fb, dir->id, dir->child_count))
		publish_dir(image, dir);
	else if (child)
		fusebpf_publish_name(fb, dir->id, &(struct fusebpf_name){ name, child->id });
	if (child)
		publish_entry(image, child);
}

static void publish_dots(struct image *image, const struct image_entry *dir)
{
	struct fusebpf_dirent dirent = {
		sizeof(dirent), ".", 0, dir->attr.ino, AFTER_DOT, S_IFDIR
	};

	fusebpf_publish_dirent(image->stack->fb, dir->id, 0, &dirent);
	dirent.name = "..";
	dirent.ino = image_parent(image, dir)->attr.ino;
	dirent.next = AFTER_DOTDOT;
	fusebpf_publish_dirent(image->stack->fb, dir->id, AFTER_DOT, &dirent);
}

void publish_listing(struct image *image, const struct image_entry *dir, uint32_t first,
		     uint32_t end)
{
	const struct image_child *children = image_children(image, dir);
	uint64_t offset = first ? children[first - 1].hash : AFTER_DOTDOT;

	if (!first)
		publish_dots(image, dir);
	for (uint32_t i = first; i < end; offset = children[i++].hash) {
		const struct image_entry *entry = image_entry(image, children[i].id);
		const struct fusebpf_dirent dirent = {
			.size = sizeof(dirent),
			.name = image_string(image, children[i].name),
			.node = entry->id,
			.ino = entry->attr.ino,
			.next = children[i].hash,
			.type = entry->attr.mode,
		};

		/* No offset lies between names with one hash, so the daemon lists those. */
		if (dirent.next != offset &&
		    (i + 1 == dir->child_count || dirent.next != children[i + 1].hash))
			fusebpf_publish_dirent(image->stack->fb, dir->id, offset, &dirent);
	}
	if (end == dir->child_count)
		fusebpf_publish_dirent(image->stack->fb, dir->id, offset, NULL);
}

void publish_target(struct image *image, const struct image_entry *entry, const char *target)
{
	if (strlen(target) != entry->attr.size)
		return;
	publish_entry(image, entry);
	fusebpf_publish_bytes(image->stack->fb, backing_data_id(image, entry), target,
			      strlen(target));
}

void publish_xattr(struct image *image, const struct image_entry *entry, const char *name,
		   const void *value, size_t size)
{
	if (!image->stack->ids || !idxattr_has_ids(name))
		fusebpf_publish_xattr(image->stack->fb, entry->id, name, value, size);
}
