"""What the rules look at, worked out once for a project."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.contracts.loader import Field
from dkops_assets.contracts.names import TIERS
from dkops_assets.governance.unreadable_contracts import UnreadableContracts
from dkops_assets.governance.waivers import Waivers
from dkops_assets.graph.model import Consumer, Entity, Flow, Input, Key
from dkops_assets.graph.project import Project

if TYPE_CHECKING:
    from dkops_assets.graph.sql.lineage import Lineage

Subject = Entity | Consumer | Flow


@dataclass(frozen=True)
class Violation:
    subject: Subject
    message: str
    field: Field = ()  # where it is in the file
    file: Path | None = None  # default: the subject's
    line: int | None = None
    mild: bool = False  # a warning, unless the policy sets the rule's severity
    grave: bool = False  # an error, even if the policy makes the rule a warning


def key_of(subject: Subject) -> Key:
    return Key(subject.domain, subject.name) if isinstance(subject, Flow) else subject.key


def output_field(entity: Entity, *steps: str | int) -> Field:
    """Where a key of an entity is in its flow's file."""
    return ("data_contract", "outputs", entity.name, *steps) if entity.output else steps


def table_breach(
    entity: Entity, message: str, key: str, *steps: str | int, mild: bool = False
) -> Violation:
    """A breach at a table's key, which stands in the flow's output or in a table contract."""
    if entity.output and (
        entity.table_file == entity.file or key in entity.output.model_fields_set
    ):
        return Violation(entity, message, output_field(entity, key, *steps), mild=mild)
    return Violation(entity, message, (key, *steps), entity.table_file, mild=mild)


@dataclass(frozen=True)
class Reading:
    reader: Subject
    input: Input
    source: Entity | None

    def breach(self, message: str, *steps: str, mild: bool = False) -> Violation:
        if self.input.check and isinstance(self.reader, Entity):
            return table_breach(self.reader, message, "checks", self.input.check.name, mild=mild)
        field: Field = ("source_contract",)
        if (
            isinstance(self.reader, Entity)
            and self.reader.ingestion
            and self.reader.ingestion.sources
        ):
            field = ("sources",)
        if self.input.declared:
            field = ("data_contract", "inputs", self.input.key.entity)
        elif isinstance(self.reader, Entity) and self.reader.source_tables:
            field = ("source", "path") if self.reader.producer else ("location",)
        return Violation(self.reader, message, (*field, *steps), mild=mild)

    @property
    def crosses_domains(self) -> bool:
        return key_of(self.reader).domain != self.input.origin.domain

    def columns(self, lineage: Lineage | None) -> set[str] | None:
        """The columns that are read, in lower case, given the reader's lineage. None if they are not known."""
        if self.input.check:
            return set(map(str.lower, self.input.check.parent.columns))
        declared = self.input.declared.columns if self.input.declared else None
        if declared is None and lineage is None:
            return None
        names = [column.name for column in declared or ()]
        if isinstance(reader := self.reader, Consumer):
            exports = (export for export in reader.exports if reader.input_of(export) == self.input)
            names += [
                name for export in exports for name in (*export.path_columns, *export.order_by)
            ]
        traced = (
            [name for key, name in lineage.reads if key == self.input.origin] if lineage else []
        )
        return {name.lower() for name in (*names, *traced)}


class Review:
    def __init__(self, project: Project, today: date) -> None:
        self.project, self.graph, self.policy = project, project.graph, project.policy
        self.entities = list(project.graph.entities.values())
        self.unloaded = UnreadableContracts(project)
        self.waivers = Waivers(project, today)
        self._lineages: dict[Key, Lineage | None] = {}

    def lineage(self, subject: Subject) -> Lineage | None:
        if not isinstance(subject, Entity):
            return None
        if subject.key not in self._lineages:
            from dkops_assets.graph.sql.lineage import trace

            self._lineages[subject.key] = trace(self.graph.entities, subject)
        return self._lineages[subject.key]

    @cached_property
    def readings(self) -> list[Reading]:
        """A flow is itself the reader of the inputs that none of its outputs takes."""
        entities = self.graph.entities
        readers: list[Entity | Consumer] = [*self.entities, *self.graph.consumers]
        pairs: list[tuple[Subject, Input]] = [
            (reader, source) for reader in readers for source in reader.dependencies
        ]
        for flow in self.graph.flows:
            taken = {source.key for key in flow.outputs for source in entities[key].inputs}
            pairs += [(flow, source) for source in flow.inputs if source.key not in taken]
        return [Reading(reader, source, entities.get(source.origin)) for reader, source in pairs]

    @cached_property
    def path_readings(self) -> list[Reading]:
        """Entities whose `source.path` or location lies in a table. Only the rules that protect data look at these."""
        entities = self.graph.entities
        return [
            Reading(reader, Input(key), entities[key])
            for reader in self.entities
            for key in reader.source_tables
        ]

    @cached_property
    def readings_of(self) -> dict[Key, list[Reading]]:
        grouped = defaultdict(list)
        for reading in self.readings:
            grouped[reading.input.origin].append(reading)
        return dict(grouped)

    def tier_read(self, reading: Reading) -> str | None:
        """Of a domain that is not listed, only what the reader says is known."""
        key, declared = reading.input.key, reading.input.declared
        if reading.source or key.domain in self.graph.domains:
            hints = [reading.source.tier] if reading.source else []
        else:
            hints = [key.entity.partition("_")[0], ((declared and declared.tier) or "").lower()]
        return next((hint for hint in hints if hint in TIERS), None)

    def reached_from(self, keys: Iterable[Key]) -> set[Key]:
        """These keys, and every entity that their data reaches, by name or by path."""
        found, waiting = set(), list(keys)
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += self._followers.get(key, ())
        return found

    @cached_property
    def _followers(self) -> dict[Key, list[Key]]:
        followers = defaultdict(list)
        for key, entity in self.graph.known.items():
            for source in entity.upstream:
                followers[source].append(key)
        return followers

    @cached_property
    def classification(self) -> dict[Key, str | None]:
        """A `source.path` may lead back to an earlier entity, so a class is passed on until none rises."""
        known = self.graph.known
        found: dict[Key, str | None] = dict.fromkeys(known)
        waiting, queued = deque(known), set(known)
        while waiting:
            queued.remove(key := waiting.popleft())
            if (level := self._class_of(known[key], found)) != found[key]:
                found[key] = level
                affected = set(self._followers.get(key, ())) - queued
                waiting += affected
                queued |= affected
        return found

    def _class_of(self, entity: Entity, found: dict[Key, str | None]) -> str | None:
        """A declared class that is too low counts only where that breach is waived, or the rule is off."""
        policy = self.policy
        declared, default = (
            policy.known(entity.table.classification),
            policy.known(policy.default_classification),
        )
        if declared and (
            policy.rules.get("classification") == "off"
            or self.waivers.active("classification", entity.key)
        ):
            return declared
        is_source = not entity.inputs or entity.key in self.graph.cyclic
        own = declared or (default if is_source else None)
        return max([own, *(found.get(key, default) for key in entity.upstream)], key=policy.rank)
