"""A plan as a pull request's comment: users' text stays text, and the comment fits."""

import re

import pytest
from markdown_it import MarkdownIt

from dkops_assets.operations.rehearsal.comment import MARKER, Section, format_comment

MARKUP = [
    "@team #12 :smile: www.example.com",
    "a | b \\| c \\",
    "![x](y.png) **bold** <b>bold</b> &amp;",
    "`` ` ``",
    "one\n```\n# heading\n````\n</details>\n~~~",
]


def list_tokens(comment):
    """Return a comment's blocks and their parts, as a parser of Markdown with tables sees them."""
    blocks = MarkdownIt("commonmark").enable("table").parse(comment)
    return [token for block in blocks for token in block.children or [block]]


def comment_on(text):
    section = Section(text, "rows would change", (1, 2, 3), [text], is_problem=False)
    return format_comment("Verdict.", {"Warnings": [text]}, [section], str)


@pytest.mark.parametrize("text", MARKUP)
def test_a_name_a_row_and_a_warning_appear_only_as_code(text):
    def outside_code(tokens):
        code = ("fence", "code_inline")
        return [token.type if token.type in code else token.content for token in tokens]

    tokens = list_tokens(comment_on(text))

    assert outside_code(tokens) == outside_code(list_tokens(comment_on("plain")))
    assert [token.content for token in tokens if token.type == "fence"] == [f"{text}\n"] * 2


def test_a_huge_plan_fits_starts_with_its_problems_and_says_what_is_left_out():
    lines = ["+ " + "漢" * 5000, "`" * 5000] * 30
    sections = [Section(f"t{n}", "rows would change", (n, 0, 0), lines, False) for n in range(900)]
    sections.append(Section("broken", "the run would FAIL", None, ["the cause"], is_problem=True))

    comment = format_comment("Verdict.", {"Breaking": lines, "Warnings": lines}, sections, str)

    assert comment.startswith(MARKER) and len(comment.encode()) < 65_536
    assert comment.index("`broken`") < comment.index("`t0`") and "the cause" in comment
    shown_rows = comment.count("| rows would change |")
    assert f"\n{900 - shown_rows} more do not fit" in comment
    assert f"The details of {901 - comment.count('</details>')} more do not fit" in comment
    assert re.search(r"\.\.\. and \d+ more lines", comment)


def test_a_secret_is_taken_out_before_its_line_is_cut():
    line = "x" * 396 + "hunter2"
    comment = format_comment("", {"Error": [line]}, [], lambda text: text.replace("hunter2", "***"))
    assert "hunt" not in comment
