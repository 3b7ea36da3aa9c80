"""Builds the Spark SQL that spells a value as text, and a row as a line of CSV.

Exports and `dkops sql` share these spellings, so that both show a table in the same way.
"""

import re
from collections.abc import Iterable, Mapping

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import json_of, quote_literal

# Matches at the start of a text that a spreadsheet would run as a formula: one that starts with a
# tab or a carriage return, or with =, +, - or @ after any white space.
FORMULA = r"(?=[\t\r]|\s*[=+\-@])"

# Matches a cell that has a quote, a comma or a line break, has white space at an end, or is empty.
_NEEDS_QUOTES = r"""[",\r\n]|^\s|\s$|^$"""
_ISO_PATTERNS = {
    "TIMESTAMP": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX",
    "TIMESTAMP_NTZ": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def value_text_sql(name: str, kind: Type) -> str:
    """Return SQL that gives a column's value as text, or null for null.

    Times are spelled in ISO 8601, bytes in Base64, and nested values as JSON.

    Args:
        name: The column's name.
        kind: Its type.
    """
    column = quote_name(name)
    if kind.kind in _ISO_PATTERNS:
        return f"date_format({column}, {quote_literal(_ISO_PATTERNS[kind.kind])})"
    if kind.kind == "BINARY":  # Spark breaks Base64 into lines.
        return f"translate(base64({column}), '\\r\\n', '')"
    if _is_spelled_as_json(kind):
        return json_of(column)
    return f"CAST({column} AS STRING)"


def csv_line_sql(types: Mapping[str, Type], escape_formulas: bool) -> str:
    """Return SQL that gives a row as one line of CSV, without its line break.

    Null is an empty cell, and empty text a quoted one. In a file of one column null is quoted too,
    because readers skip blank lines.

    Args:
        types: The type of each column, in the order of the cells.
        escape_formulas: Put `'` before text that a spreadsheet would run.
    """
    null_cell = quote_literal("" if len(types) > 1 else '""')
    cells = [
        f"coalesce({_build_cell(name, kind, escape_formulas)}, {null_cell})"
        for name, kind in types.items()
    ]
    return f"concat_ws(',', {', '.join(cells)})"


def _build_cell(name: str, kind: Type, escape_formulas: bool) -> str:
    """Return SQL that gives a column's value as a cell of CSV, in quotes if it needs them."""
    text = value_text_sql(name, kind)
    is_text = kind.kind == "STRING"
    if is_text and escape_formulas:
        is_formula = f"{text} RLIKE {quote_literal('^' + FORMULA)}"
        apostrophe = quote_literal("'")
        text = f"if({is_formula}, concat({apostrophe}, {text}), {text})"
    if is_text or _is_spelled_as_json(kind):
        # For example, a"b becomes "a""b".
        quoted = f"""concat('"', replace({text}, '"', '""'), '"')"""
        text = f"if({text} RLIKE {quote_literal(_NEEDS_QUOTES)}, {quoted}, {text})"
    return text


def csv_header(names: Iterable[str], escape_formulas: bool) -> str:
    """Return the first line of a CSV file, as text, spelled by the same rules as its rows.

    Args:
        escape_formulas: Put `'` before a name that a spreadsheet would run.
    """
    cells = []
    for name in names:
        cell = name
        if escape_formulas and re.match(FORMULA, cell):
            cell = f"'{cell}"
        if re.search(_NEEDS_QUOTES, cell):
            cell = '"' + cell.replace('"', '""') + '"'
        cells.append(cell)
    return ",".join(cells)


def _is_spelled_as_json(kind: Type) -> bool:
    return kind.is_nested or kind.kind == "VARIANT"
