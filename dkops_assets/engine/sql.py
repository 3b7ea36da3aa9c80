"""Builds SQL in which users' text stays text."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from dkops_assets.contracts.types.spark_types import Type, quote_name

# Spark's default JSON cuts times to milliseconds and leaves out nulls.
_EXACT_JSON = (
    "map('timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX\", "
    "'timestampNTZFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSS\", 'ignoreNullFields', 'false')"
)


def literal(text: str) -> str:
    # Spark substitutes ${...} even inside quotes, so that is escaped too.
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text).replace("${", "$\\u007B") + "'"


def names(columns: Iterable[str]) -> str:
    return ", ".join(map(quote_name, columns))


def enclosed(expression: str) -> str:
    """A user's expression, safe beside others even if it ends in a comment or a semicolon."""
    return f"({expression.rstrip().rstrip(';')}\n)"


def any_of(conditions: Iterable[str | None]) -> str | None:
    return _balanced([condition for condition in conditions if condition], "OR")


def all_of(conditions: Iterable[str | None]) -> str | None:
    return _balanced([condition for condition in conditions if condition], "AND")


def is_one_of(text: str, words: Iterable[str]) -> str:
    """In any case. The first upper() or lower() in a JVM costs seconds, so this is a pattern."""
    escaped = (re.sub(r"\W", lambda found: f"\\x{{{ord(found[0]):x}}}", word) for word in words)
    return f"{text} RLIKE " + literal(rf"(?iu)^(?:{'|'.join(escaped) or '(?!)'})\z")


def let(name: str, value: str, body: str) -> str:
    """Computes a value once, however often the body uses it."""
    return f"transform(array({value}), {name} -> {body})[0]"


def rebuilt_struct(value: str, kind: Type, convert: Callable[[str, Type], str]) -> str:
    """Return SQL for a STRUCT with each field converted. `convert` gets a field's SQL and type. A null stays null."""
    fields = (
        f"{convert(f'{value}.{quote_name(name)}', inner)} AS {quote_name(name)}"
        for name, inner in kind.fields
    )
    return f"CASE WHEN {value} IS NOT NULL THEN struct({', '.join(fields)}) END"


def null_of(kind: Type) -> str:
    return f"CAST(NULL AS {kind.sql})"


def without_idle_zeros(number: str) -> str:
    """Of a number's text: `1.50` gives `1.5`, and `2.0` gives `2`."""
    zeros = literal(r"(?:\.0+|(\.[0-9]*[1-9])0+)\z")
    return f"regexp_replace({number}, {zeros}, '$1')"


def json_of(expression: str) -> str:
    return f"to_json({expression}, {_EXACT_JSON})"


def row_json(columns: Iterable[str], prefix: str = "") -> str:
    pairs = ", ".join(f"{literal(name)}, {prefix}{quote_name(name)}" for name in columns)
    return json_of(f"named_struct({pairs})")


def json_object(entries: Sequence[tuple[str, str]]) -> str | None:
    """A JSON object of the entries whose value, a JSON text, is not null; null if none is."""
    if not entries:
        return None
    members = ", ".join(
        f"concat({literal(json.dumps(key, ensure_ascii=False) + ':')}, {v})" for key, v in entries
    )
    return f"nullif(concat('{{', concat_ws(',', {members}), '}}'), '{{}}')"


def hash_of(columns: Iterable[str]) -> str:
    """Spark's hash skips nulls, so (1, null) and (null, 1) would have the same."""
    return f"xxhash64({', '.join(f'{name}, {name} IS NULL' for name in map(quote_name, columns))})"


def comparable(expression: str, kind: Type) -> str:
    """Spark cannot compare maps or variants, so those are compared as JSON."""
    return json_of(expression) if kind.contains("MAP") or kind.contains("VARIANT") else expression


def constants(values: Sequence[object], kind: str) -> str:
    """An array that Spark folds into one constant, however long."""
    return f"from_json({literal(json.dumps(values))}, 'array<{kind}>')"


def lookup(values: Sequence[object], kind: str, index: str) -> str:
    """`values[index]`, at no join's cost."""
    return f"{constants(values, kind)}[{index}]"


def _balanced(conditions: list[str], operator: str) -> str | None:
    """A chain of hundreds of conditions would overflow the parser's stack."""
    if len(conditions) < 2:
        return f"({conditions[0]})" if conditions else None
    half = len(conditions) // 2
    return f"({_balanced(conditions[:half], operator)} {operator} {_balanced(conditions[half:], operator)})"
