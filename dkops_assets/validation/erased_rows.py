"""Builds the SQL that recognises the rows of erased subjects, so that no write brings them back.

A *subject* is a kind of person, such as `customer`, whom a marked column identifies. The erasure
list has salted hashes of the erased values, and so does the SQL: it never holds a value. A value is
hashed in a *spelling*, as text, number or date. A *tidying* is what a flow does to a column, such
as `trim` or a cast, and makes several values the same person.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, InvalidOperation

from dkops_assets.contracts.models.subjects import Spelling, find_spelling
from dkops_assets.contracts.types.spark_types import (
    FLOAT_KINDS,
    INTEGER_BITS,
    LONG,
    Type,
    quote_name,
)
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, build_array_lookup, strip_trailing_zeros
from dkops_assets.errors import ContractError
from dkops_assets.graph.checks.renames import list_former_keys
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erasure_list import (
    HASH_LENGTH,
    TEXT_TIDYINGS,
    ErasureList,
    load_erasure_list,
)
from dkops_assets.validation.former_names import load_former_names

_MOST_DIGITS = 38  # that a DECIMAL can have
# For each tidying that is a cast, the type as which a text is read to compare it as a number.
_CAST_TYPES = {"integer": LONG, "decimal": Type("DECIMAL", (38, 12))}


@dataclass(frozen=True)
class ErasedRows:
    """Recognises the rows of erased subjects in one table.

    Attributes:
        columns: The table's columns, or nested fields, that identify a subject on the list.
    """

    erased: ErasureList
    columns: tuple[SubjectColumn, ...]

    def condition(self, types: Mapping[str, Type]) -> str | None:
        """Return SQL that is true for the row of an erased subject, and false for any other.

        Args:
            types: The columns of the frame that the SQL is for.

        Returns:
            None if no row of such a frame can be an erased subject's.
        """
        by_lower_name = {name.lower(): kind for name, kind in types.items()}
        conditions = []
        for column in self.columns:
            kind = by_lower_name.get(column.column.lower())
            if kind is not None:
                value = quote_name(column.column)
                conditions.append(self._nested_condition(column, value, kind, column.path))
        is_erased = any_of(conditions)
        if not is_erased:
            return None
        return f"coalesce({is_erased}, false)"

    def _nested_condition(
        self, column: SubjectColumn, value: str, kind: Type, path: Sequence[str], depth: int = 0
    ) -> str | None:
        """Return SQL that looks for an erased subject at a path of fields within a value.

        Every element of an array on the way is searched. Return None if there is no such path.

        Args:
            value: SQL for the value, whose type is `kind`.
            path: The lower-case fields still to follow, such as ["buyer", "email"].
            depth: How many arrays enclose the value, so that each lambda has its own name.
        """
        if kind.kind == "ARRAY" and kind.fields:
            item = f"__each{depth}"
            in_item = self._nested_condition(column, item, kind.element, path, depth + 1)
            if not in_item:
                return None
            return f"exists({value}, {item} -> {in_item})"
        if not path:
            return self._value_condition(column, value, kind)
        if kind.kind != "STRUCT":
            return None
        for name, field_type in kind.fields:
            if name.lower() == path[0]:
                field = f"{value}.{quote_name(path[0])}"
                return self._nested_condition(column, field, field_type, path[1:], depth)
        return None

    def _value_condition(self, column: SubjectColumn, value: str, kind: Type) -> str | None:
        """Return SQL that is true where a plain value is erased, as it is or after its tidyings.

        Return None if the value's type cannot identify a subject, or if the list has no hash to
        compare it with.
        """
        subject = column.subject
        spelling = find_spelling(kind)
        if not spelling:
            return None
        as_it_is = self._hash_condition(subject, spelling, _as_hashed_text(value, kind))
        if spelling != "text":
            return as_it_is

        conditions = [as_it_is]
        tidyings = [name for name in TEXT_TIDYINGS if name in column.tidyings]
        if tidyings:
            tidied = value
            for function in tidyings:
                tidied = f"{function}({tidied})"
            conditions.append(self._hash_condition(subject, "text", tidied, tidyings))
        for tidying, number_type in _CAST_TYPES.items():
            if tidying in column.tidyings:
                number = _as_hashed_text(f"try_cast({value} AS {number_type.sql})", number_type)
                conditions.append(self._hash_condition(subject, "number", number))
        return any_of(conditions)

    def _hash_condition(
        self, subject: str, spelling: Spelling, text: str, tidyings: Sequence[str] = ()
    ) -> str | None:
        """Return SQL that is true where the hash of `text`, which is SQL too, is on the list.

        Return None if the list has no hash for this subject, spelling and tidyings.
        """
        hashes = self.erased.list_hashes(subject, spelling, tidyings)
        if not hashes:
            return None
        return listed_hash_condition(self.erased.salt(subject, spelling), text, hashes)


def listed_hash_condition(salt: str, text: str, hashes: Sequence[str]) -> str:
    """Return SQL that is true where the `salted_hash` of a text is among some hashes.

    The hashes are one constant, in buckets by their first digits, so that a long list slows down
    neither the rows nor Spark's planner.

    Args:
        text: SQL for the text.
    """
    digits = 1 if len(hashes) < 100 else 3
    buckets: list[list[str]] = [[] for _ in range(16**digits)]
    for digest in hashes:
        buckets[int(digest[:digits], 16)].append(digest)
    # Computing the hash twice costs less than naming it in a lambda, which Spark does not compile.
    row_hash = f"sha2(concat('{salt}', {text}), 256)"
    bucket_number = f"CAST(conv(substring({row_hash}, 1, {digits}), 16, 10) AS INT)"
    # A bucket is one text, such as "a01f...,a7c2...", in which the row's hash is searched for.
    row_bucket = build_array_lookup(
        [",".join(bucket) for bucket in buckets], "string", bucket_number
    )
    return f"contains({row_bucket}, substring({row_hash}, 1, {HASH_LENGTH}))"


def salted_hash(salt: str, text: bytes) -> str:
    """Return the hash under which the erasure list has a value, given the value's text in UTF-8."""
    return hashlib.sha256(salt.encode() + text).hexdigest()[:HASH_LENGTH]


def load_erased_rows(engine: Engine, entity: Entity) -> ErasedRows | None:
    """Load the erasure list, and return what recognises a table's rows of erased subjects.

    Returns:
        None if the table has no column for a subject on the list.

    Raises:
        StateError: If the list is lost or damaged.
        ContractError: If the `subject` mark that kept erased people out of the table is gone.
    """
    erased = load_erasure_list(engine)
    if erased:
        require_subject_marks(engine, entity, erased)
    return match_erased_rows(erased, engine.project.subjects.get(entity.key, ()))


def require_subject_marks(engine: Engine, entity: Entity, erased: ErasureList) -> None:
    """Make sure that a table which had a column for an erased subject is still protected.

    Raises:
        ContractError: If neither the table nor any table upstream has such a column now.
    """
    project = engine.project
    names = {str(entity.key), *load_former_names(engine, entity.key)}
    names.update(str(key) for key in list_former_keys(entity, project.graph.domains))
    for subject, tables in erased.tables.items():
        if names.isdisjoint(tables):
            continue
        protectors = {entity.key}
        if not entity.kind.ingest:
            protectors.update(project.graph.ancestry(entity.upstream))
        marked_subjects: set[str] = set()
        for key in protectors:
            marked_subjects.update(column.subject for column in project.subjects.get(key, ()))
        if subject not in marked_subjects:
            raise ContractError(
                f"{entity.name}: no column identifies a {subject} any more, so those who were "
                "erased could come back.\n"
                f'Mark it again with "subject" in {project.label(entity.table_file)}. If the table '
                f"has no such column now, {resume_erasure_command(project)} takes note of that."
            )


def match_erased_rows(
    erased: ErasureList | None, columns: Iterable[SubjectColumn]
) -> ErasedRows | None:
    """Return an `ErasedRows` for those of the columns whose subject is on the erasure list.

    Return None if there is no list, or no such column.
    """
    if not erased:
        return None
    listed_columns = tuple(column for column in columns if column.subject in erased.hashes)
    if not listed_columns:
        return None
    return ErasedRows(erased, listed_columns)


def list_spellings(value: str) -> dict[Spelling, str]:
    """Return the text that is hashed for a value, in each kind of column that can hold the value.

    For example, "007.50" gives {"text": "007.50", "number": "7.5"}.
    """
    texts: dict[Spelling, str] = {"text": value}
    number_text = _spell_as_number(value)
    if number_text is not None:
        texts["number"] = number_text
    with suppress(ValueError):
        if date.fromisoformat(value).isoformat() == value:
            texts["date"] = value
    return texts


def fits_type(value: str, kind: Type) -> bool:
    """Tell whether a column of some type can hold a value, which is given as text, exactly.

    `dkops erase` uses this to notice a value that none of the subject's columns can hold.
    """
    spelling = find_spelling(kind)
    if not spelling:
        return False
    text = list_spellings(value).get(spelling)
    if text is None:
        return False
    whole, _, fraction = text.removeprefix("-").partition(".")
    if kind.kind in INTEGER_BITS:
        limit = 2 ** (INTEGER_BITS[kind.kind] - 1)
        return not fraction and -limit <= int(text) < limit
    if kind.kind == "DECIMAL":
        precision, scale = kind.size
        return len(fraction) <= scale and len(whole.lstrip("0")) <= precision - scale
    if kind.kind in FLOAT_KINDS:
        is_comparable = len(fraction) <= 12 and len(whole) <= 26  # as a DECIMAL(38,12)
        return is_comparable and Decimal(repr(float(text))) == Decimal(text)
    # A text or a date. Only a text of limited length, such as VARCHAR(10), has a size.
    return not kind.size or len(text) <= kind.size[0]


def _spell_as_number(value: str) -> str | None:
    """Return a number without exponent or needless zeros. None if no number column can hold it."""
    if not value.isascii() or "_" in value:  # Python reads such numbers, but Spark does not
        return None
    try:
        number = Decimal(value)
    except InvalidOperation:
        return None
    # `adjusted` is the exponent of the first digit: 2 for 123, and -3 for 0.001.
    if not number.is_finite() or abs(number.adjusted()) > _MOST_DIGITS:
        return None
    if not number:
        return "0"
    text = f"{number:f}"
    if "." in text:
        return text.rstrip("0").removesuffix(".")
    return text


def _as_hashed_text(value: str, kind: Type) -> str:
    """Return SQL for the text of a value that is hashed. It equals what `list_spellings` gives."""
    text = f"CAST({value} AS STRING)"
    if kind.kind in FLOAT_KINDS:
        text = f"CAST(try_cast({text} AS DECIMAL(38,12)) AS STRING)"  # to get rid of an exponent
    if kind.kind in (*FLOAT_KINDS, "DECIMAL"):
        return strip_trailing_zeros(text)
    return text
