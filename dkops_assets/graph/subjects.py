"""Finds the columns that identify a subject, such as a customer, in every table of a project.

An erasure deletes the rows in which such a column holds the person's identifier. A contract marks
a column with `subject`. The *mark* then spreads along the lineage: down to the columns that copy
a marked one, and up to those from which a marked one is copied.

A copy may be trimmed, change its case, or pass a lossless cast. Such a step is a *tidying*: it
makes one identifier of several spellings. Linked columns are compared alike, so the spellings that
any of their flows joins are one person in all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from sqlglot import exp

from dkops_assets.contracts.models.subjects import find_field_type, find_spelling
from dkops_assets.contracts.names import extract_signs, simplify_name
from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.graph.model import Entity, Graph, Key
from dkops_assets.graph.sql.copies import Copy, Tidying, find_tidyings
from dkops_assets.graph.sql.lineage import Lineage, trace_lineage
from dkops_assets.graph.technical_columns import column_names


@dataclass(frozen=True, order=True)
class SubjectColumn:
    """A column, or a field inside one, that holds a subject's identifiers.

    Attributes:
        subject: The kind of person, such as "customer".
        column: The column's name.
        path: The names of the fields that lead from the column to the identifier, in lower case.
        is_inherited: Whether each of its values comes from such a column upstream.
        tidyings: Values that are equal after these steps are the same person.
        flow_tidyings: Those of them that flows apply, which leaves out the "trim" of a text file.
    """

    subject: str
    column: str
    path: tuple[str, ...] = ()
    is_inherited: bool = False
    tidyings: tuple[Tidying, ...] = ()
    flow_tidyings: tuple[Tidying, ...] = ()


SubjectColumns = Mapping[Key, tuple[SubjectColumn, ...]]


@dataclass(frozen=True)
class _Mark:
    """The statement that a field of a table holds a subject's identifiers.

    Attributes:
        subject: The kind of person.
        key: The table.
        column: The column, in lower case.
        path: The names of the fields that lead from the column to the identifier.
    """

    subject: str
    key: Key
    column: str
    path: tuple[str, ...]

    @property
    def field(self) -> tuple[Key, str, tuple[str, ...]]:
        """The place that is marked, whatever the subject."""
        return self.key, self.column, self.path


@dataclass(frozen=True)
class _Source:
    """A field from which a marked one takes its identifiers.

    Attributes:
        mark: The mark that this field has, or would have.
        tidyings: What happens to a value on its way to the marked field.
        is_whole: Whether the marked field takes this one's value, not a part or one of several.
        is_filtered: Whether it takes only rows that another column chooses, as the condition
            `kind = 'customer'` does.
    """

    mark: _Mark
    tidyings: frozenset[Tidying]
    is_whole: bool
    is_filtered: bool


class _CopyGraph:
    """Says which fields are copies of which. A flow is traced only when a mark reaches it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lineages: dict[Key, Lineage] = {}

    def find_copies(self, entity: Entity, upstream: _Mark) -> Iterator[_Mark]:
        """Yield a mark for each field of an entity that takes the values of a marked field.

        These are only candidates: a cast on the way may have spoilt the identifier.
        """
        if upstream.key in entity.source_tables:
            column = _find_receiving_column(entity, upstream.column)
            yield replace(upstream, key=entity.key, column=column.lower())
        for name, origin in self._trace(entity).columns.items():
            for copy in chain.from_iterable(origin.copies):
                depth = len(copy.path)  # the copy may take a whole STRUCT around the marked field
                is_same_column = (copy.key, copy.column) == (upstream.key, upstream.column)
                if is_same_column and copy.path == upstream.path[:depth]:
                    yield _Mark(upstream.subject, entity.key, name.lower(), upstream.path[depth:])

    def list_ways(self, mark: _Mark) -> list[list[_Source]]:
        """Return the fields that a marked one equals, for each way in which its value comes about.

        Each branch of a UNION or a CASE is a way. One that computes the value has no fields.

        A source is left out if its value no longer identifies anyone when it arrives, as after a
        cast that loses digits.
        """
        entity = self._graph.known[mark.key]
        target_type = self._get_type(mark)
        ways = []
        for copies in self._find_copies_into(entity, mark.column):
            sources = []
            for copy in copies:
                upstream = _Mark(mark.subject, copy.key, copy.column, copy.path + mark.path)
                tidyings = find_tidyings(copy, self._get_type(upstream), target_type)
                is_text_of_struct = bool(copy.steps and mark.path)
                if tidyings is not None and not is_text_of_struct and self._keeps_fields(copy):
                    is_filtered = self._is_filtered(entity, copy)
                    sources.append(_Source(upstream, tidyings, copy.is_whole, is_filtered))
            ways.append(sources)
        return ways

    def list_sources(self, mark: _Mark) -> list[_Source]:
        """Return every field from which a marked one takes identifiers, in whichever way."""
        return list(chain.from_iterable(self.list_ways(mark)))

    def _trace(self, entity: Entity) -> Lineage:
        """Return the lineage of an entity's flow, which is empty if that cannot be followed."""
        if entity.key not in self._lineages:
            lineage = trace_lineage(self._graph.known, entity)
            self._lineages[entity.key] = lineage or Lineage({}, frozenset())
        return self._lineages[entity.key]

    def _find_copies_into(self, entity: Entity, column: str) -> Iterator[frozenset[Copy]]:
        """Yield the input fields that a column equals, a set for each way that it is filled."""
        for name, origin in self._trace(entity).columns.items():
            if name.lower() == column:
                yield from origin.copies
        for key in entity.source_tables:  # a load that reads a table's files matches by name
            source = self._graph.known.get(key)
            declared = column_names(source) if source else []
            names = [
                name for name in declared if _find_receiving_column(entity, name).lower() == column
            ]
            yield frozenset(Copy(key, name.lower()) for name in names or [column])

    def _keeps_fields(self, copy: Copy) -> bool:
        """Tell whether each cast of a copy to a nested type is to the type that it has already.

        Spark casts a STRUCT by position, so any other cast may put another field under a name.
        """
        for depth, cast_type in copy.nested_casts:
            declared = self._get_type(_Mark("", copy.key, copy.column, copy.path[:depth]))
            if not declared or declared.sql.lower() != find_field_type(cast_type, ()).sql.lower():
                return False
        return True

    def _is_filtered(self, entity: Entity, copy: Copy) -> bool:
        """Tell whether a flow copies a field only from rows that some other column chooses."""
        if copy.key in entity.source_tables:
            return bool(entity.ingestion and entity.ingestion.filter)
        filters = self._trace(entity).filters
        query = entity.kind.parsed_query
        has_join = query is not None and query.tree.find(exp.Join) is not None
        if has_join and any(key != copy.key for key, _ in filters):
            return True  # the joined table may be the one that tells customers from suppliers
        filter_columns = {name.lower() for key, name in filters if key == copy.key}
        if copy.path:  # the filter may read another field of the same column
            return bool(filter_columns)
        return bool(filter_columns - {copy.column})

    def _get_type(self, mark: _Mark) -> Type | None:
        """Return the declared type of a marked field, or None if no contract gives it."""
        entity = self._graph.known.get(mark.key)
        column = entity.table.column(mark.column) if entity else None
        if not column:
            return None
        try:
            data_type = find_field_type(column.data_type, mark.path)
        except ValueError:  # the key of a MAP, or a mistake that the flow reports when it runs
            return None
        return None if data_type.is_bare else data_type


def find_subject_columns(graph: Graph) -> SubjectColumns:
    """Return the subject columns of each table that has any, with upstream tables first."""
    copy_graph = _CopyGraph(graph)
    entities = sort_upstream_first(graph)
    # The roots are the marks that hold by themselves: the declared ones, and then their sources.
    roots = set(chain.from_iterable(map(_list_declared_marks, entities)))
    while True:
        marks, inherited = _spread_downstream(copy_graph, entities, roots)
        sources = _find_unmarked_sources(copy_graph, graph, marks, roots | (marks - inherited))
        new_roots = {source.mark for source in sources if not source.is_filtered}
        if not new_roots:
            break
        roots |= new_roots

    links = [(mark, source) for mark in marks for source in copy_graph.list_sources(mark)]
    # Text from a CSV or XML file counts as trimmed, since the spaces beside a separator or a tag
    # may or may not have been stored. Erasing "C-1" so also finds " C-1".
    padded = [mark for mark in marks if _is_text_from_text_file(graph.known[mark.key], mark)]
    tidyings = _share_tidyings(marks, links, trimmed=padded)
    flow_tidyings = _share_tidyings(marks, links, trimmed=[])
    by_table: dict[Key, list[SubjectColumn]] = defaultdict(list)
    for mark in marks:
        declared = graph.known[mark.key].table.column(mark.column)
        name = declared.name if declared else mark.column
        column = SubjectColumn(
            mark.subject, name, mark.path, mark in inherited, tidyings[mark], flow_tidyings[mark]
        )
        by_table[mark.key].append(column)
    keys = [entity.key for entity in entities if entity.key in by_table]
    return {key: tuple(sorted(by_table[key])) for key in keys}


def sort_upstream_first(graph: Graph) -> list[Entity]:
    """Return every known table after the tables that it reads, whether by name or by path."""
    ordered: list[Entity] = []
    visited: set[Key] = set()

    def visit(key: Key) -> None:
        if key not in graph.known or key in visited:
            return
        visited.add(key)
        for source in graph.known[key].upstream:
            visit(source)
        ordered.append(graph.known[key])

    for key in graph.known:
        visit(key)
    return ordered


def find_quarantine_subjects(
    graph: Graph, entity: Entity, known: SubjectColumns
) -> set[SubjectColumn]:
    """Return the subject columns of a promotion's quarantine.

    That table holds rejected rows as the sources gave them, under the sources' column names.

    Args:
        graph: The project's graph.
        entity: The Silver table that the promotion fills.
        known: The subject columns of all tables.
    """
    copy_graph = _CopyGraph(graph)
    columns: set[SubjectColumn] = set()
    for flow_input in entity.inputs:
        columns.update(known.get(flow_input.key, ()))
    for column in known.get(entity.key, ()):
        for source in copy_graph.list_sources(_make_mark(entity.key, column)):
            columns.add(replace(column, column=source.mark.column, path=source.mark.path))
    return columns


def find_undecided_sources(graph: Graph, known: SubjectColumns) -> list[tuple[Key, SubjectColumn]]:
    """Return the unmarked columns from which a subject column takes only rows that pass a filter.

    Their other rows may be the same people's, or those of others with the same identifiers, such
    as suppliers beside customers. Only a mark in the contract can tell.

    Args:
        graph: The project's graph.
        known: The subject columns of all tables.
    """
    marks: set[_Mark] = set()
    roots: set[_Mark] = set()
    for key, columns in known.items():
        for column in columns:
            mark = _make_mark(key, column)
            marks.add(mark)
            if not column.is_inherited:
                roots.add(mark)
    sources = _find_unmarked_sources(_CopyGraph(graph), graph, marks, roots)
    undecided = {source.mark for source in sources}
    return sorted(
        (mark.key, SubjectColumn(mark.subject, mark.column, mark.path)) for mark in undecided
    )


def _make_mark(key: Key, column: SubjectColumn) -> _Mark:
    return _Mark(column.subject, key, column.column.lower(), column.path)


def _list_declared_marks(entity: Entity) -> Iterator[_Mark]:
    """Yield a mark for each `subject` in an entity's table contract."""
    for column in entity.table.columns:
        for subject, path in column.subject_paths.items():
            yield _Mark(subject, entity.key, column.name.lower(), tuple(map(str.lower, path)))


def _spread_downstream(
    copy_graph: _CopyGraph, entities: list[Entity], roots: set[_Mark]
) -> tuple[set[_Mark], set[_Mark]]:
    """Mark the fields that copy marked ones, table by table.

    Args:
        copy_graph: Says which fields are copies of which.
        entities: All tables, upstream ones first.
        roots: The marks to start from.

    Returns:
        All marks, the roots included, and then the inherited ones: those whose every value comes
        from a marked field.
    """
    marks = set(roots)
    inherited: set[_Mark] = set()
    for entity in entities:
        upstream_marks = {mark for mark in marks if mark.key in entity.upstream}
        candidates: set[_Mark] = set()
        for upstream in upstream_marks:
            candidates.update(copy_graph.find_copies(entity, upstream))
        for candidate in candidates:
            ways = copy_graph.list_ways(candidate)
            marked_ways = [way for way in ways if _has_marked_source(way, upstream_marks)]
            if len(marked_ways) == len(ways):
                inherited.add(candidate)
                marks.add(candidate)
            elif marked_ways and _has_like_sources(entity, len(ways)):
                marks.add(candidate)
    return marks, inherited


def _has_marked_source(way: list[_Source], marks: set[_Mark]) -> bool:
    return any(source.mark in marks for source in way)


def _has_like_sources(entity: Entity, way_count: int) -> bool:
    """Tell whether one marked source is enough to mark a column that has several sources.

    It is enough if the column's ways are simply the source tables of a load or a promotion, since
    those all mean the same by a column. A query, or a CASE in a promotion, may mix in other
    people's identifiers.

    Args:
        entity: The table that has the column.
        way_count: In how many ways the column's value can come about.
    """
    if entity.source_tables:
        return True
    return entity.kind.promotion is not None and len(entity.inputs) == way_count


def _find_unmarked_sources(
    copy_graph: _CopyGraph, graph: Graph, marks: set[_Mark], starts: set[_Mark]
) -> list[_Source]:
    """Return the unmarked fields from which some marked ones are copied whole.

    A field is left out if it is another subject's, or fills a column of another subject through
    any number of tables, since it then holds other people too.

    Args:
        copy_graph: Says which fields are copies of which.
        graph: The project's graph.
        marks: All marks so far.
        starts: The marks whose sources are wanted.
    """

    def list_unmarked(mark: _Mark) -> list[_Source]:
        return [
            source
            for source in copy_graph.list_sources(mark)
            if source.is_whole and source.mark.key in graph.known and source.mark not in marks
        ]

    reached = set(marks)
    waiting = list(starts)
    while waiting:
        new_marks = {source.mark for source in list_unmarked(waiting.pop())} - reached
        reached |= new_marks
        waiting += new_marks
    # A field counts once for each subject that reaches it.
    subject_counts = Counter(mark.field for mark in reached)
    sources = chain.from_iterable(map(list_unmarked, starts))
    return [source for source in sources if subject_counts[source.mark.field] == 1]


def _share_tidyings(
    marks: set[_Mark], links: list[tuple[_Mark, _Source]], trimmed: list[_Mark]
) -> dict[_Mark, tuple[Tidying, ...]]:
    """Return for each mark the tidyings of all copies that link it to others, up or down.

    If a Silver column is `lower(email)` of a Bronze one, both get "lower". Erasing "Ann" then also
    finds "ANN" in Bronze, from which the Silver row could otherwise come back.

    Args:
        links: Each mark with each field that it is copied from.
        trimmed: The marks that have "trim" even if no copy applies it.
    """
    tidyings: dict[_Mark, frozenset[Tidying]] = defaultdict(frozenset)
    tidyings.update(dict.fromkeys(trimmed, frozenset({"trim"})))
    is_settled = False
    while not is_settled:  # until both ends of every link have the same tidyings
        is_settled = True
        for mark, source in links:
            ends = [mark, source.mark] if source.mark in marks else [mark]
            shared = source.tidyings.union(*(tidyings[end] for end in ends))
            if any(tidyings[end] != shared for end in ends):
                tidyings.update(dict.fromkeys(ends, shared))
                is_settled = False
    return {mark: tuple(sorted(tidyings[mark])) for mark in marks}


def _is_text_from_text_file(entity: Entity, mark: _Mark) -> bool:
    """Tell whether a marked field is a whole value of a file such as CSV or XML, stored as text."""
    file_format = entity.kind.ingest and entity.kind.ingest.contract.source.file_format
    if not file_format or not file_format.has_only_text or mark.path:
        return False
    column = entity.table.column(mark.column)
    return column is None or find_spelling(column.data_type) == "text"


def _find_receiving_column(entity: Entity, name: str) -> str:
    """Return the column of a Bronze table that takes a source table's column of this name.

    A name also matches in another spelling, or as one of a column's other names. If no column
    takes the value, it is rescued under its own name, which is then returned.
    """
    exact = entity.table.column(name)
    if exact:
        return exact.name
    for column in entity.table.columns:
        for spelling in (column.name, *column.other_names):
            if simplify_name(spelling) == simplify_name(name) and extract_signs(
                spelling
            ) == extract_signs(name):
                return column.name
    return name
