"""The part of a project that one Dagster code location defines: all of it, or one domain.

The assets, jobs and sensors are all built from a `Scope`. An external entity is a table that this
project reads or describes, but that something else writes.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property

from dagster import AssetKey

from dkops_assets.contracts.finding import Finding
from dkops_assets.contracts.models.flow import FlowOutput
from dkops_assets.governance.evaluation import current_report
from dkops_assets.governance.report import Report
from dkops_assets.graph.flows.code_versions import compute_code_versions
from dkops_assets.graph.model import Consumer, Entity, Input, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.health.current_contracts import CurrentContracts
from dkops_assets.orchestration.names import DagsterNames
from dkops_assets.orchestration.spec_mapping import SpecMapping


@dataclass(frozen=True)
class WatchedSource:
    """A feed or a table that changes outside this location's runs, and that sensors watch.

    Attributes:
        asset: The source's asset key.
        entity: What to look at for changes: the Bronze entity whose feed this is, or the table
            itself as an external entity.
        downstream: The flows and exports here that a change reaches.
        defined_here: If False, another location has the asset, and records its materializations.
    """

    asset: AssetKey
    entity: Entity
    downstream: frozenset[Key]
    defined_here: bool

    @property
    def name(self) -> str:
        """What cursors and messages call the source: its asset key as text."""
        return self.asset.to_user_string()


@dataclass(frozen=True)
class Scope:
    """What one code location defines.

    Attributes:
        project: The whole project, or its outline while a file cannot be loaded.
        domain: The only domain to define, or None for all.
        hand_written: The keys of the user's own assets, which replace external entities.
        spec_mapping: What the user's `map_spec` makes of each asset, if there is such a hook.
    """

    project: Project
    domain: str | None = None
    hand_written: frozenset[AssetKey] = frozenset()
    spec_mapping: SpecMapping | None = None

    @cached_property
    def names(self) -> DagsterNames:
        new_keys = self.spec_mapping.new_keys if self.spec_mapping else None
        return DagsterNames(self.project.graph, new_keys)

    @cached_property
    def code_versions(self) -> dict[Key, str]:
        """The code version of each flow and of each consumer with exports, in all domains."""
        return compute_code_versions(self.project)

    @cached_property
    def current_contracts(self) -> CurrentContracts:
        """Gives the project as it is on disk now. The sensors share it, so an edit loads once."""
        return CurrentContracts(self.project)

    @property
    def report(self) -> Report:
        """Today's governance findings. They are not cached here, because a waiver may expire."""
        return current_report(self.project)

    @cached_property
    def entities(self) -> dict[Key, Entity]:
        """The tables that get an asset here, inputs first."""
        entities = {}
        for key, entity in self.project.graph.listed.items():
            if self.domain not in (None, key.domain):
                continue
            if entity.external and self.asset_key(key) in self.hand_written:
                continue
            entities[key] = entity
        return entities

    @cached_property
    def flows(self) -> dict[Key, Entity]:
        """The tables that runs of this location write, inputs first."""
        return {key: entity for key, entity in self.entities.items() if not entity.external}

    @cached_property
    def entities_with_checks(self) -> dict[Key, Entity]:
        """The tables with more checks than `governance`: flows, and others that declare any."""
        entities = {}
        for key, entity in self.entities.items():
            table = entity.table
            if not entity.external or table.freshness or table.checks or table.primary_key:
                entities[key] = entity
        return entities

    @cached_property
    def consumers(self) -> dict[Key, Consumer]:
        """The readers outside the lake that get an asset here."""
        return {
            consumer.node: consumer
            for consumer in self.project.graph.consumers
            if self.domain in (None, consumer.key.domain)
        }

    @cached_property
    def runnable(self) -> dict[Key, Entity | Consumer]:
        """All that has a step: the flows, and then the consumers whose files are written here."""
        domains = self.project.graph.domains
        exporting = {
            key: consumer
            for key, consumer in self.consumers.items()
            if consumer.exports and not domains[key.domain].external
        }
        return {**self.flows, **exporting}

    @cached_property
    def sources(self) -> list[WatchedSource]:
        """What sensors watch: each Bronze flow's feed, and each table that is written elsewhere."""
        sources = []
        for key, entity in self.flows.items():
            if entity.kind.ingest:
                asset = self.names.landing_key(entity)
                downstream = self.find_downstream([key])
                sources.append(WatchedSource(asset, entity, downstream, defined_here=True))
        for key, table in self._find_tables_written_elsewhere().items():
            downstream = self.find_downstream([key])
            defined_here = key in self.entities
            sources.append(WatchedSource(self.asset_key(key), table, downstream, defined_here))
        return sources

    def _find_tables_written_elsewhere(self) -> dict[Key, Entity]:
        """Return the tables that are defined or read here but not written here, each as external.

        Each loses its producer, so that a sensor looks at the table and not at its flow's feed.

        A table's *producer* is the flow that fills it. An input's `origin` is the key of the table
        that it reads.
        """
        graph = self.project.graph
        tables = {}
        for key, entity in self.entities.items():
            if entity.external:
                tables[key] = replace(entity, producer=None)
        for reader in self.runnable.values():
            for source in reader.dependencies:
                if source.origin in self.flows or source.origin in tables:
                    continue
                if source.origin in graph.entities:
                    entity = graph.entities[source.origin]
                    tables[source.origin] = replace(entity, producer=None, external=True)
                elif source.place and source.declared and source.key.domain not in graph.domains:
                    tables[source.key] = _build_stand_in_entity(source, reader)
        return tables

    def asset_key(self, key: Key) -> AssetKey:
        return self.names.asset_key(key)

    def governance_findings(self, entity: Entity) -> list[Finding]:
        """Return what a table's `governance` check reports.

        For a flow that includes the errors upstream, because they stop its write.
        """
        if entity.external:
            return self.report.list_run_findings(entity.key)
        return self.report.list_write_findings(entity.key)

    def find_downstream(
        self, keys: list[Key], among: Container[Key] | None = None
    ) -> frozenset[Key]:
        """Return the flows and exports of this location that are among these keys or follow them.

        The search stops at a table that another location writes: a change of that table triggers
        its readers by itself.

        Args:
            keys: Where to start.
            among: If given, the search passes only through these keys.
        """
        reached = set()
        to_visit = list(keys)
        while to_visit:
            key = to_visit.pop()
            if key in reached or (among is not None and key not in among):
                continue
            reached.add(key)
            for reader in self.project.graph.readers.get(key, ()):
                if self.runnable.get(reader.node) is reader:
                    to_visit.append(reader.node)
        return frozenset(key for key in reached if key in self.runnable)

    def qualify_name(self, name: str) -> str:
        """Return a job's or sensor's name, prefixed by the domain if this location has only one."""
        if not self.domain:
            return name
        return f"{self.names.group_name(self.domain)}_{name}"


def _build_stand_in_entity(source: Input, reader: Entity | Consumer) -> Entity:
    """Return an external entity for an input that only its reader's contract describes, by a path.

    Such an input belongs to a domain that the project does not list. The entity has just enough
    for a sensor to watch the table: its place and its format.
    """
    assert source.place and source.declared
    table_format = source.declared.format or "delta"
    output = FlowOutput.model_validate({"entity": source.key.entity, "format": table_format})
    return Entity(
        key=source.key,
        tier="",
        flow="",
        file=reader.file,
        table_file=reader.file,
        table=output,
        place=source.place,
        quarantine=source.place,
        path="",
        output=output,
        external=True,
    )
