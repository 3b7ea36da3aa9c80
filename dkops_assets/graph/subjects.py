"""The columns that identify someone: those that say so, and those that copy one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dkops_assets.contracts.names import loose, signs
from dkops_assets.graph.lineage import trace
from dkops_assets.graph.model import Entity, Graph, Key, Promote
from dkops_assets.graph.tracing import FieldRef, Origin


@dataclass(frozen=True, order=True)
class SubjectColumn:
    subject: str
    column: str
    path: tuple[str, ...] = ()  # of fields, in lower case, to the identifier
    is_inherited: bool = False  # each of its values comes from such a column upstream


SubjectColumns = Mapping[Key, tuple[SubjectColumn, ...]]


def subject_columns(graph: Graph) -> SubjectColumns:
    """Of each table that has any."""
    found: dict[Key, tuple[SubjectColumn, ...]] = {}
    for entity in upstream_first(graph):
        inherited = set(_inherited(graph, entity, found)) if any(key in found for key in entity.upstream) else set()
        declared = {
            SubjectColumn(subject, column.name, tuple(map(str.lower, path)))
            for column in entity.table.columns
            for subject, path in column.subject_paths.items()
        }
        declared -= {replace(column, is_inherited=False) for column in inherited}
        if columns := tuple(sorted(inherited | declared)):
            found[entity.key] = columns
    return found


def upstream_first(graph: Graph) -> list[Entity]:
    """Every known table, also after those that it reads by their path."""
    placed: dict[Key, Entity] = {}
    seen: set[Key] = set()

    def place(key: Key) -> None:
        if key in graph.known and key not in seen:
            seen.add(key)
            for source in graph.known[key].upstream:
                place(source)
            placed[key] = graph.known[key]

    for key in graph.known:
        place(key)
    return list(placed.values())


def in_source_records(graph: Graph, entity: Entity, known: SubjectColumns) -> set[SubjectColumn]:
    """A promotion's quarantine holds its source's rows, under the source's names."""
    lineage, found = trace(graph.known, entity), {own for i in entity.inputs for own in known.get(i.key, ())}
    for own in known.get(entity.key, ()):
        origin = lineage.columns.get(own.column, Origin()) if lineage else Origin()
        found |= {SubjectColumn(own.subject, name, path + own.path) for way in origin.copies for _, name, path in way}
    return found


def _inherited(graph: Graph, entity: Entity, found: SubjectColumns) -> Iterator[SubjectColumn]:
    for key in entity.source_tables:
        yield from (
            replace(own, column=_filled_by(entity, own.column), is_inherited=True) for own in found.get(key, ())
        )
    if not (lineage := trace(graph.known, entity)):
        return
    for name, origin in lineage.columns.items():
        ways = [{held for field in way for held in _held_by(field, found)} for way in origin.copies]
        for subject, path in set().union(*ways):
            # A promotion's sources mean the same by a column. A query may mix in other people's identifiers.
            is_always = all((subject, path) in way for way in ways)
            if is_always or (isinstance(entity.producer, Promote) and len(entity.inputs) == len(ways)):
                yield SubjectColumn(subject, name, path, is_always)


def _held_by(field: FieldRef, found: SubjectColumns) -> Iterator[tuple[str, tuple[str, ...]]]:
    key, name, path = field
    for own in found.get(key, ()):
        if own.column.lower() == name and own.path[: len(path)] == path:
            yield own.subject, own.path[len(path) :]


def _filled_by(entity: Entity, name: str) -> str:
    """The column that takes a source table's column of this name. If none does, the value is rescued under it."""
    spellings = ((text, column) for column in entity.table.columns for text in (column.name, *column.other_names))
    alike = (column for text, column in spellings if (loose(text), signs(text)) == (loose(name), signs(name)))
    return column.name if (column := entity.table.column(name) or next(alike, None)) else name
