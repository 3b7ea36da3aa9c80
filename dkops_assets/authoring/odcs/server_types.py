"""Reads a `physicalType` as a server means it, and gives a type of ours that holds all its values.

Databases use one word for different things: SQL Server's tinyint goes up to 255, and Snowflake's to 38 digits.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from dkops_assets.contracts.types.spark_types import (
    MAX_NESTING,
    STRING,
    Type,
    array_of,
    map_of,
    parse_type,
)
from dkops_assets.validation.casts import widens

_TOO_LONG = "too long"  # a number that no DECIMAL holds, and so is kept as text
_MOST_DIGITS, _MOST_SECOND_DIGITS = 38, 6


def _named(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(", "), kind)


_INTEGERS = "tinyint, byteint, smallint, int, integer, bigint"
_DECIMALS = "decimal, dec, numeric, number, fixed, bignumeric, bigdecimal"
_LIMITED_TEXT = (
    "char, character, nchar, varchar, nvarchar, varchar2, nvarchar2, character varying, string"
)
# What a word means unless a server says otherwise. Where servers differ a little, it is the widest meaning.
_COMMON = (
    _named("BYTE", "byte, byteint, int1")
    | _named("SHORT", "tinyint, utinyint, uint8, smallint, short, int2, int16, smallserial, year")
    | _named("INTEGER", "int, integer, int4, int32, mediumint, serial, usmallint, uint16")
    | _named("LONG", "bigint, long, int8, int64, bigserial, serial8, uinteger, uint32, oid")
    | _named("DECIMAL(20,0)", "ubigint, uint64")
    | _named("DECIMAL(38,10)", _DECIMALS)
    | _named(
        _TOO_LONG,
        "bignumeric, bigdecimal, decfloat, smalldecimal, hugeint, uhugeint, varint, bignum",
    )
    | _named(_TOO_LONG, "int128, uint128, int256, uint256")
    | {"smallmoney": "DECIMAL(10,4)", "money": "DECIMAL(21,4)", "currency": "DECIMAL(19,4)"}
    | _named(
        "DOUBLE",
        "float, real, double, double precision, float4, float8, float32, float64, smallfloat",
    )
    | _named("DOUBLE", "binary_float, binary_double")
    | _named("BOOLEAN", "boolean, bool")
    | _named("DATE", "date, date32")
    | _named("TIMESTAMP", "timestamp, timestamptz, timestamp_tz, timestamp_ltz, datetimeoffset")
    | _named("TIMESTAMP", "timestamp with time zone, timestamp with local time zone")
    | _named(
        "TIMESTAMP_NTZ",
        "timestamp_ntz, timestamp without time zone, datetime, datetime2, smalldatetime",
    )
    | _named("TIMESTAMP_NTZ", "seconddate")
    | _named(
        "STRING",
        f"{_LIMITED_TEXT}, text, ntext, tinytext, mediumtext, longtext, clob, nclob, fixedstring",
    )
    | _named(
        "STRING",
        "uuid, uniqueidentifier, time, timetz, time with time zone, time without time zone",
    )
    | _named(
        "BINARY",
        "binary, varbinary, bytes, bytea, blob, tinyblob, mediumblob, longblob, raw, image, rowversion",
    )
    | {"variant": "VARIANT", "array": "ARRAY", "map": "MAP"}
    | _named("STRUCT", "struct, object, record")
)
_WALL_CLOCK = {"timestamp": "TIMESTAMP_NTZ"}
_SQL_SERVER = {"bit": "BOOLEAN", "money": "DECIMAL(19,4)", "timestamp": "BINARY"}
_POSTGRES = _WALL_CLOCK | _named(_TOO_LONG, _DECIMALS) | {"bit": "STRING"}
_TRINO = _WALL_CLOCK | {"decimal": "DECIMAL(38,0)"}
_SPARK = {"tinyint": "BYTE"}
_BY_SERVER: dict[str, dict[str, str]] = {
    "athena": _WALL_CLOCK,
    "bigquery": _named("LONG", _INTEGERS) | _named("DECIMAL(38,9)", "numeric, decimal"),
    "clickhouse": _named("TIMESTAMP", "datetime, datetime64") | _named("SHORT", "byte"),
    "databricks": _SPARK,
    "db2": _WALL_CLOCK,
    "denodo": _WALL_CLOCK | _named(_TOO_LONG, _DECIMALS),
    "dremio": _WALL_CLOCK,
    "duckdb": _WALL_CLOCK | {"bit": "STRING"},
    "exasol": _WALL_CLOCK
    | _named("LONG", "int, integer")
    | {"smallint": "INTEGER", "bigint": "DECIMAL(36,0)"},
    "glue": _SPARK,
    "hana": _WALL_CLOCK | _named(_TOO_LONG, _DECIMALS),
    "hive": _SPARK | _WALL_CLOCK,
    "iceberg": _WALL_CLOCK,
    "impala": _SPARK | _WALL_CLOCK,
    "informix": _named(_TOO_LONG, _DECIMALS) | {"byte": "BINARY"},
    "ingres": _WALL_CLOCK | {"date": "STRING"},  # which may hold a time, or an interval
    "mysql": {"serial": "DECIMAL(20,0)", "bit": "STRING", "long": "STRING"},
    "oracle": _WALL_CLOCK
    | _named("DECIMAL(38,0)", _INTEGERS)
    | _named(_TOO_LONG, "number, float, real, double precision")
    | _named("DECIMAL(38,0)", "decimal, dec, numeric")
    | {"date": "TIMESTAMP_NTZ", "long": "STRING"},
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "presto": _TRINO,
    "redshift": _WALL_CLOCK,
    "snowflake": _WALL_CLOCK
    | _named("DECIMAL(38,0)", f"{_INTEGERS}, number, decimal, dec, numeric"),
    "sqlserver": _SQL_SERVER,
    "synapse": _SQL_SERVER,
    "teradata": _WALL_CLOCK | {"number": _TOO_LONG, "byte": "BINARY"},
    "trino": _TRINO,
    "vectorwise": _WALL_CLOCK,
    "vertica": _WALL_CLOCK
    | _named("LONG", _INTEGERS)
    | _named("DECIMAL(37,15)", "numeric, decimal")
    | {"number": "DECIMAL(38,0)", "money": "DECIMAL(18,4)"},
    "zen": {"bit": "BOOLEAN"},
    "btrieve": {"bit": "BOOLEAN"},
}
_CLOUD_SQL = ("mysql", "postgres", "sqlserver")
_UNSIGNED = {"BYTE": "SHORT", "SHORT": "INTEGER", "INTEGER": "LONG", "LONG": "DECIMAL(20,0)"}
_CLICKHOUSE_DECIMALS = {"decimal32": 9, "decimal64": 18, "decimal128": 38, "decimal256": 76}
_WRAPPER = re.compile(r"(\w+)\s*[<(](.*)[>)]", re.DOTALL)
_FIELD = re.compile(r"""(`[^`]+`|"[^"]+"|\w+)[\s:]+(.+)""", re.DOTALL)


@dataclass(frozen=True)
class Reading:
    type: Type
    is_number_as_text: bool = False
    has_finer_times: bool = False  # than the microseconds that Delta holds
    is_size_guessed: bool = False


def known_servers(types: Iterable[str]) -> list[str]:
    """Return those of a file's server types that have types of their own, unlike a bucket or a topic."""
    named = (name for kind in types for name in (_CLOUD_SQL if kind == "cloudsql" else [kind]))
    return [name for name in dict.fromkeys(named) if name in _BY_SERVER]


def read_type(text: str, servers: list[str]) -> Reading | None:
    """Return what holds the values of this type on each of the servers, or None if the type is not known."""
    readings = [_read(text, server, 0) for server in servers or [""]]
    known = [reading for reading in readings if reading]
    if not known:
        return None
    for reading in known:
        if all(widens(other.type, reading.type) for other in known):
            return reading
    is_number = all(reading.type.is_number or reading.is_number_as_text for reading in known)
    return Reading(STRING, is_number_as_text=is_number)


def _read(text: str, server: str, depth: int) -> Reading | None:
    text = text.strip()
    if depth >= MAX_NESTING:
        return None
    if text.endswith("[]"):
        return Reading(array_of(_inner(text[:-2], server, depth)))
    wrapped = _WRAPPER.fullmatch(text)
    if not wrapped:
        return _scalar(text.lower(), server)
    word, parts = wrapped[1].lower(), list(_split(wrapped[2]))
    if word in ("array", "map", "struct") and server in ("", "databricks"):
        with suppress(ValueError):  # it is not in Spark's own spelling
            return Reading(parse_type(text))
    if word in ("nullable", "lowcardinality"):
        return _read(wrapped[2], server, depth + 1)
    if word in ("array", "list"):
        return Reading(array_of(_inner(wrapped[2], server, depth)))
    if word == "map" and len(parts) == 2:
        return Reading(map_of(*(_inner(part, server, depth) for part in parts)))
    if word in ("struct", "row", "tuple", "object"):
        fields = [field for field in map(_FIELD.fullmatch, parts) if field]
        typed = tuple((field[1].strip('`"'), _inner(field[2], server, depth)) for field in fields)
        return Reading(Type("STRUCT", fields=typed)) if len(fields) == len(parts) else None
    return _scalar(text.lower(), server)


def _inner(text: str, server: str, depth: int) -> Type:
    """Inside another type, one that is unknown or has no shape is kept as text."""
    reading = _read(text, server, depth + 1)
    return reading.type if reading and not reading.type.is_bare else STRING


def _split(text: str) -> Iterator[str]:
    """Split a list of types at the commas that are outside brackets."""
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            yield text[start:position].strip()
            start = position + 1
    yield text[start:].strip()


def _scalar(text: str, server: str) -> Reading | None:
    bracket = re.search(r"\((.*?)\)", text)
    sizes = (
        [int(size) for size in re.findall(r"-?\d+", bracket[1].replace("*", "38"))]
        if bracket
        else []
    )
    words = re.sub(r"\(.*?\)|\bnot null\b", " ", text).split()
    name = " ".join(word for word in words if word not in ("signed", "unsigned", "zerofill"))
    if name in _CLICKHOUSE_DECIMALS and sizes:
        return _decimal(_CLICKHOUSE_DECIMALS[name], sizes[0])
    # With one size, Informix's DECIMAL has a floating point, and Oracle's NUMBER(*) too.
    is_floating = "(*)" in text or (server == "informix" and len(sizes) == 1)
    if sizes and name in (*_DECIMALS.split(", "), "money") and not is_floating:
        return _decimal(*sizes[:2])
    meaning = _BY_SERVER.get(server, {}).get(name) or _COMMON.get(name)
    if meaning is None:
        return None
    if meaning == _TOO_LONG:
        return Reading(STRING, is_number_as_text=True)
    if "unsigned" in words or "zerofill" in words:
        meaning = _UNSIGNED.get(meaning, meaning)
    if name in _LIMITED_TEXT.split(", ") and sizes and sizes[0] > 0 and server != "clickhouse":
        return Reading(Type("STRING", (sizes[0],)))
    has_finer_times = (
        meaning.startswith("TIMESTAMP")
        and _second_digits(name, sizes, server) > _MOST_SECOND_DIGITS
    )
    is_size_guessed = not server and name in _DECIMALS.split(", ")
    return Reading(
        parse_type(meaning), has_finer_times=has_finer_times, is_size_guessed=is_size_guessed
    )


def _decimal(precision: int, scale: int = 0) -> Reading:
    """Oracle and PostgreSQL allow a scale below zero, or above the precision."""
    places = max(scale, 0)
    digits = max(precision - scale, 0) + places
    if not 0 < digits <= _MOST_DIGITS:
        return Reading(STRING, is_number_as_text=True)
    return Reading(Type("DECIMAL", (digits, places)))


def _second_digits(name: str, sizes: list[int], server: str) -> int:
    if sizes:
        return sizes[0]
    is_fine = name in ("datetime2", "datetimeoffset") or server in (
        "snowflake",
        "hana",
        "hive",
        "impala",
    )
    return 9 if is_fine else _MOST_SECOND_DIGITS
