"""Resolves the contract files of all domains into entities, flows and consumers.

`graph/project.py` calls `build_graph`. A file with mistakes is reported and left out, and the
building goes on, so that `dkops check` can show all mistakes at once.
"""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

from dkops_assets.contracts.finding import Severity
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.flow import DataContract, FlowContract, FlowInput
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.names import find_domain_name
from dkops_assets.contracts.settings import Settings, is_url
from dkops_assets.graph.building import discovery
from dkops_assets.graph.building.disabled_flows import (
    find_unread,
    find_unused,
    is_disabled,
    load_valid_keys,
)
from dkops_assets.graph.building.entities import EntityMaker
from dkops_assets.graph.building.locations import Locations
from dkops_assets.graph.building.table_files import TableFile, TableFiles, resolve_beside
from dkops_assets.graph.checks.consistency import check_entities, check_tags, sort_inputs_first
from dkops_assets.graph.checks.renames import check_renames
from dkops_assets.graph.checks.views import check_views
from dkops_assets.graph.exports import check_exports
from dkops_assets.graph.functions.contract_sql import expand_contract_sql
from dkops_assets.graph.functions.loading import load_definitions
from dkops_assets.graph.model import (
    Consumer,
    Domain,
    Entity,
    Flow,
    Graph,
    Input,
    Key,
    Place,
)
from dkops_assets.graph.places import resolve_lake_path


@dataclass(frozen=True)
class _DisabledFlow:
    """An ingestion contract with `enabled: false`, as it was read and not yet validated."""

    domain: Domain
    file: Path
    document: dict[str, Any]


@dataclass(frozen=True)
class _DisabledEntity:
    """A disabled flow's entity, and the table contracts that the flow would read."""

    entity: Entity
    source_files: list[Path]


def build_graph(loader: Loader, settings: Settings) -> Graph:
    """Read the contracts of all domains into a graph, and report their mistakes to the loader."""
    return _GraphBuilder(loader, settings).build()


class _GraphBuilder:
    """Gathers the parts of one graph, file by file."""

    def __init__(self, loader: Loader, settings: Settings) -> None:
        self.loader = loader
        self.settings = settings
        self.domains = discovery.find_domains(loader, settings)
        self.tables = TableFiles(loader)
        self.definitions = load_definitions(loader, settings, self.domains.values())
        self.maker = EntityMaker(loader, settings, self.tables, self.definitions)
        self.entities: dict[Key, Entity] = {}
        self.flows: list[Flow] = []
        self.consumers: list[Consumer] = []
        self.key_by_table_file: dict[Path, Key] = {}
        # For each promotion, the table contracts that it reads.
        self.source_files: dict[Key, list[Path]] = {}
        self.disabled_flows: list[_DisabledFlow] = []
        # The entities that are there only because a disabled flow names them.
        self.disabled_keys: set[Key] = set()

    def build(self) -> Graph:
        """Read all table contracts, then all flows and consumers, and return the checked graph."""
        for domain in self.domains.values():
            self.loader.domain = domain.name
            for file in discovery.find_contract_files(domain.folder / "tables"):
                self.tables.load(domain, file)
        for domain in self.domains.values():
            self.loader.domain = domain.name
            for file in discovery.find_contract_files(domain.folder / "ingestion"):
                self._read_ingestion(domain, file)
            for file in domain.flow_files:
                self._read_flow(domain, file)
            for file in discovery.find_contract_files(domain.folder / "consumers"):
                self._read_consumer(domain, file)
        self._add_tables_without_runs()
        self._link_promotions()
        for key, entity in self.entities.items():
            self.entities[key] = expand_contract_sql(self.loader, self.definitions, entity)
        return self._assemble_graph()

    def _read_ingestion(self, domain: Domain, file: Path) -> None:
        """Add the entity that an ingestion contract fills. A disabled flow is kept for later."""
        document = self.loader.read(file)
        if document is None:
            return
        destination = document.get("destination_contract")
        if isinstance(destination, str):
            self.tables.claimed.add(resolve_beside(file, destination))
        if is_disabled(document):
            self.disabled_flows.append(_DisabledFlow(domain, file, document))
            return
        contract = self.loader.validate(IngestionContract, document, file)
        if not contract:
            return
        if contract.enabled:
            self._add_ingestion(domain, file, contract)
        else:  # it is disabled through a variable, which only validation has filled in
            self.disabled_flows.append(_DisabledFlow(domain, file, document))

    def _add_ingestion(self, domain: Domain, file: Path, contract: IngestionContract) -> None:
        """Add the entity of an enabled Bronze load or promotion, unless it has mistakes."""
        mistakes = list(contract.mistakes())
        self.loader.report_all(file, mistakes)
        table_file = self.tables.load_referenced(
            domain, file, "destination_contract", contract.destination_contract
        )
        source_files = [
            self.tables.load_referenced(domain, file, field, written_path)
            for field, written_path in contract.source_contracts.items()
        ]
        if mistakes or not table_file:
            return
        tier = "silver" if contract.strategy else "bronze"
        entity = self.maker.make_from_ingestion(domain, file, contract, table_file, tier)
        is_added = self._add_entity(entity)
        if is_added and source_files and all(source_files):
            self.source_files[entity.key] = [source for source in source_files if source]

    def _read_flow(self, domain: Domain, file: Path) -> None:
        """Add a folder under `flows/` as a flow, and each of its outputs as an entity."""
        contract: FlowContract | None = FlowContract()
        if file.is_file():
            contract = self.loader.load(FlowContract, file)
        if not contract:
            return
        if not contract.data_contract and file.is_file():
            self._report_lost_data_contract(file)
        declared = contract.data_contract or DataContract()
        inputs = tuple(self._resolve_input(domain, source) for source in declared.inputs)
        self.loader.report_all(file, declared.flow_mistakes(), within=("data_contract",))
        outputs = []
        for index in range(len(declared.outputs)):
            entity = self.maker.make_from_output(domain, file, declared, index, inputs)
            if entity and self._add_entity(entity):
                outputs.append(entity.key)
        flow = Flow(
            domain=domain.name,
            name=file.parent.name,
            file=file,
            declared=bool(contract.data_contract),
            inputs=inputs,
            outputs=tuple(outputs),
            called_by=contract.flow_dependencies.called_by,
        )
        self.flows.append(flow)

    def _report_lost_data_contract(self, file: Path) -> None:
        """Report an emptied file or `data_contract`, or a misspelt key. Each would hide the flow.

        A file with only the user's own keys is left to the rule `contract_declared`.
        """
        document = self.loader.read(file) or {}
        if not document or "data_contract" in document:
            mistake = (
                "data_contract: is empty. Declare the flow's inputs and outputs, "
                "or remove the flow's folder."
            )
            self.loader.report_all(file, [mistake])
            return
        keys = [str(key) for key in document]
        for key in get_close_matches("data_contract", keys, n=1, cutoff=0.85):
            self.loader.report_all(file, [f'{key}: unknown key. Did you mean "data_contract"?'])

    def _read_consumer(self, domain: Domain, file: Path) -> None:
        """Add the consumer that a file under `consumers/` declares, unless it has mistakes."""
        contract = self.loader.load(FlowContract, file)
        if not contract:
            return
        declared = contract.data_contract
        if not declared or declared.outputs:
            mistake = "data_contract: a consumer needs one, with inputs and no outputs."
            self.loader.report_all(file, [mistake])
            return
        inputs = tuple(self._resolve_input(domain, source) for source in declared.inputs)
        key = Key(domain.name, file.stem)
        namesake = next((other for other in self.consumers if other.key == key), None)
        if namesake:
            has_exports = declared.exports or namesake.exports
            severity: Severity = "error" if has_exports else "warning"
            message = (
                f"has the name of {self.loader.label(namesake.file)}, "
                "so the two are one asset. Rename one."
            )
            self.loader.report(file, message, entity=key.entity, severity=severity)
        self.consumers.append(
            Consumer(key, file, inputs, declared.description, declared.owner, declared.exports)
        )

    def _resolve_input(self, reader_domain: Domain, declared: FlowInput) -> Input:
        """Return the edge for a declared input. Its entity need not exist.

        The entity's domain is the input's `domain`, else the first segment of its `path`, else the
        reader's domain.
        """
        place = None
        domain_in_path = ""
        if declared.path:
            place = Place(resolve_lake_path(self.settings, declared.path))
            if not is_url(declared.path):
                domain_in_path = declared.path.split("/")[0]
        domain = declared.domain or domain_in_path or reader_domain.name
        return Input(self._make_key(domain, declared.entity), declared, place)

    def _make_key(self, domain: str, entity: str) -> Key:
        """Return an entity's key, with the domain spelt as the project lists it, if it does."""
        return Key(find_domain_name(domain, self.domains) or domain, entity)

    def _add_entity(self, entity: Entity) -> bool:
        """Add an entity to the graph, and return whether it was added.

        It is refused, with an error, if another entity has its name or its table contract.
        """
        rival = self.entities.get(entity.key)
        names_table_contract = entity.table_file != entity.file
        if not rival and names_table_contract and entity.table_file in self.key_by_table_file:
            rival = self.entities[self.key_by_table_file[entity.table_file]]
        if rival:
            self.loader.report(
                entity.file,
                f"writes {entity.name}, and so does {self.loader.label(rival.file)}. "
                "A table has one writer: give each flow its own.",
            )
            return False
        self.entities[entity.key] = entity
        self.key_by_table_file[entity.table_file] = entity.key
        return True

    def _add_tables_without_runs(self) -> None:
        """Add the tables of disabled flows, and the table contracts that no flow writes.

        Several of these may want one name. It goes first to a disabled flow's table that is read,
        then to a table contract without a flow, and last to any other disabled flow's table.
        """
        disabled_by_table_file = {}
        for flow in self.disabled_flows:
            disabled = self._make_disabled_entity(flow)
            if disabled:
                disabled_by_table_file[disabled.entity.table_file] = disabled

        files_read = set(chain.from_iterable(self.source_files.values()))
        for disabled in disabled_by_table_file.values():
            files_read.update(disabled.source_files)
        keys_read: set[Key] = set()
        readers: list[Flow | Consumer] = [*self.flows, *self.consumers]
        for reader in readers:
            keys_read.update(source.key for source in reader.inputs)

        for file, disabled in disabled_by_table_file.items():
            if file in files_read or disabled.entity.key in keys_read:
                self._add_disabled_entity(disabled)
        for file, table in self.tables.by_path.items():
            if file not in self.key_by_table_file and file not in disabled_by_table_file:
                self._add_table_without_flow(file, table)
        for disabled in disabled_by_table_file.values():
            self._add_disabled_entity(disabled)

    def _make_disabled_entity(self, flow: _DisabledFlow) -> _DisabledEntity | None:
        """Return a disabled flow's entity, built from those keys of its contract that are valid.

        Return None if the flow names no valid table contract. The entity is marked as external, so
        that no run fills it. A promotion without a valid strategy or source also loses its
        producer.
        """
        contract = load_valid_keys(self.loader, flow.document, flow.file)
        if not contract:
            return None
        table_file = self.tables.load_for_disabled_flow(
            flow.domain, flow.file, contract.destination_contract
        )
        if not table_file:
            return None
        # The document is asked, since the contract lacks a strategy that is misspelt.
        is_promotion = bool(flow.document.get("strategy"))
        source_files = []
        if is_promotion:
            for path in contract.source_contracts.values():
                source_file = self.tables.load_for_disabled_flow(flow.domain, flow.file, path)
                if source_file:
                    source_files.append(source_file)
        tier = "silver" if is_promotion else "bronze"
        entity = self.maker.make_from_ingestion(flow.domain, flow.file, contract, table_file, tier)
        entity = replace(entity, external=True, paused=not flow.domain.external)
        if is_promotion and not (contract.strategy and source_files):
            entity = replace(entity, producer=None)
        return _DisabledEntity(entity, source_files)

    def _add_disabled_entity(self, disabled: _DisabledEntity) -> None:
        """Add a disabled flow's entity, unless another has its table contract or its name.

        If only the name is taken, the table contract is still recorded under that name, so that a
        promotion which reads the contract is linked to the entity of that name.
        """
        entity = disabled.entity
        if entity.table_file in self.key_by_table_file:
            return
        self.key_by_table_file[entity.table_file] = entity.key
        if entity.key in self.entities:
            return
        self.entities[entity.key] = entity
        self.disabled_keys.add(entity.key)
        if disabled.source_files:
            self.source_files[entity.key] = disabled.source_files

    def _add_table_without_flow(self, file: Path, table: TableFile) -> None:
        """Add a table contract that no flow writes, if its tier is known and its name is free.

        An unknown tier is an error, unless a broken or disabled flow names the contract. A name
        that is taken gives a warning. A contract that only a disabled flow brought in is added
        silently.
        """
        if not table.contract:
            return
        self.loader.domain = table.domain.name
        is_of_disabled_flow = file in self.tables.of_disabled_flows
        if not table.tier:
            if file not in self.tables.claimed and not is_of_disabled_flow:
                message = 'its tier is unknown, as no flow writes it. Set "properties.layer".'
                self.loader.report(file, message)
            return
        entity = self.maker.make_from_table(table.domain, file, table.tier)
        namesake = self.entities.get(entity.key)
        if is_of_disabled_flow:
            self._add_disabled_entity(_DisabledEntity(entity, []))
        elif namesake:
            self.key_by_table_file[file] = namesake.key
            message = (
                "is left out: no flow writes it, and "
                f"{self.loader.label(namesake.table_file)} has its name."
            )
            self.loader.report(file, message, entity=namesake.name, severity="warning")
        else:
            self._add_entity(entity)

    def _link_promotions(self) -> None:
        """Give each promotion its inputs, now that every table contract has its entity."""
        for key, files in self.source_files.items():
            if all(file in self.key_by_table_file for file in files):
                inputs = tuple(Input(self.key_by_table_file[file]) for file in files)
                self.entities[key] = replace(self.entities[key], inputs=inputs)
            elif key in self.disabled_keys:  # a promotion cannot be followed without its source
                self.entities[key] = replace(self.entities[key], producer=None)

    def _assemble_graph(self) -> Graph:
        """Add the edges of checks and paths, run the checks across contracts, and sort entities."""
        locations = Locations(self.entities)
        all_entities = {
            key: locations.link_entity(self._link_parents(entity))
            for key, entity in self.entities.items()
        }
        flows = tuple(
            replace(flow, inputs=locations.link_inputs(flow.inputs)) for flow in self.flows
        )
        consumers = tuple(
            replace(consumer, inputs=locations.link_inputs(consumer.inputs))
            for consumer in self.consumers
        )
        readers: list[Flow | Consumer] = [*flows, *consumers]
        unused_keys = find_unused(all_entities, self.disabled_keys, readers)
        dormant = {key: entity for key, entity in all_entities.items() if key in unused_keys}
        entities = {key: entity for key, entity in all_entities.items() if key not in unused_keys}

        check_entities(self.loader, entities, self.disabled_keys)
        check_tags(self.loader, self.settings, entities.values())
        check_renames(self.loader, all_entities, self.domains)
        check_exports(self.loader, consumers, entities)
        entities, cyclic = sort_inputs_first(self.loader, entities)
        self.loader.domain = None
        unlisted = find_unread(entities, self.disabled_keys, readers)
        graph = Graph(
            self.domains, entities, flows, consumers, cyclic, dormant, unlisted, self.definitions
        )
        check_views(self.loader, graph)
        return graph

    def _link_parents(self, entity: Entity) -> Entity:
        """Return the entity with an edge to each table that its checks' `references` name."""
        parents = []
        for check in entity.table.references:
            domain = check.parent.domain or entity.key.domain
            parents.append(Input(self._make_key(domain, check.parent.entity), check=check))
        return replace(entity, parents=tuple(parents))
