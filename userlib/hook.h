/* SPDX-License-Identifier: Apache-2.0 */
/* The kernel's interface: a struct_ops link for each connection, and backing files. */
#ifndef FUSEBPF_USERLIB_HOOK_H
#define FUSEBPF_USERLIB_HOOK_H

#include <stdint.h>

#include "bpf/offsets.h"

struct bpf_map;
struct bpf_program;

/* The value of a struct_ops map, as this kernel lays it out */
struct ops_type {
	uint32_t btf_id; /* of the kernel's or the module's BTF */
	uint32_t value_type;
	uint32_t value_size;
	struct ops_offsets offsets;
};

struct hook {
	int table_fd;
	bool is_inherited; /* so a connection may have joined the table already */
	bool is_in_module; /* in FUSEBPF_MODULE, and not in the kernel's own FUSE */
	int module_btf_fd; /* -1 if FUSE is built in */
	int object_btf_fd;
	int program_fd;
	uint32_t program_id;
	struct ops_type ops;
};

/* Make the table of backing files, which is also the cheapest probe for the hook. */
int hook_open(struct hook *hook);
/* The same with a predecessor's table, of which it makes a copy. */
int hook_inherit(struct hook *hook, int table_fd);
void hook_close(struct hook *hook);
/* From a loaded object's program and map. */
int hook_find_ops_type(const struct bpf_program *find_offsets, const struct bpf_map *template,
		       struct ops_type *ops);
/* Prepare to attach a loaded program, of whose descriptor it makes a copy. */
int hook_set_program(struct hook *hook, int program_fd, const struct ops_type *ops);

/* Returns the link's descriptor. */
int hook_attach(const struct hook *hook, int dev_fd, uint64_t cookie);
/* What a link was attached with. -ESTALE: it has ended, or runs another program. */
int hook_get_cookie(const struct hook *hook, int link_fd, uint64_t *cookie);
/* It waits for running programs, and closes the descriptor. */
void hook_detach(int link_fd);

/* Returns the backing id. */
int hook_open_backing(const struct hook *hook, int fd);
void hook_close_backing(const struct hook *hook, uint32_t id);
/* Returns an id that no file has, and that comes after those of all files opened so far. */
int hook_mark_backings(const struct hook *hook);
/* The lowest backing id above @id, or 0 if there is none. */
int hook_next_backing(const struct hook *hook, uint32_t id);

#endif
