"""Checks that one source table can supply all that a Silver promotion asks of it.

`promotions.py` runs a `SourceCheck` for each source. Each mistake is a message that starts with
the contract's key. An event is one source row. A line is one element of the array that `explode`
names, and `contract.line_name` is the name by which `select` reads it.
"""

from collections.abc import Iterator

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.feed_columns import (
    find_strategy_columns,
)
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.certain_errors import find_row_mistake
from dkops_assets.graph.sql.parser import BadSql, find_columns, parse_expression
from dkops_assets.graph.technical_columns import (
    KAFKA_ORDER,
    TOMBSTONE,
    column_names,
)


class SourceCheck:
    """Compares a promotion with one of its sources.

    Args:
        entity: The Silver table.
        contract: The promotion, with this source's own `select` and `filter` worked in.
        source: The table that is read.
    """

    def __init__(self, entity: Entity, contract: IngestionContract, source: Entity) -> None:
        self._entity = entity
        self._contract = contract
        self._source = source
        self._source_columns = column_names(source)
        self._op_col = (contract.cdc or Cdc()).op_col

    def find_mistakes(self, replaced_column: str) -> Iterator[str]:
        """Yield every mistake that shows against this source.

        Args:
            replaced_column: The column by which `incremental_replace` would replace rows.
        """
        contract = self._contract
        source = self._source
        if contract.line_name and contract.line_name in map(str.lower, self._source_columns):
            yield (
                f'explode: {source.name} already has a column "{contract.line_name}". '
                "Give the element another name."
            )
        yield from self._find_event_mistakes()
        yield from self._find_unused_selects()
        yield from self._find_expression_mistakes()
        yield from self._find_unfilled_columns()
        ingest = source.kind.ingest
        if contract.delete_missing and ingest and not ingest.contract.is_snapshot:
            yield (
                f"delete_missing: needs snapshots, but {source.name} does not have "
                '"load_type": "full".'
            )
        if contract.traits.replaces_partitions and not self._is_supplied(replaced_column):
            yield (
                "watermark_col: incremental_replace needs the column to replace by, "
                f"and {self._describe_missing(replaced_column)}"
            )

    def _find_event_mistakes(self) -> Iterator[str]:
        """Yield a mistake if the source's rows do not show their order or their operation."""
        contract = self._contract
        field = "snapshot_col" if contract.snapshot_col else "watermark_col"
        for name in contract.watermarks:
            if not self._is_supplied(name):
                yield f"{field}: {self._describe_missing(name)}"
        expects_operations = contract.traits.expects_operations and self._source.tier == "bronze"
        source_flow = self._source.ingestion
        if source_flow and source_flow.source.tombstones == "delete":
            yield from self._find_tombstone_mistakes()
            expects_operations = False  # the tombstones are the deletes
        if (contract.cdc or expects_operations) and not self._is_supplied(self._op_col):
            yield f"cdc.op_col: {self._describe_missing(self._op_col)}"

    def _find_tombstone_mistakes(self) -> Iterator[str]:
        """Yield a mistake if the promotion cannot handle Kafka's tombstones.

        A tombstone is a message with a key and no value, which deletes the key. A strategy without
        deletes must filter, select or store `_kafka_tombstone`. A strategy with deletes must order
        its events by Kafka's offset or timestamp, since a tombstone has no other watermark.
        """
        contract = self._contract
        if not contract.traits.takes_operations:
            is_read_by_sql = TOMBSTONE in f"{contract.filter} {contract.select}".lower()
            if not self._entity.table.column(TOMBSTONE) and not is_read_by_sql:
                yield (
                    f"strategy: {contract.strategy} would take the tombstones of "
                    f"{self._source.name} for rows of nulls. Use cdc_merge or scd2, "
                    f'or leave them out with "filter": "NOT {TOMBSTONE}".'
                )
            return
        watermark_sql = ""
        if contract.watermarks:
            sql_by_column = {name.lower(): sql for name, sql in contract.select.items()}
            watermark = contract.watermarks[0].lower()
            watermark_sql = sql_by_column.get(watermark, watermark).lower()
        if not any(name in watermark_sql for name in KAFKA_ORDER):
            yield (
                "watermark_col: a tombstone has only its key, "
                f"so the watermark must be {' or '.join(KAFKA_ORDER)}."
            )

    def _find_unused_selects(self) -> Iterator[str]:
        """Yield a mistake for each entry in `select` that nothing would use.

        An entry must be named after a column of the Silver table, a watermark or `cdc.op_col`.
        """
        declared_names = [column.name for column in self._entity.table.columns]
        used = set(map(str.lower, (*declared_names, *self._contract.watermarks, self._op_col)))
        for name in self._contract.select:
            if name.lower() not in used:
                hint = did_you_mean(name, declared_names)
                yield f"select.{name}: is not a column of {self._entity.name}.{hint}"

    def _find_expression_mistakes(self) -> Iterator[str]:
        """Yield the mistakes in the SQL of `filter`, `explode` and `select`."""
        contract = self._contract
        yield from self._check_expression("filter", contract.filter, sees_line=False)
        for name, sql in contract.explode.items():
            yield from self._check_expression(f"explode.{name}", sql, sees_line=False)
        for name, sql in contract.select.items():
            yield from self._check_expression(f"select.{name}", sql, sees_line=True)
        for name, sql in contract.explode.items():
            column = self._source.table.column(sql)
            if column and column.data_type.kind != "ARRAY":
                yield (
                    f"explode.{name}: {sql} is {column.data_type}, not an ARRAY. "
                    "Write SQL that gives one."
                )

    def _check_expression(self, field: str, sql: str | None, sees_line: bool) -> Iterator[str]:
        """Yield a mistake if an expression cannot run, or reads a column that the source lacks.

        Args:
            field: The contract's key that holds the expression.
            sql: The expression, if the key is set.
            sees_line: The expression may also read the element of the exploded array.
        """
        if not sql:
            return
        try:
            expression = parse_expression(sql)
        except BadSql as error:
            yield f"{field}: {error}"
            return
        if not self._entity.external:
            mistake = find_row_mistake(expression)
            if mistake:
                yield f"{field}: {mistake}"
        for name in sorted(find_columns(expression)):
            is_line = name.lower() == self._contract.line_name
            if is_line and not sees_line:
                yield (
                    f'{field}: only "select" sees "{name}". '
                    "To drop lines, explode filter(array, x -> ...)."
                )
            elif not is_line and not self._may_be_in_source(name):
                yield f"{field}: {self._describe_missing(name)}"

    def _find_unfilled_columns(self) -> Iterator[str]:
        """Yield a mistake for each column of the Silver table that nothing would fill."""
        strategy_columns = find_strategy_columns(self._entity.table, self._contract)
        for column in self._entity.table.columns:
            if column.name.lower() in strategy_columns or column.default is not None:
                continue
            earlier_name = column.renamed_from or column.name
            if not self._is_supplied(column.name) and not self._is_supplied(earlier_name):
                yield (
                    f"destination_contract: {self._describe_missing(column.name)} "
                    'Compute it in "select", or give it a "default".'
                )

    def _may_be_in_source(self, name: str) -> bool:
        """Tell whether the source has a column, or may hold more columns than it declares."""
        table = self._source.table
        if table.is_flag_set("merge_schema") or not table.columns:
            return True
        return name.lower() in map(str.lower, self._source_columns)

    def _is_supplied(self, name: str) -> bool:
        """Tell whether the source, `select` or `explode` gives the promotion this column."""
        if name.lower() == self._contract.line_name:
            return True
        return name.lower() in map(str.lower, self._contract.select) or self._may_be_in_source(name)

    def _describe_missing(self, name: str) -> str:
        """Return the sentence that says that the source lacks a column, with the nearest name."""
        hint = did_you_mean(name, self._source_columns)
        return f'{self._source.name} has no column "{name}".{hint}'
