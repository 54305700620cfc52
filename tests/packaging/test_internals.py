# SPDX-License-Identifier: Apache-2.0
"""The maintainers' pages name only code that exists, and their map of the tree is true."""

import re
from graphlib import TopologicalSorter

import pytest

from harness.programs import CHECKOUT

pytestmark = pytest.mark.host_only("it does not depend on the kernel")

INTERNALS = CHECKOUT / "docs/internals"
PATH = r"`((?:bench|bpf|daemon|kernel-patches|tests|tools|userlib)/[\w./-]*)`"
FUNCTION = r"`(\w+)\(\)`"


def pages(pattern):
    found = sorted(INTERNALS.glob(pattern))
    assert found
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def citations(page):
    """Each function and path that the page has in the form: `function()` in `path`."""
    return re.findall(rf"{FUNCTION}\s+in\s+{PATH}", page.read_text())


def defines(path, function):
    """In the kernel's formatting, only a definition or a declaration starts in the first column."""
    source = (CHECKOUT / path).read_text()
    return re.search(rf"^(\w[^(\n]*[ *])?{function}\(", source, re.MULTILINE)


@pages("*.md")
def test_each_path_exists(page):
    paths = re.findall(PATH, page.read_text())
    assert not [path for path in paths if not (CHECKOUT / path).exists()]


@pages("*.md")
def test_each_cited_function_is_in_its_file(page):
    assert not [(name, path) for name, path in citations(page) if not defines(path, name)]


@pages("walk-*.md")
def test_a_walk_through_gives_the_file_of_each_function(page):
    named = set(re.findall(FUNCTION, page.read_text()))
    assert named and named == {name for name, _ in citations(page)}


def test_the_map_has_each_folder():
    folders = {source.parent for source in CHECKOUT.glob("daemon/*/**/*.c")}
    folders |= {source.parent for source in CHECKOUT.glob("tools/*/*")}
    rows = re.findall(rf"^\| {PATH} \|", (INTERNALS / "README.md").read_text(), re.MULTILINE)
    assert folders and not folders - {CHECKOUT / row for row in rows}


def test_includes_point_the_way_that_the_map_says():
    order = re.search(r"```\n(admin >.*?)```", (INTERNALS / "README.md").read_text(), re.DOTALL)[1]
    place = {
        folder: index
        for index, folders in enumerate(order.split(">"))
        for folder in re.findall(r"\w+", folders)
    }
    includes = {
        (source.relative_to(CHECKOUT / "daemon").parts[0], included)
        for source in CHECKOUT.glob("daemon/*/**/*.[ch]")
        for included in re.findall(r'^#include "(\w+)/', source.read_text(), re.MULTILINE)
    }
    assert includes and not {(a, b) for a, b in includes if a != b and place[a] >= place[b]}


@pytest.mark.parametrize("folder", ["admin", "tenant", "failover"])
def test_the_modules_of_a_folder_form_no_circle(folder):
    """A module is a source and its header. The sorter raises an error that names the circle."""
    modules = TopologicalSorter()
    for source in CHECKOUT.glob(f"daemon/{folder}/**/*.[ch]"):
        own = str(source.relative_to(CHECKOUT / "daemon").with_suffix(""))
        used = re.findall(r'^#include "(.+)\.h"', source.read_text(), re.MULTILINE)
        modules.add(own, *(set(used) - {own}))
    assert list(modules.static_order())
