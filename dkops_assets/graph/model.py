"""The graph: what a project's contracts mean, as plain data."""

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
from dkops_assets.contracts.names import underscored
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.graph.sql.parser import Query

if TYPE_CHECKING:
    from dkops_assets.contracts.loader import Loader
    from dkops_assets.graph.flows.kinds import Ingest, Promote, PythonFlow, SqlFlow  # noqa: F401

CONSUMERS = "consumers/"


class Key(NamedTuple):
    domain: str
    entity: str

    def __str__(self) -> str:
        return f"{self.domain}.{self.entity}"


@dataclass(frozen=True)
class Place:
    """Where a table is. Only a table that Databricks manages has no location."""

    location: str | None
    name: tuple[str, str, str] | None = None

    @property
    def sql(self) -> str:
        return (
            ".".join(map(quote_name, self.name))
            if self.name
            else f"delta.{quote_name(str(self.location))}"
        )

    def __str__(self) -> str:
        return self.location or ".".join(self.name or ())


@dataclass(frozen=True)
class Input:
    key: Key  # may name an entity that the graph lacks
    declared: FlowInput | None = None  # None for a Silver promotion's source
    place: Place | None = None  # from the declared path
    lies_in: Key | None = (
        None  # the entity whose table or quarantine holds that path, if `key` names none
    )
    check: Check | None = None  # the one that refers to it, if it is read for that alone

    @property
    def origin(self) -> Key:
        """The entity whose data is read. `key` is what the reader's code calls it."""
        return self.lies_in or self.key


class FlowKind:
    """How an entity's table is filled. Each kind in `graph/flows/kinds.py` answers for itself.

    The answers here are those for a table that no flow of this project fills.
    """

    # Names the kind in the stored state, where it tells which kind of cursor the table has.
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
    key: Key
    tier: str  # as written: governance reports one that is not bronze, silver or gold
    flow: str
    file: Path  # the contract that defines the flow
    table_file: Path  # the contract that defines the table
    table: TableKeys
    place: Place
    quarantine: Place
    path: str  # relative to the lake: as declared, else the default
    producer: FlowKind | None = None  # None: produced elsewhere
    inputs: tuple[Input, ...] = ()
    output: FlowOutput | None = None  # set if a flow contract defines it
    external: bool = False  # not run by this project
    description: str = ""
    schedule: str | None = None
    paused: bool = False  # a flow of ours with `enabled: false`: external to runs, but with its producer and inputs
    source_tables: tuple[
        Key, ...
    ] = ()  # the tables that hold its `source.path`, or its location if it has no flow
    parents: tuple[Input, ...] = ()  # one for each check with `references`

    @property
    def name(self) -> str:
        return self.key.entity

    @property
    def dependencies(self) -> tuple[Input, ...]:
        """Its edges in the graph: its inputs, and the other tables that its checks refer to."""
        return (*self.inputs, *(parent for parent in self.parents if parent.key != self.key))

    @property
    def node(self) -> Key:
        return self.key

    @property
    def slice_by(self) -> tuple[str, ...]:
        return self.output.slice_by if self.output else ()

    def slice_of(self, source: Input) -> list[str] | None:
        """For each slice column, SQL over that input. None if the flow sees the whole input."""
        given = (
            {name.lower(): sql for name, sql in source.declared.slice.items()}
            if source.declared
            else {}
        )
        is_sliced = self.slice_by and all(name.lower() in given for name in self.slice_by)
        return [given[name.lower()] for name in self.slice_by] if is_sliced else None

    @property
    def upstream(self) -> tuple[Key, ...]:
        """The entities whose data it reads, by name or by path."""
        return (*(source.origin for source in self.dependencies), *self.source_tables)

    @property
    def kind(self) -> FlowKind:
        """Its producer, or a stand-in that answers for a table which is produced elsewhere."""
        return self.producer or FlowKind()

    @property
    def ingestion(self) -> IngestionContract | None:
        """The ingestion contract of a Bronze load or a Silver promotion."""
        if self.kind.ingest:
            return self.kind.ingest.contract
        return self.kind.promotion

    @property
    def format(self) -> str:
        return self.output.format if self.output else "delta"


@dataclass(frozen=True)
class Flow:
    """A folder under `flows/`."""

    domain: str
    name: str
    file: Path  # its settings file, which may be missing
    declared: bool  # it has a data_contract
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Key, ...] = ()
    called_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Consumer:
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
        """Its key among the things that a run brings up to date, where a table may have its name."""
        return Key(self.key.domain, f"{CONSUMERS}{self.name}")

    @property
    def dependencies(self) -> tuple[Input, ...]:
        return self.inputs

    @property
    def upstream(self) -> tuple[Key, ...]:
        return tuple(source.origin for source in self.inputs)

    @property
    def flow(self) -> str:
        return self.name

    def input_of(self, export: Export) -> Input | None:
        return input_named(self.inputs, self.key.domain, tuple(export.source.split(".")))


@dataclass(frozen=True)
class Domain:
    name: str
    folder: Path
    flow_files: tuple[Path, ...]
    external: bool = False


@dataclass(frozen=True)
class Graph:
    domains: dict[str, Domain]
    entities: dict[Key, Entity]  # inputs before their readers, cycles apart
    flows: tuple[Flow, ...]
    consumers: tuple[Consumer, ...]
    cyclic: frozenset[Key]
    # The tables of disabled flows that nothing in `entities` depends on.
    dormant: dict[Key, Entity] = field(default_factory=dict)
    # The tables of disabled flows that are in `entities` only because their data reaches one that is in use.
    unlisted: frozenset[Key] = frozenset()

    @cached_property
    def listed(self) -> dict[Key, Entity]:
        """What `dkops ls` and Dagster show. A disabled flow's table needs an enabled reader that names it."""
        return {key: entity for key, entity in self.entities.items() if key not in self.unlisted}

    @cached_property
    def known(self) -> dict[Key, Entity]:
        """Every table that a contract describes, dormant or not."""
        return self.entities | self.dormant

    @cached_property
    def readers(self) -> dict[Key, list[Entity | Consumer]]:
        readers: dict[Key, list[Entity | Consumer]] = defaultdict(list)
        everyone: list[Entity | Consumer] = [*self.entities.values(), *self.consumers]
        for reader in everyone:
            for key in dict.fromkeys(source.origin for source in reader.dependencies):
                readers[key].append(reader)
        return dict(readers)

    def masked_around(self, reader: Entity | Consumer) -> list[str]:
        """The masked columns of its own table, and of those that it reads."""
        sources = (self.known[key] for key in reader.upstream if key in self.known)
        own = [reader] if isinstance(reader, Entity) else []
        return sorted({name for entity in (*own, *sources) for name in entity.table.masked})

    def is_managed_here(self, entity: Entity) -> bool:
        """Tell whether this project looks after an entity's table.

        It does for the tables of its own flows, and for those of its domains' table contracts that
        have no flow, which hand-written code fills.
        """
        if not entity.external:
            return True
        has_no_flow = entity.file == entity.table_file and not entity.output
        return (entity.paused or has_no_flow) and not self.domains[entity.key.domain].external

    def touches_masks(self, reader: Entity | Consumer) -> bool:
        return bool(self.masked_around(reader))

    def ancestry(self, keys: Iterable[Key]) -> set[Key]:
        """These keys and every entity that they depend on."""
        found, waiting = set(), list(keys)
        while waiting:
            if (key := waiting.pop()) not in found and key in self.entities:
                found.add(key)
                waiting += self.entities[key].upstream
        return found

    def downstream(self, keys: Iterable[Key]) -> set[Key]:
        """These keys and every entity that depends on them."""
        found, waiting = set(), list(keys)
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += [
                    reader.key for reader in self.readers.get(key, ()) if isinstance(reader, Entity)
                ]
        return found


def input_named(inputs: Iterable[Input], own_domain: str, parts: tuple[str, ...]) -> Input | None:
    """The declared input that a name in SQL, `entity` or `domain.entity`, stands for."""

    def plain(name: str) -> str:
        return underscored(name.lower())

    if len(parts) not in (1, 2):
        return None
    named = [source for source in inputs if source.key.entity.lower() == parts[-1].lower()]
    domain = plain(parts[0] if len(parts) == 2 else own_domain)
    in_domain = next((source for source in named if plain(source.key.domain) == domain), None)
    return in_domain or (named[0] if len(parts) == 1 and len(named) == 1 else None)


if not TYPE_CHECKING:

    def __getattr__(name):  # until the last importers take these from graph/flows/kinds.py
        if name not in ("Ingest", "Promote", "PythonFlow", "SqlFlow"):
            raise AttributeError(name)
        from dkops_assets.graph.flows import kinds

        return getattr(kinds, name)
