"""Spark's data types as plain Python values, so that contracts are checked without a JVM.

Every layer describes a column's type with `Type`. This file reads and writes one in two forms: as
text, such as `ARRAY<DECIMAL(10,2)>`, and as the JSON of a Spark schema or a Delta log.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dkops_assets.errors import did_you_mean

MAX_NESTING = 32
INTEGER_BITS = {"BYTE": 8, "SHORT": 16, "INTEGER": 32, "LONG": 64}
FLOAT_KINDS = ("FLOAT", "DOUBLE")
TIME_KINDS = ("DATE", "TIMESTAMP", "TIMESTAMP_NTZ")
_NESTED_KINDS = ("ARRAY", "MAP", "STRUCT")
_KINDS = (
    "STRING",
    "BOOLEAN",
    "BINARY",
    "DECIMAL",
    "VARIANT",
    *INTEGER_BITS,
    *FLOAT_KINDS,
    *TIME_KINDS,
    *_NESTED_KINDS,
)
_SYNONYMS = {
    "INT": "INTEGER",
    "BIGINT": "LONG",
    "SMALLINT": "SHORT",
    "TINYINT": "BYTE",
    "REAL": "FLOAT",
    "DEC": "DECIMAL",
    "NUMERIC": "DECIMAL",
    "VARCHAR": "STRING",
    "CHAR": "STRING",
    "TIMESTAMP_LTZ": "TIMESTAMP",
    "OBJECT": "STRUCT",
}
# A name in backticks, a quoted comment, a word, or any other character but a space.
_TOKEN = re.compile(r"`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\w+|\S")


@dataclass(frozen=True)
class Type:
    """One of Spark's data types.

    Attributes:
        kind: The type's name without its parameters, such as "LONG", "DECIMAL" or "ARRAY". "VOID"
            is the type of a column in which only nulls have been seen.
        size: A DECIMAL's precision and scale, or a STRING's greatest length if it has one.
        fields: The inner types with their names: an ARRAY's "element", a MAP's "key" and "value",
            or a STRUCT's fields.
    """

    kind: str
    size: tuple[int, ...] = ()
    fields: tuple[tuple[str, "Type"], ...] = ()

    @property
    def is_number(self) -> bool:
        return self.kind in INTEGER_BITS or self.kind in FLOAT_KINDS or self.kind == "DECIMAL"

    @property
    def is_nested(self) -> bool:
        return self.kind in _NESTED_KINDS

    @property
    def is_bare(self) -> bool:
        """Tell whether this is an ARRAY, MAP or STRUCT that is declared without its inner types.

        Such a column takes its shape from the first write.
        """
        return self.is_nested and not self.fields

    @property
    def element(self) -> "Type":
        """Return the type of an ARRAY's elements, or of a MAP's values."""
        _, inner_type = self.fields[-1]
        return inner_type

    def contains(self, kind: str) -> bool:
        """Tell whether this type, or any type nested in it, is of a kind such as "VARIANT"."""
        return self.kind == kind or any(inner.contains(kind) for _, inner in self.fields)

    @property
    def sql(self) -> str:
        """Return the type as Spark SQL, with field names quoted and without a STRING's length."""
        if self.kind == "DECIMAL":
            return f"DECIMAL({self.size[0]},{self.size[1]})"
        if not self.fields:
            return self.kind
        if self.kind == "STRUCT":
            parts = [f"{quote_name(name)}: {inner.sql}" for name, inner in self.fields]
        else:
            parts = [inner.sql for _, inner in self.fields]
        return f"{self.kind}<{', '.join(parts)}>"

    @property
    def written(self) -> str:
        """Return the type for a contract file: as `sql`, but quoting only names that need it.

        For example, `STRUCT<id: LONG>` has no backticks, while a field `unit price` keeps them.
        """
        return re.sub(r"`([A-Za-z_]\w*)`:", r"\1:", self.sql)

    def __str__(self) -> str:
        """Return the type for a message: with no quotes, and with a STRING's length."""
        if self.kind == "STRING" and self.size:
            return f"VARCHAR({self.size[0]})"
        return self.sql.replace("`", "")


STRING = Type("STRING")
LONG = Type("LONG")
INTEGER = Type("INTEGER")
BOOLEAN = Type("BOOLEAN")
DATE = Type("DATE")
TIMESTAMP = Type("TIMESTAMP")
VARIANT = Type("VARIANT")
VOID = Type("VOID")


def quote_name(name: str) -> str:
    """Return a column's or field's name in backticks, for use in Spark SQL."""
    return "`" + name.replace("`", "``") + "`"


def array_of(element: Type) -> Type:
    return Type("ARRAY", fields=(("element", element),))


def map_of(key: Type, value: Type) -> Type:
    return Type("MAP", fields=(("key", key), ("value", value)))


@lru_cache(maxsize=4096)
def parse_type(text: str, observed: bool = False) -> Type:
    """Parse a type that is written as in Spark's DDL.

        parse_type("array<int>") == array_of(INTEGER)

    Args:
        observed: Whether Spark inferred the type from JSON. It may then hold what a contract may
            not: VOID, an empty STRUCT (read as VOID), or field names that differ only in case.

    Raises:
        ValueError: The text is not a type. The message is meant for the user.
    """
    parser = _TypeParser(text, observed)
    data_type = parser.read_type(depth=0)
    if parser.remaining_tokens:
        raise ValueError(f'"{text}" is not a type: unexpected "{parser.remaining_tokens[-1]}".')
    return data_type


def matches_needed_type(actual: Type, needed: Type) -> bool:
    """Tell whether a column's type is the one that a reader of the table says it needs.

    What is not known yet cannot disagree: VOID matches any type, and an ARRAY, MAP or STRUCT
    without inner types matches any type of its kind.
    """
    if actual == VOID:
        return True
    if actual.is_bare or needed.is_bare:
        return actual.kind == needed.kind
    return actual.sql.lower() == needed.sql.lower()


def to_schema_json(data_type: Type) -> Any:
    """Return a type in the JSON form of Delta's log. All that is nested in it may be null."""
    inner_nodes = {name: to_schema_json(field_type) for name, field_type in data_type.fields}
    if data_type.kind == "ARRAY":
        return {"type": "array", "elementType": inner_nodes["element"], "containsNull": True}
    if data_type.kind == "MAP":
        return {
            "type": "map",
            "keyType": inner_nodes["key"],
            "valueType": inner_nodes["value"],
            "valueContainsNull": True,
        }
    if data_type.kind == "STRUCT":
        fields = [
            {"name": name, "type": node, "nullable": True, "metadata": {}}
            for name, node in inner_nodes.items()
        ]
        return {"type": "struct", "fields": fields}
    return data_type.sql.lower()


def from_schema_json(node: Any) -> Type:
    """Return the type for a node of the JSON form that Spark's schemas and Delta's log use.

    A type that no contract can declare, such as an interval, keeps its name as its kind.
    """
    if isinstance(node, str):
        name = node.upper()
        name_without_size = name.partition("(")[0]
        if name_without_size in _KINDS or name_without_size in _SYNONYMS:
            return parse_type(name)
        return Type(name)
    if node["type"] == "array":
        return array_of(from_schema_json(node["elementType"]))
    if node["type"] == "map":
        return map_of(from_schema_json(node["keyType"]), from_schema_json(node["valueType"]))
    if node["type"] == "udt":  # a user-defined type, which is stored as an ordinary one
        return from_schema_json(node["sqlType"])
    fields = tuple((field["name"], from_schema_json(field["type"])) for field in node["fields"])
    return Type("STRUCT", fields=fields)


class _TypeParser:
    """A recursive-descent parser for `parse_type`. Its methods raise ValueError for bad text."""

    def __init__(self, text: str, observed: bool) -> None:
        self._text = text
        self._observed = observed
        self.remaining_tokens: list[str] = _TOKEN.findall(text)[::-1]  # the next one is last

    def read_type(self, depth: int) -> Type:
        """Consume one whole type, which stands inside `depth` other types."""
        if depth > MAX_NESTING:
            raise ValueError(f"the type is nested more than {MAX_NESTING} levels deep.")
        word = self._read_token()
        kind = _SYNONYMS.get(word.upper(), word.upper())
        is_observed_void = self._observed and kind == "VOID"
        if kind not in _KINDS and not is_observed_void:
            raise ValueError(f'"{word}" is not a type.{did_you_mean(word, _KINDS)}')
        if kind == "DECIMAL":
            return self._read_decimal()
        if kind == "STRING" and self._accept("("):
            length = self._read_number()
            self._expect(")")
            return Type(kind, (length,))
        if kind in _NESTED_KINDS and self._accept("<"):
            return self._read_nested(kind, depth + 1)
        if kind in _NESTED_KINDS and depth > 0:
            raise self._error(f"an inner {kind} needs its shape, as in ARRAY<STRING>.")
        return Type(kind)

    def _read_decimal(self) -> Type:
        """Consume the optional `(precision, scale)` after DECIMAL, and return the type."""
        # A bare DECIMAL is wider in a contract than in Spark, where it means DECIMAL(10,0).
        if not self._accept("("):
            return Type("DECIMAL", (38, 10))
        precision = self._read_number()
        scale = 0
        if self._accept(","):
            scale = self._read_number()
        self._expect(")")
        if not 0 < precision <= 38 or scale > precision:
            raise self._error("precision goes from 1 to 38, and scale up to precision.")
        return Type("DECIMAL", (precision, scale))

    def _read_nested(self, kind: str, depth: int) -> Type:
        """Consume what follows the `<` of an ARRAY, MAP or STRUCT, and return the whole type."""
        if kind == "ARRAY":
            nested_type = array_of(self.read_type(depth))
        elif kind == "MAP":
            key_type = self.read_type(depth)
            self._expect(",")
            nested_type = map_of(key_type, self.read_type(depth))
        elif self._observed and self._accept(">"):
            return VOID  # an empty JSON object says nothing about the type
        else:
            nested_type = self._read_struct(depth)
        self._expect(">")
        return nested_type

    def _read_struct(self, depth: int) -> Type:
        """Consume a STRUCT's fields, which commas separate, and return the STRUCT."""
        fields = [self._read_field(depth)]
        while self._accept(","):
            fields.append(self._read_field(depth))
        distinct_names = {name.lower() for name, _ in fields}
        if not self._observed and len(distinct_names) < len(fields):
            raise ValueError(f'"{self._text}" names a field twice.')
        return Type("STRUCT", fields=tuple(fields))

    def _read_field(self, depth: int) -> tuple[str, Type]:
        """Consume `name: TYPE`, and return both. The colon is optional; a COMMENT is dropped."""
        name = self._read_token()
        self._accept(":")
        field_type = self.read_type(depth)
        if self._accept("NOT"):
            raise ValueError(
                f'"{self._text}": NOT NULL is not supported inside a type. Write it as a check.'
            )
        if self._accept("COMMENT"):
            self._read_token()
        if name.startswith("`"):
            name = name[1:-1].replace("``", "`")
        return name, field_type

    def _read_number(self) -> int:
        token = self._read_token()
        if not token.isdigit():
            raise self._error(f'expected a number, not "{token}".')
        return int(token)

    def _read_token(self) -> str:
        if not self.remaining_tokens:
            raise self._error("it ends too soon.")
        return self.remaining_tokens.pop()

    def _accept(self, token: str) -> bool:
        """Consume the next token if it is this one, in any case. Return whether it was."""
        if not self.remaining_tokens or self.remaining_tokens[-1].upper() != token:
            return False
        self.remaining_tokens.pop()
        return True

    def _expect(self, token: str) -> None:
        """Consume the next token, which must be this one."""
        if not self._accept(token):
            raise self._error(f'expected "{token}".')

    def _error(self, reason: str) -> ValueError:
        return ValueError(f'"{self._text}" is not a type: {reason}')
