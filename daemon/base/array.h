/* SPDX-License-Identifier: Apache-2.0 */
/* Arrays that grow. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stdlib.h>
#include <string.h>

/* Append a zeroed element to @items and count it. Returns the element, or NULL. */
#define array_push(items, count) \
	((typeof(*(items)))array_grow((void **)(items), count, sizeof(**(items))))

/* The capacity is the count rounded up to a power of two, so it need not be stored. */
static inline void *array_grow(void **items, size_t *count, size_t size)
{
	if (!(*count & (*count - 1))) {
		void *larger = reallocarray(*items, *count ? *count * 2 : 1, size);

		if (!larger)
			return NULL;
		*items = larger;
	}
	return memset((char *)*items + (*count)++ * size, 0, size);
}

#endif
