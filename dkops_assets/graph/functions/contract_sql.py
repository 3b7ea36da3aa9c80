"""Expands functions and variables in every key of an entity's contracts that holds SQL.

`graph/building/builder.py` calls this for each entity, before any check reads that SQL. A flow's
query is expanded where its file is read, in `graph/building/entities.py`.
"""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.feeds import SilverSource
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.flows.kinds import Ingest, Promote
from dkops_assets.graph.functions.definitions import Definitions
from dkops_assets.graph.model import Entity, Input
from dkops_assets.graph.sql.parser import BadSql

_Selecting = TypeVar("_Selecting", IngestionContract, SilverSource)


def expand_contract_sql(loader: Loader, definitions: Definitions, entity: Entity) -> Entity:
    """Return the entity with the SQL in its contracts expanded.

    SQL with a mistake stays as it is written. The mistake is reported, unless the entity is
    external: its SQL is not run here, and may use what only another project defines.
    """
    expander = _ContractExpander(loader, definitions, entity)
    producer = entity.producer
    if entity.kind.ingest:
        ingest = entity.kind.ingest
        producer = Ingest(expander.expand_ingestion(ingest.contract), ingest.path)
    elif entity.kind.promotion:
        producer = Promote(expander.expand_ingestion(entity.kind.promotion))
    return replace(
        entity,
        producer=producer,
        table=expander.expand_table(entity.table),
        inputs=tuple(map(expander.expand_input, entity.inputs)),
    )


class _ContractExpander:
    """Makes copies of one entity's contracts, with their SQL expanded."""

    def __init__(self, loader: Loader, definitions: Definitions, entity: Entity) -> None:
        self._loader = loader
        self._definitions = definitions
        self._entity = entity

    def expand_table(self, table: TableKeys) -> TableKeys:
        """Expand the columns' defaults and the checks."""
        file = self._entity.table_file
        columns = []
        for column in table.columns:
            if column.default:
                default = self._expand(column.default, file, f"columns.{column.name}.default")
                columns.append(column.model_copy(update={"default": default}))
            else:
                columns.append(column)
        checks = []
        for check in table.checks:
            if check.expr or check.aggregate:
                sql = self._expand(check.condition, file, f"checks.{check.name}")
                checks.append(check.with_expanded_sql(sql))
            else:
                checks.append(check)
        return table.model_copy(update={"columns": tuple(columns), "checks": tuple(checks)})

    def expand_ingestion(self, contract: IngestionContract) -> IngestionContract:
        """Expand `filter`, `select` and `explode`, and the same keys of each source."""
        sources = tuple(
            self._expand_select_and_filter(source, f"sources.{index}.")
            for index, source in enumerate(contract.sources)
        )
        explode = self._expand_each(contract.explode, "explode")
        contract = self._expand_select_and_filter(contract, "")
        return contract.model_copy(update={"sources": sources, "explode": explode})

    def expand_input(self, source: Input) -> Input:
        """Expand an input's `slice`."""
        if not source.declared or not source.declared.slice:
            return source
        field = f"data_contract.inputs.{source.key.entity}.slice"
        expressions = self._expand_each(source.declared.slice, field)
        return replace(source, declared=source.declared.model_copy(update={"slice": expressions}))

    def _expand_select_and_filter(self, model: _Selecting, prefix: str) -> _Selecting:
        select = self._expand_each(model.select, f"{prefix}select")
        condition = model.filter
        if condition:
            condition = self._expand(condition, self._entity.file, f"{prefix}filter")
        return model.model_copy(update={"select": select, "filter": condition})

    def _expand_each(self, expressions: dict[str, str], field: str) -> dict[str, str]:
        return {
            name: self._expand(sql, self._entity.file, f"{field}.{name}")
            for name, sql in expressions.items()
        }

    def _expand(self, sql: str, file: Path, field: str) -> str:
        """Return one key's SQL expanded, or report its mistake at that key and return it as is."""
        entity = self._entity
        try:
            return self._definitions.expand(sql, entity.key.domain)
        except BadSql as error:
            if not entity.external:
                self._loader.domain = entity.key.domain
                self._loader.report_all(file, [f"{field}: {error}"], entity.name)
            return sql
