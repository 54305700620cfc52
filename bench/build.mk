# SPDX-License-Identifier: Apache-2.0
#
# docs/benchmarks.md describes the targets. BENCH_ARGS go to each driver.

BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard bench/*.c))
BENCHMARKS ?= first_touch copy_on_write clones cold_start web_servers sequential \
	large_image contention accounting limits example
run_benchmarks = set -e; for name in $(BENCHMARKS); do \
	tools/with-ceph env TENANTFS_BUILD=$(BUILD) bench/$$name.py $1 $(BENCH_ARGS); done

$(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ -o $@

$(BUILD)/bench/fileserver $(BUILD)/bench/neighbour: $(BUILD)/obj/bench/rig/timed.o

.PHONY: bench bench-host bench-programs bench-setup
bench-programs: all $(BENCH_PROGRAMS)

# After $(READY), since only one apt can run at a time. The drivers have no network to build the root.
bench-setup: $(READY)
	@tools/setup run
	$(if $(filter clones cold_start web_servers,$(BENCHMARKS)),@tools/debian-root >/dev/null)

bench: bench-programs bench-setup
	@tools/kernel-build >/dev/null
	$(call run_benchmarks,--guest)

bench-host: bench-programs bench-setup
	$(call run_benchmarks)
