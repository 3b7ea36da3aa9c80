"""Turns a source's rows into events: filtered, selected, typed, ordered and judged."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.ingestion import Cdc, IngestionContract
from dkops_assets.contracts.types import Type, quote_name
from dkops_assets.graph import technical
from dkops_assets.graph.model import Entity
from dkops_assets.graph.promotion import replaced_column
from dkops_assets.graph.sql import columns_in, parse_expression
from dkops_assets.graph.technical import BATCH, FILE_ID, INGESTED_DATE, IS_DELETED, SOURCE_FILE
from dkops_assets.silver.expressions import guarded
from dkops_assets.silver.strategy import DAY, DELETE, LOAD, PART, Shape
from dkops_assets.tables.conform import fit_columns
from dkops_assets.tables.frames import types_of
from dkops_assets.tables.outcome import SCHEMA
from dkops_assets.tables.rules import Action, Rule, check_rules, is_rejected, judge
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.sql import enclosed, literal, row_json
from dkops_assets.tables.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

KEPT, RECORD = "__kept", "__record"
ORIGIN = {name: f"_{name}" for name in (SOURCE_FILE, INGESTED_DATE, BATCH, technical.LOAD, FILE_ID)}


class Events:
    def __init__(
        self, entity: Entity, contract: IngestionContract, source: Entity, rows: Snapshot, stored: Snapshot | None
    ):
        self._entity, self._contract = entity, contract
        self._source_types = {name.lower(): kind for name, kind in rows.types.items()}
        self._action: Action = "fail" if contract.invalid_action == "fail" else "quarantine"
        masked = set(source.table.masked)
        self._selected = {name.lower(): guarded(text) for name, text in contract.select.items()}
        reads = {n.lower(): set(map(str.lower, columns_in(parse_expression(t)))) for n, t in contract.select.items()}
        self.hidden = {*entity.table.masked, *masked, *(name for name, read in reads.items() if read & masked)}
        self._passed = [name for name in rows.types if name.lower() not in self._selected]
        self._record = row_json(name for name in rows.types if name not in (BATCH, *technical.ARRIVAL))
        self._mentions_deleted = any(IS_DELETED in read for read in reads.values())

        selected = self._select(rows.frame())
        offered = {name: kind for name, kind in types_of(selected).items() if not name.startswith("__")}
        filled = {*technical.technical_columns(entity.table, contract)}
        filled |= {IS_DELETED} if contract.strategy == "cdc_merge" else set()
        self._fit = fit_columns(entity.table, offered, stored, self._action, self.hidden, filled)
        self._helpers = self._ordering(offered)
        if self._fit.problems:
            raise wrong_shape(entity.name, self._fit.problems, 'Compute such a column in "select", or change its type.')
        self.warnings = self._fit.warnings
        keys = tuple(column.name for key in contract.merge_keys if (column := entity.table.column(key)))
        marks = tuple(f"__mark{index}" for index in range(len(contract.watermarks)))
        self.shape = Shape(entity.table, self._fit.types, keys, marks, contract.watermarks, (LOAD, "__file", "__row"))
        self.rules = self._rules()

    def judged(self, rows: DataFrame) -> DataFrame:
        selected = self._select(rows)
        carried = [name for name in selected.columns if name.startswith("__")]
        return judge(self._fit.apply(selected, *carried, *self._helpers), self.rules)

    def valid(self, rows: DataFrame) -> DataFrame:
        shape = self.shape
        kept = self.judged(rows).where(f"{KEPT} AND NOT {is_rejected(self.rules)}")
        extra = (PART, DAY) if self._contract.strategy == "incremental_replace" else ()
        return kept.selectExpr(*shape.columns, *shape.watermarks, *shape.arrival, DELETE, *extra)

    def _select(self, rows: DataFrame) -> DataFrame:
        """Nothing is computed for a row that the filter drops: it may be there to keep a cast from failing."""
        condition = enclosed(self._contract.filter) if self._contract.filter else "true"
        rows = rows.selectExpr("*", f"coalesce({condition}, false) AS {KEPT}")
        columns = [KEPT, *map(quote_name, self._passed), f"{self._record} AS {RECORD}"]
        for index, (name, (value, failed, sample)) in enumerate(self._selected.items()):
            columns.append(f"CASE WHEN {KEPT} THEN {value} END AS {quote_name(name)}")
            if failed:
                columns += [
                    f"{KEPT} AND {failed} AS __failed{index}",
                    f"CASE WHEN {KEPT} THEN {sample} END AS __on{index}",
                ]
        types = self._source_types
        columns += [f"{name if name in types else 'CAST(NULL AS STRING)'} AS {alias}" for name, alias in ORIGIN.items()]
        # Without Bronze's arrival order, the row's content breaks a tie, so that it is always broken alike.
        by_content = f"xxhash64({self._record})"
        by_time = "unix_micros(CAST(_ingested_at AS TIMESTAMP))" if technical.INGESTED_AT in types else "0L"
        file, row = (FILE_ID, technical.ROW) if technical.ROW in types else ("NULL", "NULL")
        columns += [f"coalesce({file}, {by_time}) AS __file", f"coalesce({row}, {by_content}) AS __row"]
        return rows.selectExpr(*columns)

    def _ordering(self, offered: dict[str, Type]) -> list[str]:
        contract, types = self._contract, self._source_types
        present = {name.lower() for name in offered}

        def column(name: str) -> str:
            if name.lower() not in present:
                self._fit.problems.append(f"{name}: the source does not have it.")
            return quote_name(name)

        helpers = [f"{column(name)} AS __mark{index}" for index, name in enumerate(contract.watermarks)]
        if contract.strategy == "incremental_replace":
            day = next((ORIGIN[name] for name in (INGESTED_DATE, technical.LOAD) if name in types), "0")
            part = replaced_column(self._entity, contract)
            typed = next((sql for name, sql in self._fit.values.items() if name.lower() == part.lower()), None)
            helpers += [f"{typed or column(part)} AS {PART}", f"{day} AS {DAY}"]
        cdc = contract.cdc or Cdc()
        has_operations = cdc.op_col.lower() in present or (contract.strategy == "cdc_merge" and BATCH in types)
        if contract.strategy in ("cdc_merge", "scd2") and (contract.cdc or has_operations):
            operation = f"upper(trim(CAST({column(cdc.op_col)} AS STRING)))"
            deletes, known = (
                ", ".join(literal(op.upper()) for op in ops) or "NULL" for ops in (cdc.delete, cdc.upsert + cdc.delete)
            )
            unknown = f"NOT coalesce({operation} IN ({known}), false) AS __unknown"
            sample = f"coalesce(CAST({quote_name(cdc.op_col)} AS STRING), 'null') AS __operation"
            return [*helpers, f"coalesce({operation} IN ({deletes}), false) AS {DELETE}", unknown, sample]
        # A row that the Silver upstream marks as deleted is a delete, unless this one carries the mark along.
        carries = self._mentions_deleted or (self._entity.table.column(IS_DELETED) and contract.strategy != "cdc_merge")
        is_marked = IS_DELETED in present and BATCH not in types and not carries
        return [*helpers, f"{f'coalesce({IS_DELETED}, false)' if is_marked else 'false'} AS {DELETE}"]

    def _rules(self) -> list[Rule]:
        """A delete needs only its key, and its place in time."""
        contract, cdc = self._contract, self._contract.cdc or Cdc()
        always = {name.lower() for name in (*contract.merge_keys, *contract.watermarks, cdc.op_col)}
        rules, failed = [], {}
        for index, (name, (_, can_fail, _)) in enumerate(self._selected.items()):
            if can_fail:
                sample, failed[name] = None if name in self.hidden else f"__on{index}", f"__failed{index}"
                rules.append(Rule(SCHEMA, name, 'cannot be cast as "select" says', self._action, failed[name], sample))
        for rule in self._fit.all_rules:
            rules.append(replace(rule, broken=f"{rule.broken} AND NOT {failed.get(rule.subject.lower(), 'false')}"))
        rules = [r if r.subject.lower() in always else replace(r, broken=f"NOT {DELETE} AND {r.broken}") for r in rules]
        if any(helper.endswith("__unknown") for helper in self._helpers):
            complaint = f"is not an operation ({', '.join(cdc.upsert + cdc.delete)})"
            sample = None if cdc.op_col.lower() in self.hidden else "__operation"
            rules.append(Rule(SCHEMA, cdc.op_col, complaint, self._action, "__unknown", sample))
        table = self._entity.table
        on_events = table.model_copy(update={"checks": tuple(c for c in table.checks if self.is_on_events(c.expr))})
        return rules + check_rules(on_events, self.shape.keys or table.primary_key, self.hidden, f"NOT {DELETE}")

    def is_on_events(self, check: str) -> bool:
        """A check that reads what the strategy adds, such as `_valid_to`, can only be made on the derived rows."""
        return {name.lower() for name in columns_in(parse_expression(check))} <= set(map(str.lower, self._fit.types))
