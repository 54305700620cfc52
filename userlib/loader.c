// SPDX-License-Identifier: Apache-2.0
#include "loader.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <linux/magic.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "fusebpf.h"

static void (*_Atomic logger)(const char *message);

void fusebpf_set_logger(void (*log)(const char *message))
{
	logger = log;
}

__attribute__((format(printf, 2, 0))) static int forward_log(enum libbpf_print_level level,
							     const char *format, va_list args)
{
	void (*log)(const char *message) = logger;
	char *message;
	int length;

	if (!log || level == LIBBPF_DEBUG)
		return 0;
	length = vasprintf(&message, format, args);
	if (length < 0)
		return 0;
	if (length && message[length - 1] == '\n')
		message[length - 1] = '\0';
	log(message);
	free(message);
	return length;
}

int loader_start(void)
{
	libbpf_set_print(forward_log);
	return libbpf_num_possible_cpus();
}

uint32_t loader_map_id(int fd)
{
	struct bpf_map_info info = {};
	uint32_t size = sizeof(info);

	return bpf_map_get_info_by_fd(fd, &info, &size) ? 0 : info.id;
}

int loader_check_pin_dir(const char *dir)
{
	struct statfs fs;

	if (statfs(dir, &fs))
		return -errno;
	return (uint32_t)fs.f_type == BPF_FS_MAGIC ? 0 : -EINVAL;
}

int loader_pin_path(const char *dir, const struct bpf_map *map, char path[PATH_MAX])
{
	if (snprintf(path, PATH_MAX, "%s/%s", dir, bpf_map__name(map)) >= PATH_MAX)
		return -ENAMETOOLONG;
	return 0;
}
