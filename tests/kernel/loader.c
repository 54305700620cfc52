// SPDX-License-Identifier: Apache-2.0
/*
 * usage: loader MAP DEV_FD COOKIE
 *
 * Loads one struct_ops map of programs.bpf.c and attaches it. Standard output must be a Unix
 * socket, which is sent the descriptors of the link, the map and the script's memory, with the size
 * of that memory. On failure the exit status is the errno, and the verifier's log is on stderr.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bpf/libbpf.h>

#include "script.h"
#include "programs.skel.h"

enum {
	SENT_FDS = 3
};

static void send_fds(const int fds[SENT_FDS], __u64 size)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(SENT_FDS * sizeof(int))];
	} control = { .space = {} };
	struct iovec payload = { .iov_base = &size, .iov_len = sizeof(size) };
	struct msghdr message = {
		.msg_iov = &payload,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	control.header.cmsg_len = CMSG_LEN(SENT_FDS * sizeof(int));
	memcpy(CMSG_DATA(&control.header), fds, SENT_FDS * sizeof(int));
	if (sendmsg(STDOUT_FILENO, &message, 0) < 0)
		err(errno, "sendmsg");
}

/* Leaves out the other struct_ops maps, and with them their programs. */
static struct bpf_map *select_map(struct bpf_object *object, const char *name)
{
	struct bpf_map *selected = bpf_object__find_map_by_name(object, name);
	struct bpf_map *map;

	if (!selected)
		errx(ENOENT, "there is no map %s", name);
	bpf_object__for_each_map(map, object) {
		if (map != selected && bpf_map__type(map) == BPF_MAP_TYPE_STRUCT_OPS)
			bpf_map__set_autocreate(map, false);
	}
	return selected;
}

int main(int argc, char **argv)
{
	struct programs *programs;
	struct bpf_link *link;
	struct bpf_map *map;

	if (argc != 4)
		errx(EINVAL, "usage: loader MAP DEV_FD COOKIE");
	programs = programs__open();
	if (!programs)
		err(errno, "open");

	map = select_map(programs->obj, argv[1]);
	programs->struct_ops.scripted->dev_fd = (int)strtol(argv[2], NULL, 0);
	programs->struct_ops.scripted->cookie = strtoull(argv[3], NULL, 0);
	programs->struct_ops.has_no_program->dev_fd = programs->struct_ops.scripted->dev_fd;
	if (programs__load(programs))
		err(errno, "load");
	link = bpf_map__attach_struct_ops(map);
	if (!link)
		err(errno, "attach");

	send_fds((int[]){ bpf_link__fd(link), bpf_map__fd(map), bpf_map__fd(programs->maps.bss) },
		 sizeof(programs->bss->memory));
	bpf_link__destroy(link);
	programs__destroy(programs);
	return 0;
}
