"""Spark's data types as plain values, so that contracts are checked without a JVM."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dkops_assets.errors import did_you_mean

MAX_NESTING = 32
INTEGER_BITS = {"BYTE": 8, "SHORT": 16, "INTEGER": 32, "LONG": 64}
FLOATS = ("FLOAT", "DOUBLE")
TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP_NTZ")
_NESTED = ("ARRAY", "MAP", "STRUCT")
_KINDS = (
    "STRING",
    "BOOLEAN",
    "BINARY",
    "DECIMAL",
    "VARIANT",
    *INTEGER_BITS,
    *FLOATS,
    *TIMES,
    *_NESTED,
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
_TOKEN = re.compile(r"`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\w+|\S")


@dataclass(frozen=True)
class Type:
    kind: str
    size: tuple[int, ...] = ()  # DECIMAL: precision and scale; STRING: the most characters
    fields: tuple[
        tuple[str, "Type"], ...
    ] = ()  # ARRAY: element; MAP: key and value; STRUCT: its fields

    @property
    def is_number(self) -> bool:
        return self.kind in INTEGER_BITS or self.kind in FLOATS or self.kind == "DECIMAL"

    @property
    def is_nested(self) -> bool:
        return self.kind in _NESTED

    @property
    def is_bare(self) -> bool:
        """An ARRAY, MAP or STRUCT that takes its shape from the first write."""
        return self.is_nested and not self.fields

    @property
    def element(self) -> "Type":
        """An ARRAY's element or a MAP's value."""
        return self.fields[-1][1]

    def contains(self, kind: str) -> bool:
        return self.kind == kind or any(inner.contains(kind) for _, inner in self.fields)

    @property
    def sql(self) -> str:
        if self.kind == "DECIMAL":
            return f"DECIMAL({self.size[0]},{self.size[1]})"
        if not self.fields:
            return self.kind
        if self.kind == "STRUCT":
            return f"STRUCT<{', '.join(f'{quote_name(name)}: {inner.sql}' for name, inner in self.fields)}>"
        return f"{self.kind}<{', '.join(inner.sql for _, inner in self.fields)}>"

    @property
    def written(self) -> str:
        """As a person would put it in a contract."""
        return re.sub(r"`([A-Za-z_]\w*)`:", r"\1:", self.sql)

    def __str__(self) -> str:
        return (
            f"VARCHAR({self.size[0]})"
            if self.kind == "STRING" and self.size
            else self.sql.replace("`", "")
        )


STRING, LONG, INTEGER, BOOLEAN = Type("STRING"), Type("LONG"), Type("INTEGER"), Type("BOOLEAN")
DATE, TIMESTAMP, VARIANT, VOID = Type("DATE"), Type("TIMESTAMP"), Type("VARIANT"), Type("VOID")


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def array_of(element: Type) -> Type:
    return Type("ARRAY", fields=(("element", element),))


def map_of(key: Type, value: Type) -> Type:
    return Type("MAP", fields=(("key", key), ("value", value)))


@lru_cache(maxsize=4096)
def parse_type(text: str, observed: bool = False) -> Type:
    """Reads a DDL type. `observed` is for what Spark reports of JSON, which may be VOID or an empty object."""
    parser = _Parser(text, observed)
    parsed = parser.type(depth=0)
    if parser.tokens:
        raise ValueError(f'"{text}" is not a type: unexpected "{parser.tokens[-1]}".')
    return parsed


def is_as_needed(kind: Type, needed: Type) -> bool:
    """A type without its shape says no more than its kind."""
    if kind == VOID or kind.is_bare or needed.is_bare:
        return kind == VOID or kind.kind == needed.kind
    return kind.sql.lower() == needed.sql.lower()


def to_schema_json(kind: Type) -> Any:
    """The form that Delta's log uses. Whatever is nested may be null."""
    inner = {name: to_schema_json(field) for name, field in kind.fields}
    if kind.kind == "ARRAY":
        return {"type": "array", "elementType": inner["element"], "containsNull": True}
    if kind.kind == "MAP":
        return {
            "type": "map",
            "keyType": inner["key"],
            "valueType": inner["value"],
            "valueContainsNull": True,
        }
    if kind.kind == "STRUCT":
        fields = [
            {"name": name, "type": node, "nullable": True, "metadata": {}}
            for name, node in inner.items()
        ]
        return {"type": "struct", "fields": fields}
    return kind.sql.lower()


def from_schema_json(node: Any) -> Type:
    """Reads the JSON form that both Spark's schemas and Delta's log use."""
    if isinstance(node, str):
        name = node.upper()
        return parse_type(name) if name.partition("(")[0] in (*_KINDS, *_SYNONYMS) else Type(name)
    if node["type"] == "array":
        return array_of(from_schema_json(node["elementType"]))
    if node["type"] == "map":
        return map_of(from_schema_json(node["keyType"]), from_schema_json(node["valueType"]))
    if node["type"] == "udt":
        return from_schema_json(node["sqlType"])
    return Type(
        "STRUCT",
        fields=tuple((field["name"], from_schema_json(field["type"])) for field in node["fields"]),
    )


class _Parser:
    def __init__(self, text: str, observed: bool) -> None:
        self.text, self.observed = text, observed
        self.tokens = _TOKEN.findall(text)[::-1]

    def type(self, depth: int) -> Type:
        if depth > MAX_NESTING:
            raise ValueError(f"the type is nested more than {MAX_NESTING} levels deep.")
        word = self._next()
        kind = _SYNONYMS.get(word.upper(), word.upper())
        if kind not in _KINDS and not (self.observed and kind == "VOID"):
            raise ValueError(f'"{word}" is not a type.{did_you_mean(word, _KINDS)}')
        if kind == "DECIMAL":
            return self._decimal()
        if kind == "STRING" and self._take("("):
            length = self._number()
            self._expect(")")
            return Type(kind, (length,))
        if kind in _NESTED and self._take("<"):
            return self._nested(kind, depth + 1)
        if kind in _NESTED and depth:
            raise ValueError(
                f'"{self.text}" is not a type: an inner {kind} needs its shape, as in ARRAY<STRING>.'
            )
        return Type(kind)

    def _decimal(self) -> Type:
        if not self._take("("):
            return Type("DECIMAL", (38, 10))
        precision = self._number()
        scale = self._number() if self._take(",") else 0
        self._expect(")")
        if not 0 < precision <= 38 or scale > precision:
            raise ValueError(
                f'"{self.text}" is not a type: precision goes from 1 to 38, and scale up to precision.'
            )
        return Type("DECIMAL", (precision, scale))

    def _nested(self, kind: str, depth: int) -> Type:
        if kind == "ARRAY":
            parsed = array_of(self.type(depth))
        elif kind == "MAP":
            key = self.type(depth)
            self._expect(",")
            parsed = map_of(key, self.type(depth))
        elif self.observed and self._take(">"):
            return VOID
        else:
            fields = [self._field(depth)]
            while self._take(","):
                fields.append(self._field(depth))
            if not self.observed and len({name.lower() for name, _ in fields}) < len(fields):
                raise ValueError(f'"{self.text}" names a field twice.')
            parsed = Type(kind, fields=tuple(fields))
        self._expect(">")
        return parsed

    def _field(self, depth: int) -> tuple[str, Type]:
        name = self._next()
        self._take(":")
        inner = self.type(depth)
        if self._take("NOT"):
            raise ValueError(
                f'"{self.text}": NOT NULL is not supported inside a type. Write it as a check.'
            )
        if self._take("COMMENT"):
            self._next()
        return (name[1:-1].replace("``", "`") if name.startswith("`") else name), inner

    def _next(self) -> str:
        if not self.tokens:
            raise ValueError(f'"{self.text}" is not a type: it ends too soon.')
        return str(self.tokens.pop())

    def _take(self, token: str) -> bool:
        found = bool(self.tokens) and self.tokens[-1].upper() == token
        if found:
            self.tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise ValueError(f'"{self.text}" is not a type: expected "{token}".')

    def _number(self) -> int:
        if not (token := self._next()).isdigit():
            raise ValueError(f'"{self.text}" is not a type: expected a number, not "{token}".')
        return int(token)
