"""The part of a project that one code location defines."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property

from dagster import AssetKey

from dkops_assets.contracts.models.flow import FlowOutput
from dkops_assets.governance.evaluation import current_report
from dkops_assets.governance.report import Report
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import Names


@dataclass(frozen=True)
class WatchedSource:
    """Something that changes outside this location's runs."""

    asset: AssetKey
    entity: Entity  # as `source_token` must be given it
    downstream: frozenset[Key]  # the flows here that a change reaches
    defined_here: bool  # else its materializations are another's to record


@dataclass(frozen=True)
class Scope:
    project: Project
    domain: str | None = None
    hand_written: frozenset[AssetKey] = frozenset()

    @cached_property
    def names(self) -> Names:
        return Names(self.project.graph)

    @property
    def report(self) -> Report:
        return current_report(self.project)

    @cached_property
    def entities(self) -> dict[Key, Entity]:
        """Those that are defined here, inputs first."""
        return {
            key: entity
            for key, entity in self.project.graph.listed.items()
            if self.domain in (None, key.domain)
            and not (entity.external and self.asset(key) in self.hand_written)
        }

    @cached_property
    def flows(self) -> dict[Key, Entity]:
        """Those that are run here."""
        return {key: entity for key, entity in self.entities.items() if not entity.external}

    @cached_property
    def checked(self) -> dict[Key, Entity]:
        """Those that have asset checks. A table that is produced elsewhere has them if it declares any."""
        return {
            key: entity
            for key, entity in self.entities.items()
            if not entity.external
            or entity.table.freshness
            or entity.table.checks
            or entity.table.primary_key
        }

    @cached_property
    def consumers(self) -> dict[Key, Consumer]:
        return {
            c.node: c for c in self.project.graph.consumers if self.domain in (None, c.key.domain)
        }

    @cached_property
    def runnable(self) -> dict[Key, Entity | Consumer]:
        """The flows, and then the consumers whose files are written here."""
        domains = self.project.graph.domains
        exporting = {
            key: c
            for key, c in self.consumers.items()
            if c.exports and not domains[key.domain].external
        }
        return {**self.flows, **exporting}

    @cached_property
    def sources(self) -> list[WatchedSource]:
        sources = [
            WatchedSource(self.names.source(entity), entity, self.downstream([key]), True)
            for key, entity in self.flows.items()
            if entity.kind.ingest
        ]
        tables = {
            key: replace(entity, producer=None)
            for key, entity in self.entities.items()
            if entity.external
        }
        for reader in self.runnable.values():
            for read in reader.dependencies:
                if read.origin in self.flows or read.origin in tables:
                    continue
                if known := self.project.graph.entities.get(read.origin):
                    tables[read.origin] = replace(known, producer=None, external=True)
                elif (
                    read.place
                    and read.declared
                    and read.key.domain not in self.project.graph.domains
                ):
                    output = FlowOutput.model_validate(
                        {"entity": read.key.entity, "format": read.declared.format or "delta"}
                    )
                    file, place = reader.file, read.place
                    tables[read.key] = Entity(
                        read.key,
                        "",
                        "",
                        file,
                        file,
                        output,
                        place,
                        place,
                        "",
                        output=output,
                        external=True,
                    )
        return sources + [
            WatchedSource(self.asset(key), table, self.downstream([key]), key in self.entities)
            for key, table in tables.items()
        ]

    def asset(self, key: Key) -> AssetKey:
        return self.names.asset(key)

    def downstream(self, keys: list[Key], among: Container[Key] | None = None) -> frozenset[Key]:
        """These flows and all that follow them here. A path through another's table is that table's to trigger."""
        found, waiting = set(), list(keys)
        while waiting:
            if (key := waiting.pop()) not in found and (among is None or key in among):
                found.add(key)
                waiting += [
                    r.node
                    for r in self.project.graph.readers.get(key, ())
                    if self.runnable.get(r.node) is r
                ]
        return frozenset(key for key in found if key in self.runnable)

    def named(self, name: str) -> str:
        """The name of a job or sensor of which each location has its own."""
        return f"{self.names.domain(self.domain)}_{name}" if self.domain else name
