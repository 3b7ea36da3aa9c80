"""The four kinds of flow: a Bronze load, a Silver promotion, and Gold's SQL and Python flows.

`graph/building/` gives each entity one of them as its producer. Other code asks the kind, as in
`entity.kind.promotion`, and never tests its class. `FlowKind` in `graph/model.py` explains each
question. `runner/planners.py` has the planner that runs each kind.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dkops_assets.contracts.documents import find_field_line
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.expectations import Expect
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.settings import Settings
from dkops_assets.contracts.variables import Value
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.checks.expressions import find_expression_mistakes
from dkops_assets.graph.checks.periods import find_period_mistakes
from dkops_assets.graph.checks.positions import find_position_mistakes
from dkops_assets.graph.checks.promotions import find_promotion_mistakes, find_promotion_warnings
from dkops_assets.graph.checks.trailers import find_trailer_mistakes
from dkops_assets.graph.flows.python_recipe import python_recipe_parts
from dkops_assets.graph.model import Entity, FlowKind, Key
from dkops_assets.graph.sql.certain_errors import find_query_mistakes, find_row_mistake
from dkops_assets.graph.sql.parser import Query


@dataclass(frozen=True)
class Ingest(FlowKind):
    """Loads a Bronze table from files in Landing, from Kafka or from another Delta table.

    Attributes:
        contract: The ingestion contract.
        path: The contract's `source.path` as an absolute path or a URL. Kafka has none.
    """

    contract: IngestionContract
    path: str | None

    name = "ingestion"

    @property
    def ingest(self) -> "Ingest":
        return self

    def uses_cloud_files(self, settings: Settings) -> bool:
        """Tell whether Databricks' Auto Loader reads the source."""
        if not settings.platform.has_auto_loader:
            return False
        if self.contract.expect != Expect():  # Auto Loader keeps no ledger of deliveries.
            return False
        return self.contract.is_streaming and self.contract.source.suits_auto_loader

    def is_read_by_spark(self, settings: Settings) -> bool:
        """Tell whether Spark reads the source itself: Kafka, Delta, or files through Auto Loader.

        Otherwise our own readers do, and record each loaded file in the table's ledger.
        """
        is_files = self.contract.source.format not in ("kafka", "delta")
        return not is_files or self.uses_cloud_files(settings)

    def is_spark_stream(self, settings: Settings) -> bool:
        """Tell whether Spark reads the source as a stream, and keeps a checkpoint for it."""
        return self.is_read_by_spark(settings) and not self.contract.is_snapshot

    def report_mistakes(self, loader: Loader, entity: Entity, entities: dict[Key, Entity]) -> None:
        """Report the mistakes in the filter, path columns, periods, trailer and positions."""
        loader.report_all(entity.file, self._find_filter_mistakes(entity), entity.name)
        loader.report_all(entity.file, self._find_path_column_mistakes(entity), entity.name)
        period_mistakes = find_period_mistakes(entity, self.contract.expect, self.contract.source)
        loader.report_all(entity.file, period_mistakes, entity.name)
        trailer_mistakes = find_trailer_mistakes(entity, self.contract.source)
        loader.report_all(entity.file, trailer_mistakes, entity.name)
        position_mistakes = find_position_mistakes(entity.table, self.contract)
        loader.report_all(entity.table_file, position_mistakes, entity.name)

    def find_warnings(self, entity: Entity) -> Iterator[str]:
        yield from self.contract.source.warnings()

    def _find_filter_mistakes(self, entity: Entity) -> Iterator[str]:
        """Yield a mistake if the `filter` cannot be parsed, or Spark is certain to refuse it."""
        if not self.contract.filter:
            return
        judge = None if entity.external else find_row_mistake
        yield from find_expression_mistakes("filter", self.contract.filter, None, judge)

    def _find_path_column_mistakes(self, entity: Entity) -> Iterator[str]:
        """Yield a mistake for each group of `source.columns_from_path` that fills no column."""
        declared_names = [column.name for column in entity.table.columns]
        for name in self.contract.source.path_columns:
            if not entity.table.column(name):
                yield (
                    f'source.columns_from_path: the group "{name}" is not a column of '
                    f"{entity.name}.{did_you_mean(name, declared_names)}"
                )


@dataclass(frozen=True)
class Promote(FlowKind):
    """Derives a Silver table from the rows of its sources, by the contract's strategy."""

    contract: IngestionContract

    name = "promotion"
    derives_rows = True

    @property
    def promotion(self) -> IngestionContract:
        return self.contract

    def report_mistakes(self, loader: Loader, entity: Entity, entities: dict[Key, Entity]) -> None:
        """Report what the promotion asks of its sources and its table, and does not get."""
        if entity.inputs:
            sources = [entities[source.key] for source in entity.inputs]
            mistakes = find_promotion_mistakes(entity, self.contract, sources)
            loader.report_all(entity.file, mistakes, entity.name)
        if entity.table.is_flag_set("merge_schema"):
            self._warn_of_merge_schema(loader, entity)

    def find_warnings(self, entity: Entity) -> Iterator[str]:
        yield from find_promotion_warnings(entity, self.contract)

    def _warn_of_merge_schema(self, loader: Loader, entity: Entity) -> None:
        """Warn, at the key's line in the table contract, that `merge_schema` does nothing here."""
        field = ["merge_schema"]
        if "merge_schema" in entity.table.properties:
            field = ["properties", "merge_schema"]
        message = (
            f"{'.'.join(field)}: adds no columns to {entity.name}, as a promotion writes only "
            "those that are declared. Declare the ones that you want, and remove the key."
        )
        line = find_field_line(entity.table_file, tuple(field))
        loader.report(entity.table_file, message, line, entity.name, "warning")


@dataclass(frozen=True)
class SqlFlow(FlowKind):
    """Fills a table with the result of one query.

    Attributes:
        file: The file that holds the query.
        query: None if the query cannot be parsed, which `dkops check` reports.
    """

    file: Path
    query: Query | None

    derives_rows = True

    @property
    def parsed_query(self) -> Query | None:
        return self.query

    @property
    def code_file(self) -> Path:
        return self.file

    def report_mistakes(self, loader: Loader, entity: Entity, entities: dict[Key, Entity]) -> None:
        """Report, at their lines in the query, the mistakes that Spark is certain to refuse."""
        if not self.query or entity.external:
            return
        for message, line in find_query_mistakes(entity, self.query, entities):
            loader.report(self.file, message, line, entity.name)

    def recipe_parts(self, entity: Entity, root: Path) -> dict[str, object]:
        return {"sql": self.query.text if self.query else None}


@dataclass(frozen=True)
class PythonFlow(FlowKind):
    """Fills a table with the DataFrame that a user's function returns.

    Attributes:
        file: The module that defines the function.
        function: The function's name.
        variables: The project's variables if the function takes `vars`, and otherwise none.
    """

    file: Path
    function: str
    variables: Mapping[str, Value] = field(default_factory=dict)

    derives_rows = True

    @property
    def python_flow(self) -> "PythonFlow":
        return self

    @property
    def code_file(self) -> Path:
        return self.file

    def find_warnings(self, entity: Entity) -> Iterator[str]:
        """Yield a warning if nothing would ever make the flow run a second time."""
        if entity.inputs or entity.schedule or entity.external:
            return
        yield (
            f"data_contract.inputs: {entity.name} has no input and no schedule, so once it is "
            "written it will never run again, unless its code changes. Give it a "
            '"schedule", or let a loader such as dlt write to Landing.'
        )

    def recipe_parts(self, entity: Entity, root: Path) -> dict[str, object]:
        parts = python_recipe_parts(entity, self.file, self.function, root)
        if self.variables:
            parts["vars"] = sorted(map(repr, self.variables.items()))
        return parts
