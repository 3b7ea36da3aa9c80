"""Lays out a plan as a pull request's comment, in GitHub's Markdown.

Names, rows and messages come from users and from their files. Each is put in a code span or a code
block, where GitHub makes no link, image, mention or HTML of it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# By this first line, which GitHub does not show, a workflow can find its earlier comment.
MARKER = "<!-- dkops plan -->"
# GitHub takes 65,536 characters. Bytes are counted, as no way of counting gives more than those.
_MOST_BYTES = 65_000
# Of those, the most for the table at the top, and for the lines of one block.
_MOST_TABLE_BYTES = 20_000
_MOST_BLOCK_BYTES = 8_000
_LONGEST_LINE = 400
_BACKTICKS = re.compile("`+")
# What could end a code span, its cell or its row.
_UNSAFE_IN_CELL = re.compile(r"[`|\\\n\r]")
_HOW_TO_SEE_ALL = "`dkops plan --rows` prints everything."


@dataclass(frozen=True)
class Section:
    """What a comment says about one table or export.

    Attributes:
        result: Our own few words for what happens to it. This alone is not treated as users' text.
        counts: The rows or files added, removed and changed. None if there are none, or not known.
        lines: The details. A row as it is starts with "-", and a row as it would be with "+".
        is_problem: It makes the command exit 1. Such a section comes first, and is unfolded.
    """

    name: str
    result: str
    counts: tuple[int, int, int] | None
    lines: Sequence[str]
    is_problem: bool


def format_comment(
    verdict: str,
    notes: dict[str, list[str]],
    sections: Sequence[Section],
    clean: Callable[[str], str],
) -> str:
    """Return a comment that fits GitHub's limit, and that says so wherever it leaves things out.

    Args:
        verdict: Our own words, which open the comment.
        notes: Lines that belong to no table, under our own headings.
        clean: Takes secrets and control characters out of a text. It is called before any is cut.
    """
    sections = sorted(sections, key=lambda section: not section.is_problem)
    parts = [f"{MARKER}\n### dkops plan", verdict]
    if sections:
        parts.append(_format_overview(sections, clean))
    for heading, lines in notes.items():
        if lines:
            parts += [f"#### {heading}", _format_block(lines, clean)]

    details = [_format_details(section, clean) for section in sections if section.lines]
    room = _MOST_BYTES - _count_bytes("\n\n".join(parts))
    fitting = _take_fitting(details, room)
    parts += fitting
    if len(fitting) < len(details):
        parts.append(
            f"The details of {len(details) - len(fitting):,} more do not fit. {_HOW_TO_SEE_ALL}"
        )
    return "\n\n".join(parts)


def _format_overview(sections: Sequence[Section], clean: Callable[[str], str]) -> str:
    """Return a table with a row for each section."""
    rows = []
    for section in sections:
        counts = [f"{count:,}" for count in section.counts] if section.counts else ["", "", ""]
        cells = [format_name(clean(section.name)), section.result, *counts]
        rows.append(f"| {' | '.join(cells)} |")
    fitting = _take_fitting(rows, _MOST_TABLE_BYTES)
    lines = ["| Table or export | Result | Added | Removed | Changed |", "|---|---|--:|--:|--:|"]
    lines += fitting
    if len(fitting) < len(rows):
        lines.append(f"\n{len(rows) - len(fitting):,} more do not fit. {_HOW_TO_SEE_ALL}")
    return "\n".join(lines)


def _format_details(section: Section, clean: Callable[[str], str]) -> str:
    """Return a section's lines as a block that a reader can fold."""
    opening = "<details open>" if section.is_problem else "<details>"
    # Between empty lines, the name is Markdown again, and so a code span.
    summary = f"<summary>\n\n{format_name(clean(section.name))}\n\n</summary>"
    return f"{opening}{summary}\n\n{_format_block(section.lines, clean)}\n\n</details>"


def format_name(name: str) -> str:
    r"""Return a name as a code span, with a code such as \x7c for whatever could end it."""
    escaped = _UNSAFE_IN_CELL.sub(lambda match: f"\\x{ord(match[0]):02x}", _shorten(name))
    return f"`{escaped}`"


def _format_block(texts: Sequence[str], clean: Callable[[str], str]) -> str:
    """Return texts as a code block, whose fence is longer than any run of backticks in them."""
    lines = [_shorten(line) for line in clean("\n".join(texts)).split("\n")]
    fitting = _take_fitting(lines, _MOST_BLOCK_BYTES)
    if len(fitting) < len(lines):
        fitting.append(f"... and {len(lines) - len(fitting):,} more lines")
    content = "\n".join(fitting)
    longest_run = max(map(len, _BACKTICKS.findall(content)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}diff\n{content}\n{fence}"


def _shorten(line: str) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    return f"{line[:_LONGEST_LINE]}..."


def _take_fitting(texts: Sequence[str], room: int) -> list[str]:
    """Return the first texts that fit in so many bytes, with two line breaks after each."""
    fitting = []
    for text in texts:
        room -= _count_bytes(text) + 2
        if room < 0:
            break
        fitting.append(text)
    return fitting


def _count_bytes(text: str) -> int:
    return len(text.encode())
