# SPDX-License-Identifier: Apache-2.0
#
# docs/benchmarks.md describes the targets. BENCH_ARGS go to the driver.

BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard bench/*.c))
FIRST_TOUCH = env TENANTFS_BUILD=$(BUILD) bench/first_touch.py $(BENCH_ARGS)

$(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ -o $@

.PHONY: bench bench-host bench-programs bench-setup
bench-programs: all $(BENCH_PROGRAMS)

# After $(READY), since only one apt can run at a time.
bench-setup: $(READY)
	@tools/setup run

bench: bench-programs bench-setup
	@tools/kernel-build >/dev/null
	tools/with-ceph $(FIRST_TOUCH) --guest

bench-host: bench-programs bench-setup
	tools/with-ceph $(FIRST_TOUCH)
