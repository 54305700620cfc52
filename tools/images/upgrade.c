// SPDX-License-Identifier: Apache-2.0
#include "upgrade.h"

#include "layer/layer.h"
#include "progress_bar.h"

static bool is_as_planned(const struct plan_node *node, const struct attr *attr)
{
	if ((attr->mode & S_IFMT) != (node->mode & S_IFMT))
		return false;
	if (node->is_whiteout || S_ISLNK(node->mode))
		return true;
	return attr->mode == node->mode && attr->uid == node->uid && attr->gid == node->gid &&
	       (!S_ISREG(node->mode) || attr->size == node->size);
}

static int compare(const struct plan_node *node, struct store_obj *tree, struct error *error)
{
	autofree char *path = plan_path(node);
	autoput struct store_obj *obj = NULL;
	struct attr attr = { 0 };
	int err = path ? store_walk(tree, path, &obj) : -ENOMEM;

	err = err ?: store_stat(obj, &attr);
	if (err && err != -ENOENT && err != -ENOTDIR && err != -ELOOP)
		return error_errno(error, err, "cannot read /%.300s in the store", path ?: "");
	if (!err && is_as_planned(node->inode, &attr))
		return 0;
	return error_set(
		error, -ESTALE,
		"the store has it from an earlier release, which unpacked /%.300s differently; remove the images that have this layer, and import them again",
		path);
}

static int mark_implied(const struct layer *layer, const struct plan_node *node)
{
	autofree char *path = plan_path(node);
	autoput struct store_obj *dir = NULL;
	int err = path ? store_walk(layer->root, path, &dir) : -ENOMEM;

	return err ?: layer_set_mark(layer, dir, MARK_IMPLIED, "y");
}

int upgrade_layer(const struct plan *plan, struct store_obj *tree, struct error *error)
{
	struct layer layer;
	int err = layer_init(&layer, tree);

	if (err)
		return error_errno(error, err, "cannot open it in the store");
	err = layer_read_format(&layer, error);
	for (size_t i = 0; !err && i < plan->count; i++)
		if (!plan->nodes[i]->is_replaced)
			err = progress_bar_tick(error) ?: compare(plan->nodes[i], tree, error);
	if (err)
		return err;

	for (size_t i = 0; !err && i < plan->count; i++)
		if (!plan->nodes[i]->is_replaced && plan->nodes[i]->is_implied)
			err = mark_implied(&layer, plan->nodes[i]);
	err = err ?: store_sync_all(tree);
	return err ? error_errno(error, err, "cannot mark its implied directories") : 0;
}
