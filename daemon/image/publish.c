// SPDX-License-Identifier: Apache-2.0
#include "image/publish.h"

#include <string.h>

#include "image/internal.h"

/* Copying a small file straight from the maps is cheaper than giving each clone a page of it. */
bool publish_is_direct(const struct image_entry *entry)
{
	return entry->attr.size <= FUSEBPF_INLINE_MAX;
}

static bool is_settled(const struct image_entry *entry)
{
	return !entry->damaged &&
	       (!S_ISDIR(entry->attr.mode) || entry->source_count == 1 || entry->state == DIR_READ);
}

void publish_entry(struct image *image, const struct image_entry *entry)
{
	struct fusebpf_node node = { .size = sizeof(node) };

	if (!is_settled(entry) || entry->data_lost)
		return;
	node.attr = attr_to_stat(&entry->attr);
	node.btime = entry->attr.btime;
	node.xattr_filter = entry->xattr_filter;
	if (node.btime.tv_sec)
		node.flags |= FUSEBPF_BTIME;
	if (S_ISREG(entry->attr.mode))
		node.flags |= FUSEBPF_OPEN | (publish_is_direct(entry) ? FUSEBPF_DIRECT_IO : 0);
	if (!S_ISDIR(entry->attr.mode))
		node.data = image_data_id(image, entry);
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

void publish_target(struct image *image, const struct image_entry *entry, const char *target)
{
	if (strlen(target) != entry->attr.size)
		return;
	publish_entry(image, entry);
	fusebpf_publish_bytes(image->stack->fb, image_data_id(image, entry), target,
			      strlen(target));
}

void publish_xattr(struct image *image, const struct image_entry *entry, const char *name,
		   const void *value, size_t size)
{
	fusebpf_publish_xattr(image->stack->fb, entry->id, name, value, size);
}
