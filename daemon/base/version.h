/* SPDX-License-Identifier: Apache-2.0 */
/* The version of the source tree, which all programs share. tools/packaging/version defines it. */
#ifndef BASE_VERSION_H
#define BASE_VERSION_H

extern const char tenantfs_version[];

/* Answers --version. Returns 0 or a negative errno. */
int version_print(const char *program);

#endif
