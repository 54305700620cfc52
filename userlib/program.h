/* SPDX-License-Identifier: Apache-2.0 */
/* Loading the program and making its maps, or taking over a predecessor's. */
#ifndef FUSEBPF_PROGRAM_H
#define FUSEBPF_PROGRAM_H

struct fastpath;
struct hook;

/*
 * @object is open, and has its settings and the maps that it borrows. Each call gives it the other
 * maps, gives @hook the program, and returns a descriptor of the program's *manifest*, from which a
 * successor learns what was loaded.
 */
int program_load(struct fastpath *object, struct hook *hook);
/* -ESTALE: loading @object would give something else. Nothing has been changed then. */
int program_take_over(struct fastpath *object, struct hook *hook, int program_fd, int manifest_fd);

#endif
