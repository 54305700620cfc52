// SPDX-License-Identifier: Apache-2.0
#include "image/image_table.h"

#include <errno.h>
#include <stdio.h>

#include "image/internal.h"
#include "layer/inventory.h"
#include "layer/owner.h"
#include "store/ceph/cephfs.h"

struct shared_image {
	LIST_ENTRY(shared_image) link; /* image_table.lock; while it has users */
	unsigned int users; /* image_table.lock; references that are not retired */
	unsigned int refs; /* image_table.lock; references */
	struct stack stack;
	struct idmap ids; /* what stack.ids points to, if to anything */
};

struct image_ref {
	struct image_table *table;
	struct shared_image *shared;
	bool retired; /* image_table.lock */
};

struct image_table {
	struct cache *cache;
	struct fusebpf *fb;
	int catalog_dir;
	uint64_t catalog_memory;
	_Atomic uint64_t *serials, own_serials;
	pthread_mutex_t lock; /* never held across I/O */
	LIST_HEAD(, lower) lowers;
	LIST_HEAD(, shared_image) images;
};

int image_table_new(struct cache *cache, int catalog_dir, uint64_t catalog_memory,
		    struct fusebpf *fb, struct image_table **out)
{
	*out = malloc(sizeof(**out));
	if (!*out)
		return -ENOMEM;
	**out = (struct image_table){ cache,
				      fb,
				      catalog_dir,
				      catalog_memory,
				      &(*out)->own_serials,
				      .lock = PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

void image_table_count_from(struct image_table *table, _Atomic uint64_t *serials)
{
	table->serials = serials;
}

void image_table_free(struct image_table *table)
{
	free(table);
}

/* Under image_table.lock. @space is 0, or the id that a predecessor gave it. */
static struct lower *lower_get(struct image_table *table, const struct layer *layer, uint64_t space)
{
	struct lower *lower;

	LIST_FOREACH(lower, &table->lowers, link)
		if (layer_equal(&lower->layer, layer) &&
		    (!space || space == cache_space_id(lower->space)))
			break;
	if (!lower) {
		lower = malloc(sizeof(*lower));
		if (!lower)
			return NULL;
		*lower = (struct lower){ .layer = *layer, .load_lock = PTHREAD_MUTEX_INITIALIZER };
		if (cache_space_new(table->cache, layer->root, layer->dev, space, &lower->space)) {
			free(lower);
			return NULL;
		}
		store_get(layer->root);
		LIST_INSERT_HEAD(&table->lowers, lower, link);
	}
	lower->users++;
	lower->refs++;
	return lower;
}

static void lower_put(struct image_table *table, struct lower *lower)
{
	bool last;

	pthread_mutex_lock(&table->lock);
	last = !--lower->refs;
	pthread_mutex_unlock(&table->lock);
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
static void choose_tree(struct lower *lower, const struct image_request *request)
{
	struct store_obj *root = lower->layer.root;
	char name[600];

	snprintf(name, sizeof(name), "lower layer %zu of %s", request->culprit + 1,
		 request->holder);
	lower->names_inventory = store_traits(root).is_slow && inventory_is_named(root);
	lower->tree = lower->names_inventory ? inventory_open(NULL, root, name) : store_get(root);
	/* A forged inventory could claim another layer's file, to read or replace its bytes. */
	cache_space_start(lower->space, lower->tree, lower->tree == root ? 0 : lower->layer.ino);
}

static int refuse_log(const struct layer *layer, struct error *error)
{
	if (!layer->has_log)
		return 0;
	return error_set(
		error, -EBUSY,
		"some of its changes are still in a log in its workdir; 'tenantctl check' with the options of its last mount applies them");
}

/* No owner could ever apply that log. */
static int refuse_frozen_log(const struct layer *layer, struct error *error)
{
	uint64_t ino;

	if (!layer->has_log || (store_traits(layer->root).is_cephfs &&
				cephfs_writable_ino(layer->root, &ino) != -EROFS))
		return 0;
	return error_set(
		error, -EBUSY,
		"it is a snapshot or a copy of an upper layer whose latest changes were still in a log; take another after 'tenantctl sync'");
}

/* The format comes first, since it says where to find the owner. */
static int read_format(struct layer *layer, struct error *error)
{
	return layer_read_format(layer, error) ?: refuse_frozen_log(layer, error);
}

/* Only a thread that waits for the claim itself sees the log's progress, and renews its deadline. */
static int await_log(struct layer *layer, const struct image_request *request, struct error *error)
{
	struct claim *claim = NULL;
	int err;

	if (!store_traits(layer->root).is_cephfs)
		return 0;
	err = read_format(layer, error);
	if (err || !layer->has_log)
		return err;
	err = owner_claim_shared(layer, request->holder, request->deadline, &claim, error);
	owner_release(claim);
	return err;
}

/* Under lower.load_lock. */
static int claim_and_read(struct lower *lower, const struct image_request *request,
			  struct error *error)
{
	struct layer *layer = &lower->layer;
	struct claim *claim = NULL;
	int err = read_format(layer, error);

	if (!err)
		err = owner_claim_shared(layer, request->holder, request->deadline, &claim, error);
	/* The last owner may have changed it meanwhile. */
	err = err ?: layer_read_format(layer, error) ?: refuse_log(layer, error);
	if (!err) {
		err = layer_list_index(&lower->layer, &lower->index);
		if (err)
			error_errno(error, err, "cannot read its index of hard links");
	}
	if (err) {
		layer_listing_free(&lower->index);
		owner_release(claim);
		return err;
	}
	choose_tree(lower, request);
	lower->claim = claim;
	return 0;
}

/* @own is the same layer, as this request has opened it. */
static int lower_load(struct lower *lower, struct layer *own, const struct image_request *request,
		      struct error *error)
{
	int err;

	if (pthread_mutex_trylock(&lower->load_lock)) {
		err = await_log(own, request, error);
		if (err)
			return err;
		pthread_mutex_lock(&lower->load_lock);
	}
	err = lower->claim ? 0 : claim_and_read(lower, request, error);
	pthread_mutex_unlock(&lower->load_lock);
	return err;
}

static bool stack_matches(const struct stack *stack, const struct layer *layers,
			  const struct image_request *request)
{
	if (stack->count != request->count || !idmap_equal(stack->ids, request->ids) ||
	    stack->base_proof != marker_hash_image(request->base_id) ||
	    (request->numbers &&
	     (!stack->views[0] || stack->views[0]->serial != request->numbers->serial)))
		return false;
	for (size_t i = 0; i < stack->count; i++)
		if (!layer_equal(&stack->lowers[i]->layer, &layers[i]))
			return false;
	return true;
}

/* Under image_table.lock. */
static void retire(struct image_ref *ref)
{
	struct shared_image *shared = ref->shared;

	if (ref->retired || !shared)
		return;
	ref->retired = true;
	if (--shared->users)
		return;
	LIST_REMOVE(shared, link);
	for (size_t i = 0; i < shared->stack.count; i++) {
		struct lower *lower = shared->stack.lowers[i];

		if (!--lower->users) {
			LIST_REMOVE(lower, link);
			owner_retire(lower->claim);
		}
	}
}

/* On failure the reference may hold part of a stack, which image_table_put() takes apart. */
static int find_or_add(struct image_ref *ref, const struct layer *layers,
		       const struct image_request *request)
{
	const struct image_numbers *numbers = request->numbers;
	size_t count = request->count;
	struct image_table *table = ref->table;
	struct shared_image *shared;
	struct stack *stack;

	guard(&table->lock);
	LIST_FOREACH(shared, &table->images, link)
		if (stack_matches(&shared->stack, layers, request))
			break;
	if (!shared) {
		shared = calloc(1, sizeof(*shared));
		if (!shared)
			return -ENOMEM;
		if (request->ids)
			shared->ids = *request->ids;
		shared->stack = (struct stack){
			.fb = table->fb,
			.ids = request->ids ? &shared->ids : NULL,
			.catalog_dir = table->catalog_dir,
			.catalog_memory = table->catalog_memory,
			.serials = table->serials,
			.base_proof = marker_hash_image(request->base_id),
			.lowers = calloc(count, sizeof(struct lower *)),
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.views = calloc(count, sizeof(struct image *)),
		};
		LIST_INSERT_HEAD(&table->images, shared, link);
	}
	shared->users++;
	shared->refs++;
	ref->shared = shared;

	stack = &shared->stack;
	for (; stack->lowers && stack->views && stack->count < count; stack->count++) {
		stack->lowers[stack->count] =
			lower_get(table, &layers[stack->count],
				  numbers ? numbers->layers[stack->count].space : 0);
		if (!stack->lowers[stack->count])
			break;
	}
	if (stack->count == count && numbers && !stack->views[0])
		stack->views[0] = image_new(stack, 0, numbers->serial, request->catalog_fds);
	if (stack->count == count && (!numbers || stack->views[0]))
		return 0;
	/* Nobody may take what there is of it for a shorter stack. */
	retire(ref);
	return -ENOMEM;
}

static int load_image(struct image_ref *ref, struct image_request *request, struct image **image,
		      struct error *error)
{
	autofree struct layer *layers = calloc(request->count, sizeof(*layers));
	size_t *at = &request->culprit;
	int err = layers ? 0 : -ENOMEM;

	for (*at = 0; !err && *at < request->count; ++*at) {
		err = layer_init(&layers[*at], request->roots[*at]);
		if (err)
			break;
		if (request->numbers && (request->numbers->layers[*at].dev != layers[*at].dev ||
					 request->numbers->layers[*at].ino != layers[*at].ino))
			return error_set(error, -ESTALE,
					 "it is not the directory that was mounted");
	}
	err = err ?: find_or_add(ref, layers, request);
	if (err)
		return error_errno(error, err, "cannot open");

	for (*at = 0; *at < request->count; ++*at) {
		err = lower_load(ref->shared->stack.lowers[*at], &layers[*at], request, error);
		if (err)
			return err;
	}
	err = image_view(&ref->shared->stack, 0, image);
	return err ? error_errno(error, err, "cannot read the lower layers") : 0;
}

int image_table_get(struct image_table *table, struct image_request *request,
		    struct image_ref **ref, struct image **image, struct error *error)
{
	int err;

	request->culprit = request->count;
	*ref = calloc(1, sizeof(**ref));
	if (!*ref)
		return error_errno(error, -ENOMEM, "cannot open the lower layers");
	(*ref)->table = table;
	err = load_image(*ref, request, image, error);
	if (err)
		image_table_put(take(ref));
	return err;
}

void image_table_describe(const struct image_ref *ref, struct image_numbers *numbers,
			  int catalog_fds[CATALOG_FDS])
{
	const struct stack *stack = &ref->shared->stack;

	numbers->serial = stack->views[0]->serial;
	for (size_t i = 0; i < stack->count; i++) {
		numbers->layers[i].dev = stack->lowers[i]->layer.dev;
		numbers->layers[i].ino = stack->lowers[i]->layer.ino;
		numbers->layers[i].space = cache_space_id(stack->lowers[i]->space);
	}
	for (size_t i = 0; i < CATALOG_FDS; i++)
		catalog_fds[i] = stack->views[0]->catalog.fds[i];
}

struct store_obj *image_table_root(const struct image_ref *ref, size_t layer)
{
	return ref->shared->stack.lowers[layer]->layer.root;
}

void image_table_retire(struct image_ref *ref)
{
	guard(&ref->table->lock);
	retire(ref);
}

void image_table_show_progress(const struct image_ref *ref)
{
	const struct stack *stack = &ref->shared->stack;

	for (size_t i = 0; i < stack->count; i++)
		owner_show_progress(stack->lowers[i]->claim);
}

void image_table_put(struct image_ref *ref)
{
	struct shared_image *shared = ref->shared;
	struct image_table *table = ref->table;
	bool last;

	pthread_mutex_lock(&table->lock);
	retire(ref);
	last = shared && !--shared->refs;
	pthread_mutex_unlock(&table->lock);
	free(ref);
	if (!last)
		return;

	for (size_t i = 0; i < shared->stack.count; i++)
		if (shared->stack.views[i])
			image_free(shared->stack.views[i]);
	for (size_t i = 0; i < shared->stack.count; i++)
		lower_put(table, shared->stack.lowers[i]);
	free(shared->stack.lowers);
	free(shared->stack.views);
	free(shared);
}
