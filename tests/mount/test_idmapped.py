# SPDX-License-Identifier: Apache-2.0
"""An id-mapped mount of a union or a volume behaves like one of a plain directory."""

import contextlib
import os
import stat

import pytest

from harness import kernel
from harness.programs import run
from harness.store import Store
from model.effort import guest_once, scaled
from mount.idmapped import (
    CALLERS,
    GID_SHIFT,
    GROUP,
    OWNER,
    STRANGER,
    UID_SHIFT,
    act,
    assert_same,
    compare_with_tmpfs,
    idmapped,
    mount_and_write,
    populate,
    python,
    rights_in,
    user_namespace,
)
from volumes.conftest import locker, volume  # noqa: F401

pytestmark = [
    guest_once,
    pytest.mark.modes("off", "on"),
    pytest.mark.skipif(kernel.VERSION < (6, 12), reason="FUSE_ALLOW_IDMAP came with Linux 6.12"),
]
every_kind = pytest.mark.parametrize("kind", ["union", "exclusive", "strict"])

# Before Linux 6.15 the daemon knows only the map of the caller's own user namespace.
KNOWN = [x for x in CALLERS if kernel.VERSION >= (6, 15) or x not in ("host-owner", "namesake")]
FEW = ["root", "member"]


@pytest.fixture
def namespace():
    with user_namespace() as path:
        yield path


@pytest.fixture
def mapped(namespace, scratch, mount, volume):  # noqa: F811
    """Makes id-mapped mounts, which end before the mounts that they are made of."""
    with contextlib.ExitStack() as stack:
        yield lambda source: stack.enter_context(idmapped(source, namespace, scratch))


@pytest.fixture
def serve(mount, volume):  # noqa: F811
    """The path of a layer that is mounted as a union, or as a volume of some consistency."""

    def make(kind, layer, **keywords):
        made = mount(layer, **keywords) if kind == "union" else volume(kind, of=layer, **keywords)
        return made.path

    return make


@pytest.fixture
def plain(scratch):
    return populate(Store(scratch).layer()).path


@pytest.fixture
def assert_like_plain(namespace, mapped, plain):
    def compare(caller, source, view):
        expected = act(caller, namespace, plain, mapped(plain))
        assert_same(act(caller, namespace, source, view), expected)

    return compare


@every_kind
@pytest.mark.parametrize("caller", scaled(guest=FEW, host=KNOWN, long=KNOWN))
def test_callers_have_the_rights_that_the_map_gives(
    store, serve, mapped, assert_like_plain, kind, caller
):
    source = serve(kind, populate(store.layer()))
    assert_like_plain(caller, source, mapped(source))


@every_kind
@pytest.mark.quick_monitor
@pytest.mark.spares_guest
def test_the_map_outlives_the_daemon(store, serve, mapped, assert_like_plain, new_tenant, kind):
    tenant = new_tenant()
    source = serve(kind, populate(store.layer()), tenant=tenant)
    before = mapped(source)
    tenant.fail_over()
    assert_like_plain("owner", source, before)
    tenant.restart()
    assert rights_in(mapped(source)) == rights_in(before)


@pytest.mark.once
def test_two_maps_of_one_mount_each_show_their_own_ids(store, mount, mapped, scratch):
    image = store.layer()
    image.file("file", owner=(OWNER, GROUP))
    clone = mount(image)
    first = mapped(clone.path)
    with (
        user_namespace("0 50000 9000", "0 60000 9000") as other,
        idmapped(clone.path, other, scratch) as second,
    ):
        os.chown(first / "file", UID_SHIFT + STRANGER, -1)
        owners = [rights_in(view)["file"][1:3] for view in (clone.path, first, second)]
    shifts = (0, 0), (UID_SHIFT, GID_SHIFT), (50000, 60000)
    assert owners == [(STRANGER + uid, GROUP + gid) for uid, gid in shifts]


@pytest.mark.once
def test_the_map_applies_on_top_of_the_options_map(store, mount, mapped):
    image = store.layer()
    image.dir("home", owner=(OWNER, GROUP))
    clone = mount(image, options="uidmapping=0:100:3000,gidmapping=0:200:3000")
    view, uid, gid = mapped(clone.path), UID_SHIFT + 100 + OWNER, GID_SHIFT + 200 + GROUP
    user = f"--reuid={uid}", f"--regid={gid}", "--clear-groups"
    run("setpriv", *user, "touch", view / "home/new")
    assert rights_in(view)["home/new"][1:3] == (uid, gid)
    assert rights_in(clone.stored.path)["home/new"][1:3] == (OWNER, GROUP)


@pytest.mark.stores("local")
def test_owners_in_xattrs_are_mapped(store, mount, mapped):
    name, image = "user.containers.override_stat", store.layer()
    image.set(".", xattrs={name: b"0:0:0755"})
    image.file("file", xattrs={name: f"{OWNER}:{GROUP}:6767".encode()})
    clone = mount(image, options="xattr_permissions=2,bpf=auto")
    user = f"--reuid={UID_SHIFT + OWNER}", f"--regid={GID_SHIFT + GROUP}", "--clear-groups"
    os.chmod(clone.path, 0o777)
    view = mapped(clone.path)
    run("setpriv", *user, "touch", view / "new")
    assert rights_in(view)["file"][:3] == ("106767", UID_SHIFT + OWNER, GID_SHIFT + GROUP)
    assert os.getxattr(clone.upper / "new", name) == f"{OWNER}:{GROUP}:0644".encode()


@pytest.mark.parametrize("kind", ["flock", "lockf"])
def test_a_lock_holds_across_maps(volume, mapped, locker, kind):  # noqa: F811
    source = volume("strict", {"file": ""})
    first, second = locker(mapped(source.path) / "file"), locker(source / "file")
    assert first.takes(kind)
    assert not second.takes(kind)
    first.unlock(kind)
    assert second.takes(kind)


@pytest.mark.stores("local")
@pytest.mark.parametrize("options", ["", "uidmapping=0:40000:9000,gidmapping=0:50000:9000"])
def test_an_id_mapped_mount_serves_as_a_lower_layer(
    store, mount, mapped, new_tenant, local_store, options
):
    def shown_above(source):
        lower = local_store.layer()
        lower.spec = str(mapped(source))
        return rights_in(mount(lower, options=options, checked=None).path)

    image = store.layer()
    image.file("dir/file", owner=(OWNER, GROUP), mode=0o4750)
    found = shown_above(mount(image, tenant=new_tenant(), checked=None).path)
    assert found == shown_above(image.path)
    assert found["dir/file"][1] == (40000 if options else UID_SHIFT) + OWNER


@pytest.mark.stores("local")
@pytest.mark.modes("off")
@pytest.mark.parametrize("kind", ["union", "volume"])
def test_a_mount_in_a_user_namespace_can_be_mapped(new_tenant, scratch, kind):
    tenant, ids = new_tenant(), "0 0 1\n1 300001 65535"
    env = tenant.env | {"XDG_RUNTIME_DIR": str(scratch)}
    with user_namespace(ids, ids) as outer:
        enter = "nsenter", f"--user={outer}", "unshare", "--mount"
        run(*enter, *python(compare_with_tmpfs, kind, tenant.name, scratch), env=env)


@pytest.mark.stores("local")
def test_a_caller_gets_no_rights_from_its_number_in_another_pid_namespace(store, mount, tenant):
    image = store.layer()
    image.file("file", owner=(OWNER, GROUP), mode=0o4777)
    # Or the daemon would start in the new namespace.
    mount(store.layer())
    clone = mount.prepare(image)
    # To the daemon, the writer's number is that of this process, which may keep setuid.
    writer = python(mount_and_write, clone.path, clone.option_string(), os.getpid())
    run("unshare", "--pid", "--fork", *writer, env=tenant.env)
    assert (clone / "file").read_text() == "x"
    assert stat.S_IMODE((clone / "file").stat().st_mode) == 0o777
