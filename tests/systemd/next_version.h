/* SPDX-License-Identifier: Apache-2.0 */
/* Included first, this makes the daemon of a release that cannot take over from this one. */
#include "failover/ledger.h"

#undef STATE_VERSION
#define STATE_VERSION 1000
