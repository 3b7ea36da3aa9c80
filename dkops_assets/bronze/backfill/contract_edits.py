"""Compares a Bronze contract with the one that the table's rows were read under.

When an edit declares a new column, field or alias, a *backfill* gives earlier rows their values
from `_rescued_data` (see `planner`). Any other edit of how files are read holds for later
deliveries only, and the user is told how to read the earlier ones again.

The ledger is the table's list of deliveries. Its `Readings` keep two copies of the contract's
columns: `filled` as of the last backfill, and `columns` as of the last run.
"""

from collections.abc import Iterator
from dataclasses import replace

from dkops_assets.bronze.staging.columns import list_known_columns
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import TIME_KINDS, VOID, Type, parse_type
from dkops_assets.graph.commands import reload_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.readings import ColumnReading, Readings
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.verdict import format_list

_SOURCE_KEYS = {
    "format",
    "fields",
    "decimal",
    "date_order",
    "sheet",
    "records",
    "members",
    "trailer",
    "clock_changes",
    "null_values",
    "columns_from_path",
}
# Options that say which files or messages are read, how many at a time, or with which login.
_OPTIONS_OF_ACCESS = (
    "kafka.",
    "cloudfiles.",
    "fs.",
    "max",
    "min",
    "starting",
    "pathglob",
    "recursive",
    "failon",
)
_POSITION_OF = "the position of "  # starts the name of a setting, which a column's name ends
_LOSSY_KINDS = ("DATE", "FLOAT")  # a wider type would have kept more of the file's value


def declared_columns(view: TableView[Ledger], ingest: Ingest) -> dict[str, ColumnReading]:
    """Return what the contract says today of each business column.

    The ledger stores the result, and a later run compares with it to find what was edited.
    """
    source = ingest.contract.source
    described = {}
    for column in list_known_columns(view.entity.table, ingest.contract, None):
        convention: str | None = None
        if column.data_type.is_number:
            convention = source.decimal
        elif column.data_type.kind in TIME_KINDS:
            convention = source.date_order
        if source.clock_changes and column.data_type.contains("TIMESTAMP"):
            # So that setting the key fills in the times that were rescued for the lack of it.
            convention = f"{convention or ''} {source.clock_changes}".lstrip()
        described[column.name] = ColumnReading(
            column.type,
            column.other_names,
            column.format,
            column.default,
            column.nullable,
            convention,
        )
    return described


def find_earlier_type(readings: Readings, column: Column) -> Type | None:
    """Return the type that a column had at the last backfill.

    That is VOID if the column is new, and None if the ledger does not know.
    """
    if readings.filled is None:
        return None
    earlier = _find_reading(readings.filled, column.name, column.renamed_from)
    return parse_type(earlier.type) if earlier else VOID


def mark_columns_filled(view: TableView[Ledger], ingest: Ingest, readings: Readings) -> Readings:
    """Return the ledger's readings, noting that today's columns need no more backfill."""
    return replace(
        readings,
        filled=declared_columns(view, ingest),
        merges_schema=view.entity.table.is_flag_set("merge_schema"),
    )


def mark_edits_reported(view: TableView[Ledger], ingest: Ingest, readings: Readings) -> Readings:
    """Return the ledger's readings, noting that the user has been told of today's edits."""
    return replace(
        readings,
        columns=declared_columns(view, ingest),
        settings=_fingerprint_settings(view, ingest),
    )


def build_reload_advice(view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> str | None:
    """Return a warning if an edit of the contracts would have read earlier deliveries otherwise.

    The warning lists the edits, and says how to read those deliveries again. The result is None if
    no such edit was made since the last run, or if nothing has been loaded.
    """
    before = ledger.readings.columns
    if before is None or not ledger.batch:
        return None
    settings = _fingerprint_settings(view, ingest)
    earlier_settings = ledger.readings.settings
    columns = declared_columns(view, ingest)
    if (columns, settings) == (before, earlier_settings):
        return None

    has_rejects = _has_quarantined_rows(view)
    # An edit of these two settings matters only if the table has rows that it could affect.
    matters = {
        "on_invalid": has_rejects or earlier_settings.get("on_invalid") == fingerprint("rescue"),
        "timezone": any("TIMESTAMP" in column.type.upper() for column in before.values()),
    }
    earlier_settings = _follow_positions(view, earlier_settings)
    keys = sorted(settings.keys() | earlier_settings.keys())
    edits = [
        key
        for key in keys
        if settings.get(key) != earlier_settings.get(key) and matters.get(key, True)
    ]
    edits += _describe_column_edits(before, columns, ingest.contract.filter)
    if ingest.contract.source.has_elements:
        edits += _describe_new_xml_names(before, columns)
    if has_rejects and columns != before:
        edits.append("the columns, by which records were quarantined")
    if not edits:
        return None

    if ingest.is_read_by_spark(view.engine.settings):
        advice = (
            "This source has no files to reload: "
            "delete the table to read again all that the source still has."
        )
    else:
        command = reload_command(view.engine.project, view.entity, "*")
        advice = f"{command} reads again those that Landing still has."
    return (
        f"An edit holds only for later deliveries: {format_list(edits, 10)}. "
        f"Earlier ones stay as they were read. {advice}"
    )


def _follow_positions(view: TableView[Ledger], settings: dict[str, str]) -> dict[str, str]:
    """Return an earlier run's settings, with each position under its column's name of today.

    To rename or drop a column of a fixed-width file changes no other value, and so is no edit of
    reading. To give a new column a position is one, since a backfill goes by names.
    """
    followed = {}
    for key, value in settings.items():
        if not key.startswith(_POSITION_OF):
            followed[key] = value
            continue
        earlier_name = key.removeprefix(_POSITION_OF).lower()
        for column in view.entity.table.columns:
            if earlier_name in (column.name.lower(), (column.renamed_from or "").lower()):
                followed[f"{_POSITION_OF}{column.name}"] = value
    return followed


def _describe_column_edits(
    before: dict[str, ColumnReading], columns: dict[str, ColumnReading], record_filter: str | None
) -> list[str]:
    """Return a phrase for each edit of a column that a backfill cannot make good.

    An example is "the format of ordered_at". `record_filter` is the SQL of the contract's `filter`.
    Any edit of a column that the filter reads counts, since the dropped records were not kept.
    """
    edits = []
    for name, column in columns.items():
        earlier = _find_reading(before, name, *column.aliases)
        if earlier:
            edits += [f"the {key} of {name}" for key in _yield_edited_keys(earlier, column)]
    filtering = find_column_names(record_filter) if record_filter else set()
    for name, column in columns.items():
        if name.lower() in filtering and column != _find_reading(before, name):
            edits.append(f"{name}, by which records were filtered")
    return edits


def _describe_new_xml_names(
    before: dict[str, ColumnReading], columns: dict[str, ColumnReading]
) -> list[str]:
    """Return a phrase for each column of an XML feed that is new, or has a new alias.

    An attribute above the records is read only once it is declared, so no backfill can find it.
    """
    edits = []
    for name, column in columns.items():
        earlier = _find_reading(before, name, *column.aliases)
        if not earlier or not set(column.aliases) <= {*earlier.aliases, *before}:
            edits.append(f"{name}, if it is an attribute above the records")
    return edits


def has_rows_up_to(view: TableView[Ledger], batch: int) -> bool:
    """Tell whether the table or its quarantine still has a row of this batch or an earlier one.

    Batch numbers rise with each write. After a `--reload`, the planner asks this about the last
    batch before the run. If no such row is left, the warning of `build_reload_advice` is not given.
    """
    tables = [view.table, open_table(view.engine, view.entity.quarantine)]
    # `query` calls its table `t`.
    query = f"SELECT 1 AS found FROM t WHERE {BATCH} <= {batch} LIMIT 1"
    return any(table.query(query) for table in tables if table)


def _find_reading(columns: dict[str, ColumnReading], *names: str | None) -> ColumnReading | None:
    """Return the reading of the first of the names that `columns` has, ignoring case, or None."""
    by_lower = {name.lower(): column for name, column in columns.items()}
    for name in names:
        if name and name.lower() in by_lower:
            return by_lower[name.lower()]
    return None


def _yield_edited_keys(earlier: ColumnReading, column: ColumnReading) -> Iterator[str]:
    """Yield a column's contract keys, such as "format", whose edit could change a stored value."""
    old_type = parse_type(earlier.type)
    new_type = parse_type(column.type)
    if any(old_type.contains(kind) and not new_type.contains(kind) for kind in _LOSSY_KINDS):
        yield "type"
    if set(earlier.aliases) - set(column.aliases):
        yield "aliases"
    if earlier.format != column.format:
        yield "format"
    if earlier.default != column.default:
        yield "default"


def _fingerprint_settings(view: TableView[Ledger], ingest: Ingest) -> dict[str, str]:
    """Return a fingerprint of each setting that says how records are read, by its name.

    A fingerprint is a hash. The ledger stores these, so that the next run can name the settings
    that were edited. A setting that is empty or not given is left out.
    """
    contract = ingest.contract
    source = ingest.contract.source
    written = source.model_dump(include=_SOURCE_KEYS, by_alias=True, exclude_defaults=True)
    settings = {f"source.{key}": value for key, value in written.items()}
    for key, value in source.options.items():
        if not key.lower().startswith(_OPTIONS_OF_ACCESS):
            settings[f"source.options.{key.lower()}"] = value
    for column in view.entity.table.columns:
        settings[f"{_POSITION_OF}{column.name}"] = column.position
    for check in view.entity.table.row_checks:
        if check.on_failure == "quarantine":
            settings[f"the check {check.name}"] = check.condition
    settings["on_invalid"] = contract.invalid_action
    settings["filter"] = contract.filter
    settings["source.kafka.tombstones"] = source.tombstones
    settings["timezone"] = view.engine.settings.project.timezone
    return {key: fingerprint(value) for key, value in settings.items() if value}


def _has_quarantined_rows(view: TableView[Ledger]) -> bool:
    quarantine = open_table(view.engine, view.entity.quarantine)
    return bool(quarantine and quarantine.row_count)
