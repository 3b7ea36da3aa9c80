"""Finds erased subjects in records that are kept as JSON text: rescued, quarantined, or waiting in an inbox.

Only `formats` knows how loading reads a value, so the texts that have a key like the subject's column are brought here,
where `subject_search` judges them. Spark gets a condition over salted hashes of the texts that were found. Such a
condition may end up in a Delta log, and so never holds a value. Bronze's loads and `runner.erased_tables` call this.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.bronze.landing.listing import root_of
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import any_of, constants
from dkops_assets.formats.columns.path_values import captured_values, folder_values
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.graph.technical_columns import RESCUED, SOURCE_FILE
from dkops_assets.validation.erased_rows import ErasedRows, has_listed_hash, salted_hash

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from dkops_assets.bronze.erasure.subject_search import SubjectSearch


@dataclass(frozen=True)
class ErasedRecords:
    """Gives conditions that tell the records of erased subjects. Each holds only for the rows that it was made from."""

    rows: ErasedRows
    table: TableKeys  # whose columns the records were to fill
    types: Mapping[str, Type]  # as they are stored
    source: Source

    @staticmethod
    def of(rows: ErasedRows, entity: Entity, types: Mapping[str, Type]) -> ErasedRecords:
        source = entity.ingestion.source if entity.ingestion else Source()
        return ErasedRecords(rows, entity.table, types, source)

    def in_rows(self, frame: DataFrame | None) -> str | None:
        """Return a condition for the table's own rows, or None if no row of such a table can be an erased subject's.

        Bronze rescues a column that was not declared, or that had a bad field, so `_rescued_data` is searched too.

        Args:
            frame: The rows. None if it is known that they have nothing in `_rescued_data`.
        """
        in_columns = self.rows.condition(self.types)
        stored = {name.lower() for name in self.types}
        if RESCUED not in stored:
            return in_columns
        conditions = [in_columns or "false"]
        if frame is None:
            return conditions[0]
        for own in self.rows.columns:
            may_be_rescued = "true"
            if own.column.lower() in stored and not own.path:
                may_be_rescued = f"{quote_name(own.column)} IS NULL"
            search = self._search(own)
            found = self._find_texts(
                frame.where(may_be_rescued), RESCUED, search.loose_names, search.is_in_rescued
            )
            if found:
                conditions.append(f"{may_be_rescued} AND {found}")
        return any_of(conditions)

    def in_text(self, frame: DataFrame, record: str) -> str | None:
        """Return a condition for the rows whose record is an erased subject's, or None if there are none.

        `record` is SQL that gives each row's record as JSON.
        """
        searches = [self._search(own) for own in self.rows.columns]
        names = {name for search in searches for name in search.loose_names}
        return self._find_texts(
            frame, record, names, lambda text: any(one.is_in_record(text) for one in searches)
        )

    def in_row_text(self, frame: DataFrame, record: str) -> str | None:
        """Do as `in_text`, where the record is a stored row as JSON, which may have rescued values of its own."""
        searches = [self._search(own) for own in self.rows.columns]
        names = {loose(RESCUED), *(name for search in searches for name in search.loose_names)}
        return self._find_texts(
            frame, record, names, lambda text: any(one.is_in_row(text) for one in searches)
        )

    def in_paths(self, ingest: Ingest, paths: Iterable[str]) -> str | None:
        """Return a condition for the rows of the files whose path names an erased subject. No record shows that."""
        searches = [self._search(own) for own in self.rows.columns]
        hashes = []
        for path in paths:
            values = _values_in_path(ingest, path)
            if any(search.is_in_fields(values) for search in searches):
                hashes.append(salted_hash(self._salt, path.encode()))
        return self._has_hash(SOURCE_FILE, hashes)

    @property
    def _salt(self) -> str:
        return self.rows.erased.salt("", "text")  # no subject has an empty name

    def _search(self, own: SubjectColumn) -> SubjectSearch:
        from dkops_assets.bronze.erasure.subject_search import (
            SubjectSearch,
        )  # an idle run needs no Arrow

        return SubjectSearch(self.rows.erased, own, self.table, self.types, self.source)

    def _find_texts(
        self,
        frame: DataFrame,
        record: str,
        loose_names: Collection[str],
        is_erased: Callable[[str], bool],
    ) -> str | None:
        """Return a condition for the rows whose text `is_erased`. A text with none of the names as a key is spared."""
        texts = frame.selectExpr(f"{record} AS text").where("text IS NOT NULL")
        # A text that Spark cannot parse gives a null key. Loading may still read it, as it does NaN.
        keys = texts.selectExpr(
            "explode(coalesce(json_object_keys(text), array(NULL))) AS key"
        ).distinct()
        wanted = [
            key for key in _read_texts(keys, "key") if key is None or loose(key) in loose_names
        ]
        if not wanted:
            return None
        named = constants([key for key in wanted if key is not None], "string")
        candidates = texts.where(f"coalesce(arrays_overlap(json_object_keys(text), {named}), true)")
        hashes = set()
        for (text,) in candidates.selectExpr("CAST(text AS BINARY)").toLocalIterator():
            if is_erased(text.decode(errors="replace")):
                hashes.add(salted_hash(self._salt, bytes(text)))
        return self._has_hash(record, hashes)

    def _has_hash(self, text: str, hashes: Collection[str]) -> str | None:
        if not hashes:
            return None
        return f"coalesce({has_listed_hash(self._salt, text, sorted(hashes))}, false)"


def _read_texts(frame: DataFrame, column: str) -> Iterable[str | None]:
    """Yield a column's texts, one partition at a time. A message from Kafka need not be valid UTF-8."""
    for (text,) in frame.selectExpr(f"CAST({column} AS BINARY)").toLocalIterator():
        yield None if text is None else text.decode(errors="replace")


def _values_in_path(ingest: Ingest, path: str) -> dict[str, str | None]:
    """Return the values that a file's path gives its rows."""
    root = root_of(ingest.path or "")
    name = path.removeprefix(f"{root}/")
    if name == path:  # Landing has moved since
        name = path.rpartition(f"/{root.rpartition('/')[2]}/")[2]
    return folder_values(name) | (captured_values(name, ingest.contract.source) or {})
