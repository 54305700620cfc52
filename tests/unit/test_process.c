// SPDX-License-Identifier: Apache-2.0
/* Whether the process in an owner record may still be running. */
#include "host/process.h"
#include "check.h"

static struct process parse_self(void)
{
	char text[PROCESS_TEXT_SIZE];
	struct process self;

	process_format_self(text);
	assert_null(strpbrk(text, " \t\n"));
	assert_true(process_parse(text, &self));
	assert_int_equal(self.pid, getpid());
	return self;
}

TEST(a_process_counts_as_running_unless_it_is_known_to_have_ended)
{
	const struct process self = parse_self();
	struct process other = self;

	assert_false(process_is_other(&self));
	other.pid = getppid();
	other.start[0] = '?';
	assert_false(process_is_other(&other)); /* its pid has been reused */
	other.pid_namespace[0] = '?';
	assert_true(process_is_other(&other));
	other.boot[0] = '?';
	/* This host has rebooted, which without a machine id cannot be known. */
	assert_int_equal(process_is_other(&other), !strcmp(self.machine, "-"));
	other.host[0] = '?';
	assert_true(process_is_other(&other));
}

TEST(a_daemon_that_has_ended_counts_as_running_for_strangers_while_its_keeper_does)
{
	struct process ended;

	process_set_keeper(getppid());
	ended = parse_self();
	assert_int_equal(ended.keeper_pid, getppid());
	ended.start[0] = '?';
	assert_false(process_is_other(&ended)); /* the caller is its successor */
	process_set_keeper(0);
	assert_int_equal(parse_self().keeper_pid, 0);
	assert_true(process_is_other(&ended));
	ended.keeper_start[0] = '?';
	assert_false(process_is_other(&ended));
}

TEST(an_incomplete_text_names_no_process)
{
	static const char *const rows[] = { "", "h,m,b,1,2", "h,m,b,1,2,", "h,,b,1,2,3",
					    "h,m,b,1,2,-3" };
	struct process process;

	assert_true(process_parse("h,m,b,1,2,3", &process));
	for (ROWS(rows))
		check_int(*row, process_parse(*row, &process), false);
}

int main(void)
{
	const struct CMUnitTest process[] = {
		cmocka_unit_test(a_process_counts_as_running_unless_it_is_known_to_have_ended),
		cmocka_unit_test(
			a_daemon_that_has_ended_counts_as_running_for_strangers_while_its_keeper_does),
		cmocka_unit_test(an_incomplete_text_names_no_process),
	};

	return cmocka_run_group_tests(process, NULL, NULL);
}
