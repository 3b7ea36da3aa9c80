"""Resolves the contract files of all domains into entities, flows and consumers."""

import os
import re
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from dkops_assets.contracts.documents import Unreadable, read_text
from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.loader import Field, Loader
from dkops_assets.contracts.models.flow import DataContract, FlowContract, FlowInput, FlowOutput
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableContract, TableKeys
from dkops_assets.contracts.names import TIERS, entity_name, underscored
from dkops_assets.contracts.settings import Settings, is_url, resolve_path
from dkops_assets.errors import did_you_mean
from dkops_assets.graph import discovery
from dkops_assets.graph.checks.consistency import check_entities, check_tags, in_order
from dkops_assets.graph.building.disabled_flows import is_disabled, unread, unused, valid_part
from dkops_assets.graph.exports import check_exports
from dkops_assets.graph.flows.kinds import Ingest, Promote, PythonFlow, SqlFlow
from dkops_assets.graph.building.locations import Locations
from dkops_assets.graph.model import (
    Consumer,
    Domain,
    Entity,
    Flow,
    FlowKind,
    Graph,
    Input,
    Key,
    Place,
    input_named,
)
from dkops_assets.graph.places import in_lake, places
from dkops_assets.graph.sql.parser import BadSql, parse_query

_OF_TABLE = {*TableKeys.model_fields, "name"}


@dataclass(frozen=True)
class _TableFile:
    domain: Domain
    contract: TableContract | None  # None if it has mistakes, which are already reported
    tier: str | None


def build_graph(loader: Loader, settings: Settings) -> Graph:
    return _Builder(loader, settings).build()


class _Builder:
    def __init__(self, loader: Loader, settings: Settings) -> None:
        self.loader, self.settings = loader, settings
        self.domains = discovery.find_domains(loader, settings)
        self.tables: dict[Path, _TableFile] = {}
        self.table_paths: dict[str, Path] = {}  # making a Path costs more than reading a contract
        self.entities: dict[Key, Entity] = {}
        self.by_table_file: dict[Path, Key] = {}
        self.claimed: set[Path] = (
            set()
        )  # table contracts that some flow names, even a broken or disabled one
        self.disabled_flows: list[tuple[Domain, Path, dict[str, Any]]] = []
        self.disabled_files: set[Path] = (
            set()
        )  # table contracts outside `tables/` that only disabled flows name
        self.disabled: set[Key] = set()  # the entities that are there only for a disabled flow
        self.sources: dict[Key, list[Path]] = {}  # of each promotion
        self.flows: list[Flow] = []
        self.consumers: list[Consumer] = []

    def build(self) -> Graph:
        for domain in self.domains.values():
            self.loader.domain = domain.name
            for file in discovery.contract_files(domain.folder / "tables"):
                self._table(domain, file)
        for domain in self.domains.values():
            self.loader.domain = domain.name
            for file in discovery.contract_files(domain.folder / "ingestion"):
                self._ingestion(domain, file)
            for file in domain.flow_files:
                self._flow(domain, file)
            for file in discovery.contract_files(domain.folder / "consumers"):
                self._consumer(domain, file)
        self._add_tables_without_runs()
        for key, sources in self.sources.items():
            if all(source in self.by_table_file for source in sources):
                inputs = tuple(Input(self.by_table_file[source]) for source in sources)
                self.entities[key] = replace(self.entities[key], inputs=inputs)
            elif key in self.disabled:  # a promotion cannot be followed without its source
                self.entities[key] = replace(self.entities[key], producer=None)
        return self._graph()

    def _graph(self) -> Graph:
        locations = Locations(self.entities)
        known = {
            key: locations.linked(self._with_parents(entity))
            for key, entity in self.entities.items()
        }
        flows = tuple(
            replace(flow, inputs=locations.linked_inputs(flow.inputs)) for flow in self.flows
        )
        consumers = tuple(
            replace(reader, inputs=locations.linked_inputs(reader.inputs))
            for reader in self.consumers
        )
        idle = unused(known, self.disabled, (*flows, *consumers))
        entities = {key: entity for key, entity in known.items() if key not in idle}
        check_entities(self.loader, entities, self.disabled)
        check_tags(self.loader, self.settings, entities.values())
        check_exports(self.loader, consumers, entities)
        entities, cyclic = in_order(self.loader, entities)
        self.loader.domain = None
        dormant = {key: entity for key, entity in known.items() if key in idle}
        unlisted = unread(entities, self.disabled, (*flows, *consumers))
        return Graph(self.domains, entities, flows, consumers, cyclic, dormant, unlisted)

    def _with_parents(self, entity: Entity) -> Entity:
        parents = tuple(
            Input(
                Key(
                    self._domain_named(check.parent.domain or entity.key.domain),
                    check.parent.entity,
                ),
                check=check,
            )
            for check in entity.table.references
        )
        return replace(entity, parents=parents) if parents else entity

    def _domain_named(self, name: str) -> str:
        alike = (known for known in self.domains if underscored(known) == underscored(name))
        return name if name in self.domains else next(alike, name)

    def _table(self, domain: Domain, file: Path) -> TableContract | None:
        if file not in self.tables:
            document = self.loader.read(file)
            contract = (
                None if document is None else self.loader.validate(TableContract, document, file)
            )
            tier = _own_tier(contract, document or {}, file) if contract else None
            self.tables[file], self.table_paths[str(file)] = (
                _TableFile(domain, contract, tier),
                file,
            )
        return self.tables[file].contract

    def _beside(self, file: Path, written: str) -> Path:
        path = resolve_path(written, os.path.dirname(file))
        return self.table_paths.get(path) or Path(path)

    def _referenced(self, domain: Domain, file: Path, field: str, written: str) -> Path | None:
        """The table contract that a field names, if it exists and has no mistakes."""
        target = self._beside(file, written)
        if target not in self.tables and not target.is_file():
            known = [os.path.relpath(path, file.parent) for path in self.tables]
            self.loader.report_all(
                file, [f'{field}: "{written}" does not exist.{did_you_mean(written, known)}']
            )
            return None
        return target if self._table(domain, target) else None

    def _ingestion(self, domain: Domain, file: Path) -> None:
        if (document := self.loader.read(file)) is None:
            return
        if isinstance(named := document.get("destination_contract"), str):
            self.claimed.add(self._beside(file, named))
        contract = (
            None
            if is_disabled(document)
            else self.loader.validate(IngestionContract, document, file)
        )
        if is_disabled(document) or (
            contract and not contract.enabled
        ):  # the latter through a variable
            self.disabled_flows.append((domain, file, document))
            return
        if not contract:
            return
        self.loader.report_all(file, mistakes := list(contract.mistakes()))
        target = self._referenced(
            domain, file, "destination_contract", contract.destination_contract
        )
        sources = [
            self._referenced(domain, file, *named) for named in contract.source_contracts.items()
        ]
        if mistakes or not target:
            return
        entity = self._ingested(
            domain, file, contract, target, "silver" if contract.strategy else "bronze"
        )
        if self._add(entity) and sources and all(sources):
            self.sources[entity.key] = list(filter(None, sources))

    def _ingested(
        self, domain: Domain, file: Path, contract: IngestionContract, target: Path, tier: str
    ) -> Entity:
        self.settings.placeholders.secrets.add_options(contract.source.options)
        path = (
            resolve_path(contract.source.path, os.path.dirname(file))
            if contract.source.path
            else None
        )
        return replace(
            self._table_entity(domain, target, tier, contract.name, file),
            producer=Promote(contract) if contract.strategy else Ingest(contract, path),
            external=domain.external,
            description=contract.description,
            schedule=contract.schedule,
        )

    def _paused(
        self, domain: Domain, file: Path, document: dict[str, Any]
    ) -> tuple[Entity, list[Path]] | None:
        """A disabled flow's entity and the table contracts that it reads, as far as they can be told."""
        if not (contract := valid_part(self.loader, document, file)):
            return None
        if not (target := self._referenced_quietly(domain, file, contract.destination_contract)):
            return None
        is_silver = bool(document.get("strategy"))
        named = contract.source_contracts.values() if is_silver else ()
        sources = list(
            filter(None, (self._referenced_quietly(domain, file, written) for written in named))
        )
        entity = self._ingested(domain, file, contract, target, "silver" if is_silver else "bronze")
        producer = None if is_silver and not (contract.strategy and sources) else entity.producer
        return replace(
            entity, producer=producer, external=True, paused=not domain.external
        ), sources

    def _referenced_quietly(self, domain: Domain, file: Path, written: str | None) -> Path | None:
        """Like `_referenced`, for a disabled flow, whose mistakes must not stop the project."""
        if not written:
            return None
        target = self._beside(file, written)
        if target not in self.tables and target.is_file():
            reported = len(self.loader.findings)
            if self._table(domain, target):
                self.disabled_files.add(target)
            del self.loader.findings[reported:]
        return target if target in self.tables and self.tables[target].contract else None

    def _table_entity(
        self, domain: Domain, table_file: Path, tier: str, flow: str | None, file: Path
    ) -> Entity:
        table = self.tables[table_file].contract
        assert table
        key = Key(domain.name, entity_name(tier, table.name))
        dataset = key.entity.removeprefix(f"{tier}_")
        path = f"{domain.name}/{tier}/{flow or dataset}/{dataset}"
        place, quarantine = places(self.settings, key, tier, path, table, table_file)
        return Entity(
            key,
            tier,
            flow or dataset,
            file,
            table_file,
            table,
            place,
            quarantine,
            path,
            external=True,
        )

    def _flow(self, domain: Domain, file: Path) -> None:
        name = _folder_name(file)
        if not (
            contract := self.loader.load(FlowContract, file) if file.is_file() else FlowContract()
        ):
            return
        declared = contract.data_contract
        inputs = self._inputs(domain, declared.inputs if declared else ())
        if declared:
            self.loader.report_all(file, declared.flow_mistakes(), within=("data_contract",))
        outputs = []
        for index, output in enumerate(declared.outputs if declared else ()):
            assert declared
            entity = self._output(
                domain, file, declared, output, inputs, ("data_contract", "outputs", index)
            )
            if entity and self._add(entity):
                outputs.append(entity.key)
        called_by = contract.flow_dependencies.called_by
        self.flows.append(
            Flow(domain.name, name, file, bool(declared), inputs, tuple(outputs), called_by)
        )

    def _output(
        self,
        domain: Domain,
        file: Path,
        flow: DataContract,
        output: FlowOutput,
        inputs: tuple[Input, ...],
        at: Field,
    ) -> Entity | None:
        self.loader.report_all(file, mistakes := list(output.flow_mistakes()), within=at)
        table_file = (
            self._referenced(domain, file, "contract", output.contract) if output.contract else file
        )
        if table_file:
            self.claimed.add(table_file)
        if mistakes or not table_file:
            return None
        table: TableKeys = output
        if output.contract and (described := self.tables[table_file].contract):
            table = described.model_copy(
                update={key: getattr(output, key) for key in output.model_fields_set & _OF_TABLE}
            )
        inherited = {
            "partitions": output.partition_by or table.partitions,
            "owner": table.owner or flow.owner,
        }
        table = table.model_copy(update=inherited)
        key, tier, name = Key(domain.name, output.entity), output.tier or "", _folder_name(file)
        path = output.path or f"{domain.name}/{tier}/{name}/{key.entity.removeprefix(f'{tier}_')}"
        producer = self._code(file, output, at)
        query = producer.parsed_query if producer else None
        if len(flow.outputs) > 1 and query:
            read = [input_named(inputs, domain.name, mention.parts) for mention in query.reads]
            inputs = tuple(source for source in inputs if source in read)
        return Entity(
            key,
            tier,
            name,
            file,
            table_file,
            table,
            *places(self.settings, key, tier, path, table, table_file),
            path.rstrip("/"),
            producer=producer,
            inputs=inputs,
            output=output,
            external=domain.external or not producer,
            description=output.description or flow.description,
            schedule=output.schedule or flow.schedule,
        )

    def _code(self, file: Path, output: FlowOutput, at: Field) -> FlowKind | None:
        written, _, function = (
            output.python.rpartition(":") if output.python else (output.sql, "", "")
        )
        if not written:
            return None
        code = self._beside(file, written)
        self.loader.files.add(code)
        if not (exists := code.is_file()):
            hint = did_you_mean(
                written, [path.name for path in file.parent.glob(f"*{code.suffix}")]
            )
            mistake = f'{"python" if output.python else "sql"}: "{written}" does not exist.{hint}'
            self.loader.report_all(file, [mistake], output.entity, at)
        if output.python:
            return PythonFlow(code, function)
        try:
            return SqlFlow(code, parse_query(read_text(code)) if exists else None)
        except (BadSql, Unreadable) as error:
            self.loader.report(code, str(error), error.line, output.entity)
            return SqlFlow(code, None)

    def _inputs(self, domain: Domain, declared: tuple[FlowInput, ...]) -> tuple[Input, ...]:
        def resolve(source: FlowInput) -> Input:
            first = source.path.split("/")[0] if source.path and not is_url(source.path) else ""
            place = Place(in_lake(self.settings, source.path)) if source.path else None
            return Input(
                Key(self._domain_named(source.domain or first or domain.name), source.entity),
                source,
                place,
            )

        return tuple(map(resolve, declared))

    def _consumer(self, domain: Domain, file: Path) -> None:
        if not (contract := self.loader.load(FlowContract, file)):
            return
        if not (declared := contract.data_contract) or declared.outputs:
            self.loader.report_all(
                file, ["data_contract: a consumer needs one, with inputs and no outputs."]
            )
            return
        inputs = self._inputs(domain, declared.inputs)
        key = Key(domain.name, file.stem)
        if rival := next((other for other in self.consumers if other.key == key), None):
            severity: Severity = "error" if declared.exports or rival.exports else "warning"
            message = f"has the name of {self.loader.label(rival.file)}, so the two are one asset. Rename one."
            self.loader.report(file, message, entity=key.entity, severity=severity)
        self.consumers.append(
            Consumer(key, file, inputs, declared.description, declared.owner, declared.exports)
        )

    def _add(self, entity: Entity) -> bool:
        rival = self.entities.get(entity.key)
        if (
            not rival
            and entity.table_file != entity.file
            and entity.table_file in self.by_table_file
        ):
            rival = self.entities[self.by_table_file[entity.table_file]]
        if rival:
            self.loader.report(
                entity.file,
                f"writes {entity.name}, and so does {self.loader.label(rival.file)}. "
                "A table has one writer: give each flow its own.",
            )
            return False
        self.entities[entity.key] = entity
        self.by_table_file[entity.table_file] = entity.key
        return True

    def _add_tables_without_runs(self) -> None:
        """A name goes first to a disabled flow's table that is read, then to a bare table contract."""
        found = filter(None, [self._paused(*flow) for flow in self.disabled_flows])
        paused = {entity.table_file: (entity, sources) for entity, sources in found}
        read_files = set(
            chain(*self.sources.values(), *(sources for _, sources in paused.values()))
        )
        readers: list[Flow | Consumer] = [*self.flows, *self.consumers]
        read_keys = {source.key for reader in readers for source in reader.inputs}
        for file, (entity, sources) in paused.items():
            if file in read_files or entity.key in read_keys:
                self._add_disabled(entity, sources)
        for file, table in self.tables.items():
            if file not in self.by_table_file and file not in paused:
                self._add_bare_table(file, table)
        for entity, sources in paused.values():
            self._add_disabled(entity, sources)

    def _add_disabled(self, entity: Entity, sources: list[Path] | None = None) -> None:
        """It gives way, without a finding, to whatever has its table contract or its name."""
        if entity.table_file in self.by_table_file:
            return
        self.by_table_file[entity.table_file] = entity.key
        if entity.key not in self.entities:
            self.entities[entity.key] = entity
            self.disabled.add(entity.key)
            if sources:
                self.sources[entity.key] = sources

    def _add_bare_table(self, file: Path, table: _TableFile) -> None:
        if not table.contract:
            return
        self.loader.domain = table.domain.name
        if not table.tier:
            if file not in self.claimed and file not in self.disabled_files:
                self.loader.report(
                    file, 'its tier is unknown, as no flow writes it. Set "properties.layer".'
                )
            return
        entity = self._table_entity(table.domain, file, table.tier, None, file)
        if file in self.disabled_files:
            self._add_disabled(entity)
        elif rival := self.entities.get(entity.key):
            self.by_table_file[file] = rival.key
            message = f"is left out: no flow writes it, and {self.loader.label(rival.table_file)} has its name."
            self.loader.report(file, message, entity=rival.name, severity="warning")
        else:
            self._add(entity)


def _folder_name(file: Path) -> str:
    return file.parts[-2]


def _own_tier(contract: TableContract, document: dict[str, Any], file: Path) -> str | None:
    placeholder = re.fullmatch(r"\{catalog\.(\w+)\}", str(document.get("catalog")))
    hints = (
        contract.properties.get("layer", "").lower(),
        placeholder and placeholder[1],
        _folder_name(file),
    )
    return next((hint for hint in hints if hint in TIERS), None)
