/* SPDX-License-Identifier: Apache-2.0 */
/* Opening a mount's local layers as the caller sees them. */
#ifndef CLIENT_LAYERS_H
#define CLIENT_LAYERS_H

#include "proto/message.h"
#include "proto/options.h"

/* Add a descriptor for each to @request, which the caller frees whatever the result. */
int layers_open(const struct options *options, struct message *request, struct error *error);

#endif
