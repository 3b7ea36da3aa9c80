"""What the governance rules work with: the facts that they ask for, and the breaches they yield.

A `Review` works those facts out once for a project: who reads what, each flow's lineage, and each
table's class. A field is the path to a value in a contract, by which a finding gets its line.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

from dkops_assets.contracts.loader import Field
from dkops_assets.contracts.models.policy import RuleName
from dkops_assets.contracts.names import TIERS
from dkops_assets.governance.unreadable_contracts import UnreadableContracts
from dkops_assets.governance.waivers import Waivers
from dkops_assets.graph.model import Consumer, Entity, Flow, Input, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.lineage import Lineage, trace_lineage

# Anything that a finding can be about. It has nothing to do with the subject of an erasure.
Subject = Entity | Consumer | Flow


@dataclass(frozen=True)
class Breach:
    """One place where a rule is broken, before the policy's severities and waivers are applied.

    Attributes:
        subject: The entity, consumer or flow that breaks the rule.
        message: The cause and the remedy.
        field: Where the breach is in the file.
        file: The file to edit. The default is the subject's own.
        line: The line in that file, if there is no field to find it by.
        warning_by_default: It is a warning, unless the policy sets the rule's severity.
        always_error: It is an error, even if the policy makes the rule a warning.
    """

    subject: Subject
    message: str
    field: Field = ()
    file: Path | None = None
    line: int | None = None
    warning_by_default: bool = False
    always_error: bool = False


def get_subject_key(subject: Subject) -> Key:
    """Return the domain and name of an entity, a consumer or a flow."""
    if isinstance(subject, Flow):
        return Key(subject.domain, subject.name)
    return subject.key


def output_field(entity: Entity, *steps: str | int) -> Field:
    """Return the field at which one of an entity's keys stands in its flow's file.

    For the step "tier", a flow's output gives `("data_contract", "outputs", NAME, "tier")`. Any
    other entity has a file to itself, and gives `("tier",)`.
    """
    if entity.output:
        return ("data_contract", "outputs", entity.name, *steps)
    return steps


def make_table_breach(
    entity: Entity, message: str, key: str, *steps: str | int, warning_by_default: bool = False
) -> Breach:
    """Return a breach at a table's key, in the flow's output or the table contract that has it.

    Args:
        entity: The table that breaks a rule.
        message: The cause and the remedy.
        key: The table's top-level key, such as `columns`.
        steps: The way from that key to the exact value, such as a column's name.
        warning_by_default: Make it a warning, unless the policy sets the rule's severity.
    """
    breach = Breach(entity, message, warning_by_default=warning_by_default)
    output = entity.output
    if output and (entity.table_file == entity.file or key in output.model_fields_set):
        return replace(breach, field=output_field(entity, key, *steps))
    return replace(breach, field=(key, *steps), file=entity.table_file)


@dataclass(frozen=True)
class Reading:
    """One edge of the graph: a reader, and one table that it reads.

    Attributes:
        reader: The entity, consumer or flow that reads.
        input: How the reader names the table.
        source: The table's entity. None if the project has no such entity.
    """

    reader: Subject
    input: Input
    source: Entity | None

    @property
    def reader_name(self) -> str:
        """The reader's name without its domain."""
        return get_subject_key(self.reader).entity

    @property
    def crosses_domains(self) -> bool:
        """Whether the reader and the table are in different domains."""
        return get_subject_key(self.reader).domain != self.input.origin.domain

    def make_breach(self, message: str, *steps: str, warning_by_default: bool = False) -> Breach:
        """Return a breach of the reader, at the place where its contract names the table.

        Args:
            message: The cause and the remedy.
            steps: The way from that place to the exact value, such as `path`.
            warning_by_default: Make it a warning, unless the policy sets the rule's severity.
        """
        check = self.input.check
        if check and isinstance(self.reader, Entity):
            return make_table_breach(
                self.reader, message, "checks", check.name, warning_by_default=warning_by_default
            )
        field = (*self._find_input_field(), *steps)
        return Breach(self.reader, message, field, warning_by_default=warning_by_default)

    def _find_input_field(self) -> Field:
        """Return the field in the reader's contract that names the table, or a path into it."""
        if self.input.declared:
            return ("data_contract", "inputs", self.input.key.entity)
        reader = self.reader
        if isinstance(reader, Entity):
            # `source_tables` are read by path: through a Bronze load's `source.path`, or through
            # the `location` of a table that has no flow.
            if reader.source_tables and reader.producer:
                return ("source", "path")
            if reader.source_tables:
                return ("location",)
            if reader.ingestion and reader.ingestion.sources:
                return ("sources",)
        return ("source_contract",)

    def find_columns_read(self, lineage: Lineage | None) -> set[str] | None:
        """Return the lower-case names of the table's columns that are read, or None if not known.

        Args:
            lineage: The reader's lineage, if it has SQL that can be followed.
        """
        if self.input.check:
            return set(map(str.lower, self.input.check.parent.columns))
        declared_columns = self.input.declared.columns if self.input.declared else None
        if declared_columns is None and lineage is None:
            return None
        names = [column.name for column in declared_columns or ()]
        if isinstance(self.reader, Consumer):
            for export in self.reader.exports:
                if self.reader.find_exported_input(export) == self.input:
                    names += [*export.path_columns, *export.order_by]
        if lineage:
            names += [name for key, name in lineage.reads if key == self.input.origin]
        return set(map(str.lower, names))


class Review:
    """The facts about one project that the rules ask for. Each is worked out when first needed.

    Attributes:
        entities: The entities in use, each after its inputs.
        unreadable: Tells whether a finding would only echo a file that cannot be loaded.
        waivers: The policy's waivers, as they stand on the day of the review.
    """

    def __init__(self, project: Project, today: date) -> None:
        self.project = project
        self.graph = project.graph
        self.policy = project.policy
        self.entities = list(project.graph.entities.values())
        self.unreadable = UnreadableContracts(project)
        self.waivers = Waivers(project, today)
        self._lineages: dict[Key, Lineage | None] = {}

    def is_enforced(self, rule: RuleName, key: Key) -> bool:
        """Tell whether breaking a rule is an error for an entity: not waived, a warning or off.

        Ask only about rules whose default severity is "error".
        """
        is_error = self.policy.rules.get(rule, "error") == "error"
        return is_error and not self.waivers.is_active(rule, key)

    def trace_lineage(self, subject: Subject) -> Lineage | None:
        """Return where an entity's columns come from, or None if it has no SQL to follow."""
        if not isinstance(subject, Entity):
            return None
        if subject.key not in self._lineages:
            self._lineages[subject.key] = trace_lineage(self.graph.entities, subject)
        return self._lineages[subject.key]

    @cached_property
    def readings(self) -> list[Reading]:
        """Every edge that names its table: inputs, promotions' sources and checks' parents.

        A flow is itself the reader of an input that none of its outputs takes.
        """
        entities = self.graph.entities
        readings = []
        readers: list[Entity | Consumer] = [*self.entities, *self.graph.consumers]
        for reader in readers:
            for source in reader.dependencies:
                readings.append(Reading(reader, source, entities.get(source.origin)))
        for flow in self.graph.flows:
            taken_keys: set[Key] = set()
            for key in flow.outputs:
                taken_keys.update(source.key for source in entities[key].inputs)
            for source in flow.inputs:
                if source.key not in taken_keys:
                    readings.append(Reading(flow, source, entities.get(source.origin)))
        return readings

    @cached_property
    def path_readings(self) -> list[Reading]:
        """The edges of entities whose `source.path` or location lies in another table.

        Only the rules that protect data look at these.
        """
        readings = []
        for reader in self.entities:
            for key in reader.source_tables:
                readings.append(Reading(reader, Input(key), self.graph.entities[key]))
        return readings

    @cached_property
    def readings_by_source(self) -> dict[Key, list[Reading]]:
        """The `readings`, grouped by the table that is read."""
        grouped = defaultdict(list)
        for reading in self.readings:
            grouped[reading.input.origin].append(reading)
        return dict(grouped)

    def find_tier_read(self, reading: Reading) -> str | None:
        """Return the tier of the table that is read, or None if it is unknown or invalid.

        For a domain that the project does not list, the reader's own words must do: the prefix of
        the entity's name, or else the input's `tier`.
        """
        key = reading.input.key
        hints = []
        if reading.source:
            hints.append(reading.source.tier)
        elif key.domain not in self.graph.domains:
            hints.append(key.entity.partition("_")[0])
            if reading.input.declared and reading.input.declared.tier:
                hints.append(reading.input.declared.tier.lower())
        return next((hint for hint in hints if hint in TIERS), None)

    def find_reached_from(self, keys: Iterable[Key]) -> set[Key]:
        """Return these keys, and every entity that their data reaches, by name or by path."""
        reached = set()
        unvisited = list(keys)
        while unvisited:
            key = unvisited.pop()
            if key not in reached:
                reached.add(key)
                unvisited += self._direct_readers.get(key, ())
        return reached

    @cached_property
    def _direct_readers(self) -> dict[Key, list[Key]]:
        """For each table, the entities that read it directly, also those of disabled flows."""
        readers = defaultdict(list)
        for key, entity in self.graph.known.items():
            for source in entity.upstream:
                readers[source].append(key)
        return readers

    @cached_property
    def classification(self) -> dict[Key, str | None]:
        """Each table's class: the strictest of its own and those of the tables that it reads.

        One pass in order is not enough, since a `source.path` may lead back to an earlier entity.
        So whenever a table's class changes, its readers are looked at again.
        """
        entities = self.graph.known
        classes: dict[Key, str | None] = dict.fromkeys(entities)
        queue = deque(entities)
        queued = set(entities)
        while queue:
            key = queue.popleft()
            queued.remove(key)
            new_class = self._derive_class(entities[key], classes)
            if new_class != classes[key]:
                classes[key] = new_class
                readers = set(self._direct_readers.get(key, ())) - queued
                queue += readers
                queued |= readers
        return classes

    def _derive_class(self, entity: Entity, classes: dict[Key, str | None]) -> str | None:
        """Return a table's class, given the classes that its inputs have so far.

        A declared class below that of an input counts only if the rule `classification` is off, or
        is waived for the table.

        A table that declares no class starts from the policy's default if it has no inputs, or lies
        on a cycle. An input outside the project counts as having the default class too.
        """
        policy = self.policy
        own_class = policy.find_classification(entity.table.classification)
        default_class = policy.find_classification(policy.default_classification)
        is_rule_off = policy.rules.get("classification") == "off"
        if own_class and (is_rule_off or self.waivers.is_active("classification", entity.key)):
            return own_class
        starts_a_chain = not entity.inputs or entity.key in self.graph.cyclic
        if not own_class and starts_a_chain:
            own_class = default_class
        inherited = [classes.get(key, default_class) for key in entity.upstream]
        return max([own_class, *inherited], key=policy.rank)
