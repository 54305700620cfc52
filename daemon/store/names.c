// SPDX-License-Identifier: Apache-2.0
#include "store/names.h"

#include <string.h>
#include <xxhash.h>

#include "base/array.h"
#include "store/backend.h"

uint64_t store_name_hash(const char *name)
{
	/* It serves as an offset, which is positive and follows those of "." and "..". */
	return XXH3_64bits(name, strlen(name)) >> 2 | 4;
}

int store_names_add(struct store_names *names, const char *text, uint64_t next,
		    const struct attr *attr)
{
	autofree char *copy = strdup(text);
	struct store_name *name = copy ? array_push(&names->items, &names->count) : NULL;

	if (!name)
		return -ENOMEM;
	*name = (struct store_name){ take(&copy), next, attr->dev, attr->ino, attr->mode & S_IFMT };
	return 0;
}

static int compare(const void *first, const void *second)
{
	const struct store_name *a = first, *b = second;

	return (a->next > b->next) - (a->next < b->next);
}

void store_names_sort(struct store_names *names)
{
	if (names->count)
		qsort(names->items, names->count, sizeof(*names->items), compare);
}

void store_names_free(struct store_names *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(names->items[i].text);
	free(names->items);
}

int store_names_read(struct store_obj *dir, uint64_t offset, struct store_names *names)
{
	*names = (struct store_names){ 0 };
	return dir->ops->read_names(dir, offset, names);
}
