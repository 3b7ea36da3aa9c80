"""Lays out the text that commands print: tables, counts and findings."""

import re
from collections.abc import Callable, Sequence

from dkops_assets.contracts.finding import Finding

# All but the tab and the line feed.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TAB_OR_LINE_BREAK = re.compile(r"[\t\n\u2028\u2029]")
# rich fits a table into its console, which is 80 columns for a pipe. No value may be cut.
_UNLIMITED_WIDTH = 10**9


def escape_control_characters(text: str) -> str:
    """Return text that is safe to print: data must not be able to send commands to a terminal."""
    return _CONTROL_CHARACTER.sub(_escape_match, text)


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], redact: Callable[[str], str]
) -> str:
    """Return a plain table with one line for each row, however wide that is.

    Args:
        header: The columns' names.
        rows: The values. None is left blank, and a column with integers is aligned right.
        redact: Removes secrets from a value's text.
    """
    from rich.console import Console, Group
    from rich.rule import Rule
    from rich.table import Table
    from rich.text import Text

    # Everything is wrapped in Text, because rich would read a plain "[red]" as markup.
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for index, name in enumerate(header):
        has_integers = any(type(row[index]) is int for row in rows)
        underlined_name = Group(Text(escape_cell(name)), Rule(characters="-"))
        table.add_column(underlined_name, justify="right" if has_integers else "left", no_wrap=True)
    for row in rows:
        cells = [Text(escape_cell(redact(_format_value(value)))) for value in row]
        table.add_row(*cells)

    console = Console(width=_UNLIMITED_WIDTH, height=1, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 row" or "1,204 rows".

    Args:
        count: The number.
        singular: The noun.
        plural: The noun's plural, if adding "s" does not make it.
    """
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


def format_finding(finding: Finding) -> str:
    """Return a governance finding as one line: its severity, its text, and its rule's name."""
    return f"{finding.severity}: {finding} [{finding.rule}]"


def _format_value(value: object) -> str:
    """Return a cell's text: nothing for None, and an integer with commas between thousands."""
    if value is None:
        return ""
    if type(value) is int:  # Not isinstance, which is true of a bool too.
        return f"{value:,}"
    return str(value)


def escape_cell(text: str) -> str:
    """Return text that is safe to print, and that stays on one line and in its column."""
    return _TAB_OR_LINE_BREAK.sub(_escape_match, escape_control_characters(text))


def _escape_match(match: re.Match[str]) -> str:
    r"""Return the matched character as Python would escape it, such as `\n` or `\x1b`."""
    return match[0].encode("unicode_escape").decode()
