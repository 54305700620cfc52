// SPDX-License-Identifier: Apache-2.0
/* Loading and attaching the programs that feed a meter. They are detached when the process ends. */
#include <errno.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <passthrough.skel.h>
#include <requests.skel.h>
#include <traffic.skel.h>

#include "fusebpf.h"
#include "meter.h"

/* These two are newer than some systems' headers. The number is the same on all architectures. */
#define SYSCALL_LSM_LIST_MODULES 461
#define LSM_BPF 109

#define MINOR_BITS 20
/* Requests in progress that are timed. The kernel holds back some free entries for each CPU. */
#define PENDING_ENTRIES 2048
#define PENDING_PER_CPU 128

/* Where BPF is not an active security module, its programs attach and never run. */
static bool bpf_lsm_is_active(void)
{
	uint64_t modules[32];
	uint32_t size = sizeof(modules);
	long count = syscall(SYSCALL_LSM_LIST_MODULES, modules, &size, 0);

	while (count-- > 0)
		if (modules[count] == LSM_BPF)
			return true;
	return false;
}

/* A program that attaches to nothing is invalid, but a policy against its kind speaks first. */
static bool refuses_lsm(void)
{
	const struct bpf_insn program[] = { { .code = BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = BPF_LSM_CGROUP);
	int fd = bpf_prog_load(BPF_PROG_TYPE_LSM, NULL, "GPL", program, 1, &options);

	if (fd >= 0)
		close(fd);
	return fd == -EPERM;
}

static int choose_owner(struct bpf_object *object, bool own)
{
	struct traffic__rodata *settings = bpf_map__initial_value(
		bpf_object__find_map_by_name(object, ".rodata"), &(size_t){ 0 });
	struct stat st;

	if (!own)
		return bpf_program__set_autoload(
			bpf_object__find_program_by_name(object, "meter_mark"), false);
	if (stat("/proc/self/ns/pid", &st))
		return -errno;
	settings->owner = getpid();
	settings->namespace_device = major(st.st_dev) << MINOR_BITS | minor(st.st_dev);
	settings->namespace_inode = st.st_ino;
	return 0;
}

/* A tenant may have mounts of the module and of the kernel's own FUSE. */
static int configure_requests(struct fusebpf_meter *meter, struct bpf_object *object)
{
	bool has_module = !access("/sys/kernel/btf/" FUSEBPF_MODULE, F_OK);
	struct bpf_program *program;

	bpf_object__for_each_program(program, object)
		if (has_module)
			bpf_program__set_autoload(program, true);
	return bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "pending"),
					PENDING_ENTRIES + PENDING_PER_CPU * meter->cpu_count);
}

static int configure(struct fusebpf_meter *meter, enum fusebpf_probe probe,
		     struct bpf_object *object)
{
	switch (probe) {
	case FUSEBPF_PROBE_REQUESTS:
		return configure_requests(meter, object);
	case FUSEBPF_PROBE_PASSTHROUGH:
		if (refuses_lsm())
			return -EPERM;
		return bpf_lsm_is_active() ? 0 : -EOPNOTSUPP;
	default:
		return choose_owner(object, probe == FUSEBPF_PROBE_OWN_TRAFFIC);
	}
}

static int load(struct fusebpf_meter *meter, enum fusebpf_probe probe)
{
	static const void *(*const sources[PROBE_COUNT])(size_t *size) = {
		[FUSEBPF_PROBE_REQUESTS] = requests__elf_bytes,
		[FUSEBPF_PROBE_PASSTHROUGH] = passthrough__elf_bytes,
		[FUSEBPF_PROBE_TRAFFIC] = traffic__elf_bytes,
		[FUSEBPF_PROBE_OWN_TRAFFIC] = traffic__elf_bytes,
	};
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "probe");
	size_t size;
	const void *bytes = sources[probe](&size);
	struct bpf_object *object = bpf_object__open_mem(bytes, size, &options);
	int err;

	if (!object)
		return -errno;
	err = configure(meter, probe, object) ?: meter_lend_maps(meter, object);
	err = err ?: bpf_object__load(object);
	if (err)
		bpf_object__close(object);
	else
		meter->probes[probe].object = object;
	/* That is how libbpf tells of a hook that the kernel's BTF does not have. */
	return err == -ESRCH ? -EOPNOTSUPP : err;
}

static void detach(struct probe *probe)
{
	for (size_t i = 0; i < PROBE_MAX_LINKS; i++) {
		bpf_link__destroy(probe->links[i]);
		probe->links[i] = NULL;
	}
}

/* Requests that ended while it was detached, whose addresses others will have. */
static void forget_pending(struct bpf_object *object)
{
	int fd = bpf_object__find_map_fd_by_name(object, "pending");
	uint64_t key;

	while (fd >= 0 && !bpf_map_get_next_key(fd, NULL, &key))
		bpf_map_delete_elem(fd, &key);
}

static int attach(struct probe *probe, int cgroup_fd)
{
	struct bpf_link **link = probe->links;
	struct bpf_program *program;

	forget_pending(probe->object);
	bpf_object__for_each_program(program, probe->object) {
		if (!bpf_program__autoload(program))
			continue;
		if (bpf_program__type(program) == BPF_PROG_TYPE_TRACING)
			*link = bpf_program__attach(program);
		else
			*link = bpf_program__attach_cgroup(program, cgroup_fd);
		if (!*link++) {
			int err = -errno;

			detach(probe);
			return err;
		}
	}
	return 0;
}

int fusebpf_meter_start(struct fusebpf_meter *meter, enum fusebpf_probe probe, int cgroup_fd)
{
	int err = 0;

	if ((unsigned int)probe >= PROBE_COUNT)
		return -EINVAL;
	pthread_mutex_lock(&meter->lock);
	if (!meter->probes[probe].object)
		err = load(meter, probe);
	if (!err && !meter->probes[probe].links[0])
		err = attach(&meter->probes[probe], cgroup_fd);
	pthread_mutex_unlock(&meter->lock);
	return err;
}

void fusebpf_meter_stop(struct fusebpf_meter *meter, enum fusebpf_probe probe)
{
	if ((unsigned int)probe >= PROBE_COUNT)
		return;
	pthread_mutex_lock(&meter->lock);
	detach(&meter->probes[probe]);
	pthread_mutex_unlock(&meter->lock);
}

void probes_free(struct fusebpf_meter *meter)
{
	for (size_t i = 0; i < PROBE_COUNT; i++) {
		detach(&meter->probes[i]);
		bpf_object__close(meter->probes[i].object);
	}
}
