// SPDX-License-Identifier: GPL-2.0
/*
 * Programs that exercise the hook: one that does whatever a test scripts, and several that the
 * verifier must refuse. The loader picks one by the name of its map.
 */
#include <linux/bpf.h>
#include <linux/fuse.h>
#include <bpf/bpf_helpers.h>

#include "script.h"

char LICENSE[] SEC("license") = "GPL";

struct fuse_bpf_ctx {
	__u64 nodeid;
	__u64 cookie;
	__u32 opcode;
	__u32 in_numargs;
	__u32 out_numargs;
	__u32 in_size[3];
	__u32 out_size[2];
} __attribute__((preserve_access_index));

struct fuse_bpf_ops {
	int (*request)(struct fuse_bpf_ctx *ctx);
	int dev_fd;
	__u64 cookie;
};

int bpf_fuse_arg_read(struct fuse_bpf_ctx *ctx, __u32 arg, __u32 offset, void *buf,
		      __u32 size) __ksym;
int bpf_fuse_reply_write(struct fuse_bpf_ctx *ctx, __u32 arg, const void *buf, __u32 size) __ksym;
int bpf_fuse_reply_backing(struct fuse_bpf_ctx *ctx, __u32 id, __u64 pos, __u32 size) __ksym;
int bpf_fuse_read_split(struct fuse_bpf_ctx *ctx, __u32 size) __ksym;
__u64 bpf_fuse_caller(struct fuse_bpf_ctx *ctx) __ksym;
__u64 bpf_fuse_time(struct fuse_bpf_ctx *ctx) __ksym;

#define HOLD_ROUNDS (1 << 16)

/* Defines the map `name` and begins its program. */
#define HOOK(name, section)                                                                       \
	static __always_inline int name##_body(struct fuse_bpf_ctx *ctx);                         \
	SEC(section) int name##_request(struct fuse_bpf_ctx **args)                               \
	{                                                                                         \
		return name##_body(args[0]);                                                      \
	}                                                                                         \
	SEC(".struct_ops.link") struct fuse_bpf_ops name = { .request = (void *)name##_request }; \
	static __always_inline int name##_body(struct fuse_bpf_ctx *ctx)

struct script_memory memory;

struct run {
	struct fuse_bpf_ctx *ctx;
	struct script *script;
	int failed;
};

static long hold_round([[maybe_unused]] __u64 round, [[maybe_unused]] void *data)
{
	return !*(volatile __u32 *)&memory.hold;
}

static long hold_rounds(__u64 round, void *data)
{
	bpf_loop(HOLD_ROUNDS, hold_round, NULL, 0);
	return hold_round(round, data);
}

static int hold(void)
{
	memory.holding = 1;
	bpf_loop(HOLD_ROUNDS, hold_rounds, NULL, 0);
	memory.holding = 0;
	return 0;
}

static int serve(struct fuse_bpf_ctx *ctx, __u32 entry, __u32 end)
{
	struct fuse_read_in in = {};
	int err = bpf_fuse_arg_read(ctx, 0, 0, &in, sizeof(in));

	if (err < 0)
		return err;
	if (in.offset >= end)
		return 0;
	if (in.size > end - in.offset)
		in.size = end - in.offset;
	return bpf_fuse_reply_backing(ctx, entry, in.offset, in.size);
}

static int step_call(struct run *run, const struct step *step)
{
	__u32 bounded_size = step->size % SCRIPT_BUFFER;
	struct fuse_bpf_ctx *ctx = run->ctx;

	switch (step->call) {
	case STEP_ARG_READ:
		return bpf_fuse_arg_read(ctx, step->index, step->offset, memory.sink, bounded_size);
	case STEP_WRITE:
		return bpf_fuse_reply_write(ctx, step->index,
					    memory.source + step->offset % SCRIPT_BUFFER,
					    bounded_size);
	case STEP_BACKING:
		return bpf_fuse_reply_backing(ctx, step->index, step->offset, step->size);
	case STEP_SERVE:
		return serve(ctx, step->index, step->size);
	case STEP_SPLIT:
		return bpf_fuse_read_split(ctx, step->size);
	case STEP_CALLER:
		run->script->value = bpf_fuse_caller(ctx);
		return 0;
	case STEP_TIME:
		run->script->value = bpf_fuse_time(ctx);
		return 0;
	default:
		return hold();
	}
}

static long step_run(__u64 index, struct run *run)
{
	struct step *step = &run->script->steps[index % SCRIPT_STEPS];
	int result;

	if (step->call == STEP_END)
		return 1;
	result = step_call(run, step);
	step->result = result;
	if (result < 0)
		run->failed = 1;
	return 0;
}

HOOK(scripted, "struct_ops/request")
{
	struct script *script = &memory.scripts[ctx->opcode % SCRIPT_OPCODES];
	struct run run = { .ctx = ctx, .script = script };

	script->nodeid = ctx->nodeid;
	script->cookie = ctx->cookie;
	script->in_numargs = ctx->in_numargs;
	script->out_numargs = ctx->out_numargs;
	script->in_size[0] = ctx->in_size[0];
	script->in_size[1] = ctx->in_size[1];
	script->in_size[2] = ctx->in_size[2];
	script->out_size[0] = ctx->out_size[0];
	script->out_size[1] = ctx->out_size[1];

	bpf_loop(SCRIPT_STEPS, step_run, &run, 0);
	__sync_fetch_and_add(&script->runs, 1);
	return run.failed ? script->verdict_on_failure : script->verdict;
}

HOOK(stores_to_ctx, "struct_ops/request")
{
	ctx->out_size[0] = 1 << 20;
	return 0;
}

HOOK(reads_into_ctx, "struct_ops/request")
{
	return bpf_fuse_arg_read(ctx, 0, 0, ctx, 8);
}

HOOK(forges_ctx, "struct_ops/request")
{
	__u64 forged[16] = { ctx->nodeid };

	return bpf_fuse_read_split((void *)forged, 1);
}

HOOK(shifts_ctx, "struct_ops/request")
{
	return bpf_fuse_read_split((void *)ctx + 8, 1);
}

HOOK(overruns_buffer, "struct_ops/request")
{
	return bpf_fuse_reply_write(ctx, 0, memory.source, sizeof(memory.source) + 1);
}

HOOK(may_sleep, "struct_ops.s/request")
{
	(void)ctx;
	return 0;
}

SEC(".struct_ops.link") struct fuse_bpf_ops has_no_program;

/* Another subsystem's struct_ops, which may not call our kfuncs. */
struct sock;

struct tcp_congestion_ops {
	void (*init)(struct sock *sk);
	char name[16];
};

SEC("struct_ops/init") void other_init(void **args)
{
	bpf_fuse_read_split(args[0], 1);
}

SEC(".struct_ops.link")
struct tcp_congestion_ops other_ops = { .init = (void *)other_init, .name = "fuse_test" };
