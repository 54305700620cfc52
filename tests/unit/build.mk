# SPDX-License-Identifier: Apache-2.0
#
# Each test_NAME.c is a cmocka program.

unit_sources := $(wildcard tests/unit/*.c)
unit_programs := $(patsubst %.c,$(BUILD)/%,$(filter tests/unit/test_%,$(unit_sources)))
unit_archive := $(BUILD)/lib/libunit.a
cache_test := $(BUILD)/tests/unit/test_cache

$(call objects_of,$(unit_sources)): INCLUDES = $(DAEMON_INCLUDES)

# An archive, so that a program gets only the parts that it uses.
$(unit_archive): $(call objects_of,$(filter-out tests/unit/test_%,$(unit_sources))) \
		$(filter-out %/main.o,$(daemon_objects))
	$(archive)

$(unit_programs): $(BUILD)/%: $(BUILD)/obj/%.o $(unit_archive) $(LIBBASE) $(LIBFUSEBPF)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ -Wl,--as-needed $(LIBFUSEBPF_LIBS) -lcephfs -lxxhash \
		-lcmocka -o $@

UNIT_TESTS += $(filter-out $(cache_test),$(unit_programs))

# Only what is on CephFS is cached, so this one needs a cluster.
.PHONY: run-cache-test
run-unit: | run-cache-test
run-cache-test: $(cache_test)
	tools/with-ceph env LSAN_OPTIONS=suppressions=tests/harness/lsan.supp:print_suppressions=0 \
		TSAN_OPTIONS=suppressions=tests/harness/tsan.supp $<
