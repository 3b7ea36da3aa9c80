"""SQL that tells the rows of erased subjects. It holds hashes, never a value."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation

from dkops_assets.contracts.subjects import Spelling, spelling_of
from dkops_assets.contracts.types import FLOATS, INTEGER_BITS, Type, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, lookup, without_idle_zeros
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erasure_list import HASH_LENGTH, ErasureList, load_erasure_list

_MOST_DIGITS = 38


@dataclass(frozen=True)
class ErasedRows:
    """Of one table."""

    erased: ErasureList
    columns: tuple[SubjectColumn, ...]

    def condition(self, types: Mapping[str, Type]) -> str | None:
        """For a frame with these columns; never null. None if no row of it can be an erased subject's."""
        kinds = {name.lower(): kind for name, kind in types.items()}
        found = any_of(
            self._within(own.subject, quote_name(own.column), kinds[own.column.lower()], own.path)
            for own in self.columns
            if own.column.lower() in kinds
        )
        return found and f"coalesce({found}, false)"

    def is_listed(self, subject: str, value: str, kind: Type) -> str | None:
        """The hashes are one constant, in buckets, so neither a row nor the planner pays for the list's length."""
        if not (spelling := spelling_of(kind)) or not (hashes := self.erased.hashes.get(subject, {}).get(spelling)):
            return None
        digits = 1 if len(hashes) < 100 else 3
        buckets: list[list[str]] = [[] for _ in range(16**digits)]
        for digest in hashes:
            buckets[int(digest[:digits], 16)].append(digest)
        # Naming the hash twice costs less than naming it in a lambda, which Spark does not compile.
        hashed = f"sha2(concat('{self.erased.salt(subject, spelling)}', {_as_text(value, kind)}), 256)"
        number = f"CAST(conv(substring({hashed}, 1, {digits}), 16, 10) AS INT)"
        bucket = lookup([",".join(bucket) for bucket in buckets], "string", number)
        return f"contains({bucket}, substring({hashed}, 1, {HASH_LENGTH}))"

    def _within(self, subject: str, value: str, kind: Type, path: Sequence[str], depth: int = 0) -> str | None:
        if kind.kind == "ARRAY" and kind.fields:
            inner = self._within(subject, item := f"__each{depth}", kind.element, path, depth + 1)
            return inner and f"exists({value}, {item} -> {inner})"
        if not path:
            return self.is_listed(subject, value, kind)
        field = next((kind for name, kind in kind.fields if name.lower() == path[0]), None)
        if not field or kind.kind != "STRUCT":
            return None
        return self._within(subject, f"{value}.{quote_name(path[0])}", field, path[1:], depth)


def erased_rows(engine: Engine, entity: Entity) -> ErasedRows | None:
    """None if the table has no column for a subject on the list. Raises StateError if the list is lost."""
    columns = engine.project.subjects.get(entity.key)
    return listed_in(load_erasure_list(engine), columns) if columns else None


def listed_in(erased: ErasureList | None, columns: Iterable[SubjectColumn]) -> ErasedRows | None:
    listed = tuple(own for own in columns if erased and own.subject in erased.hashes)
    return ErasedRows(erased, listed) if erased and listed else None


def spellings(value: str) -> dict[Spelling, str]:
    """The text that Spark gives for this value in each kind of column that can hold it."""
    found: dict[Spelling, str] = {"text": value}
    with suppress(InvalidOperation):
        number = Decimal(value)
        if value.isascii() and "_" not in value and number.is_finite() and abs(number.adjusted()) <= _MOST_DIGITS:
            text = f"{number:f}" if number else "0"
            found["number"] = text.rstrip("0").removesuffix(".") if "." in text else text
    with suppress(ValueError):
        if date.fromisoformat(value).isoformat() == value:
            found["date"] = value
    return found


def fits(value: str, kind: Type) -> bool:
    if not (spelling := spelling_of(kind)) or (text := spellings(value).get(spelling)) is None:
        return False
    whole, _, fraction = text.removeprefix("-").partition(".")
    if kind.kind in INTEGER_BITS:
        return not fraction and -(limit := 2 ** (INTEGER_BITS[kind.kind] - 1)) <= int(text) < limit
    if kind.kind == "DECIMAL":
        return len(fraction) <= kind.size[1] and len(whole.lstrip("0")) <= kind.size[0] - kind.size[1]
    if kind.kind in FLOATS:
        return len(fraction) <= 12 and len(whole) <= 26 and Decimal(repr(float(text))) == Decimal(text)
    return not kind.size or len(text) <= kind.size[0]


def _as_text(value: str, kind: Type) -> str:
    text = f"CAST({value} AS STRING)"
    if kind.kind in FLOATS:  # without an exponent
        text = f"CAST(try_cast({text} AS DECIMAL(38,12)) AS STRING)"
    return without_idle_zeros(text) if kind.kind in (*FLOATS, "DECIMAL") else text
