# SPDX-License-Identifier: Apache-2.0
"""Bad input gets one line that names the cause, within 30 seconds, and leaves nothing behind."""

import re

import pytest

from harness import kernel
from harness.programs import BIN, run
from harness.store import Layer

pytestmark = [pytest.mark.once, pytest.mark.spares_guest]
on_ceph = pytest.mark.stores("ceph")
on_each_store = pytest.mark.parametrize("kind", ["local", "ceph"])

PROMISED_SECONDS = 30


@pytest.fixture
def clone(store, mount, new_tenant):
    """A mount that would succeed, as the first of its tenant."""
    return mount.prepare(store.layer({"file": "content"}), tenant=new_tenant())


@pytest.fixture
def any_store(request, kind):
    return request.getfixturevalue(f"{kind}_store")


def refusal(clone, *, options=None, wrapper=()):
    """The line with which the helper refuses, once it has left everything as it was."""
    mounts, processes = kernel.mounts(), clone.tenant.processes()
    command = *wrapper, BIN / "tenantfs", clone.path, "-o", options or clone.option_string()
    result = run(*command, env=clone.tenant.env, check=False, timeout=PROMISED_SECONDS)

    assert result.returncode > 0
    assert result.stdout == ""
    assert re.fullmatch(r"tenantfs: .+\n", result.stderr)
    assert kernel.mounts() == mounts
    assert clone.tenant.processes() == processes
    if not processes:
        assert not (clone.tenant.run_dir / "control").exists()
        assert not clone.tenant.pin_dir.exists()
    return result.stderr


@on_each_store
def test_a_missing_lower_layer(clone, any_store):
    clone.lowers.append(Layer(any_store, any_store.root / "absent"))
    assert re.search(r"/absent\b.*No such file", refusal(clone))


@pytest.mark.parametrize("role", ["upper", "work"])
def test_a_missing_upper_or_work_directory(clone, store, role):
    setattr(clone, role, Layer(store, store.root / "absent"))
    assert re.search(r"/absent\b.*No such file", refusal(clone))


@on_each_store
def test_a_layer_that_is_a_file(clone, any_store):
    clone.lowers = [Layer(any_store, any_store.layer().file("plain"))]
    assert re.search(r"/plain\b.*[Nn]ot a directory", refusal(clone))


@on_each_store
def test_an_upper_inside_a_lower(clone, any_store):
    lower = any_store.layer()
    clone.lowers = [lower]
    clone.upper, clone.work = Layer(any_store, lower.dir("a/nested")), any_store.layer()
    before = lower.snapshot()
    assert re.search(r"inside|overlap", refusal(clone))
    assert lower.snapshot() == before


def test_a_missing_mount_point(clone):
    clone.path /= "absent"
    assert re.search(r"/absent\b.*No such file", refusal(clone))


def test_an_upper_without_a_work_directory(clone):
    clone.work = None
    assert "workdir" in refusal(clone)


def test_no_lower_layer(clone):
    assert "lowerdir" in refusal(clone, options=f"tenant={clone.tenant.name}")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("lowrdir=/", "lowrdir"),
        ("nosiud", "nosiud"),
        ("bpf=maybe", "maybe"),
        ("cow=page", "page"),
        ("share=some", "some"),
        ("volume=/absent", "cannot go with 'volume'"),
        ("consistency=strict", "needs a 'volume'"),
    ],
)
def test_a_bad_option(clone, option, cause):
    clone.options = option
    assert cause in refusal(clone)


@pytest.mark.parametrize("name", ["", "..", "a/b", "-a", "a b", "a\nb", "x" * 65], ids=repr)
def test_a_bad_tenant_name(clone, name):
    options = clone.option_string().replace(f"tenant={clone.tenant.name}", f"tenant={name}")
    assert "tenant" in refusal(clone, options=options).removeprefix("tenantfs")


@pytest.mark.parametrize("line", ["cache_sise = 1G", "cache_size = lots", "threads"])
def test_a_bad_line_in_the_configuration(clone, line):
    config = clone.tenant.config_file
    config.write_text(f"# A comment.\n\n{line}\n{config.read_text()}")
    assert f"{config}:3" in refusal(clone)


@pytest.mark.host_only("the guest has the hook")
def test_bpf_on_without_the_hook(clone):
    if kernel.has_hook():
        pytest.skip("this kernel has the hook")
    clone.options = "bpf=on"
    assert re.search(r"bpf.*kernel", refusal(clone), re.IGNORECASE)


@on_ceph
@pytest.mark.host_only("Ceph's tools start slowly")
def test_a_wrong_key(clone, scratch):
    run("ceph-authtool", "--create-keyring", scratch / "other", "--gen-key", "-n", "client.admin")
    clone.options = f"ceph_keyring={scratch}/other"
    assert re.search(r"\bkey|authenticat", refusal(clone))


@on_ceph
def test_a_missing_ceph_configuration(clone, scratch):
    clone.options = f"ceph_conf={scratch}/absent.conf"
    assert "absent.conf" in refusal(clone)


@on_ceph
@pytest.mark.host_only("it waits for a timeout")
def test_an_unreachable_cluster(clone, scratch):
    # Nothing listens in a new network namespace.
    config = scratch / "closed-port.conf"
    config.write_text("[global]\nmon_host = v2:127.0.0.1:3300\nauth_client_required = none\n")
    clone.options = f"ceph_conf={config}"
    alone = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    assert re.search(r"reach|timed out|answer", refusal(clone, wrapper=alone))


@on_ceph
@pytest.mark.host_only("Ceph clients start slowly")
def test_a_missing_ceph_filesystem(clone):
    clone.options = "ceph_fs=absent"
    assert "absent" in refusal(clone)


@on_ceph
def test_a_second_ceph_identity_for_one_tenant(store, mount):
    image = store.layer({"file": "content"})
    first, second = mount(image), mount.prepare(image, options="ceph_id=other")
    assert "identity" in refusal(second)
    assert (first / "file").read_text() == "content"


def test_a_refused_mount_does_not_disturb_the_others(store, mount):
    image = store.layer({"file": "content"})
    first = mount(image)
    second = mount.prepare(image, Layer(store, store.root / "absent"))
    assert "absent" in refusal(second)
    assert (first / "file").read_text() == "content"


def test_an_upper_that_is_in_use(store, mount):
    image = store.layer()
    first = mount(image)
    second = mount.prepare(image, upper=first.upper)
    assert re.search(r"in use|busy", refusal(second))
    (first / "file").write_text("still mine")
