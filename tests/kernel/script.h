/* SPDX-License-Identifier: GPL-2.0 OR Apache-2.0 */
/*
 * The memory through which a test tells the scripted program which kfuncs to call, and learns what
 * they returned. program.py mirrors it.
 */
#ifndef TESTS_KERNEL_SCRIPT_H
#define TESTS_KERNEL_SCRIPT_H

#include <linux/types.h>

#define SCRIPT_OPCODES 64
#define SCRIPT_STEPS 8
#define SCRIPT_BUFFER 16384

enum step_call {
	STEP_END,
	STEP_ARG_READ, /* argument `index`, from `offset`, into the sink */
	STEP_WRITE, /* the source, from `offset`, to argument `index` */
	STEP_BACKING, /* entry `index`, from `offset` */
	STEP_SERVE, /* entry `index`, what the READ asks for of its first `size` bytes */
	STEP_HOLD, /* spin until `hold` is cleared */
	STEP_SPLIT, /* at `size` */
	STEP_CALLER, /* into the script's `value` */
	STEP_TIME, /* likewise */
};

struct step {
	__u32 call;
	__u32 index;
	__u64 offset;
	__u32 size;
	__s32 result;
};

/* What to do with one opcode, and what its last request looked like. */
struct script {
	struct step steps[SCRIPT_STEPS];
	__s32 verdict;
	__s32 verdict_on_failure;
	__u64 runs;
	__u64 value;

	__u64 nodeid;
	__u64 cookie;
	__u32 in_numargs;
	__u32 out_numargs;
	__u32 in_size[3];
	__u32 out_size[2];
};

struct script_memory {
	struct script scripts[SCRIPT_OPCODES];
	__u32 hold;
	__u32 holding;
	__u8 sink[SCRIPT_BUFFER];
	/* Twice the size, so that the verifier can bound offset and length separately. */
	__u8 source[2 * SCRIPT_BUFFER];
};

#endif
