"""SQL that tells the rows of erased subjects. It holds hashes, never a value."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation

from dkops_assets.contracts.models.subjects import Spelling, spelling_of
from dkops_assets.contracts.types.spark_types import FLOATS, INTEGER_BITS, LONG, Type, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, lookup, without_idle_zeros
from dkops_assets.errors import ContractError
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erasure_list import (
    HASH_LENGTH,
    TEXT_TIDYINGS,
    ErasureList,
    load_erasure_list,
)

_MOST_DIGITS = 38
_NUMBERS = {
    "integer": LONG,
    "decimal": Type("DECIMAL", (38, 12)),
}  # as which a text is read, by its column's tidying


@dataclass(frozen=True)
class ErasedRows:
    """Of one table."""

    erased: ErasureList
    columns: tuple[SubjectColumn, ...]

    def condition(self, types: Mapping[str, Type]) -> str | None:
        """For a frame with these columns; never null. None if no row of it can be an erased subject's."""
        kinds = {name.lower(): kind for name, kind in types.items()}
        found = any_of(
            self._within(own, quote_name(own.column), kinds[own.column.lower()], own.path)
            for own in self.columns
            if own.column.lower() in kinds
        )
        return found and f"coalesce({found}, false)"

    def _is_listed(self, column: SubjectColumn, value: str, kind: Type) -> str | None:
        """Return SQL that tells whether a value is an erased subject's, in any spelling that its flows join."""
        subject, spelling = column.subject, spelling_of(kind)
        if not spelling:
            return None
        conditions = [self._has_hash(subject, spelling, _as_text(value, kind))]
        if spelling != "text":
            return conditions[0]
        tidyings = [name for name in TEXT_TIDYINGS if name in column.tidyings]
        if tidyings:
            tidied = value
            for name in tidyings:
                tidied = f"{name}({tidied})"
            conditions.append(self._has_hash(subject, "text", tidied, tidyings))
        for cast, number in _NUMBERS.items():
            if cast in column.tidyings:
                text = _as_text(f"try_cast({value} AS {number.sql})", number)
                conditions.append(self._has_hash(subject, "number", text))
        return any_of(conditions)

    def _has_hash(
        self, subject: str, spelling: Spelling, text: str, tidyings: Sequence[str] = ()
    ) -> str | None:
        hashes = self.erased.listed(subject, spelling, tidyings)
        if not hashes:
            return None
        return has_listed_hash(self.erased.salt(subject, spelling), text, hashes)

    def _within(
        self, own: SubjectColumn, value: str, kind: Type, path: Sequence[str], depth: int = 0
    ) -> str | None:
        if kind.kind == "ARRAY" and kind.fields:
            inner = self._within(own, item := f"__each{depth}", kind.element, path, depth + 1)
            return inner and f"exists({value}, {item} -> {inner})"
        if not path:
            return self._is_listed(own, value, kind)
        field = next((kind for name, kind in kind.fields if name.lower() == path[0]), None)
        if not field or kind.kind != "STRUCT":
            return None
        return self._within(own, f"{value}.{quote_name(path[0])}", field, path[1:], depth)


def has_listed_hash(salt: str, text: str, hashes: Sequence[str]) -> str:
    """Return SQL that tells whether the `salted_hash` of a text, which is given as SQL, is among the hashes.

    The hashes are one constant, in buckets, so neither a row nor the planner pays for the list's length.
    """
    digits = 1 if len(hashes) < 100 else 3
    buckets: list[list[str]] = [[] for _ in range(16**digits)]
    for digest in hashes:
        buckets[int(digest[:digits], 16)].append(digest)
    # Naming the hash twice costs less than naming it in a lambda, which Spark does not compile.
    hashed = f"sha2(concat('{salt}', {text}), 256)"
    number = f"CAST(conv(substring({hashed}, 1, {digits}), 16, 10) AS INT)"
    bucket = lookup([",".join(bucket) for bucket in buckets], "string", number)
    return f"contains({bucket}, substring({hashed}, 1, {HASH_LENGTH}))"


def salted_hash(salt: str, text: bytes) -> str:
    return hashlib.sha256(salt.encode() + text).hexdigest()[:HASH_LENGTH]


def erased_rows(engine: Engine, entity: Entity) -> ErasedRows | None:
    """Return None if the table has no column for a subject on the list.

    Raises StateError if the list is lost, and ContractError if the mark that kept its subjects out is gone.
    """
    erased = load_erasure_list(engine)
    if erased:
        require_marks(engine, entity, erased)
    return listed_in(erased, engine.project.subjects.get(entity.key, ()))


def require_marks(engine: Engine, entity: Entity, erased: ErasureList) -> None:
    """Raise ContractError if a table had a column for a subject, and nothing in or above it has one now."""
    project = engine.project
    for subject, tables in erased.tables.items():
        if str(entity.key) not in tables:
            continue
        is_loaded = bool(entity.kind.ingest)
        guards = (
            {entity.key} if is_loaded else {entity.key, *project.graph.ancestry(entity.upstream)}
        )
        if not any(
            column.subject == subject for key in guards for column in project.subjects.get(key, ())
        ):
            raise ContractError(
                f"{entity.name}: no column identifies a {subject} any more, so those who were erased could come back."
                f'\nMark it again with "subject" in {project.label(entity.table_file)}. If the table has no such '
                f"column now, {resume_erasure_command(project)} takes note of that."
            )


def listed_in(erased: ErasureList | None, columns: Iterable[SubjectColumn]) -> ErasedRows | None:
    listed = tuple(own for own in columns if erased and own.subject in erased.hashes)
    return ErasedRows(erased, listed) if erased and listed else None


def spellings(value: str) -> dict[Spelling, str]:
    """The text that Spark gives for this value in each kind of column that can hold it."""
    found: dict[Spelling, str] = {"text": value}
    with suppress(InvalidOperation):
        number = Decimal(value)
        if (
            value.isascii()
            and "_" not in value
            and number.is_finite()
            and abs(number.adjusted()) <= _MOST_DIGITS
        ):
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
        return (
            len(fraction) <= kind.size[1] and len(whole.lstrip("0")) <= kind.size[0] - kind.size[1]
        )
    if kind.kind in FLOATS:
        return (
            len(fraction) <= 12 and len(whole) <= 26 and Decimal(repr(float(text))) == Decimal(text)
        )
    return not kind.size or len(text) <= kind.size[0]


def _as_text(value: str, kind: Type) -> str:
    text = f"CAST({value} AS STRING)"
    if kind.kind in FLOATS:  # without an exponent
        text = f"CAST(try_cast({text} AS DECIMAL(38,12)) AS STRING)"
    return without_idle_zeros(text) if kind.kind in (*FLOATS, "DECIMAL") else text
