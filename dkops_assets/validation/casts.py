"""How a value of one type fills a column of another, as SQL that never raises."""

from dataclasses import dataclass

from dkops_assets.contracts.types.spark_types import (
    FLOATS,
    INTEGER_BITS,
    TIMES,
    VOID,
    Type,
    quote_name,
)
from dkops_assets.engine.sql import any_of, json_object, json_of, literal, null_of


class Incompatible(Exception):
    """No value of the one type may fill the other."""


@dataclass(frozen=True)
class Cast:
    value: str
    bad: str | None = None  # true where the value does not fit
    extra: str | None = None  # JSON of the STRUCT fields that the target does not declare


def same_shape(one: Type, other: Type) -> bool:
    """Whether Delta stores both alike."""
    return one.sql.lower() == other.sql.lower()


def as_partition_value(expression: str, kind: Type) -> str:
    """Delta stores an empty partition value as null, so it must be judged and compared as one."""
    return (
        f"CASE WHEN length({expression}) > 0 THEN {expression} END"
        if can_be_empty(kind)
        else expression
    )


def can_be_empty(kind: Type) -> bool:
    return kind.kind in ("STRING", "BINARY")


def json_value(expression: str, kind: Type) -> str:
    if kind.is_nested or kind.kind == "VARIANT":
        return json_of(expression)
    unbracketed = f"regexp_replace({json_of(f'array({expression})')}, '^.|.$', '')"
    return f"CASE WHEN {expression} IS NOT NULL THEN {unbracketed} END"


class Caster:
    """The rules for frames: numbers fill numbers and times fill times, but text is only ever text."""

    def cast(self, expression: str, source: Type, target: Type, depth: int = 0) -> Cast:
        if source == VOID:
            return Cast(null_of(target))
        if source == target:
            return Cast(expression)
        if not target.is_nested:
            return self._scalar(expression, source, target)
        if source.kind != target.kind:
            raise Incompatible
        if target.kind == "STRUCT":
            return self._struct(expression, source, target, depth)
        return self._collection(expression, source, target, depth)

    def _scalar(self, expression: str, source: Type, target: Type) -> Cast:
        if source.kind == target.kind == "STRING":
            return Cast(
                expression, f"length({expression}) > {target.size[0]}" if target.size else None
            )
        if source.kind in TIMES and target.kind in TIMES:
            return Cast(f"CAST({expression} AS {target.sql})")
        if not (source.is_number and target.is_number):
            raise Incompatible
        value = f"try_cast({expression} AS {target.sql})"
        if widens(source, target) or target.kind == "DOUBLE":
            return Cast(value)
        if target.kind == "FLOAT":
            endless = "CAST('Infinity' AS DOUBLE)"
            return Cast(
                value, f"abs({value}) = {endless} AND abs(CAST({expression} AS DOUBLE)) < {endless}"
            )
        fraction = (
            f"{expression} % 1 != 0"
            if target.kind in INTEGER_BITS and source.kind not in INTEGER_BITS
            else None
        )
        return Cast(value, f"{expression} IS NOT NULL AND {any_of([f'{value} IS NULL', fraction])}")

    def _struct(self, expression: str, source: Type, target: Type, depth: int) -> Cast:
        given = dict(source.fields)
        by_lower = {name.lower(): name for name in given}
        pairs = {
            name: by_lower[name.lower()] for name, _ in target.fields if name.lower() in by_lower
        }
        if not pairs:
            raise Incompatible

        def field(name: str) -> str:
            return f"({expression}).{quote_name(name)}"

        casts = {
            name: self.cast(field(pairs[name]), given[pairs[name]], kind, depth)
            if name in pairs
            else Cast(null_of(kind))
            for name, kind in target.fields
        }
        unused = [
            (name, json_value(field(name), kind))
            for name, kind in given.items()
            if name not in pairs.values()
        ]
        return _struct_of(f"{expression} IS NOT NULL", casts, unused)

    def _collection(self, expression: str, source: Type, target: Type, depth: int) -> Cast:
        item = f"__item{depth}"
        inner = self.cast(item, source.element, target.element, depth + 1)
        items = expression if target.kind == "ARRAY" else f"map_values({expression})"
        value = f"transform({items}, {item} -> {inner.value})"
        bad = inner.bad and f"exists({items}, {item} -> coalesce({inner.bad}, false))"
        extra = inner.extra and (
            f"CASE WHEN exists({items}, {item} -> {inner.extra} IS NOT NULL) "
            f"THEN concat('[', array_join(transform({items}, {item} -> {inner.extra}), ',', 'null'), ']') END"
        )
        if target.kind == "ARRAY":
            return Cast(value, bad, extra)
        key = self.cast(item, source.fields[0][1], target.fields[0][1], depth + 1)
        keys = f"transform(map_keys({expression}), {item} -> {key.value})"
        bad = any_of(
            [
                bad,
                key.bad and f"exists(map_keys({expression}), {item} -> coalesce({key.bad}, false))",
            ]
        )
        if key.value == item:
            return Cast(f"map_from_arrays({keys}, {value})", bad, extra)
        clash = f"size(array_distinct(array_compact({keys}))) < size({expression})"
        return Cast(
            f"CASE WHEN NOT {clash} THEN map_from_arrays({keys}, {value}) END",
            any_of([bad, clash]),
            extra,
        )


def _struct_of(present: str, casts: dict[str, Cast], unused: list[tuple[str, str]]) -> Cast:
    fields = ", ".join(f"{literal(name)}, {cast.value}" for name, cast in casts.items())
    extras = [*unused, *((name, cast.extra) for name, cast in casts.items() if cast.extra)]
    bad = any_of(cast.bad for cast in casts.values())
    return Cast(f"CASE WHEN {present} THEN named_struct({fields}) END", bad, json_object(extras))


def widens(old: Type, new: Type) -> bool:
    """Whether every value of the old type is kept exactly by the new one."""
    if same_shape(old, new):
        return True
    if old.is_nested:
        wanted = {name.lower(): kind for name, kind in new.fields}
        return old.kind == new.kind and all(
            name.lower() in wanted and widens(kind, wanted[name.lower()])
            for name, kind in old.fields
        )
    if old.kind in INTEGER_BITS:
        bits = INTEGER_BITS[old.kind]
        if new.kind == "DECIMAL":
            return new.size[0] - new.size[1] >= len(str(2 ** (bits - 1)))
        return INTEGER_BITS.get(new.kind, 0) > bits or (new.kind == "DOUBLE" and bits <= 32)
    if old.kind == new.kind == "DECIMAL":
        return new.size[1] >= old.size[1] and new.size[0] - new.size[1] >= old.size[0] - old.size[1]
    return (old.kind, new.kind) in (FLOATS, ("DATE", "TIMESTAMP"), ("DATE", "TIMESTAMP_NTZ"))
