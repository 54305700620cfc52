// SPDX-License-Identifier: Apache-2.0
/*
 * usage: store-call DIRECTORY FILE [ID KEYRING]
 *
 * Opens FILE in that directory of CephFS and prints its client's address. For each line of its
 * input it then makes that call of the store, and prints the result, or "evicted" if the hook ran.
 */
#include <stdio.h>
#include <string.h>

#include "store/ceph/cephfs.h"

static struct cephfs *client;
static struct store_obj *dir, *obj;
static struct store_file *file;
static const char *file_name;
static _Atomic bool is_evicted;

static void hook(void)
{
	is_evicted = true;
}

static int reopen(void)
{
	return store_close(file) ?: store_open(obj, true, &file);
}

/* From now on the directory is a union's upper layer. */
static int track(void)
{
	static struct cephfs_unsafe unsafe;
	struct cephfs_tracker *tracker;

	store_put(obj);
	return cephfs_track(dir, NULL, CEPHFS_UNION, &unsafe, &tracker) ?:
		       store_walk(dir, file_name, &obj)			?:
									  reopen();
}

static int unbuffer(void)
{
	const struct attr attr = { .size = 1 << 20 };

	return store_close(file)			     ?:
		       store_open_unbuffered(obj, &file)     ?:
		       store_change(obj, &attr, CHANGE_SIZE) ?:
							       store_fsync(file, false);
}

static long call(const char *name)
{
	static char bytes[4096] = "data";
	struct attr attr = { .mode = S_IFDIR | 0700, .mtime.tv_sec = 1000 };

	if (!strcmp(name, "write"))
		return store_write_all(file, bytes, sizeof(bytes), 0);
	if (!strcmp(name, "read"))
		return store_read(file, bytes, sizeof(bytes), 0);
	if (!strcmp(name, "reopen"))
		return reopen();
	if (!strcmp(name, "track"))
		return track();
	if (!strcmp(name, "unbuffer"))
		return unbuffer();
	if (!strcmp(name, "set_mtime"))
		return store_change(obj, &attr, CHANGE_MTIME);
	if (!strcmp(name, "fsync"))
		return store_fsync(file, false);
	if (!strcmp(name, "stat"))
		return store_file_stat(file, &attr);
	if (!strcmp(name, "chmod"))
		return store_change(obj, &attr, CHANGE_MODE);
	if (!strcmp(name, "mkdir"))
		return store_create(dir, "made", &attr, NULL, NULL);
	if (!strcmp(name, "barrier"))
		return store_barrier(obj);
	if (!strcmp(name, "sync_dir"))
		return store_sync_dir(dir);
	if (!strcmp(name, "sync_all"))
		return store_sync_all(dir);
	if (strcmp(name, "probe") != 0)
		return -ENOSYS;
	cephfs_probe(client);
	return 0;
}

int main(int argc, char **argv)
{
	const struct cephfs_identity identity = { getenv("CEPH_CONF") ?: "",
						  argc > 4 ? argv[3] : "", argc > 4 ? argv[4] : "",
						  "", "" };
	struct error error = { "cannot open the file" };
	char line[32];

	setlinebuf(stdout);
	cephfs_on_eviction(hook);
	snprintf(line, sizeof(line), "store-call-%d", getpid());
	if (argc < 3 || cephfs_connect(&identity, "", line, "", 30, &client, &error) ||
	    cephfs_open(client, argv[1], &dir) || store_walk(dir, argv[2], &obj) ||
	    store_open(obj, true, &file)) {
		puts(error.text);
		_exit(EXIT_FAILURE);
	}
	file_name = argv[2];
	puts(store_address(dir));
	while (scanf("%31s", line) == 1) {
		long result = call(line);

		puts(is_evicted ? "evicted" : result < 0 ? strerrorname_np((int)-result) : "ok");
	}
	_exit(EXIT_SUCCESS);
}
