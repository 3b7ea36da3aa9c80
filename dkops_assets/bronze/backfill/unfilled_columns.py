"""Finds the columns that a backfill may have values for.

It needs no JVM, so that `dkops status` and an idle run can ask. `Readings` is the ledger's memory
of how the table's files were read, and of the columns at the last backfill.
"""

import json
import re
from collections.abc import Iterator, Sequence

from dkops_assets.bronze.backfill.contract_edits import declared_columns, find_earlier_type
from dkops_assets.bronze.staging.columns import list_known_columns
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import VOID, Type
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.readings import Readings
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import Snapshot

# A JSON string with its quotes, which may have escapes.
_JSON_TEXT = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# A key with its colon (group 1), a string value, or a run of anything but quotes and braces.
_KEY_OR_VALUE = rf'({_JSON_TEXT}:)|{_JSON_TEXT}|[^"{{}}]+'
_MOST_OUTLINES = 10_000
_Path = tuple[str, ...]  # the keys that lead to one rescued value


def list_edited_columns(
    view: TableView[Ledger], ingest: Ingest, readings: Readings
) -> list[Column]:
    """Return the columns that are new or edited since the last backfill, or all if in doubt."""
    known = list_known_columns(view.entity.table, ingest.contract, view.table)
    if readings.filled is None or is_newly_merging(view, readings):
        return known
    today = declared_columns(view, ingest)
    return [
        column for column in known if today.get(column.name) != readings.filled.get(column.name)
    ]


def is_newly_merging(view: TableView[Ledger], readings: Readings) -> bool:
    """Tell whether `merge_schema` was turned on since the last backfill."""
    return view.entity.table.is_flag_set("merge_schema") and not readings.merges_schema


def takes_default(readings: Readings, column: Column) -> bool:
    """Tell whether a column is new and has a default, which earlier rows without a value get."""
    return column.default is not None and find_earlier_type(readings, column) == VOID


def unfilled_columns(view: TableView[Ledger], ingest: Ingest, readings: Readings) -> list[str]:
    """Return the names of the columns that earlier rows may gain values in.

    A run skips the backfill if the list is empty, and `dkops plan` shows it. The list may name too
    many, since only the backfill reads the values. If only Spark could list the keys that
    `merge_schema` adds, it may have the phrase "the undeclared columns" in place of names.
    """
    edited = list_edited_columns(view, ingest, readings)
    is_merging = is_newly_merging(view, readings)
    table = view.table
    if not edited and not is_merging:
        return []
    if not table or not table.column(RESCUED) or not table.row_count:
        return []
    names = [column.name for column in edited if takes_default(readings, column)]
    paths = _list_rescued_paths(table)
    if paths is None:
        return [column.name for column in edited] or ["the undeclared columns"]

    known = list_known_columns(view.entity.table, ingest.contract, table)
    edited_by_name = {column.name: column for column in edited}
    for key, *inner in sorted(paths):
        owner = next(iter(match_names([key], known)), None)
        if owner is None and is_merging and not key.startswith("_"):
            names.append(key)
        elif owner in edited_by_name:
            column = edited_by_name[owner]
            # Under an alias, or for a new column, the whole value was rescued. Otherwise only
            # undeclared inner fields were, which count if the type now has a place for them.
            is_whole = key != owner or find_earlier_type(readings, column) == VOID
            if is_whole or _is_declared(inner, column.data_type):
                names.append(owner)
    return list(dict.fromkeys(names))


def _list_rescued_paths(table: Snapshot) -> set[_Path] | None:
    """Return the paths of all rescued values, or None if only Spark can list them."""
    if not table.query(f"SELECT 1 AS found FROM t WHERE {RESCUED} IS NOT NULL LIMIT 1"):
        return set()
    if not table.is_queried_natively:
        return None
    # An outline keeps only the keys and braces: `{"a":1,"b":{"c":2}}` gives `{"a":"b":{"c":}}`.
    outline = f"regexp_replace({RESCUED}, '{_KEY_OR_VALUE}', '${{1}}', 'g')"
    rows = table.query(
        f"SELECT DISTINCT {outline} AS outline FROM t WHERE {RESCUED} IS NOT NULL LIMIT "
        f"{_MOST_OUTLINES}"
    )
    if len(rows) == _MOST_OUTLINES:
        return None
    paths: set[_Path] = set()
    for row in rows:
        paths.update(_parse_outline(row["outline"]))
    return paths


def _parse_outline(outline: str) -> Iterator[_Path]:
    """Yield the longest paths in an outline: (a,) and (b, c) for `{"a":"b":{"c":}}`."""
    keys: list[str] = []  # the newest key of each object that is open
    pending: _Path = ()
    for token in re.findall(rf"{_JSON_TEXT}|[{{}}]", outline):
        if token == "{":
            keys.append("")
        elif token == "}":
            keys.pop()
        else:
            keys[-1] = json.loads(token)
            if pending and len(keys) <= len(pending):
                yield pending
            pending = tuple(keys)
    if pending:
        yield pending


def _is_declared(path: Sequence[str], kind: Type) -> bool:
    """Return whether a type has a place for the value at this path inside it."""
    if kind.kind == "ARRAY" and kind.fields:
        return _is_declared(path, kind.element)
    if not path or kind.kind != "STRUCT" or kind.is_bare:
        return True
    fields = dict(kind.fields)
    fields_as_columns = [Column.model_construct(name=name, type="STRING") for name in fields]
    matched = match_names(path[:1], fields_as_columns)
    return any(_is_declared(path[1:], fields[name]) for name in matched)
