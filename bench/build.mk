# SPDX-License-Identifier: Apache-2.0
#
# docs/internals/benchmarks.md describes the targets. BENCH_ARGS go to each driver.

BENCH_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard bench/*.c))
BENCHMARKS ?= $(if $(QUICK),papers,papers everyday real_trees syncs stream kernel_client backlog \
	copy_up posting first_touch warm_image copy_on_write clones cold_start web_servers sequential \
	large_image contention accounting limits example)
run_benchmarks = set -e; for name in $1; do \
	tools/with-ceph env TENANTFS_BUILD=$(BUILD) bench/$$name.py $2 $(BENCH_ARGS); done

$(BENCH_PROGRAMS): $(BUILD)/%: $(BUILD)/obj/%.o
	$(link)

$(BUILD)/bench/fileserver $(BUILD)/bench/neighbour: $(BUILD)/obj/bench/rig/timed.o
$(BUILD)/bench/files: $(BUILD)/obj/bench/rig/io.o
$(BUILD)/bench/files: private LIBS = -lcephfs

.PHONY: bench bench-host bench-programs bench-setup figures
bench-programs: all $(BENCH_PROGRAMS)

# After $(READY), since only one apt can run at a time. The drivers have no network to build the root.
bench-setup: $(READY)
	@tools/dev/setup run $(if $(filter papers posting real_trees syncs,$(BENCHMARKS)),bench)
	$(if $(filter clones cold_start everyday first_touch kernel_client papers posting \
		real_trees warm_image web_servers, \
		$(BENCHMARKS)),@tools/dev/debian-root >/dev/null)

bench: bench-programs bench-setup
	$(call run_benchmarks,$(filter papers,$(BENCHMARKS)),$(if $(QUICK),--quick))
ifndef QUICK
	@tools/dev/kernel-provide >/dev/null
	$(call run_benchmarks,$(BENCHMARKS),--guest)
endif

bench-host: bench-programs bench-setup
	$(call run_benchmarks,$(BENCHMARKS),$(if $(QUICK),--quick))

# bench/page/plan.py says what runs, so this needs all that any benchmark does.
figures: bench-programs
	@tools/dev/setup run bench
	@tools/dev/debian-root >/dev/null
	@tools/dev/kernel-provide >/dev/null
	TENANTFS_BUILD=$(BUILD) bench/figures.py $(FIGURES_ARGS)
