"""Checks a Bronze table's primary key without a JVM, for `in_arrow`.

`tables.screening` makes the same check in Spark.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.columns.conversion import write_fields_as_json
from dkops_assets.formats.records import Field
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.graph.technical_columns import LOAD
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.key_counts import Keys, can_scan, count_keys, scan_columns
from dkops_assets.tables.write import Mode, Replace
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.verdict import describe_repeated_keys


def can_check_key(view: TableView[Ledger]) -> bool:
    """Tell whether the table's primary key, if it has one, can be checked without Spark.

    Spark is needed if a key column is nested or not among the table's known columns, or if Arrow
    cannot scan the stored keys.
    """
    keys = {name.lower() for name in view.entity.table.primary_key}
    types: dict[str, Type] = {
        column.name: column.type for column in view.layout.columns if column.name.lower() in keys
    }
    if len(types) < len(keys) or any(kind.is_nested for kind in types.values()):
        return False
    if not keys or not view.table:
        return True
    return can_scan(view.table, types)


def check_key(
    view: TableView[Ledger],
    contract: IngestionContract,
    read_rows: Callable[[Sequence[str]], Iterable[pa.RecordBatch]],
    mode: Mode,
) -> list[CheckResult]:
    """Check the primary key over the table as it would be after the write.

    Return a list with the one result, or an empty list if the table has no key.

    Args:
        view: The table.
        contract: Its ingestion contract. Every snapshot has the keys again, so each is judged
            alone.
        read_rows: Gives the named columns of the rows that are to be written, in that order.
        mode: How they are to be written.
    """
    keys = view.entity.table.primary_key
    if not keys:
        return []
    if contract.is_snapshot and view.options.reload:
        # A reload may write several snapshots at once, and `_load` tells them apart.
        keys = (*keys, LOAD)
    staying = () if contract.is_snapshot else _scan_staying_keys(view, keys, mode)
    hidden = view.engine.privacy.hidden(view.entity)
    zone = find_zone(view.engine.settings.project.timezone)
    count = 0
    samples: list[str] = []
    for counts in count_keys((batch.columns for batch in read_rows(keys)), staying, view.staging):
        # For each key, `own` counts the new rows that have it, and `other` the stored rows.
        is_repeated = pa.array(counts.own + counts.other > 1)
        count += is_repeated.true_count
        pairs = zip(keys, counts.keys, strict=True)
        shown = {
            name: values.filter(is_repeated) for name, values in pairs if name.lower() not in hidden
        }
        if shown and is_repeated.true_count:
            samples += pc.min_max(write_rows_as_json(shown, zone)).as_py().values()
    extremes = [min(samples), max(samples)] if samples else []
    return [describe_repeated_keys(keys, count, extremes)]


def write_rows_as_json(columns: Mapping[str, pa.Array], zone: tzinfo) -> pa.Array:
    """Return a JSON object for each row of some columns, in the spelling that Spark writes."""
    return write_fields_as_json({name: Field(values) for name, values in columns.items()}, zone)


def _scan_staying_keys(view: TableView[Ledger], keys: Sequence[str], mode: Mode) -> Iterator[Keys]:
    """Yield the keys of the stored rows that the write leaves as they are."""
    # A `Replace` without a condition overwrites the whole table.
    if not view.table or mode == Replace():
        return
    where = "true"
    if isinstance(mode, Replace):
        where = f"NOT coalesce({mode.where}, false)"
    yield from scan_columns(view.table, keys, where)
