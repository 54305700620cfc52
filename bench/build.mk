# SPDX-License-Identifier: Apache-2.0

BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard bench/*.c))

$(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ -o $@

.PHONY: bench bench-host bench-guest bench-programs
bench-programs: all $(BENCH_PROGRAMS)

# BENCH_ARGS go to the driver. The two runs must not overlap, so they are not prerequisites.
bench:
	$(MAKE) bench-host
	$(MAKE) bench-guest

bench-host: bench-programs
	tools/setup run
	TENANTFS_BUILD=$(BUILD) tools/with-ceph bench/first_touch.py $(BENCH_ARGS)

bench-guest: bench-programs
	tools/setup run
	tools/kernel-build >/dev/null
	TENANTFS_BUILD=$(BUILD) tools/with-ceph tools/vm-run bench/first_touch.py $(BENCH_ARGS)
