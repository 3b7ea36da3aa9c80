"""A row as a line of JSON or CSV. Exports and `dkops sql` share these spellings."""

import re
from collections.abc import Iterable, Mapping

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import json_of, literal

FORMULA = r"(?=[\t\r]|\s*[=+\-@])"  # at the start of a text that a spreadsheet would run
_NEEDS_QUOTES = r"""[",\r\n]|^\s|\s$|^$"""
_ISO = {
    "TIMESTAMP": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX",
    "TIMESTAMP_NTZ": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def value_text(name: str, kind: Type) -> str:
    column = quote_name(name)
    if kind.kind in _ISO:
        return f"date_format({column}, {literal(_ISO[kind.kind])})"
    if kind.kind == "BINARY":
        return f"translate(base64({column}), '\\r\\n', '')"
    return (
        json_of(column) if kind.is_nested or kind.kind == "VARIANT" else f"CAST({column} AS STRING)"
    )


def csv_line(types: Mapping[str, Type], escape_formulas: bool) -> str:
    """Null is an empty cell, and empty text a quoted one. A lone null is quoted too, as readers skip blank lines."""
    cells = []
    for name, kind in types.items():
        text = value_text(name, kind)
        is_text = kind.kind == "STRING"
        if is_text and escape_formulas:
            text = f"if({text} RLIKE {literal(f'^{FORMULA}')}, concat({literal(chr(39))}, {text}), {text})"
        if is_text or kind.is_nested or kind.kind == "VARIANT":
            quoted = f"""concat('"', replace({text}, '"', '""'), '"')"""
            text = f"if({text} RLIKE {literal(_NEEDS_QUOTES)}, {quoted}, {text})"
        cells.append(f"coalesce({text}, {literal('' if len(types) > 1 else chr(34) * 2)})")
    return f"concat_ws(',', {', '.join(cells)})"


def csv_header(names: Iterable[str], escape_formulas: bool) -> str:
    texts = (f"'{name}" if escape_formulas and re.match(FORMULA, name) else name for name in names)
    return ",".join(
        '"' + text.replace('"', '""') + '"' if re.search(_NEEDS_QUOTES, text) else text
        for text in texts
    )
