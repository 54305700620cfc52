/* SPDX-License-Identifier: Apache-2.0 */
/* Loading an image ahead of its use. */
#ifndef IMAGE_WARM_H
#define IMAGE_WARM_H

#include "base/progress.h"
#include "image/image.h"

struct warm_request {
	/* One to a line, from the image's root. Only symbolic links on these paths are followed. */
	const char *paths;
	uint64_t room; /* in the cache */
};

/* If some paths fail, it loads the others and names the first. */
int warm_image(struct image *image, const struct warm_request *request, struct progress *progress,
	       struct error *error);

#endif
