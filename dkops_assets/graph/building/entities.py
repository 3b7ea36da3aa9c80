"""Makes one `Entity` from the contracts that describe it, for `builder.py`.

An entity is a table together with the flow that fills it. It comes from a table contract alone,
from an ingestion contract, or from one output of a flow contract.
"""

from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.documents import UnreadableDocument, read_text
from dkops_assets.contracts.loader import Field, Loader
from dkops_assets.contracts.models.flow import DataContract, FlowOutput
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import entity_name
from dkops_assets.contracts.settings import Settings, resolve_path
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.building.table_files import TableFiles, resolve_beside
from dkops_assets.graph.flows.kinds import Ingest, Promote, PythonFlow, SqlFlow
from dkops_assets.graph.flows.python_recipe import takes_variables
from dkops_assets.graph.functions.definitions import Definitions
from dkops_assets.graph.model import (
    Domain,
    Entity,
    FlowKind,
    Input,
    Key,
    find_named_input,
)
from dkops_assets.graph.places import locate_table_and_quarantine
from dkops_assets.graph.sql.parser import BadSql, Query, parse_query

# The keys of a flow's output that override those of the table contract which it names.
_TABLE_KEYS = {*TableKeys.model_fields, "name"}


class EntityMaker:
    """Makes the entities of one project, and reports the mistakes that it meets to the loader."""

    def __init__(
        self, loader: Loader, settings: Settings, tables: TableFiles, definitions: Definitions
    ) -> None:
        self._loader = loader
        self._settings = settings
        self._tables = tables
        self._definitions = definitions

    def make_from_table(
        self, domain: Domain, table_file: Path, tier: str, flow_name: str | None = None
    ) -> Entity:
        """Return the entity of a table contract, as one that no flow of this project fills.

        Args:
            domain: The domain that the table belongs to.
            table_file: A table contract that has been loaded without mistakes.
            tier: The table's tier.
            flow_name: The flow's segment in the table's path. The default is the table's name.
        """
        table = self._tables.by_path[table_file].contract
        assert table
        key = Key(domain.name, entity_name(tier, table.name))
        dataset = key.entity.removeprefix(f"{tier}_")
        flow_name = flow_name or dataset
        path = f"{domain.name}/{tier}/{flow_name}/{dataset}"
        place, quarantine = locate_table_and_quarantine(
            self._settings, key, tier, path, table, table_file
        )
        return Entity(
            key=key,
            tier=tier,
            flow=flow_name,
            file=table_file,
            table_file=table_file,
            table=table,
            place=place,
            quarantine=quarantine,
            path=path,
            external=True,
        )

    def make_from_ingestion(
        self, domain: Domain, file: Path, contract: IngestionContract, table_file: Path, tier: str
    ) -> Entity:
        """Return the entity that a Bronze load or a promotion fills, as yet without its inputs.

        The credentials among the source's options become secrets of the project.

        Args:
            domain: The flow's domain.
            file: The ingestion contract's file.
            contract: That file's content.
            table_file: The contract of the table to fill, loaded without mistakes.
            tier: The table's tier.
        """
        self._settings.placeholders.secrets.add_options(contract.source.options)
        producer: FlowKind
        if contract.strategy:
            producer = Promote(contract)
        elif contract.source.path:
            producer = Ingest(contract, resolve_path(contract.source.path, file.parent))
        else:
            producer = Ingest(contract, None)
        return replace(
            self.make_from_table(domain, table_file, tier, contract.name),
            file=file,
            producer=producer,
            external=domain.external,
            description=contract.description,
            schedule=contract.schedule,
        )

    def make_from_output(
        self, domain: Domain, file: Path, flow: DataContract, index: int, inputs: tuple[Input, ...]
    ) -> Entity | None:
        """Return the entity of one output of a flow, or report its mistakes and return None.

        Args:
            domain: The flow's domain.
            file: The flow's settings file.
            flow: The `data_contract` in that file.
            index: The output's position in `outputs`.
            inputs: All the inputs of the flow.
        """
        output = flow.outputs[index]
        output_field = ("data_contract", "outputs", index)
        mistakes = list(output.flow_mistakes())
        self._loader.report_all(file, mistakes, within=output_field)
        table_file: Path | None = file
        if output.contract:
            table_file = self._tables.load_referenced(domain, file, "contract", output.contract)
        if not table_file:
            return None
        self._tables.claimed.add(table_file)
        if mistakes:
            return None

        table = self._describe_output_table(flow, output, table_file)
        key = Key(domain.name, output.entity)
        tier = output.tier or ""
        flow_name = file.parent.name
        dataset = key.entity.removeprefix(f"{tier}_")
        path = output.path or f"{domain.name}/{tier}/{flow_name}/{dataset}"
        place, quarantine = locate_table_and_quarantine(
            self._settings, key, tier, path, table, table_file
        )
        producer = self._load_code(domain, file, output, output_field)
        if len(flow.outputs) > 1 and producer and producer.parsed_query:
            inputs = _select_inputs_read(producer.parsed_query, inputs, domain.name)
        return Entity(
            key=key,
            tier=tier,
            flow=flow_name,
            file=file,
            table_file=table_file,
            table=table,
            place=place,
            quarantine=quarantine,
            path=path.rstrip("/"),
            producer=producer,
            inputs=inputs,
            output=output,
            external=domain.external or not producer,
            description=output.description or flow.description,
            schedule=output.schedule or flow.schedule,
        )

    def _describe_output_table(
        self, flow: DataContract, output: FlowOutput, table_file: Path
    ) -> TableKeys:
        """Return an output's table: its table contract, if any, overridden by the output's keys."""
        table: TableKeys = output
        if output.contract:
            contract = self._tables.by_path[table_file].contract
            assert contract
            overrides = {key: getattr(output, key) for key in output.model_fields_set & _TABLE_KEYS}
            table = contract.model_copy(update=overrides)
        inherited = {
            "partitions": output.partition_by or table.partitions,
            "owner": table.owner or flow.owner,
        }
        return table.model_copy(update=inherited)

    def _load_code(
        self, domain: Domain, file: Path, output: FlowOutput, output_field: Field
    ) -> FlowKind | None:
        """Return the SQL or Python flow that fills an output, or None if it is produced elsewhere.

        A missing file, and a query that cannot be parsed, are reported and still give a flow.
        """
        if output.python:
            written_path, _, function = output.python.rpartition(":")
            code_file = self._find_code_file(file, output, output_field, written_path)
            variables = self._definitions.variables
            if not variables or not takes_variables(code_file, function):
                variables = {}
            return PythonFlow(code_file, function, variables)
        if not output.sql:
            return None
        code_file = self._find_code_file(file, output, output_field, output.sql)
        if not code_file.is_file():
            return SqlFlow(code_file, None)
        try:
            return SqlFlow(code_file, parse_query(self._read_expanded(domain, code_file)))
        except (BadSql, UnreadableDocument) as error:
            self._loader.report(code_file, str(error), error.line, output.entity)
            return SqlFlow(code_file, None)

    def _read_expanded(self, domain: Domain, code_file: Path) -> str:
        """Return a query's text, with its functions and variables expanded.

        An external domain's query may use what only its own project defines, and then stays as is.
        """
        text = read_text(code_file)
        try:
            return self._definitions.expand(text, domain.name)
        except BadSql:
            if domain.external:
                return text
            raise

    def _find_code_file(
        self, file: Path, output: FlowOutput, output_field: Field, written_path: str
    ) -> Path:
        """Return the path of an output's code, and report it if there is no such file."""
        code_file = resolve_beside(file, written_path)
        self._loader.files.add(code_file)
        if not code_file.is_file():
            key = "python" if output.python else "sql"
            choices = [path.name for path in file.parent.glob(f"*{code_file.suffix}")]
            hint = did_you_mean(written_path, choices)
            mistake = f'{key}: "{written_path}" does not exist.{hint}'
            self._loader.report_all(file, [mistake], output.entity, output_field)
        return code_file


def _select_inputs_read(query: Query, inputs: tuple[Input, ...], domain: str) -> tuple[Input, ...]:
    """Return those of a flow's inputs that one of its queries names."""
    named_inputs = [find_named_input(inputs, domain, table.parts) for table in query.reads]
    return tuple(source for source in inputs if source in named_inputs)
