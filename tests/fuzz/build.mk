# SPDX-License-Identifier: Apache-2.0
#
# Each NAME.c is a libFuzzer target, which starts from the inputs in NAME.seeds.
# `make fuzz` runs each for FUZZ_SECONDS and keeps its corpus, and `make fuzz-NAME` runs one.

FUZZ_SECONDS ?= 60

fuzz_names := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
fuzz_programs := $(addprefix $(BUILD)/fuzz/,$(fuzz_names))
fuzz_objects_of = $(patsubst %.c,$(BUILD)/obj/fuzz/%.o,$1)
fuzzed_objects := $(call fuzz_objects_of,daemon/failover/ledger.c \
	$(filter-out %/version.c,$(wildcard daemon/base/*.c)) \
	$(addprefix daemon/host/,cpus.c idmap.c process.c root_reserve.c rundir.c) \
	$(wildcard $(patsubst %,daemon/%/*.c,layer proto staged store store/local)))
fuzzed_archive := $(BUILD)/lib/libfuzzed.a
fuzz_objects := $(fuzzed_objects) $(call fuzz_objects_of,$(wildcard tests/fuzz/*.c))

$(fuzz_objects) $(fuzz_programs): private SANITIZER = -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all -fno-omit-frame-pointer

# tools/dev/lint takes its flags from the ordinary rule.
$(call objects_of,$(wildcard tests/fuzz/*.c)): INCLUDES = $(DAEMON_INCLUDES)

$(fuzz_objects): $(BUILD)/obj/fuzz/%.o: %.c | test-setup
	$(call begin,CC)
	$(CLANG) $(ALL_CFLAGS) $(DAEMON_INCLUDES) -MMD -MP -c $< -o $@

# An archive, so that a target gets only the parts that it uses.
$(fuzzed_archive): $(fuzzed_objects)
	$(archive)

$(fuzz_programs): $(BUILD)/fuzz/%: $(BUILD)/obj/fuzz/tests/fuzz/%.o $(fuzzed_archive) \
		$(LIBFUSEBPF)
	$(call begin,LD)
	$(CLANG) $(ALL_LDFLAGS) -Wl,--wrap=store_open_unbuffered $^ $(LIBFUSEBPF_LIBS) -lxxhash -o $@

.PHONY: fuzz run-fuzz-briefly $(addprefix fuzz-,$(fuzz_names))

fuzz: $(addprefix fuzz-,$(fuzz_names))
$(addprefix fuzz-,$(fuzz_names)): fuzz-%: $(BUILD)/fuzz/%
	@tests/fuzz/run $< $<.corpus -max_total_time=$(FUZZ_SECONDS)

run-fuzz-briefly: $(fuzz_programs)
	@status=0; for program in $^; do \
		$(RM) -r $$program.brief; \
		tests/fuzz/run $$program $$program.brief -seed=1 -runs=10000 || status=1; \
	done; exit $$status
