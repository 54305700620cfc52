/* SPDX-License-Identifier: Apache-2.0 */
/* The patched kernel's interface: a struct_ops link for each connection, and backing files. */
#ifndef FUSEBPF_USERLIB_HOOK_H
#define FUSEBPF_USERLIB_HOOK_H

#include <stdbool.h>
#include <stdint.h>

#include "bpf/offsets.h"

struct bpf_map;
struct bpf_program;

struct hook {
	int table_fd;
	bool is_inherited; /* so a connection may have joined the table already */
	bool is_in_module; /* in FUSEBPF_MODULE, and not in the kernel's own FUSE */
	int module_btf_fd; /* -1 if FUSE is built in */
	int object_btf_fd; /* the BPF object's, like @program_fd */
	int program_fd;
	/* The value of a struct_ops map, as this kernel lays it out */
	uint32_t value_type;
	uint32_t value_size;
	struct ops_offsets offsets;
};

/* Make the table of backing files, which is also the cheapest probe for the hook. */
int hook_open(struct hook *hook);
/* The same with a predecessor's table, of which it makes a copy. */
int hook_inherit(struct hook *hook, int table_fd);
void hook_close(struct hook *hook);
/* Prepare to attach the loaded @program through maps of the same type as @template. */
int hook_set_program(struct hook *hook, const struct bpf_program *program,
		     const struct bpf_program *find_offsets, const struct bpf_map *template,
		     int object_btf_fd);

/* Returns the link's descriptor. */
int hook_attach(const struct hook *hook, int dev_fd, uint64_t cookie);
/* It waits for running programs, and closes the descriptor. */
void hook_detach(int link_fd);

/* Returns the backing id. */
int hook_open_backing(const struct hook *hook, int fd);
void hook_close_backing(const struct hook *hook, uint32_t id);
/* The lowest backing id above @id, or 0 if there is none. */
int hook_next_backing(const struct hook *hook, uint32_t id);

#endif
