# SPDX-License-Identifier: Apache-2.0
#
# Each NAME.c is a libFuzzer target, which starts from the inputs in NAME.seeds.
# `make fuzz` runs each for FUZZ_SECONDS and keeps its corpus, and `make fuzz-NAME` runs one.

FUZZ_SECONDS ?= 60

fuzz_names := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
fuzz_programs := $(addprefix $(BUILD)/fuzz/,$(fuzz_names))
fuzz_objects_of = $(patsubst %.c,$(BUILD)/obj/fuzz/%.o,$1)
fuzzed_objects := $(call fuzz_objects_of,$(addprefix daemon/layer/,blockmap.c intent.c marker.c) \
	$(addprefix daemon/base/,error.c path.c) \
	$(addprefix daemon/host/,cpus.c idmap.c process.c rundir.c) \
	$(addprefix daemon/proto/,config.c message.c options.c))
fuzz_objects := $(fuzzed_objects) $(call fuzz_objects_of,$(wildcard tests/fuzz/*.c))

$(fuzz_objects) $(fuzz_programs): private SANITIZER = -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all -fno-omit-frame-pointer

# tools/dev/lint takes its flags from the ordinary rule.
$(call objects_of,$(wildcard tests/fuzz/*.c)): INCLUDES = $(DAEMON_INCLUDES)

$(fuzz_objects): $(BUILD)/obj/fuzz/%.o: %.c | test-setup
	$(call begin,CC)
	$(CLANG) $(ALL_CFLAGS) $(DAEMON_INCLUDES) -MMD -MP -c $< -o $@

$(fuzz_programs): $(BUILD)/fuzz/%: $(BUILD)/obj/fuzz/tests/fuzz/%.o $(fuzzed_objects)
	$(call begin,LD)
	$(CLANG) $(ALL_LDFLAGS) $^ -lxxhash -o $@

.PHONY: fuzz run-fuzz-briefly $(addprefix fuzz-,$(fuzz_names))

fuzz: $(addprefix fuzz-,$(fuzz_names))
$(addprefix fuzz-,$(fuzz_names)): fuzz-%: $(BUILD)/fuzz/%
	@tests/fuzz/run $< $<.corpus -max_total_time=$(FUZZ_SECONDS)

run-unit: | run-fuzz-briefly
run-fuzz-briefly: $(fuzz_programs)
	@status=0; for program in $^; do \
		$(RM) -r $$program.brief; \
		tests/fuzz/run $$program $$program.brief -seed=1 -runs=10000 || status=1; \
	done; exit $$status
