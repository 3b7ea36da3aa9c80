"""The manual's links lead somewhere, and its index lists every page. These tests need no Spark."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

from tests.support import REPOSITORY

DOCS = REPOSITORY / "docs"
INDEX = DOCS / "README.md"
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]

# A page that is named by its path from the repository's root. A web address does not count.
NAMED_PAGE = re.compile(r"(?<![\w/.-])docs/[\w/-]+\.md(?:#[\w-]+)?")


@cache
def parse(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def links_in(page: Path) -> list[str]:
    """Return the target of each link and image in a page. Code blocks have no links."""
    targets = []
    for block in parse(page):
        for token in block.children or []:
            if token.type == "link_open":
                targets.append(str(token.attrs["href"]))
            elif token.type == "image":
                targets.append(str(token.attrs["src"]))
    return targets


def anchors_in(page: Path) -> list[str]:
    """Return the anchor that GitHub gives each heading of a page.

    GitHub puts the heading's text in lower case, drops its punctuation and turns each space into a
    hyphen. If the anchor is taken already, GitHub adds -1, -2 and so on.
    """
    anchors: list[str] = []
    tokens = parse(page)
    for position, token in enumerate(tokens):
        if token.type != "heading_open":
            continue
        parts = tokens[position + 1].children or []
        text = "".join(part.content for part in parts if part.type in ("text", "code_inline"))
        plain = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        anchor, repeats = plain, 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        anchors.append(anchor)
    return anchors


def local_target(link: str, page: Path) -> tuple[Path, str] | None:
    """Return the file and the anchor that a link in a page leads to, or None for a web address."""
    address = urlsplit(link)
    if address.scheme or address.netloc:
        return None
    file = page.parent / unquote(address.path) if address.path else page
    return file.resolve(), unquote(address.fragment)


def is_dead(link: str, page: Path) -> bool:
    target = local_target(link, page)
    if target is None:
        return False
    file, anchor = target
    if not file.exists():
        return True
    return bool(anchor) and file.suffix == ".md" and anchor not in anchors_in(file)


def dead_links(page: Path) -> list[str]:
    return [link for link in links_in(page) if is_dead(link, page)]


def dead_mentions(file: Path, root: Path) -> list[str]:
    """Return the paths of pages that a file names in its text, and that do not exist under root."""
    named = NAMED_PAGE.findall(file.read_text("utf-8"))
    return [path for path in named if is_dead(path, root / "README.md")]


def unlisted_pages(index: Path) -> list[str]:
    """Return the pages in and below the folder of an index that the index does not link to."""
    targets = [local_target(link, index) for link in links_in(index)]
    listed = {target[0] for target in targets if target} | {index.resolve()}
    pages = sorted(index.parent.rglob("*.md"))
    return [str(page.relative_to(index.parent)) for page in pages if page.resolve() not in listed]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_image_and_anchor_exists(page):
    assert dead_links(page) == []


def test_every_page_that_the_source_or_the_manual_names_exists():
    files = [*(REPOSITORY / "dkops_assets").rglob("*.py"), *PAGES]
    dead = [
        f"{file.relative_to(REPOSITORY)}: {path}"
        for file in files
        for path in dead_mentions(file, REPOSITORY)
    ]
    assert dead == []


def test_the_index_lists_every_page():
    assert unlisted_pages(INDEX) == []


@pytest.fixture
def small_manual(tmp_path):
    """A folder docs/ with one page, on which the tests below show that the checks can fail."""
    docs = tmp_path / "docs"
    docs.mkdir()
    headings = "# `dkops run`: what's _new_?\n## on_change\n## Cost\n## Cost\n```\n# Comment\n```\n"
    (docs / "other.md").write_text(headings, "utf-8")
    return docs


@pytest.mark.parametrize(
    ("text", "dead"),
    [
        ("[a](other.md)", []),
        ("[a](other.md#dkops-run-whats-new)", []),
        ("[a](other.md#on_change)", []),
        ("[a](other.md#cost-1)", []),
        ("# Here\n[a](#here)", []),
        ("[a](https://example.com/gone.md)", []),
        ("`[a](gone.md)`", []),
        ("[a](gone.md)", ["gone.md"]),
        ("[two\nlines](gone.md)", ["gone.md"]),
        ("[a][name]\n\n[name]: gone.md", ["gone.md"]),
        ("| Page |\n|---|\n| [a](gone.md) |", ["gone.md"]),
        ("![a](gone.png)", ["gone.png"]),
        ("[a](#gone)", ["#gone"]),
        ("[a](other.md#cost-2)", ["other.md#cost-2"]),
        ("[a](other.md#comment)", ["other.md#comment"]),
    ],
)
def test_a_dead_link_is_found_and_a_good_one_is_not(small_manual, text, dead):
    page = small_manual / "page.md"
    page.write_text(text, "utf-8")
    assert dead_links(page) == dead


def test_a_message_that_names_a_missing_page_is_found(small_manual):
    source = small_manual.parent / "source.py"
    source.write_text('"See docs/other.md#cost, docs/other.md#gone or docs/gone.md."', "utf-8")
    assert dead_mentions(source, small_manual.parent) == ["docs/other.md#gone", "docs/gone.md"]


def test_a_page_that_the_index_leaves_out_is_found(small_manual):
    index = small_manual / "README.md"
    index.write_text("[Other](other.md#cost)", "utf-8")
    (small_manual / "forgotten.md").write_text("# Forgotten", "utf-8")
    assert unlisted_pages(index) == ["forgotten.md"]
