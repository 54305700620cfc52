// SPDX-License-Identifier: Apache-2.0
#include "image/shelf.h"

#include <errno.h>
#include <stdio.h>

#include "image/internal.h"
#include "layer/inventory.h"
#include "layer/owner.h"

struct shelved {
	LIST_ENTRY(shelved) link; /* shelf.lock; while it has users */
	unsigned int users; /* shelf.lock; loans that are not retired */
	unsigned int refs; /* shelf.lock; loans */
	struct stack stack;
};

struct loan {
	struct shelf *shelf;
	struct shelved *shelved;
	bool retired; /* shelf.lock */
};

struct shelf {
	struct cache *cache;
	struct fusebpf *fb;
	int catalog_dir;
	uint64_t catalog_memory;
	_Atomic uint64_t *serials, own_serials;
	pthread_mutex_t lock; /* never held across I/O */
	LIST_HEAD(, lower) lowers;
	LIST_HEAD(, shelved) images;
};

int shelf_new(struct cache *cache, int catalog_dir, uint64_t catalog_memory, struct fusebpf *fb,
	      struct shelf **out)
{
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct shelf){ cache,
				fb,
				catalog_dir,
				catalog_memory,
				&(*out)->own_serials,
				.lock = PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

void shelf_count_from(struct shelf *shelf, _Atomic uint64_t *serials)
{
	shelf->serials = serials;
}

void shelf_free(struct shelf *shelf)
{
	free(shelf);
}

/* Under shelf.lock. @space is 0, or the id that a predecessor gave it. */
static struct lower *lower_get(struct shelf *shelf, const struct layer *layer, uint64_t space)
{
	struct lower *lower;

	LIST_FOREACH(lower, &shelf->lowers, link)
		if (layer_equal(&lower->layer, layer) &&
		    (!space || space == cache_space_id(lower->space)))
			break;
	if (!lower) {
		lower = malloc(sizeof(*lower));
		if (!lower)
			return NULL;
		*lower = (struct lower){ .layer = *layer, .load_lock = PTHREAD_MUTEX_INITIALIZER };
		if (cache_space_new(shelf->cache, layer->root, layer->dev, space, &lower->space)) {
			free(lower);
			return NULL;
		}
		store_get(layer->root);
		LIST_INSERT_HEAD(&shelf->lowers, lower, link);
	}
	lower->users++;
	lower->refs++;
	return lower;
}

static void lower_put(struct shelf *shelf, struct lower *lower)
{
	bool last;

	pthread_mutex_lock(&shelf->lock);
	last = !--lower->refs;
	pthread_mutex_unlock(&shelf->lock);
	if (!last)
		return;
	owner_release(lower->claim);
	layer_listing_free(&lower->index);
	cache_space_free(lower->space);
	store_put(lower->tree);
	store_put(lower->layer.root);
	free(lower);
}

/* A local layer is as quick to walk, and nothing would tell that it has changed. */
static void choose_tree(struct lower *lower, const struct shelf_request *request)
{
	struct store_obj *root = lower->layer.root;
	char name[600];

	snprintf(name, sizeof(name), "lower layer %zu of %s", request->culprit + 1,
		 request->holder);
	lower->names_inventory = store_traits(root).remote && inventory_is_named(root);
	lower->tree = lower->names_inventory ? inventory_open(NULL, root, name) : store_get(root);
	/* A forged inventory could claim another layer's file, to read it or to replace its bytes. */
	cache_space_start(lower->space, lower->tree, lower->tree == root ? 0 : lower->layer.ino);
}

static int lower_load(struct lower *lower, const struct shelf_request *request, struct error *error)
{
	struct claim *claim = NULL;
	int err;

	guard(&lower->load_lock);
	if (lower->claim)
		return 0;
	/* Twice: the format says where to find the owner, who may yet give it its format. */
	err = layer_read_format(&lower->layer, error) ?:
		      owner_claim_shared(&lower->layer, request->holder, request->deadline, &claim,
					 error);
	if (!err && !lower->layer.native)
		err = layer_read_format(&lower->layer, error);
	if (!err && (err = layer_list_index(&lower->layer, &lower->index))) {
		layer_listing_free(&lower->index);
		error_errno(error, err, "cannot read its index of hard links");
	}
	if (err) {
		owner_release(claim);
		return err;
	}
	choose_tree(lower, request);
	lower->claim = claim;
	return 0;
}

static bool stack_matches(const struct stack *stack, const struct layer *layers,
			  const struct shelf_request *request)
{
	if (stack->count != request->count || !idmap_equal(stack->ids, request->ids) ||
	    stack->base_proof != marker_hash_image(request->base_id) ||
	    (request->memo &&
	     (!stack->views[0] || stack->views[0]->serial != request->memo->serial)))
		return false;
	for (size_t i = 0; i < stack->count; i++)
		if (!layer_equal(&stack->lowers[i]->layer, &layers[i]))
			return false;
	return true;
}

/* Under shelf.lock. */
static void retire(struct loan *loan)
{
	struct shelved *shelved = loan->shelved;

	if (loan->retired || !shelved)
		return;
	loan->retired = true;
	if (--shelved->users)
		return;
	LIST_REMOVE(shelved, link);
	for (size_t i = 0; i < shelved->stack.count; i++) {
		struct lower *lower = shelved->stack.lowers[i];

		if (!--lower->users) {
			LIST_REMOVE(lower, link);
			owner_retire(lower->claim);
		}
	}
}

/* On failure the loan may hold part of a stack, which returning it takes apart. */
static int lend(struct loan *loan, const struct layer *layers, const struct shelf_request *request)
{
	const struct shelf_memo *memo = request->memo;
	size_t count = request->count;
	struct shelf *shelf = loan->shelf;
	struct shelved *shelved;
	struct stack *stack;

	guard(&shelf->lock);
	LIST_FOREACH(shelved, &shelf->images, link)
		if (stack_matches(&shelved->stack, layers, request))
			break;
	if (!shelved) {
		autofree struct idmap *ids = request->ids ? idmap_copy(request->ids) : NULL;

		shelved = ids || !request->ids ? calloc(1, sizeof(*shelved)) : NULL;
		if (!shelved)
			return -ENOMEM;
		shelved->stack = (struct stack){
			.fb = shelf->fb,
			.ids = take(&ids),
			.catalog_dir = shelf->catalog_dir,
			.catalog_memory = shelf->catalog_memory,
			.serials = shelf->serials,
			.base_proof = marker_hash_image(request->base_id),
			.lowers = calloc(count, sizeof(struct lower *)),
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.views = calloc(count, sizeof(struct image *)),
		};
		LIST_INSERT_HEAD(&shelf->images, shelved, link);
	}
	shelved->users++;
	shelved->refs++;
	loan->shelved = shelved;

	stack = &shelved->stack;
	for (; stack->lowers && stack->views && stack->count < count; stack->count++) {
		stack->lowers[stack->count] = lower_get(
			shelf, &layers[stack->count], memo ? memo->layers[stack->count].space : 0);
		if (!stack->lowers[stack->count])
			break;
	}
	if (stack->count == count && memo && !stack->views[0])
		stack->views[0] = image_resume(stack, memo->serial, request->catalog_fds);
	if (stack->count == count && (!memo || stack->views[0]))
		return 0;
	/* Nobody may take what there is of it for a shorter stack. */
	retire(loan);
	return -ENOMEM;
}

static int borrow(struct loan *loan, struct shelf_request *request, struct image **image,
		  struct error *error)
{
	autofree struct layer *layers = calloc(request->count, sizeof(*layers));
	size_t *at = &request->culprit;
	int err = layers ? 0 : -ENOMEM;

	for (*at = 0; !err && *at < request->count; *at += !err) {
		err = layer_init(&layers[*at], request->roots[*at]);
		if (!err && request->memo &&
		    (request->memo->layers[*at].dev != layers[*at].dev ||
		     request->memo->layers[*at].ino != layers[*at].ino))
			return error_set(error, -ESTALE,
					 "it is not the directory that was mounted");
	}
	err = err ?: lend(loan, layers, request);
	if (err)
		return error_errno(error, err, "cannot open");

	for (*at = 0; *at < request->count; ++*at) {
		err = lower_load(loan->shelved->stack.lowers[*at], request, error);
		if (err)
			return err;
	}
	err = image_view(&loan->shelved->stack, 0, image);
	return err ? error_errno(error, err, "cannot read the lower layers") : 0;
}

int shelf_borrow(struct shelf *shelf, struct shelf_request *request, struct loan **loan,
		 struct image **image, struct error *error)
{
	int err;

	request->culprit = request->count;
	*loan = calloc(1, sizeof(**loan));
	if (!*loan)
		return error_errno(error, -ENOMEM, "cannot open the lower layers");
	(*loan)->shelf = shelf;
	err = borrow(*loan, request, image, error);
	if (err)
		shelf_return(take(loan));
	return err;
}

void shelf_describe(const struct loan *loan, struct shelf_memo *memo, int catalog_fds[CATALOG_FDS])
{
	const struct stack *stack = &loan->shelved->stack;

	memo->serial = stack->views[0]->serial;
	for (size_t i = 0; i < stack->count; i++) {
		memo->layers[i].dev = stack->lowers[i]->layer.dev;
		memo->layers[i].ino = stack->lowers[i]->layer.ino;
		memo->layers[i].space = cache_space_id(stack->lowers[i]->space);
	}
	for (size_t i = 0; i < CATALOG_FDS; i++)
		catalog_fds[i] = stack->views[0]->catalog.fds[i];
}

struct store_obj *shelf_root(const struct loan *loan, size_t layer)
{
	return loan->shelved->stack.lowers[layer]->layer.root;
}

void shelf_retire(struct loan *loan)
{
	guard(&loan->shelf->lock);
	retire(loan);
}

void shelf_return(struct loan *loan)
{
	struct shelved *shelved = loan->shelved;
	struct shelf *shelf = loan->shelf;
	bool last;

	pthread_mutex_lock(&shelf->lock);
	retire(loan);
	last = shelved && !--shelved->refs;
	pthread_mutex_unlock(&shelf->lock);
	free(loan);
	if (!last)
		return;

	for (size_t i = 0; i < shelved->stack.count; i++)
		if (shelved->stack.views[i])
			image_free(shelved->stack.views[i]);
	for (size_t i = 0; i < shelved->stack.count; i++)
		lower_put(shelf, shelved->stack.lowers[i]);
	free(shelved->stack.ids);
	free(shelved->stack.lowers);
	free(shelved->stack.views);
	free(shelved);
}
