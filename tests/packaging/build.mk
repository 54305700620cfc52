# SPDX-License-Identifier: Apache-2.0

# The tests install a copy of what has been built.
test-programs: libfusebpf $(MAN_PAGES)
