// SPDX-License-Identifier: GPL-2.0
/* The meter's maps with no program, since a kernel may refuse any one of those. */
#include "meter.h"
