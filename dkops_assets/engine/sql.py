"""Builds pieces of Spark SQL as text, so that users' names and values can never pass for code.

An argument named `column` or `columns` is a plain name, which is quoted here. An `expression` or a
`condition` is SQL already.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from dkops_assets.contracts.types.spark_types import Type, quote_name

# Spark's default JSON cuts times to milliseconds and leaves out nulls.
_EXACT_JSON = (
    "map('timestampFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX\", "
    "'timestampNTZFormat', \"yyyy-MM-dd'T'HH:mm:ss.SSSSSS\", 'ignoreNullFields', 'false')"
)


def quote_literal(text: str) -> str:
    """Return text as a SQL string literal."""
    escaped = re.sub(r"['\\]", r"\\\g<0>", text)
    # Spark substitutes ${...} even inside quotes, so that is escaped too.
    escaped = escaped.replace("${", "$\\u007B")
    return f"'{escaped}'"


def quote_names(columns: Iterable[str]) -> str:
    """Return column names quoted and separated by commas."""
    return ", ".join(map(quote_name, columns))


def parenthesize(expression: str) -> str:
    """Put a user's expression in parentheses, safely even if it ends in a comment or semicolon."""
    return f"({expression.rstrip().rstrip(';')}\n)"


def any_of(conditions: Iterable[str | None]) -> str | None:
    """Join conditions with OR, leaving out None and empty ones. Return None if none is left."""
    return _join_as_tree([condition for condition in conditions if condition], "OR")


def all_of(conditions: Iterable[str | None]) -> str | None:
    """Join conditions with AND, leaving out None and empty ones. Return None if none is left."""
    return _join_as_tree([condition for condition in conditions if condition], "AND")


def _join_as_tree(conditions: list[str], operator: str) -> str | None:
    """Join conditions in nested halves, since a chain of hundreds overflows the parser's stack."""
    if not conditions:
        return None
    if len(conditions) == 1:
        return f"({conditions[0]})"
    half = len(conditions) // 2
    left = _join_as_tree(conditions[:half], operator)
    right = _join_as_tree(conditions[half:], operator)
    return f"({left} {operator} {right})"


def build_word_match(text: str, words: Iterable[str]) -> str:
    """Return a condition that the SQL expression `text` equals one of the words, ignoring case.

    It is a regular expression, because the first upper() or lower() in a JVM takes seconds.
    """
    alternatives = "|".join(_escape_for_java_regex(word) for word in words)
    if not alternatives:
        alternatives = "(?!)"  # never matches
    # For "yes" and "no": `(?iu)^(?:yes|no)\z`. Unlike `$`, `\z` allows no final line break.
    pattern = rf"(?iu)^(?:{alternatives})\z"
    return f"{text} RLIKE {quote_literal(pattern)}"


def _escape_for_java_regex(word: str) -> str:
    """Replace each character other than a letter, digit or underscore by its hexadecimal escape."""
    return re.sub(r"\W", lambda match: f"\\x{{{ord(match[0]):x}}}", word)


def bind_value(name: str, value: str, body: str) -> str:
    """Return SQL for `body`, in which `name` stands for `value`, which is computed only once.

    Spark has no `let`, so this maps over an array of one element:
    `bind_value("x", "a + b", "x * x")` gives `transform(array(a + b), x -> x * x)[0]`.
    """
    return f"transform(array({value}), {name} -> {body})[0]"


def convert_struct_fields(value: str, kind: Type, convert: Callable[[str, Type], str]) -> str:
    """Return SQL for a STRUCT with each of its fields converted. A null stays null.

    Args:
        value: The SQL of the struct.
        kind: Its type.
        convert: Takes a field's SQL and type, and returns the SQL of its new value.
    """
    fields = []
    for name, field_type in kind.fields:
        converted = convert(f"{value}.{quote_name(name)}", field_type)
        fields.append(f"{converted} AS {quote_name(name)}")
    return f"CASE WHEN {value} IS NOT NULL THEN struct({', '.join(fields)}) END"


def null_of(kind: Type) -> str:
    """Return SQL for a null of a type."""
    return f"CAST(NULL AS {kind.sql})"


def strip_trailing_zeros(number: str) -> str:
    """Return SQL that strips trailing zeros from a number's text: 1.50 gives 1.5, 2.0 gives 2."""
    # Matches a fraction of only zeros, or the zeros after a fraction's last other digit.
    zeros = quote_literal(r"(?:\.0+|(\.[0-9]*[1-9])0+)\z")
    return f"regexp_replace({number}, {zeros}, '$1')"


def json_of(expression: str) -> str:
    """Return SQL for a struct, array or map as JSON text that keeps nulls and microseconds."""
    return f"to_json({expression}, {_EXACT_JSON})"


def row_json(columns: Iterable[str], prefix: str = "") -> str:
    """Return SQL for some columns of a row as a JSON object.

    Args:
        prefix: What precedes each column's name in the SQL, such as a table's alias and a dot.
    """
    pairs = ", ".join(f"{quote_literal(name)}, {prefix}{quote_name(name)}" for name in columns)
    return json_of(f"named_struct({pairs})")


def json_object(entries: Sequence[tuple[str, str]]) -> str | None:
    """Return SQL for a JSON object of the entries that are not null. It is null if all are.

    For example, the entries "a" and "b" with the values 1 and null give `{"a":1}`.

    Args:
        entries: Pairs of a key, and SQL that gives its value as JSON text.

    Returns:
        The SQL, or None if there are no entries.
    """
    if not entries:
        return None
    members = []
    for key, value in entries:
        label = json.dumps(key, ensure_ascii=False) + ":"
        # With a null value the whole member is null, and concat_ws skips it.
        members.append(f"concat({quote_literal(label)}, {value})")
    return f"nullif(concat('{{', concat_ws(',', {', '.join(members)}), '}}'), '{{}}')"


def hash_of(columns: Iterable[str]) -> str:
    """Return SQL for a 64-bit hash of some columns.

    Whether each is null is hashed too. Spark skips nulls, so (1, null) and (null, 1) would collide.
    """
    arguments = [f"{name}, {name} IS NULL" for name in map(quote_name, columns)]
    return f"xxhash64({', '.join(arguments)})"


def make_comparable(expression: str, kind: Type) -> str:
    """Return an expression in a form that Spark can compare: maps and variants become JSON."""
    if kind.contains("MAP") or kind.contains("VARIANT"):
        return json_of(expression)
    return expression


def build_constant_array(values: Sequence[object], kind: str) -> str:
    """Return SQL for an array of values, which Spark folds into one constant however long it is.

    Args:
        kind: The SQL type of the elements.
    """
    return f"from_json({quote_literal(json.dumps(values))}, 'array<{kind}>')"


def build_array_lookup(values: Sequence[object], kind: str, index: str) -> str:
    """Return SQL for `values[index]`, which spares a join with a table of the values.

    Args:
        kind: The SQL type of the values.
        index: SQL for a position, counted from 0.
    """
    return f"{build_constant_array(values, kind)}[{index}]"
