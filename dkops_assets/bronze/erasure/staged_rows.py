"""Finds the rows of erased subjects in a staged delivery with no JVM, for `verdicts.in_arrow`.

It finds the rows that `verdicts.in_spark` finds with `ErasedRecords`: by a marked column (one that
identifies a subject), by `_rescued_data`, and by the text of a record that has no values.

An *erased subject* is a person whose data `dkops erase` has removed, and whose records must not be
loaded again. A staged row is known by FILE_INDEX, its file's position in the delivery, and
POSITION, its own position in that file. FAULTS lists the rules that it breaks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.bronze.erasure.subject_search import SubjectSearch
from dkops_assets.bronze.staging.staged_delivery import StagedDelivery, member_key
from dkops_assets.contracts.models.subjects import find_spelling
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.arrays import as_mask
from dkops_assets.formats.staged import (
    FAULTS,
    FILE_INDEX,
    MEMBER_SHIFT,
    POSITION,
    RECORD,
    UNREADABLE,
)
from dkops_assets.formats.values.texts import quote_json
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.validation.erased_rows import ErasedRows, load_erased_rows
from dkops_assets.validation.erased_values import ErasedValues


class ErasedStagedRows:
    """The rows of erased subjects in one delivery, which must be on this machine's disk.

    They are found once, when the object is made.
    """

    def __init__(self, view: TableView[Ledger], staged: StagedDelivery) -> None:
        self._places: set[tuple[int, int]] = set()  # each row's file, and its position there
        # By `member_key`: how many erased rows have no fault, and something in `_rescued_data`.
        # Staging has counted them as rescued, so the caller subtracts them.
        self.rescued: Counter[int] = Counter()
        subjects = load_erased_rows(view.engine, view.entity)
        if subjects:
            searches = [
                _ColumnSearch(view, staged, subjects, marked) for marked in subjects.columns
            ]
            self._search_delivery(searches, staged)
        self._positions = np.array([position for _, position in self._places], np.int64)

    def __len__(self) -> int:
        return len(self._places)

    def has(self, file: int, position: int) -> bool:
        """Tell whether the record at a position in a file is an erased subject's."""
        return (file, position) in self._places

    def rows_in(self, batch: pa.RecordBatch) -> list[int]:
        """Return the numbers of the erased rows in a batch that has FILE_INDEX and POSITION."""
        if not self._places:
            return []
        files = batch[FILE_INDEX].to_numpy()
        positions = batch[POSITION].to_numpy()
        candidates = np.flatnonzero(np.isin(positions, self._positions)).tolist()
        return [row for row in candidates if self.has(int(files[row]), int(positions[row]))]

    def _search_delivery(self, searches: Sequence["_ColumnSearch"], staged: StagedDelivery) -> None:
        """Read the staged rows, and note the place of each that one of the searches finds."""
        marked = dict.fromkeys(search.column.name for search in searches if search.column)
        for batch in staged.read_batches([*marked, RESCUED, FAULTS, RECORD, FILE_INDEX, POSITION]):
            is_erased = np.logical_or.reduce([search.find(batch) for search in searches])
            for number, text in _yield_unreadable_records(batch):
                is_erased[number] |= any(search.texts.is_in_record(text) for search in searches)
            erased = batch.select([RESCUED, FAULTS, FILE_INDEX, POSITION]).filter(is_erased)
            for row in erased.to_pylist():
                self._places.add((row[FILE_INDEX], row[POSITION]))
                if row[RESCUED] is not None and row[FAULTS] is None:
                    self.rescued[member_key(row[FILE_INDEX], row[POSITION] >> MEMBER_SHIFT)] += 1


def _yield_unreadable_records(batch: pa.RecordBatch) -> Iterator[tuple[int, str]]:
    """Yield the row number and text of each record that gave no values, such as invalid JSON."""
    rows = np.flatnonzero(as_mask(batch[FAULTS].is_valid()))
    faults = batch[FAULTS].take(rows).to_pylist()
    texts = batch[RECORD].take(rows).to_pylist()
    for row, own_faults, text in zip(rows.tolist(), faults, texts, strict=True):
        if text is not None and any(fault["rule"] == UNREADABLE for fault in own_faults):
            yield row, text


class _ColumnSearch:
    """Looks for the erased subjects of one marked column, in its values and in `_rescued_data`."""

    def __init__(
        self,
        view: TableView[Ledger],
        staged: StagedDelivery,
        subjects: ErasedRows,
        marked: SubjectColumn,
    ) -> None:
        columns = staged.plan.columns
        self.column = next(
            (column for column in columns if column.name.lower() == marked.column.lower()), None
        )
        self._path = marked.path
        self._erased = ErasedValues(subjects.erased, marked)
        types = {column.name: column.data_type for column in columns}
        self.texts = SubjectSearch(
            subjects.erased, marked, view.entity.table, types, staged.plan.source
        )
        names = set(types)
        for member in staged.members:
            names.update(member.staged.fields)
        # Only a `_rescued_data` that contains one of these keys is worth parsing.
        self._keys = [
            f"{quote_json(name)}:"
            for name in names
            if simplify_name(name) in self.texts.loose_names
        ]

    def find(self, batch: pa.RecordBatch) -> np.ndarray:
        """Tell for each row whether it is an erased subject's."""
        is_erased = np.zeros(len(batch), bool)
        may_be_rescued = as_mask(batch[RESCUED].is_valid())
        if self.column:
            values = batch[self.column.name]
            is_erased |= self._find_at_path(values, self.column.data_type, self._path)
            # A plain column is rescued only if it has no value. A nested one may be in part.
            if not self._path:
                may_be_rescued = may_be_rescued & as_mask(values.is_null())
        rows = np.flatnonzero(may_be_rescued)
        texts = batch[RESCUED].take(rows)
        for key in self._keys:
            for position in np.flatnonzero(as_mask(pc.match_substring(texts, key))).tolist():
                is_erased[rows[position]] |= self.texts.is_in_rescued(texts[position].as_py())
        return is_erased

    def _find_at_path(self, values: pa.Array, kind: Type, path: Sequence[str]) -> np.ndarray:
        """Tell for each value whether it has an erased identifier at a path, through any arrays.

        `path` has field names in lower case: ("customer", "id") stands for `value.customer.id`.
        """
        is_erased = np.zeros(len(values), bool)
        if kind.kind == "ARRAY":
            lengths = values.value_lengths().fill_null(0).to_numpy()
            row_of_item = np.repeat(np.arange(len(values)), lengths)
            is_item_erased = self._find_at_path(values.flatten(), kind.element, path)
            is_erased[row_of_item[is_item_erased]] = True
        elif path and kind.kind == "STRUCT":
            for (name, field_type), field in zip(kind.fields, values.flatten(), strict=True):
                if name.lower() == path[0]:
                    is_erased |= self._find_at_path(field, field_type, path[1:])
        # `find_spelling` is None for a type that cannot hold an identifier.
        elif not path and find_spelling(kind):
            is_erased |= self._erased.find_in(values, kind)
        return is_erased
