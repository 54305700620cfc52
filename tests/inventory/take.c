// SPDX-License-Identifier: Apache-2.0
/*
 * usage: take-inventory TREE
 *
 * Writes the inventory of that directory of CephFS, which may hold what no archive could.
 */
#include <stdio.h>
#include <string.h>

#include "layer/inventory.h"
#include "store/ceph/cephfs.h"

int main(int argc, char **argv)
{
	const struct cephfs_identity identity = { getenv("CEPH_CONF") ?: "", "", "", "", "" };
	struct error error = { "usage: take-inventory TREE" };
	struct store_obj *dir = NULL, *tree = NULL;
	struct cephfs *client;
	char session[32];
	int err;

	snprintf(session, sizeof(session), "take-inventory-%d", getpid());
	if (argc != 2 || cephfs_connect(&identity, "", session, "", 60, &client, &error)) {
		fprintf(stderr, "%s\n", error.text);
		_exit(EXIT_FAILURE);
	}
	err = cephfs_open(client, argv[1], &tree) ?: store_parent(tree, &dir);
	err = err ?: inventory_write(dir, tree, NULL);
	if (err)
		fprintf(stderr, "%s\n", strerror(-err));
	store_put(dir);
	store_put(tree);
	cephfs_put(client);
	_exit(err ? EXIT_FAILURE : EXIT_SUCCESS);
}
