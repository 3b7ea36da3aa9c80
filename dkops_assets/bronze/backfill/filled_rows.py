"""Takes stored rows from Spark to Python and back, to fill them by the same rules as a load.

Spark writes what the rows have rescued to staging. `rescued_records` types it here, a batch at a
time, and the values (the gains) are staged and joined to their rows. So the server needs no Python,
and this process holds no more than a batch. `planner` calls this.

Some working columns travel with the rows. FILE_INDEX is the position of a row's file in the list of
files, POSITION numbers the row, BROKEN lists the rules that it breaks, and RECORD is its text for
the quarantine. A name such as `__taken0` ends in a column's position in the reading plan.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from dkops_assets.bronze.backfill.rescued_records import (
    FilledRow,
    RescuedFile,
    RescuedShapes,
    StoredRow,
    unknown_convention_rule,
)
from dkops_assets.bronze.backfill.stored_files import StoredFile
from dkops_assets.bronze.ledger.file_readings import has_value_from_file_sql
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.bronze.verdicts.typing_rules import build_required_rule, typing_rules
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import BOOLEAN, STRING, Type, quote_name
from dkops_assets.engine.sql import (
    any_of,
    json_object,
    json_of,
    make_comparable,
    null_of,
    parenthesize,
    quote_literal,
)
from dkops_assets.formats.columns.conversion import FAULTS_TYPE
from dkops_assets.formats.output import RowFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import (
    FAULTS,
    FILE_INDEX,
    POSITION,
    RECORD,
    Fault,
    FieldSummary,
    StagedMember,
)
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.casts import as_partition_value, json_value_sql
from dkops_assets.validation.rules import BROKEN, Rule, broke_any_condition, judge_by_more_rules

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

CHANGED = "__changed"  # the row has gained a value
_GAINED_RESCUED = "__gained_rescued"
_HAS_GAINED = "__has_gained"
_BATCH_ROWS = 4096
_READ_BUFFER = 2**20


def find_rescued_fields(
    staging: Staging,
    rows: DataFrame,
    files: Sequence[StoredFile],
    known: Sequence[Column],
    plan: ReadingPlan,
) -> list[dict[str, FieldSummary]]:
    """Return each file's fields in `_rescued_data`, with the types that their values show.

    The planner derives from them the columns that `merge_schema` adds, and the inner types of a
    column that is declared as just STRUCT, ARRAY or MAP. A file that rescued nothing is left out.

    Args:
        staging: Where the rows pass through.
        rows: The stored rows, with FILE_INDEX for their file's position in `files`.
        files: The rows' files.
        known: The table's columns.
        plan: How the contracts say that values are read.
    """
    shapes = {
        index: RescuedShapes(file, known, plan) for index, file in enumerate(files) if file.keys
    }
    folder = _write_rescued(staging, rows, [RESCUED])
    for index, batch in _read_by_file(staging, folder):
        if index in shapes:
            shapes[index].add([rescued for _, rescued in batch])
    return [of_file.fields for of_file in shapes.values()]


class FilledRows:
    """Fills the plan's columns in stored rows.

    Args:
        staging: Where the rows pass through.
        contract: The table's ingestion contract.
        plan: The columns to fill.
        types: The table's columns as they are stored.
        files: The rows' files.
    """

    def __init__(
        self,
        staging: Staging,
        contract: IngestionContract,
        plan: ReadingPlan,
        types: dict[str, Type],
        files: Sequence[RescuedFile],
    ) -> None:
        self._staging = staging
        self._contract = contract
        self._plan = plan
        self._types = types
        self._files = files
        self._stored_names = {name.lower() for name in types}

    def fill(self, rows: DataFrame) -> tuple[DataFrame, list[Rule]]:
        """Return the rows with their new values, and the rules that BROKEN has indexes into.

        `rows` must have the table's columns and FILE_INDEX. The result also has CHANGED, BROKEN and
        RECORD.
        """
        numbered = self._staging.keep(
            rows.selectExpr("*", f"monotonically_increasing_id() AS {POSITION}")
        )
        held = []
        are_own = []  # whether each stored value is neither null nor the column's default
        for number, column in enumerate(self._plan.columns):
            held.append(f"{self._build_held_sql(column)} AS __held{number}")
            are_own.append(has_value_from_file_sql(column) if self._is_stored(column) else "false")
        for_python = [POSITION, RESCUED, f"array({', '.join(are_own)})", *held]
        folder = _write_rescued(self._staging, numbered, for_python)
        # A first pass looks for values that prove a file's decimal mark or date order.
        if any(file.needs_signs for file in self._files):
            for file, batch in self._read_rows(folder):
                if file.needs_signs:
                    file.add_signs(batch)
        gains = self._stage_gains(folder, self._plan).read_frame(self._staging.engine)
        filled = self._join_gains(numbered, gains)
        filled = self._fill_defaults(filled)
        return self._judge_rows(filled)

    def _is_stored(self, column: Column) -> bool:
        return column.name.lower() in self._stored_names

    def _build_stored_sql(self, column: Column) -> str:
        """Return SQL for a column's stored value, which is null if the table lacks the column."""
        if self._is_stored(column):
            return quote_name(column.name)
        return null_of(column.data_type)

    def _build_held_sql(self, column: Column) -> str:
        """Return SQL for what Python has to know of a column's stored value.

        A value that contains a STRUCT can gain fields, so Python gets all of it. Of any other,
        Python gets true if there is a value, and null if there is none.
        """
        if self._is_stored(column) and column.data_type.contains("STRUCT"):
            return _build_plain_sql(quote_name(column.name), column.data_type)
        return f"CASE WHEN {self._build_stored_sql(column)} IS NOT NULL THEN true END"

    def _read_rows(self, folder: str) -> Iterator[tuple[RescuedFile, list[StoredRow]]]:
        """Yield the rows that `fill` had Spark write, in batches, each with its file."""
        for index, batch in _read_by_file(self._staging, folder):
            rows = [
                StoredRow(number, rescued, values, are_own)
                for _, number, rescued, are_own, *values in batch
            ]
            yield self._files[index], rows

    def _stage_gains(self, rescued_folder: str, plan: ReadingPlan) -> StagedDelivery:
        """Type the rescued values, and stage them with one row for each stored row that has any."""
        folder = self._staging.new_folder()
        staged = StagedMember()
        with self._staging.local(folder) as local:
            output = RowFile(local / "gains.parquet")
            for file, batch in self._read_rows(rescued_folder):
                gains = [filled for filled in map(file.fill, batch) if filled]
                if gains:
                    output.add(_build_gains_batch(gains, plan))
                    staged.records += len(gains)
            output.close()
        taken = {f"__taken{number}": BOOLEAN for number in range(len(plan.columns))}
        restage = partial(self._stage_gains, rescued_folder)
        return StagedDelivery(
            plan, folder, [Member(0, staged)], restage, self._staging.is_on_disk, carried=taken
        )

    def _join_gains(self, rows: DataFrame, gains: DataFrame) -> DataFrame:
        """Put the gained values in place of the stored ones, which stay as `__before0` etc.

        `__taken0` is true where the first column took a rescued value. Such a row also gets the
        `_rescued_data` that is left, without the values that were taken.
        """
        filled = {column.name.lower() for column in self._plan.columns}
        gained = [
            POSITION,
            f"true AS {_HAS_GAINED}",
            f"{RESCUED} AS {_GAINED_RESCUED}",
            f"{FAULTS} AS {BROKEN}",
        ]
        result = [
            quote_name(name)
            for name in self._types
            if name.lower() not in filled and name != RESCUED
        ]
        for number, column in enumerate(self._plan.columns):
            name = quote_name(column.name)
            stored = self._build_stored_sql(column)
            gained += [f"{name} AS __gained{number}", f"__taken{number}"]
            result += [
                f"CASE WHEN __taken{number} THEN __gained{number} ELSE {stored} END AS {name}",
                f"{stored} AS __before{number}",
                f"coalesce(__taken{number}, false) AS __taken{number}",
            ]
        rescued = f"CASE WHEN {_HAS_GAINED} THEN {_GAINED_RESCUED} ELSE {RESCUED} END AS {RESCUED}"
        joined = rows.join(gains.selectExpr(*gained), POSITION, "left")
        return joined.selectExpr(
            *result, rescued, f"{self._build_record_sql()} AS {RECORD}", BROKEN, FILE_INDEX
        )

    def _fill_defaults(self, rows: DataFrame) -> DataFrame:
        """Give a new column's default to the rows whose records lacked it.

        A default may read the other columns.
        """
        from pyspark.sql.functions import expr

        values = {}
        for number, column in enumerate(self._plan.columns):
            name = quote_name(column.name)
            value = name
            due = [index for index, file in enumerate(self._files) if file.takes_default(number)]
            if due and column.default is not None:
                is_due = f"{FILE_INDEX} IN ({', '.join(map(str, due))})"
                lacks_it = f"{is_due} AND NOT __taken{number} AND {name} IS NULL"
                default = f"CAST({parenthesize(column.default)} AS {column.data_type.sql})"
                value = f"CASE WHEN {lacks_it} THEN {default} ELSE {name} END"
            if column.name in self._plan.partitions:
                value = as_partition_value(value, column.data_type)
            values[column.name] = expr(value)
        return rows.withColumns(values)

    def _judge_rows(self, rows: DataFrame) -> tuple[DataFrame, list[Rule]]:
        """Mark the rows that have changed, and those that still lack a required value.

        Return the rows, and all the rules that BROKEN has indexes into.
        """
        rules = typing_rules(self._contract, self._plan.columns)
        differences = []
        required = []
        for number, column in enumerate(self._plan.columns):
            name = quote_name(column.name)
            kind = column.data_type
            after = make_comparable(name, kind)
            before = make_comparable(f"__before{number}", kind)
            differences.append(f"NOT {after} <=> {before}")
            # This adds the rule that `unknown_convention_rule` numbers. A file that the ledger has
            # forgotten may well have shown how to read the value, so the row is not quarantined.
            ambiguous = rules[Fault.AMBIGUOUS.rule(number)]
            if ambiguous.action == "quarantine":
                ambiguous = replace(ambiguous, action="fail")
            rules.append(ambiguous)
            if not column.nullable:
                misfits = [
                    *(fault.rule(number) for fault in Fault),
                    unknown_convention_rule(self._plan, number),
                ]
                is_missing = f"{name} IS NULL AND NOT {broke_any_condition(misfits)}"
                required.append(
                    replace(build_required_rule(self._contract, column), broken=is_missing)
                )
        rows = rows.selectExpr("*", f"{any_of(differences)} AS {CHANGED}")
        rows = rows.drop(*(f"__before{number}" for number in range(len(self._plan.columns))))
        return judge_by_more_rules(rows, required, len(rules)), [*rules, *required]

    def _build_record_sql(self) -> str:
        """Return SQL for a stored row's record as JSON, with its rescued values, for quarantine.

        A row with `id` 1 and the rescued data `{"note":"x"}` gives `{"id":1,"note":"x"}`.
        """
        business = {name: kind for name, kind in self._types.items() if not name.startswith("_")}
        values = [(name, json_value_sql(quote_name(name), kind)) for name, kind in business.items()]
        stored = json_object(values) or "NULL"
        # A STRUCT has its undeclared fields under its own name, and no key may stand twice.
        key = (
            f"if(array_contains(json_object_keys({stored}), __field.key), "
            "__field.key || ' (rescued)', __field.key)"
        )
        fields = f"map_entries(try_cast(try_parse_json({RESCUED}) AS MAP<STRING, VARIANT>))"
        member = f"concat({json_value_sql(key, STRING)}, ':', {json_of('__field.value')})"
        # This drops the first and the last character, which are the object's braces.
        stored_members = f"regexp_replace({stored}, '^.|.$', '')"
        rescued_members = f"transform({fields}, __field -> {member})"
        return f"concat('{{', concat_ws(',', {stored_members}, {rescued_members}), '}}')"


def _write_rescued(staging: Staging, rows: DataFrame, columns: Sequence[str]) -> str:
    """Have Spark write the rows that have rescued values to staging, and return the folder.

    The files have FILE_INDEX, and then `columns`, which are SQL.
    """
    folder = staging.new_folder()
    chosen = rows.where(f"{RESCUED} IS NOT NULL").selectExpr(FILE_INDEX, *columns)
    names = [f"column{number}" for number in range(len(columns) + 1)]
    chosen.toDF(*names).write.parquet(spark_path(folder))
    return folder


def _read_by_file(staging: Staging, folder: str) -> Iterator[tuple[int, list[tuple[Any, ...]]]]:
    """Yield the rows that `_write_rescued` wrote, in batches, each with its file's index."""
    storage = staging.engine.storage
    for file in storage.list(folder):
        if not file.name.endswith(".parquet") or file.name.startswith(("_", ".")):
            continue
        with (
            storage.open(file.path) as stream,
            ParquetFile(stream, buffer_size=_READ_BUFFER) as parquet,
        ):
            for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
                rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
                for index, of_file in groupby(sorted(rows, key=itemgetter(0)), itemgetter(0)):
                    yield index, list(of_file)


def _build_gains_batch(rows: Sequence[FilledRow], plan: ReadingPlan) -> pa.RecordBatch:
    """Return what rows gain, in the shape of staged rows.

    `__taken0` and so on say which columns took a value.
    """
    columns = {
        POSITION: pa.array([row.number for row in rows], pa.int64()),
        RESCUED: pa.array([row.rescued for row in rows], pa.string()),
        FAULTS: pa.array([row.faults or None for row in rows], FAULTS_TYPE),
    }
    for number, column in enumerate(plan.columns):
        columns[column.name] = pa.array(
            [row.values.get(number) for row in rows], convert_to_arrow_type(column.data_type)
        )
        columns[f"__taken{number}"] = pa.array([number in row.values for row in rows], pa.bool_())
    return pa.record_batch(columns)


def _build_plain_sql(value: str, kind: Type, depth: int = 0) -> str:
    """Return SQL for a value as `ValueReader` gives it: times as numbers, a VARIANT as JSON.

    `value` is SQL of the type `kind`. A DATE `day` gives `unix_date(day)`, and nested values are
    converted part by part. `depth` keeps the variables of nested lambdas apart.
    """
    item = f"__item{depth}"
    key = f"__key{depth}"
    if kind.kind == "STRUCT":
        fields = []
        for name, inner in kind.fields:
            plain_field = _build_plain_sql(f"{value}.{quote_name(name)}", inner, depth)
            fields.append(f"{quote_literal(name)}, {plain_field}")
        return f"CASE WHEN {value} IS NOT NULL THEN named_struct({', '.join(fields)}) END"
    if kind.kind == "ARRAY":
        return f"transform({value}, {item} -> {_build_plain_sql(item, kind.element, depth + 1)})"
    if kind.kind == "MAP":
        plain_key = _build_plain_sql(key, kind.fields[0][1], depth + 1)
        plain_item = _build_plain_sql(item, kind.element, depth + 1)
        keys = f"transform(map_keys({value}), {key} -> {plain_key})"
        items = f"transform(map_values({value}), {item} -> {plain_item})"
        return f"map_from_arrays({keys}, {items})"
    plain_forms = {
        "DATE": f"unix_date({value})",
        "TIMESTAMP": f"unix_micros({value})",
        "TIMESTAMP_NTZ": (
            f"CAST(CAST({value} - TIMESTAMP_NTZ '1970-01-01' AS DECIMAL(20,6)) * 1000000 AS LONG)"
        ),
        "VARIANT": json_of(value),
    }
    return plain_forms.get(kind.kind, value)
