/* SPDX-License-Identifier: GPL-2.0 */
/* Finding bits without branches, each of which would double the verifier's work. */
#ifndef FUSEBPF_BITS_H
#define FUSEBPF_BITS_H

#include <linux/types.h>
#include <bpf/bpf_helpers.h>

static __always_inline __u64 bits_below_lowest(__u64 bits)
{
	__u64 below = ~bits & (bits - 1);

	barrier_var(below);
	return __builtin_popcountll(below);
}

static __always_inline __u64 bits_up_to_highest(__u64 bits)
{
#pragma unroll
	for (int shift = 1; shift < 64; shift *= 2)
		bits |= bits >> shift;
	barrier_var(bits);
	return __builtin_popcountll(bits);
}

#endif
