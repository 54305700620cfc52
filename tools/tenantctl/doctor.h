/* SPDX-License-Identifier: Apache-2.0 */
/* tenantctl doctor: each feature, whether this host has it, and how to get it. */
#ifndef TENANTCTL_DOCTOR_H
#define TENANTCTL_DOCTOR_H

#include "base/error.h"

int doctor_run(int argc, char **argv, struct error *error);

#endif
