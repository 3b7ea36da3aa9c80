"""The columns that identify someone: those that say so, those that copy one, and those that one is copied from.

A copy may be trimmed, change its case, or pass a lossless cast. Columns that are linked in this way are compared
alike, so the spellings that any of their flows joins are one person in all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from dkops_assets.contracts.models.subjects import type_at
from dkops_assets.contracts.names import loose, signs
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.graph.model import Entity, Graph, Key, Promote, SqlFlow
from dkops_assets.graph.sql.copies import Copy, Tidying, tidyings_of
from dkops_assets.graph.sql.lineage import Lineage, trace
from dkops_assets.graph.technical_columns import column_names


@dataclass(frozen=True, order=True)
class SubjectColumn:
    subject: str
    column: str
    path: tuple[str, ...] = ()  # of fields, in lower case, to the identifier
    is_inherited: bool = False  # each of its values comes from such a column upstream
    tidyings: tuple[Tidying, ...] = ()  # values that are equal after these are the same person


SubjectColumns = Mapping[Key, tuple[SubjectColumn, ...]]


@dataclass(frozen=True)
class _Mark:
    """A field that holds a subject's identifiers."""

    subject: str
    key: Key
    column: str  # in lower case
    path: tuple[str, ...]

    @property
    def field(self) -> tuple[Key, str, tuple[str, ...]]:
        return self.key, self.column, self.path


@dataclass(frozen=True)
class _Source:
    """A field from which a marked one takes its identifiers."""

    mark: _Mark
    tidyings: frozenset[Tidying]
    is_whole: bool  # the marked field takes its value, not a part or one of several
    is_filtered: bool  # from rows that another column chooses, as `kind = 'customer'` does


class _Lineage:
    """The copies between the tables of a graph. A flow is traced only when a mark reaches it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._traced: dict[Key, Lineage] = {}

    def copies_of(self, entity: Entity, above: _Mark) -> Iterator[_Mark]:
        """Yield a mark for each field of the entity that takes a marked field, whatever happens to it on the way."""
        if above.key in entity.source_tables:
            yield replace(above, key=entity.key, column=_filled_by(entity, above.column).lower())
        for name, origin in self._trace(entity).columns.items():
            for copy in (copy for way in origin.copies for copy in way):
                depth = len(copy.path)
                if (copy.key, copy.column, copy.path) == (
                    above.key,
                    above.column,
                    above.path[:depth],
                ):
                    yield _Mark(above.subject, entity.key, name.lower(), above.path[depth:])

    def ways(self, mark: _Mark) -> list[list[_Source]]:
        """Return the fields that a marked one equals, for each way in which its value can come about."""
        entity, target = self._graph.known[mark.key], self._type_of(mark)
        ways = []
        for way in self._copies_into(entity, mark.column):
            sources = []
            for copy in way:
                above = _Mark(mark.subject, copy.key, copy.column, copy.path + mark.path)
                tidyings = tidyings_of(copy, self._type_of(above), target)
                is_text_of_struct = bool(copy.steps and mark.path)
                if tidyings is not None and not is_text_of_struct:
                    sources.append(
                        _Source(above, tidyings, copy.is_whole, self._is_filtered(entity, copy))
                    )
            ways.append(sources)
        return ways

    def sources(self, mark: _Mark) -> list[_Source]:
        return [source for way in self.ways(mark) for source in way]

    def _trace(self, entity: Entity) -> Lineage:
        if entity.key not in self._traced:
            self._traced[entity.key] = trace(self._graph.known, entity) or Lineage({}, frozenset())
        return self._traced[entity.key]

    def _copies_into(self, entity: Entity, column: str) -> Iterator[frozenset[Copy]]:
        for name, origin in self._trace(entity).columns.items():
            if name.lower() == column:
                yield from origin.copies
        for key in entity.source_tables:  # which give their columns by name
            declared = column_names(self._graph.known[key]) if key in self._graph.known else []
            names = [name for name in declared if _filled_by(entity, name).lower() == column]
            yield frozenset(Copy(key, name.lower()) for name in names or [column])

    def _is_filtered(self, entity: Entity, copy: Copy) -> bool:
        if copy.key in entity.source_tables:
            return bool(entity.ingestion and entity.ingestion.filter)
        lineage = self._trace(entity)
        query = entity.producer.query if isinstance(entity.producer, SqlFlow) else None
        if (
            query
            and query.tree.find(exp.Join)
            and any(key != copy.key for key, _ in lineage.filters)
        ):
            return True  # the joined table may be the one that tells customers from suppliers
        choosing = {name.lower() for key, name in lineage.filters if key == copy.key}
        if copy.path:  # the filter may read another field of the same column
            return bool(choosing)
        return bool(choosing - {copy.column})

    def _type_of(self, mark: _Mark) -> Type | None:
        """Return the identifier's declared type, or None if no contract gives it."""
        entity = self._graph.known.get(mark.key)
        column = entity.table.column(mark.column) if entity else None
        if not column:
            return None
        try:
            kind = type_at(column.data_type, mark.path)
        except ValueError:  # the key of a MAP, or a mistake that the flow reports when it runs
            return None
        return None if kind.is_bare else kind


def subject_columns(graph: Graph) -> SubjectColumns:
    """Return the subject columns of each table that has any."""
    lineage, entities = _Lineage(graph), upstream_first(graph)
    stated = {mark for entity in entities for mark in _declared(entity)}
    while True:
        marks, inherited = _follow_down(lineage, entities, stated)
        sources = _unmarked_sources(lineage, graph, marks, stated | (marks - inherited))
        above = {source.mark for source in sources if not source.is_filtered}
        if not above:
            break
        stated |= above
    tidyings = _shared_tidyings(lineage, marks)
    found: dict[Key, list[SubjectColumn]] = defaultdict(list)
    for mark in marks:
        column = graph.known[mark.key].table.column(mark.column)
        name = column.name if column else mark.column
        found[mark.key].append(
            SubjectColumn(mark.subject, name, mark.path, mark in inherited, tidyings[mark])
        )
    return {
        entity.key: tuple(sorted(found[entity.key])) for entity in entities if entity.key in found
    }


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
    """Return the subject columns of a promotion's quarantine, which holds its sources' rows under their names."""
    lineage = _Lineage(graph)
    found = {own for source in entity.inputs for own in known.get(source.key, ())}
    for own in known.get(entity.key, ()):
        for source in lineage.sources(_Mark(own.subject, entity.key, own.column.lower(), own.path)):
            found.add(replace(own, column=source.mark.column, path=source.mark.path))
    return found


def undecided_sources(graph: Graph, known: SubjectColumns) -> list[tuple[Key, SubjectColumn]]:
    """Return the unmarked columns from which a subject column takes only the rows that a filter chooses.

    Their other rows may be the same people's, or those of others with the same identifiers. Only a mark can tell.
    """
    marks, starts = set(), set()
    for key, columns in known.items():
        for own in columns:
            mark = _Mark(own.subject, key, own.column.lower(), own.path)
            marks.add(mark)
            if not own.is_inherited:
                starts.add(mark)
    found = {source.mark for source in _unmarked_sources(_Lineage(graph), graph, marks, starts)}
    return sorted((mark.key, SubjectColumn(mark.subject, mark.column, mark.path)) for mark in found)


def _declared(entity: Entity) -> Iterator[_Mark]:
    for column in entity.table.columns:
        for subject, path in column.subject_paths.items():
            yield _Mark(subject, entity.key, column.name.lower(), tuple(map(str.lower, path)))


def _follow_down(
    lineage: _Lineage, entities: list[Entity], stated: set[_Mark]
) -> tuple[set[_Mark], set[_Mark]]:
    """Return the stated marks with their copies, and those of them whose every value comes from a marked field."""
    marks, inherited = set(stated), set[_Mark]()
    for entity in entities:
        upstream = {mark for mark in marks if mark.key in entity.upstream}
        for mark in {copy for above in upstream for copy in lineage.copies_of(entity, above)}:
            is_marked = [
                any(source.mark in upstream for source in way) for way in lineage.ways(mark)
            ]
            # The sources of a load mean the same by a column. A query may mix in other people's identifiers.
            has_a_way_for_each_source = isinstance(entity.producer, Promote) and len(
                entity.inputs
            ) == len(is_marked)
            if all(is_marked):
                inherited.add(mark)
                marks.add(mark)
            elif any(is_marked) and (has_a_way_for_each_source or entity.source_tables):
                marks.add(mark)
    return marks, inherited


def _unmarked_sources(
    lineage: _Lineage, graph: Graph, marks: set[_Mark], starts: set[_Mark]
) -> list[_Source]:
    """Return the unmarked fields that `starts` are copied from.

    A field that is another subject's, or fills a column of one through any number of tables, holds other people too.
    It is left out.
    """

    def sources_of(mark: _Mark) -> list[_Source]:
        whole = (source for source in lineage.sources(mark) if source.is_whole)
        return [
            source
            for source in whole
            if source.mark.key in graph.known and source.mark not in marks
        ]

    reached, waiting = set(marks), list(starts)
    while waiting:
        further = {source.mark for source in sources_of(waiting.pop())} - reached
        reached |= further
        waiting += further
    subject_count = Counter(mark.field for mark in reached)
    return [
        source
        for mark in starts
        for source in sources_of(mark)
        if subject_count[source.mark.field] == 1
    ]


def _shared_tidyings(lineage: _Lineage, marks: set[_Mark]) -> dict[_Mark, tuple[Tidying, ...]]:
    """Give each mark the tidyings of all the copies by which it is linked to others, in either direction."""
    links = [(mark, source) for mark in marks for source in lineage.sources(mark)]
    found: dict[_Mark, frozenset[Tidying]] = defaultdict(frozenset)
    is_settled = False
    while not is_settled:
        is_settled = True
        for mark, source in links:
            ends = (mark, source.mark) if source.mark in marks else (mark,)
            shared = source.tidyings.union(*(found[end] for end in ends))
            if any(found[end] != shared for end in ends):
                found.update(dict.fromkeys(ends, shared))
                is_settled = False
    return {mark: tuple(sorted(found[mark])) for mark in marks}


def _filled_by(entity: Entity, name: str) -> str:
    """The column that takes a source table's column of this name. If none does, the value is rescued under it."""
    spellings = (
        (text, column)
        for column in entity.table.columns
        for text in (column.name, *column.other_names)
    )
    alike = (
        column
        for text, column in spellings
        if (loose(text), signs(text)) == (loose(name), signs(name))
    )
    return column.name if (column := entity.table.column(name) or next(alike, None)) else name
