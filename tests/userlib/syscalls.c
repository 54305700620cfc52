// SPDX-License-Identifier: Apache-2.0
#include "syscalls.h"

#include <errno.h>
#include <linux/types.h>

atomic_long syscall_count;
atomic_long updates_left = -1;

int __real_bpf_map_update_elem(int fd, const void *key, const void *value, __u64 flags);
int __real_bpf_map_delete_elem(int fd, const void *key);
int __real_ioctl(int fd, unsigned long request, void *argument);
typeof(__real_bpf_map_update_elem) __wrap_bpf_map_update_elem;
typeof(__real_bpf_map_delete_elem) __wrap_bpf_map_delete_elem;
typeof(__real_ioctl) __wrap_ioctl;

int __wrap_bpf_map_update_elem(int fd, const void *key, const void *value, __u64 flags)
{
	syscall_count++;
	if (!updates_left)
		return -ENOMEM;
	updates_left--;
	return __real_bpf_map_update_elem(fd, key, value, flags);
}

int __wrap_bpf_map_delete_elem(int fd, const void *key)
{
	syscall_count++;
	return __real_bpf_map_delete_elem(fd, key);
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	syscall_count++;
	return __real_ioctl(fd, request, argument);
}
