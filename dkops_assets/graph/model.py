"""The graph: what a project's contracts mean, as plain data.

An `Entity` is a table with the flow that fills it, and a `Consumer` a reader outside the lake.
Each has `Input` edges to the entities that it reads. `graph/building/` makes them, and all the
packages above only read them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.flow import Export, FlowInput, FlowOutput
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import replace_hyphens
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.graph.functions.definitions import Definitions
from dkops_assets.graph.sql.parser import Query

if TYPE_CHECKING:
    from dkops_assets.contracts.loader import Loader
    from dkops_assets.graph.flows.kinds import Ingest, PythonFlow

# What a consumer's name starts with where it stands among tables' names.
CONSUMERS = "consumers/"


class Key(NamedTuple):
    """The full name of an entity, a flow or a consumer, printed as `domain.entity`."""

    domain: str
    entity: str

    def __str__(self) -> str:
        return f"{self.domain}.{self.entity}"


@dataclass(frozen=True)
class Place:
    """Where a table is.

    Attributes:
        location: The table's folder or URL. Only a table that Databricks manages has none.
        name: The catalog, schema and table name, if the environment uses a catalog.
    """

    location: str | None
    name: tuple[str, str, str] | None = None

    @property
    def sql(self) -> str:
        """The table as Spark SQL refers to it: by its name if it has one, else by its path."""
        if self.name:
            return ".".join(map(quote_name, self.name))
        return f"delta.{quote_name(str(self.location))}"

    def __str__(self) -> str:
        return self.location or ".".join(self.name or ())


@dataclass(frozen=True)
class Input:
    """An edge from a reader to a table that it reads.

    Attributes:
        key: What the reader calls the table. The graph may have no such entity.
        declared: The entry in the reader's `inputs`. A promotion's source and a parent have none.
        place: The location that the entry's `path` gives.
        lies_in: The entity whose table or quarantine holds that path, if `key` names no entity.
        check: The check whose `references` names the table, if it is read for that alone.
    """

    key: Key
    declared: FlowInput | None = None
    place: Place | None = None
    lies_in: Key | None = None
    check: Check | None = None

    @property
    def origin(self) -> Key:
        """The entity whose data is really read: `lies_in` if that is set, and otherwise `key`."""
        return self.lies_in or self.key

    @property
    def decides_rows(self) -> bool:
        """Whether the table can change its reader's rows. That of a mere warning check cannot."""
        return not self.check or self.check.on_failure != "warn"


class FlowKind:
    """How an entity's table is filled. Each kind in `graph/flows/kinds.py` answers for itself.

    The answers here are those for a table that no flow of this project fills.
    """

    # Names the kind in the stored state. It tells how to read the table's cursor, which is the
    # record of how far the flow has got in its inputs.
    name: ClassVar[str] = "flow"
    # True if the flow computes its rows from other tables, and so can compute them again.
    derives_rows: ClassVar[bool] = False

    @property
    def ingest(self) -> "Ingest | None":
        """The load of a Bronze table from files or a stream, if this is one."""
        return None

    @property
    def promotion(self) -> IngestionContract | None:
        """The contract of a promotion to Silver, if this is one."""
        return None

    @property
    def python_flow(self) -> "PythonFlow | None":
        """The user's function, if this is a Python flow. Nothing can be known of its lineage."""
        return None

    @property
    def parsed_query(self) -> Query | None:
        """The query of a SQL flow, unless it cannot be parsed."""
        return None

    @property
    def code_file(self) -> Path | None:
        """The file with the flow's SQL or Python."""
        return None

    def report_mistakes(
        self, loader: "Loader", entity: "Entity", entities: dict[Key, "Entity"]
    ) -> None:
        """Report to the loader what is wrong with the entity's flow, given all other entities."""

    def find_warnings(self, entity: "Entity") -> Iterable[str]:
        """Return what the flow's contract allows, but its author is unlikely to mean."""
        return ()

    def recipe_parts(self, entity: "Entity", root: Path) -> dict[str, object]:
        """Return what decides the table's rows besides its contracts: the flow's code.

        Args:
            entity: The entity that the flow fills.
            root: The project's folder.
        """
        return {}


@dataclass(frozen=True)
class Entity:
    """A table, with the flow that fills it.

    Attributes:
        key: The domain and the entity's name.
        tier: As it is written. Governance reports one that is not bronze, silver or gold.
        flow: The flow's name.
        file: The contract that defines the flow, or the table contract if there is no flow.
        table_file: The contract that defines the table.
        table: The table's columns, checks and metadata.
        place: Where the table is.
        quarantine: Where its rejected records are.
        path: The table's path relative to the lake, as it is declared or by default.
        producer: How the table is filled. None if it is produced elsewhere.
        inputs: The tables that the flow reads.
        output: The flow contract's entry for the table, if a flow contract defines it.
        external: This project does not run the flow.
        description: The flow's description.
        schedule: The cron schedule at which the flow also runs.
        paused: The flow is ours, and has `enabled: false`. It is then also external, but keeps its
            producer and inputs.
        source_tables: The tables that it reads by path: those that hold its `source.path`, or its
            location if it has no flow.
        parents: An edge for each check with `references`.
    """

    key: Key
    tier: str
    flow: str
    file: Path
    table_file: Path
    table: TableKeys
    place: Place
    quarantine: Place
    path: str
    producer: FlowKind | None = None
    inputs: tuple[Input, ...] = ()
    output: FlowOutput | None = None
    external: bool = False
    description: str = ""
    schedule: str | None = None
    paused: bool = False
    source_tables: tuple[Key, ...] = ()
    parents: tuple[Input, ...] = ()

    @property
    def name(self) -> str:
        """The entity's name without its domain, such as `silver_orders`."""
        return self.key.entity

    @property
    def dependencies(self) -> tuple[Input, ...]:
        """The entity's edges: its inputs, and the other tables that its checks refer to."""
        other_parents = [parent for parent in self.parents if parent.key != self.key]
        return (*self.inputs, *other_parents)

    @property
    def node(self) -> Key:
        """The key under which a run tracks the entity. For a table it is simply `key`.

        A run tracks consumers too, and `Consumer.node` adds a prefix to keep the two apart.
        """
        return self.key

    @property
    def is_view(self) -> bool:
        """Whether the output has `mode: view`. Nothing is then read or written at its places."""
        return bool(self.output and self.output.mode == "view")

    @property
    def slice_by(self) -> tuple[str, ...]:
        """The columns whose values name a slice, if the flow has `mode: slices`."""
        return self.output.slice_by if self.output else ()

    def find_slice_sql(self, source: Input) -> list[str] | None:
        """Return, for each column in `slice_by`, the SQL that computes it from a row of an input.

        Returns:
            None if the input does not declare them all. The flow then sees the whole input.
        """
        if not self.slice_by or not source.declared:
            return None
        sql_by_column = {name.lower(): sql for name, sql in source.declared.slice.items()}
        if any(name.lower() not in sql_by_column for name in self.slice_by):
            return None
        return [sql_by_column[name.lower()] for name in self.slice_by]

    @property
    def upstream(self) -> tuple[Key, ...]:
        """The entities that this one reads directly: as inputs, by path, or for a check."""
        origins = [source.origin for source in self.dependencies]
        return (*origins, *self.source_tables)

    @property
    def row_sources(self) -> tuple[Key, ...]:
        """The entities that this one's rows come from: `upstream` without the checks' parents."""
        origins = [source.origin for source in self.inputs]
        return (*origins, *self.source_tables)

    @property
    def kind(self) -> FlowKind:
        """The producer, or a stand-in that answers for a table which is produced elsewhere."""
        return self.producer or FlowKind()

    @property
    def ingestion(self) -> IngestionContract | None:
        """The ingestion contract of a Bronze load or a Silver promotion."""
        if self.kind.ingest:
            return self.kind.ingest.contract
        return self.kind.promotion

    @property
    def format(self) -> str:
        """The table's storage format. Only a table that is produced elsewhere may not be Delta."""
        return self.output.format if self.output else "delta"


@dataclass(frozen=True)
class Flow:
    """A folder under `flows/`.

    Attributes:
        domain: The domain's name.
        name: The folder's name.
        file: The flow's settings file, which may be missing.
        declared: The settings have a `data_contract`.
        inputs: All the inputs that it declares.
        outputs: The entities that it writes.
        called_by: The files that call the flow, as the settings list them.
    """

    domain: str
    name: str
    file: Path
    declared: bool
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Key, ...] = ()
    called_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Consumer:
    """A reader outside the lake, declared by a file under `consumers/` and named after it.

    It shares several properties with `Entity`, so that a run can treat the two alike.
    """

    key: Key
    file: Path
    inputs: tuple[Input, ...]
    description: str = ""
    owner: str = ""
    exports: tuple[Export, ...] = ()

    @property
    def name(self) -> str:
        return self.key.entity

    @property
    def node(self) -> Key:
        """The key under which a run tracks the consumer, such as `sales.consumers/report`.

        It has a prefix, since a table in the same domain may have the consumer's name.
        """
        return Key(self.key.domain, f"{CONSUMERS}{self.name}")

    @property
    def dependencies(self) -> tuple[Input, ...]:
        """The consumer's edges, which are just its inputs."""
        return self.inputs

    @property
    def upstream(self) -> tuple[Key, ...]:
        """The entities that the consumer reads."""
        return tuple(source.origin for source in self.inputs)

    @property
    def flow(self) -> str:
        """The consumer's name, for code that asks a table or a consumer alike for its flow."""
        return self.name

    def find_exported_input(self, export: Export) -> Input | None:
        """Return the input that an export's `from` names, or None if it names none."""
        return find_named_input(self.inputs, self.key.domain, tuple(export.source.split(".")))


@dataclass(frozen=True)
class Domain:
    """The folder of contracts that one team owns.

    Attributes:
        name: The domain's name.
        folder: Its absolute path.
        flow_files: The settings file of each of its flows.
        external: Another project runs the domain, and this one only checks and reads it.
    """

    name: str
    folder: Path
    flow_files: tuple[Path, ...]
    external: bool = False


@dataclass(frozen=True)
class Graph:
    """All the entities, flows and consumers of a project.

    Attributes:
        domains: The domains by name.
        entities: The tables in use. Each comes after its inputs, unless it lies on a cycle.
        flows: The folders under `flows/`.
        consumers: The readers outside the lake.
        cyclic: The entities that depend on themselves, which is an error.
        dormant: The tables of disabled flows that nothing in `entities` depends on.
        unlisted: The tables of disabled flows that are in `entities` only because their data
            reaches a table in use.
        definitions: The functions and variables. The entities' SQL has them expanded already.
    """

    domains: dict[str, Domain]
    entities: dict[Key, Entity]
    flows: tuple[Flow, ...]
    consumers: tuple[Consumer, ...]
    cyclic: frozenset[Key]
    dormant: dict[Key, Entity] = field(default_factory=dict)
    unlisted: frozenset[Key] = frozenset()
    definitions: Definitions = field(default_factory=Definitions)

    @cached_property
    def listed(self) -> dict[Key, Entity]:
        """The entities that `dkops ls` and Dagster show.

        A disabled flow's table is shown only if an enabled reader names it.
        """
        return {key: entity for key, entity in self.entities.items() if key not in self.unlisted}

    @cached_property
    def known(self) -> dict[Key, Entity]:
        """Every table that a contract describes, dormant or not."""
        return self.entities | self.dormant

    @cached_property
    def readers(self) -> dict[Key, list[Entity | Consumer]]:
        """For each key that is read, the entities and consumers that have an edge to it."""
        readers: dict[Key, list[Entity | Consumer]] = defaultdict(list)
        everyone: list[Entity | Consumer] = [*self.entities.values(), *self.consumers]
        for reader in everyone:
            for key in dict.fromkeys(source.origin for source in reader.dependencies):
                readers[key].append(reader)
        return dict(readers)

    def find_view(self, key: Key) -> Entity | None:
        """Return the entity with this key if it is a view, and else None."""
        entity = self.entities.get(key)
        return entity if entity and entity.is_view else None

    def list_views_behind(self, sources: Iterable[Input]) -> list[Entity]:
        """Return the views that are evaluated to read some inputs, views of views included."""
        views: dict[Key, Entity] = {}
        unvisited = list(sources)
        while unvisited:
            view = self.find_view(unvisited.pop().key)
            if view and view.key not in views:
                views[view.key] = view
                unvisited += view.inputs
        return list(views.values())

    def list_stored_inputs(self, sources: Iterable[Input]) -> list[Input]:
        """Return some inputs, with the tables that each view reads in the place of that view."""
        inputs = list(sources)
        for view in self.list_views_behind(inputs):
            inputs += view.inputs
        return [source for source in inputs if not self.find_view(source.key)]

    def list_tables_touched(self, reader: Entity | Consumer) -> list[Entity]:
        """Return the tables that a run of an entity or consumer handles: its own and its inputs.

        The inputs of a view that it reads count too, since the run evaluates the view.
        """
        keys = list(reader.upstream)
        for view in self.list_views_behind(reader.dependencies):
            keys += view.upstream
        inputs = [self.known[key] for key in keys if key in self.known]
        if isinstance(reader, Entity):
            return [reader, *inputs]
        return inputs

    def list_masked_columns_touched(self, reader: Entity | Consumer) -> list[str]:
        """Return the lower-case names of the masked columns in a reader's table and its inputs."""
        names: set[str] = set()
        for entity in self.list_tables_touched(reader):
            names |= entity.table.masked
        return sorted(names)

    def touches_masks(self, reader: Entity | Consumer) -> bool:
        """Tell whether a reader's own table, or one that it reads, has a masked column."""
        return bool(self.list_masked_columns_touched(reader))

    def is_managed_here(self, entity: Entity) -> bool:
        """Tell whether this project may change an entity's stored table, as an erasure does.

        It may for the tables of its own flows, even disabled ones, and for its table contracts
        without a flow, which hand-written code fills. It may not in an external domain, nor for a
        flow's output that another tool produces. A view has no stored table.
        """
        if entity.is_view:
            return False
        if not entity.external:
            return True
        has_no_flow = entity.file == entity.table_file and not entity.output
        return (entity.paused or has_no_flow) and not self.domains[entity.key.domain].external

    def ancestry(self, keys: Iterable[Key]) -> set[Key]:
        """Return these entities and all that they depend on. A key of no entity is left out."""
        ancestors = set()
        unvisited = list(keys)
        while unvisited:
            key = unvisited.pop()
            if key not in ancestors and key in self.entities:
                ancestors.add(key)
                unvisited += self.entities[key].upstream
        return ancestors

    def downstream(self, keys: Iterable[Key]) -> set[Key]:
        """Return these keys and every entity that depends on one of them, at any distance."""
        descendants = set()
        unvisited = list(keys)
        while unvisited:
            key = unvisited.pop()
            if key not in descendants:
                descendants.add(key)
                readers = self.readers.get(key, ())
                unvisited += [reader.key for reader in readers if isinstance(reader, Entity)]
        return descendants


def find_named_input(
    inputs: Iterable[Input], own_domain: str, parts: tuple[str, ...]
) -> Input | None:
    """Return the declared input that a table's name in SQL stands for, or None.

    Args:
        inputs: The reader's inputs.
        own_domain: The reader's domain. A name without a domain is looked up there first, and else
            means the only input with that name.
        parts: The name, as `(entity,)` or `(domain, entity)`, in any case.
    """
    if len(parts) not in (1, 2):
        return None
    has_domain = len(parts) == 2
    domain = parts[0] if has_domain else own_domain
    candidates = [source for source in inputs if source.key.entity.lower() == parts[-1].lower()]
    for source in candidates:
        if replace_hyphens(source.key.domain.lower()) == replace_hyphens(domain.lower()):
            return source
    if not has_domain and len(candidates) == 1:
        return candidates[0]
    return None
