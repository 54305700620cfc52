# SPDX-License-Identifier: Apache-2.0
"""Links in the Markdown pages lead somewhere, and the operators' manual stays short and plain."""

import functools
import html
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from harness.programs import CHECKOUT, run

pytestmark = pytest.mark.host_only("it does not depend on the kernel")

MAX_WORDS = 12_000


def all_pages():
    folders = [path for path in CHECKOUT.iterdir() if not path.name.startswith(("build", ".git"))]
    return sorted([*CHECKOUT.glob("*.md"), *(page for f in folders for page in f.rglob("*.md"))])


def operators_pages():
    docs = CHECKOUT / "docs"
    pages = [page for page in docs.rglob("*.md") if docs / "internals" not in page.parents]
    return [CHECKOUT / "README.md", *pages]


@functools.cache
def html_of(page):
    return run("lowdown", "-thtml", "--out-no-smarty", "--parse-no-metadata", page).stdout


def anchors_of(page):
    """The anchors that GitHub gives the headings. It numbers those that repeat."""
    seen = Counter()
    for heading in re.findall(r"<h\d[^>]*>(.*?)</h\d>", html_of(page)):
        text = html.unescape(re.sub(r"<.*?>", "", heading))
        anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links_of(page):
    """Each link or image that stays in the repository, as a path and an anchor."""
    for address in re.findall(r'<(?:a href|img src)="(.*?)"', html_of(page)):
        url = urlsplit(html.unescape(address))
        if not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def broken_links(page):
    return [
        (path, anchor)
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors_of(path))
    ]


@pytest.mark.parametrize("page", all_pages(), ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert not broken_links(page)


def test_a_missing_file_or_heading_counts_as_broken(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b_c`'s d\n\n[good](#a-b_cs-d) [bad](#a) ![bad](gone.png) `[code](no.md)`\n\n"
        "| Table |\n|---|\n| [bad](gone.md) |\n"
    )
    assert broken_links(page) == [
        (page, "a"),
        (tmp_path / "gone.png", ""),
        (tmp_path / "gone.md", ""),
    ]


def test_the_readme_links_to_every_page_for_operators():
    readme, *pages = operators_pages()
    assert not set(pages) - {path for path, _ in links_of(readme)}


def test_the_operators_manual_is_short():
    assert sum(len(page.read_text().split()) for page in operators_pages()) <= MAX_WORDS


def test_the_operators_manual_names_no_test():
    for page in operators_pages():
        assert not re.findall(r"\btest_\w+", page.read_text()), page
