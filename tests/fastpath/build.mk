# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/first_touch

$(BUILD)/tests/first_touch: $(call objects_of,tests/fastpath/first_touch.c)
	$(link)
