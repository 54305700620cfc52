// SPDX-License-Identifier: Apache-2.0
#include "host/task.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/path.h"

#define PF_EXITING 4
/* Fields of /proc/PID/stat, numbered as in proc(5). */
#define STAT_FLAGS 9
#define STAT_SIGNAL 31
/* This is newer than some systems' headers. */
#define IOC_MOUNT_NAMESPACE_ID _IOR(NSIO, 5, uint64_t)

struct task_path {
	char text[48];
};

static struct task_path path_of(pid_t task, const char *name)
{
	struct task_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/%s", task, name);
	return path;
}

/* Of the decimal numbers in @text, counted from 0. */
static uint64_t number_at(char *text, unsigned int index)
{
	while (index--)
		strtoull(text, &text, 10);
	return strtoull(text, NULL, 10);
}

static bool has_number(char *text, uint64_t wanted)
{
	for (char *rest;; text = rest) {
		uint64_t number = strtoull(text, &rest, 10);

		if (rest == text || number == wanted)
			return rest != text;
	}
}

int task_read_rights(pid_t task, gid_t group, struct task_rights *rights)
{
	FILE *status = fopen(path_of(task, "status").text, "re");
	autofree char *line = NULL;
	size_t room = 0;
	int err;

	if (!status)
		return -errno;
	*rights = (struct task_rights){ .fsuid = IDMAP_NONE, .fsgid = IDMAP_NONE };
	while (getline(&line, &room, status) > 0) {
		char *value = line;
		const char *key = strsep(&value, ":");

		if (!value)
			continue;
		/* The real, effective and saved ids come first. */
		if (!strcmp(key, "Uid"))
			rights->fsuid = number_at(value, 3);
		else if (!strcmp(key, "Gid"))
			rights->fsgid = number_at(value, 3);
		else if (!strcmp(key, "Groups"))
			rights->has_group = has_number(value, group);
		else if (!strcmp(key, "CapEff"))
			rights->capabilities = strtoull(value, NULL, 16);
		else if (!strcmp(key, "Kthread"))
			rights->is_kernel_thread = number_at(value, 0);
	}
	err = ferror(status) ? -EIO : 0;
	fclose(status);
	return err;
}

/* 0 if it cannot be told. */
static ino_t user_namespace_of(pid_t task)
{
	struct stat st;

	if (!stat(path_of(task, "ns/user").text, &st))
		return st.st_ino;
	/* A kernel without user namespaces has the others' links, but not this one. */
	if (errno == ENOENT && !stat(path_of(task, "ns/mnt").text, &st))
		return USER_NS_INIT_INO;
	return 0;
}

bool task_is_in_initial_namespace(pid_t task)
{
	return user_namespace_of(task) == USER_NS_INIT_INO;
}

/* The columns of an id map in /proc. */
enum column {
	COLUMN_INSIDE,
	COLUMN_OUTSIDE,
	COLUMN_COUNT
};

static uint32_t translate_id(pid_t task, enum id_kind kind, enum column from, enum column to,
			     uint32_t id)
{
	ino_t namespace = user_namespace_of(task);
	uint32_t found = IDMAP_NONE;
	char line[64];
	FILE *map;

	if (!namespace)
		return IDMAP_NONE;
	/* To a reader in the same namespace, the map shows the parent's ids. */
	if (namespace == user_namespace_of(getpid()))
		return id;
	map = fopen(path_of(task, kind == ID_USER ? "uid_map" : "gid_map").text, "re");
	if (!map)
		return IDMAP_NONE;
	while (found == IDMAP_NONE && fgets(line, sizeof(line), map)) {
		uint64_t first = number_at(line, from);

		if (id >= first && id - first < number_at(line, COLUMN_COUNT))
			found = number_at(line, to) + (id - first);
	}
	fclose(map);
	return found;
}

bool task_maps_id(pid_t task, enum id_kind kind, uint32_t id)
{
	return translate_id(task, kind, COLUMN_OUTSIDE, COLUMN_INSIDE, id) != IDMAP_NONE;
}

uint32_t task_id_outside(pid_t task, enum id_kind kind, uint32_t inside)
{
	return translate_id(task, kind, COLUMN_INSIDE, COLUMN_OUTSIDE, inside);
}

uint64_t task_mount_namespace(pid_t task)
{
	autoclose int fd = open(path_of(task, "ns/mnt").text, O_RDONLY | O_CLOEXEC);
	uint64_t id = 0;

	return fd < 0 || ioctl(fd, IOC_MOUNT_NAMESPACE_ID, &id) ? 0 : id;
}

/* Any signal that ends a process shows in each of its threads as SIGKILL. */
bool task_is_dying(pid_t task)
{
	char text[1024], *fields;

	path_read(path_of(task, "stat").text, text, sizeof(text));
	/* The name may hold anything. After it come the state, and then only numbers. */
	fields = strrchr(text, ')');
	if (!fields || strlen(fields) < strlen(") S"))
		return false;
	fields += strlen(") S");
	return (number_at(fields, STAT_FLAGS - 4) & PF_EXITING) ||
	       (number_at(fields, STAT_SIGNAL - 4) & 1U << (SIGKILL - 1));
}

long task_sleeping_call(pid_t task)
{
	char text[32];
	ssize_t length = path_read(path_of(task, "syscall").text, text, sizeof(text));

	if (length <= 0)
		return -ESRCH;
	return isdigit((unsigned char)*text) ? strtol(text, NULL, 10) : -EAGAIN;
}

int task_waits_for_fuse(pid_t task)
{
	/* The kernel's function that waits, and those into which a compiler may have merged it. */
	static const char *const waits[] = { "request_wait_answer", "fuse_request_send",
					     "fuse_chan_send", "fuse_simple_request" };
	char function[128];

	if (path_read(path_of(task, "wchan").text, function, sizeof(function)) <= 0)
		return -ESRCH;
	/* The file says 0 both of a thread that runs and of one that the reader may not trace. */
	if (!strcmp(function, "0"))
		return user_namespace_of(task) ? -EAGAIN : -EACCES;
	for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
		if (strstr(function, waits[i]))
			return 1;
	return 0;
}
