"""Reads an ODCS `physicalType` as its database means it, and chooses a type that holds its values.

Databases use one word for different things: SQL Server's tinyint goes up to 255, and Snowflake's
to 38 digits. `server_dialects` lists those meanings. A `server` here is a key of its `DIALECTS`,
such as "oracle", or "" if the document names no known server.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from dkops_assets.authoring.odcs.server_dialects import (
    COMMON_TYPES,
    DECIMAL_NAMES,
    DIALECTS,
    SIZED_TEXT_NAMES,
    TOO_LONG,
)
from dkops_assets.contracts.types.spark_types import (
    MAX_NESTING,
    STRING,
    Type,
    array_of,
    map_of,
    parse_type,
)
from dkops_assets.validation.casts import is_widening

_MAX_PRECISION = 38
_MICROSECOND_DIGITS = 6
_CLOUD_SQL_SERVERS = ("mysql", "postgres", "sqlserver")  # Google's Cloud SQL may be any of these
_NANOSECOND_SERVERS = ("snowflake", "hana", "hive", "impala")
_TYPE_WHEN_UNSIGNED = {
    "BYTE": "SHORT",
    "SHORT": "INTEGER",
    "INTEGER": "LONG",
    "LONG": "DECIMAL(20,0)",
}
_CLICKHOUSE_PRECISIONS = {"decimal32": 9, "decimal64": 18, "decimal128": 38, "decimal256": 76}
_NAME_WITH_ARGUMENTS = re.compile(r"(\w+)\s*[<(](.*)[>)]", re.DOTALL)  # array<int>, Nullable(Int8)
_STRUCT_FIELD = re.compile(r"""(`[^`]+`|"[^"]+"|\w+)[\s:]+(.+)""", re.DOTALL)  # id: int


@dataclass(frozen=True)
class TypeChoice:
    """The type that was chosen for a property, and what a person should be warned of.

    Attributes:
        is_number_as_text: The values are numbers, but no DECIMAL is sure to hold them.
        has_finer_times: The values may be finer than the microseconds that Delta holds.
        is_size_guessed: The document does not show how large the values can be.
    """

    type: Type
    is_number_as_text: bool = False
    has_finer_times: bool = False
    is_size_guessed: bool = False


def select_known_servers(server_types: Iterable[str]) -> list[str]:
    """Return those of a document's server types that have column types, unlike `s3` or `kafka`."""
    names: list[str] = []
    for server_type in server_types:
        if server_type == "cloudsql":
            names += _CLOUD_SQL_SERVERS
        else:
            names.append(server_type)
    return [name for name in dict.fromkeys(names) if name in DIALECTS]


def read_physical_type(text: str, servers: list[str]) -> TypeChoice | None:
    """Choose a type that holds a physical type's values on every one of the servers.

        read_physical_type("tinyint", ["sqlserver"]).type == Type("SHORT")

    Returns:
        The widest of the servers' meanings, or STRING if none holds all the others. None if no
        server knows the type.
    """
    choices = []
    for server in servers or [""]:
        choice = _read_type(text, server, depth=0)
        if choice:
            choices.append(choice)
    if not choices:
        return None
    for candidate in choices:
        if all(is_widening(other.type, candidate.type) for other in choices):
            return candidate
    are_numbers = all(choice.type.is_number or choice.is_number_as_text for choice in choices)
    return TypeChoice(STRING, is_number_as_text=are_numbers)


def _read_type(text: str, server: str, depth: int) -> TypeChoice | None:
    """Read one server's type, which stands inside `depth` others. Return None if it is unknown."""
    text = text.strip()
    if depth >= MAX_NESTING:
        return None
    if text.endswith("[]"):
        return TypeChoice(array_of(_read_inner_type(text[:-2], server, depth)))
    match = _NAME_WITH_ARGUMENTS.fullmatch(text)
    if not match:
        return _read_scalar_type(text.lower(), server)

    name = match[1].lower()
    argument_text = match[2]
    arguments = list(_split_arguments(argument_text))
    if name in ("array", "map", "struct") and server in ("", "databricks"):
        with suppress(ValueError):  # if it is not in Spark's own spelling, it is read below
            return TypeChoice(parse_type(text))
    if name in ("nullable", "lowcardinality"):  # ClickHouse wraps a type in these
        return _read_type(argument_text, server, depth + 1)
    if name in ("array", "list"):
        return TypeChoice(array_of(_read_inner_type(argument_text, server, depth)))
    if name == "map" and len(arguments) == 2:
        key_type = _read_inner_type(arguments[0], server, depth)
        value_type = _read_inner_type(arguments[1], server, depth)
        return TypeChoice(map_of(key_type, value_type))
    if name in ("struct", "row", "tuple", "object"):
        return _read_struct_type(arguments, server, depth)
    return _read_scalar_type(text.lower(), server)


def _read_struct_type(field_texts: list[str], server: str, depth: int) -> TypeChoice | None:
    """Read a STRUCT from fields such as "id: int". Return None if a field has no name."""
    fields = []
    for field_text in field_texts:
        match = _STRUCT_FIELD.fullmatch(field_text)
        if not match:
            return None
        fields.append((match[1].strip('`"'), _read_inner_type(match[2], server, depth)))
    return TypeChoice(Type("STRUCT", fields=tuple(fields)))


def _read_inner_type(text: str, server: str, depth: int) -> Type:
    """Read a type that stands inside another. One that is unknown, or has no shape, is STRING."""
    choice = _read_type(text, server, depth + 1)
    if not choice or choice.type.is_bare:
        return STRING
    return choice.type


def _split_arguments(text: str) -> Iterator[str]:
    """Split a list of types at the commas that are outside brackets."""
    depth = 0
    start = 0
    for position, character in enumerate(text):
        if character in "<(":
            depth += 1
        elif character in ">)":
            depth -= 1
        elif character == "," and depth == 0:
            yield text[start:position].strip()
            start = position + 1
    yield text[start:].strip()


def _read_scalar_type(text: str, server: str) -> TypeChoice | None:
    """Read a lower-case type such as "int(11) unsigned". Return None if its name is unknown."""
    sizes = _read_sizes(text)
    # Leave out the sizes in brackets and "not null": "int(11) unsigned" gives int and unsigned.
    words = re.sub(r"\(.*?\)|\bnot null\b", " ", text).split()
    name = " ".join(word for word in words if word not in ("signed", "unsigned", "zerofill"))
    if name in _CLICKHOUSE_PRECISIONS and sizes:
        return _choose_decimal(_CLICKHOUSE_PRECISIONS[name], scale=sizes[0])
    # With one size, Informix's DECIMAL has a floating point, and so has Oracle's NUMBER(*).
    is_floating = "(*)" in text or (server == "informix" and len(sizes) == 1)
    if sizes and (name in DECIMAL_NAMES or name == "money") and not is_floating:
        return _choose_decimal(*sizes[:2])

    type_text = DIALECTS.get(server, {}).get(name) or COMMON_TYPES.get(name)
    if type_text is None:
        return None
    if type_text == TOO_LONG:
        return TypeChoice(STRING, is_number_as_text=True)
    if "unsigned" in words or "zerofill" in words:
        type_text = _TYPE_WHEN_UNSIGNED.get(type_text, type_text)
    if name in SIZED_TEXT_NAMES and sizes and sizes[0] > 0 and server != "clickhouse":
        return TypeChoice(Type("STRING", (sizes[0],)))
    is_timestamp = type_text.startswith("TIMESTAMP")
    return TypeChoice(
        parse_type(type_text),
        has_finer_times=is_timestamp and _is_finer_than_microseconds(name, sizes, server),
        is_size_guessed=not server and name in DECIMAL_NAMES,
    )


def _read_sizes(text: str) -> list[int]:
    """Return the numbers in a type's first brackets: [10, 2] for "number(10,2)".

    Oracle's `*` stands for its greatest precision, 38.
    """
    brackets = re.search(r"\((.*?)\)", text)
    if not brackets:
        return []
    return [int(size) for size in re.findall(r"-?\d+", brackets[1].replace("*", "38"))]


def _choose_decimal(precision: int, scale: int = 0) -> TypeChoice:
    """Choose the DECIMAL that holds a database's decimal, or STRING if none is large enough.

    Unlike Spark, Oracle and PostgreSQL allow a scale below zero, or above the precision.
    """
    fraction_digits = max(scale, 0)
    whole_digits = max(precision - scale, 0)
    total_digits = whole_digits + fraction_digits
    if not 0 < total_digits <= _MAX_PRECISION:
        return TypeChoice(STRING, is_number_as_text=True)
    return TypeChoice(Type("DECIMAL", (total_digits, fraction_digits)))


def _is_finer_than_microseconds(name: str, sizes: list[int], server: str) -> bool:
    """Tell whether a timestamp type has over six digits of a second, by its size or by default."""
    if sizes:
        return sizes[0] > _MICROSECOND_DIGITS
    return name in ("datetime2", "datetimeoffset") or server in _NANOSECOND_SERVERS
