# SPDX-License-Identifier: Apache-2.0
"""The flags that mount(8) passes to its helper."""

import pytest

pytestmark = [pytest.mark.spares_guest, pytest.mark.once, pytest.mark.stores("local")]


@pytest.fixture
def clone(store, mount, new_tenant):
    return mount.prepare(store.layer({"file": "content"}), tenant=new_tenant())


def helper(clone, *flags):
    words = "web1", clone.path, *flags, "-o", clone.option_string()
    return clone.tenant.run("tenantfs", *words, check=False)


def test_a_fake_mount_checks_its_options_and_starts_nothing(clone):
    assert helper(clone, "-f", "-v").stdout == f"tenantfs: web1 would be mounted on {clone.path}\n"
    clone.options = "cow=maybe"
    result = helper(clone, "-f")
    assert result.returncode == 1 and "'cow'" in result.stderr
    assert not clone.is_mounted() and not clone.tenant.processes()


def test_a_verbose_mount_says_what_it_did(clone):
    assert helper(clone, "-n", "-v").stdout == f"tenantfs: web1 mounted on {clone.path}\n"
    assert (clone / "file").read_text() == "content"


def test_a_sloppy_mount_passes_over_unknown_options_but_not_bad_values(clone):
    clone.options = "future=1,cow=maybe"
    assert "'cow'" in helper(clone, "-s").stderr
    clone.options = "future=1,novel"
    assert "unknown option 'future'" in helper(clone).stderr
    assert helper(clone, "-s").returncode == 0
    clone.tenant.watch()
    if clone.tenant.keeper:  # A successor parses them again.
        clone.tenant.restart()
    assert (clone / "new").write_text("x") == 1
    clone.options = ""
