"""Finds erased subjects in records that are kept as JSON: rescued, quarantined, or in an inbox.

Only `formats` knows how loading reads a value, so the texts that have a key like the subject's
column are brought to this process, where `subject_search` judges them. Spark gets a condition over
salted hashes of the texts that were found. Such a condition may end up in a Delta log, and so never
holds a value. Bronze's loads and `dkops erase` call this.

An *erased subject* is a person whose data was erased, and a *marked* column is one that identifies
such people. An *inbox* is the table in which a stream's records wait to be loaded.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.bronze.landing.listing import find_source_root
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import any_of, build_constant_array
from dkops_assets.formats.columns.path_values import capture_path_values, parse_folder_values
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.graph.technical_columns import RESCUED, SOURCE_FILE
from dkops_assets.validation.erased_rows import ErasedRows, listed_hash_condition, salted_hash

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from dkops_assets.bronze.erasure.subject_search import SubjectSearch


@dataclass(frozen=True)
class ErasedRecords:
    """Builds SQL conditions that are true for the records of erased subjects.

    Each condition holds only for the rows that it was made from.
    """

    rows: ErasedRows
    table: TableKeys  # whose columns the records were to fill
    types: Mapping[str, Type]  # as they are stored
    source: Source

    @staticmethod
    def of(rows: ErasedRows, entity: Entity, types: Mapping[str, Type]) -> ErasedRecords:
        """Return the builder for an entity. `rows` has its erased subjects and marked columns."""
        source = entity.ingestion.source if entity.ingestion else Source()
        return ErasedRecords(rows, entity.table, types, source)

    def build_row_condition(self, frame: DataFrame | None) -> str | None:
        """Return a condition for the table's rows of erased subjects, or None if it can have none.

        Bronze rescues a column that was not declared, or that had a bad field, so `_rescued_data`
        is searched too.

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
        for marked in self.rows.columns:
            may_be_rescued = "true"
            if marked.column.lower() in stored and not marked.path:
                may_be_rescued = f"{quote_name(marked.column)} IS NULL"
            search = self._make_search(marked)
            in_rescued = self._find_texts(
                frame.where(may_be_rescued), RESCUED, search.loose_names, search.is_in_rescued
            )
            if in_rescued:
                conditions.append(f"{may_be_rescued} AND {in_rescued}")
        return any_of(conditions)

    def build_record_condition(self, frame: DataFrame, record: str) -> str | None:
        """Return a condition for the rows whose record is an erased subject's, or None if none is.

        Args:
            frame: The rows to search.
            record: SQL that gives each row's record as JSON.
        """
        searches = self._make_searches()
        names = _collect_loose_names(searches)
        return self._find_texts(
            frame, record, names, lambda text: any(search.is_in_record(text) for search in searches)
        )

    def build_row_text_condition(self, frame: DataFrame, record: str) -> str | None:
        """Return the condition of `build_record_condition`, for stored rows as JSON.

        Such a row may have a `_rescued_data` of its own, which is searched too.
        """
        searches = self._make_searches()
        names = _collect_loose_names(searches) | {simplify_name(RESCUED)}
        return self._find_texts(
            frame, record, names, lambda text: any(search.is_in_row(text) for search in searches)
        )

    def build_path_condition(self, ingest: Ingest, paths: Iterable[str]) -> str | None:
        """Return a condition for the rows of the files whose path names an erased subject.

        The records do not show such a value. Return None if none of the `paths` has one.
        """
        searches = self._make_searches()
        hashes = []
        for path in paths:
            values = _read_path_values(ingest, path)
            if any(search.is_in_fields(values) for search in searches):
                hashes.append(salted_hash(self._salt, path.encode()))
        return self._build_hash_condition(SOURCE_FILE, hashes)

    @property
    def _salt(self) -> str:
        """The salt for hashes of whole texts, which differs from that of every kind of subject."""
        return self.rows.erased.salt("", "text")  # no subject has an empty name

    def _make_searches(self) -> list[SubjectSearch]:
        """Return a search for each column that identifies an erased kind of subject."""
        return [self._make_search(marked) for marked in self.rows.columns]

    def _make_search(self, marked: SubjectColumn) -> SubjectSearch:
        # Imported here, since an idle run must not load Arrow.
        from dkops_assets.bronze.erasure.subject_search import SubjectSearch

        return SubjectSearch(self.rows.erased, marked, self.table, self.types, self.source)

    def _find_texts(
        self,
        frame: DataFrame,
        record: str,
        loose_names: Collection[str],
        is_erased: Callable[[str], bool],
    ) -> str | None:
        """Return a condition for the rows whose text `is_erased` accepts, or None for no row.

        `record` is SQL for each row's JSON text. A text is fetched only if Spark cannot parse it,
        or if one of its keys, without case or punctuation, is in `loose_names`.
        """
        texts = frame.selectExpr(f"{record} AS text").where("text IS NOT NULL")
        # A text that Spark cannot parse gives a null key. Loading may still read it, as it does
        # NaN.
        keys = texts.selectExpr(
            "explode(coalesce(json_object_keys(text), array(NULL))) AS key"
        ).distinct()
        wanted = [
            key
            for key in _read_texts(keys, "key")
            if key is None or simplify_name(key) in loose_names
        ]
        if not wanted:
            return None
        named = build_constant_array([key for key in wanted if key is not None], "string")
        candidates = texts.where(f"coalesce(arrays_overlap(json_object_keys(text), {named}), true)")
        hashes = set()
        for (text,) in candidates.selectExpr("CAST(text AS BINARY)").toLocalIterator():
            if is_erased(text.decode(errors="replace")):
                hashes.add(salted_hash(self._salt, bytes(text)))
        return self._build_hash_condition(record, hashes)

    def _build_hash_condition(self, text: str, hashes: Collection[str]) -> str | None:
        """Return SQL that tells whether a text has one of the hashes, or None if there are none."""
        if not hashes:
            return None
        return f"coalesce({listed_hash_condition(self._salt, text, sorted(hashes))}, false)"


def _collect_loose_names(searches: Iterable[SubjectSearch]) -> set[str]:
    """Return the keys that any of the searches reads, without case or punctuation."""
    names: set[str] = set()
    for search in searches:
        names.update(search.loose_names)
    return names


def _read_texts(frame: DataFrame, column: str) -> Iterable[str | None]:
    """Yield a column's texts, one partition at a time.

    They are fetched as bytes, because a message from Kafka need not be valid UTF-8.
    """
    for (text,) in frame.selectExpr(f"CAST({column} AS BINARY)").toLocalIterator():
        yield None if text is None else text.decode(errors="replace")


def _read_path_values(ingest: Ingest, path: str) -> dict[str, str | None]:
    """Return the values that a file's path gives its rows: `{"id": "7"}` for `id=7/a.csv`."""
    root = find_source_root(ingest.path or "")
    name = path.removeprefix(f"{root}/")
    if name == path:  # Landing has moved since
        feed_folder = root.rpartition("/")[2]
        name = path.rpartition(f"/{feed_folder}/")[2]
    return parse_folder_values(name) | (capture_path_values(name, ingest.contract.source) or {})
