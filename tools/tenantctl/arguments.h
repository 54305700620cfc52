/* SPDX-License-Identifier: Apache-2.0 */
/* The error that every verb gives for a word that it does not take. */
#ifndef TENANTCTL_ARGUMENTS_H
#define TENANTCTL_ARGUMENTS_H

#include <errno.h>

#include "base/error.h"

static inline int bad_argument(const char *word, struct error *error)
{
	return error_set(error, -EINVAL, "bad argument '%s'; see tenantctl --help", word);
}

#endif
