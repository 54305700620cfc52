/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _FUSEBPF_FS_TYPE_H
#define _FUSEBPF_FS_TYPE_H

#include <linux/fs.h>

/* In place of register_filesystem() and its opposite, for the module's type "fuse" */
int fusebpf_register(struct file_system_type *type);
void fusebpf_unregister(struct file_system_type *type);

#endif /* _FUSEBPF_FS_TYPE_H */
