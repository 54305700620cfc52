// SPDX-License-Identifier: Apache-2.0
/* Options that are accepted are consistent, and mean the same when they are written out again. */
#include "proto/options.h"

#include <sys/mount.h>

#include "fuzz.h"

static void put_escaped(FILE *out, const char *before, const char *value)
{
	if (value)
		fputs(before, out);
	for (; value && *value; value++)
		fprintf(out, "\\%c", *value);
}

static void put_layer(FILE *out, const char *before, const struct layer_spec *layer)
{
	if (!layer->path)
		return;
	assert(*layer->path && (!layer->ceph || *layer->path == '/'));
	fputs(before, out);
	put_escaped(out, layer->ceph ? "ceph@/" : "", layer->path + layer->ceph);
}

/* All but the flags. No two sets of values have the same spelling. */
static char *spell(const struct options *options)
{
	static const char *const bpf[] = { "auto", "on", "off" }, *const cow[] = { "block",
										   "file" };
	static const char *const share[] = { "auto", "mapped", "all", "none" };
	static const char *const consistency[] = { "strict", "close-to-open", "exclusive" };
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);

	for (size_t i = 0; i < options->lower_count; i++)
		put_layer(out, i ? ":" : "lowerdir=", &options->lowers[i]);
	put_layer(out, ",upperdir=", &options->upper);
	put_layer(out, ",workdir=", &options->work);
	put_layer(out, ",volume=", &options->volume);
	put_escaped(out, ",tenant=", options->tenant);
	put_escaped(out, ",ceph_conf=", options->ceph_conf);
	put_escaped(out, ",ceph_id=", options->ceph_id);
	put_escaped(out, ",ceph_keyring=", options->ceph_keyring);
	put_escaped(out, ",ceph_fs=", options->ceph_fs);
	if (options->volume.path)
		fprintf(out, ",consistency=%s", consistency[options->consistency]);
	else
		fprintf(out, ",cow=%s,share=%s", cow[options->cow], share[options->share]);
	fprintf(out, ",bpf=%s%s", bpf[options->bpf], options->security ?: "");
	fclose(out);
	return text;
}

/* Split as the kernel splits it, the text must hold nothing but security contexts. */
static void check_security(const char *text)
{
	bool quoted = false;

	for (; text && *text; text++) {
		quoted ^= *text == '"';
		if (*text == ',' && !quoted)
			assert(strstr(text, "context=") == text + 1 + strcspn(text + 1, ",=") - 7);
	}
	assert(!quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	cleanup(options_free) struct options options = { 0 }, again = { 0 };
	autofree char *text = fuzz_text(data, size), *first = NULL, *second = NULL;
	struct error error = { "" };
	int err = options_parse(text, &options, &error);

	if (err) {
		fuzz_check_refusal(err, &error);
		return 0;
	}
	assert(!options.lower_count != !options.volume.path);
	assert(options.lower_count <= OPTIONS_MAX_LOWERS);
	assert(!options.upper.path == !options.work.path);
	assert(options.upper.path || options.volume.path || (options.flags & MS_RDONLY));
	assert(*options.tenant && !strpbrk(options.tenant, "/."));
	check_security(options.security);

	first = spell(&options);
	assert(!options_parse(first, &again, &error));
	second = spell(&again);
	assert(!strcmp(first, second));
	return 0;
}
