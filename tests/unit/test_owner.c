// SPDX-License-Identifier: Apache-2.0
/* A successor's claim to a local layer. tests/drills has the same on CephFS. */
#include <fcntl.h>
#include <sys/wait.h>

#include "base/deadline.h"
#include "check.h"
#include "layer/owner.h"
#include "scratch.h"
#include "store/local/local.h"

static struct store_obj *open_layer(int fd, struct layer *layer)
{
	struct store_obj *root;
	struct error error;

	assert_ok(local_open(fd, &root));
	assert_ok(layer_init(layer, root));
	assert_ok(layer_read_format(layer, &error));
	return root;
}

/* Another process claims @layer, and ends without releasing it. */
static uint64_t claim_and_die(const struct layer *layer, const char *holder)
{
	struct claim *claim = NULL;
	struct error error;
	uint64_t token;
	int ends[2];
	pid_t child;

	assert_ok(pipe(ends));
	child = fork();
	if (!child) {
		owner_claim(layer, holder, deadline_after(1000), &claim, &error);
		token = owner_token(claim);
		_exit(write(ends[1], &token, sizeof(token)) != sizeof(token));
	}
	close(ends[1]);
	assert_int_equal(read(ends[0], &token, sizeof(token)), sizeof(token));
	close(ends[0]);
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_int_not_equal(token, 0);
	return token;
}

TEST(a_successor_with_the_descriptor_keeps_the_layer_and_the_token)
{
	struct layer layer;
	autoput struct store_obj *root = open_layer(open(".", O_RDONLY), &layer);
	uint64_t token = claim_and_die(&layer, "the first");
	struct claim *claim;
	struct error error;

	assert_ok(owner_resume(&layer, "its successor", token, deadline_after(0), &claim, &error));
	assert_int_equal(owner_token(claim), token);
	owner_release(claim);
	assert_int_not_equal(claim_and_die(&layer, "the second"), token);
}

TEST(a_successor_learns_who_has_taken_its_layer)
{
	struct layer layer, same;
	autoput struct store_obj *root = open_layer(open(".", O_RDONLY), &layer);
	autoput struct store_obj *other = open_layer(open(".", O_RDONLY), &same);
	uint64_t token = claim_and_die(&layer, "the first");
	struct claim *claim;
	struct error error;

	assert_ok(store_lock(root, LOCK_UN));
	claim_and_die(&same, "the taker");
	assert_int_equal(
		owner_resume(&layer, "its successor", token, deadline_after(0), &claim, &error),
		-ESTALE);
	check_mentions("the message", error.text, "the taker");
}

int main(void)
{
	const struct CMUnitTest owner[] = {
		scratch_test(a_successor_with_the_descriptor_keeps_the_layer_and_the_token),
		scratch_test(a_successor_learns_who_has_taken_its_layer),
	};

	return cmocka_run_group_tests(owner, NULL, NULL);
}
