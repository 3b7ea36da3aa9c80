"""Where an entity's columns come from, and which columns of its inputs it reads."""

from collections.abc import Mapping
from dataclasses import dataclass

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.model import Entity, Graph, Key, Promote, SqlFlow, input_named
from dkops_assets.graph.sql.parser import BadSql, Query, parse_expression
from dkops_assets.graph.sql.resolver import ColumnRef, Origin, Relation, Tracer, in_part
from dkops_assets.graph.technical_columns import column_names, technical_columns


@dataclass(frozen=True)
class Lineage:
    columns: dict[
        str, Origin
    ]  # by declared name; a column that the flow does not compute is absent
    reads: frozenset[ColumnRef]  # also those that only filter, join or order
    reshapes: bool = False
    filters: frozenset[ColumnRef] = frozenset()  # those by which it leaves rows out


def column_lineage(graph: Graph, entity: Entity) -> dict[str, tuple[tuple[Key, str], ...]]:
    """The input columns that each column comes from. Empty unless the flow is SQL or a Silver promotion."""
    lineage = trace(graph.known, entity)
    origins = lineage.columns.items() if lineage else ()
    return {name: tuple(sorted(origin.sources)) for name, origin in origins if origin.sources}


def trace(entities: Mapping[Key, Entity], entity: Entity) -> Lineage | None:
    """None if the flow's code cannot be followed."""
    producer = entity.producer
    if isinstance(producer, SqlFlow) and producer.query:
        return _of_query(entities, entity, producer.query)
    if isinstance(producer, Promote) and entity.inputs:
        return _of_promotion(entities, entity, producer.contract)
    return None


def _relation(entities: Mapping[Key, Entity], key: Key) -> Relation:
    if not (source := entities.get(key)):
        return Relation(open=(key,))
    is_open = source.table.flag("merge_schema") or not source.table.columns
    columns = [(name.lower(), Origin.copy_of(key, name)) for name in column_names(source)]
    return Relation(columns, (key,) if is_open else ())


def _of_query(entities: Mapping[Key, Entity], entity: Entity, query: Query) -> Lineage:
    def table(parts: tuple[str, ...]) -> Relation:
        source = input_named(entity.inputs, entity.key.domain, parts)
        return _relation(entities, source.origin) if source else Relation()

    tracer = Tracer(table)
    result = tracer.trace(query.tree)
    columns = {}
    for column in entity.table.columns:
        name, earlier_name = column.name.lower(), (column.renamed_from or column.name).lower()
        if origin := result.declared(name) or result.declared(earlier_name) or result.find(name):
            columns[column.name] = origin
    if entity.table.flag("merge_schema"):
        columns |= {
            name: origin for name, origin in result.columns if not entity.table.column(name)
        }
    written = {ref for origin in columns.values() for ref in origin.sources}
    return Lineage(
        columns, frozenset(tracer.mentioned | written), tracer.reshapes, frozenset(tracer.filtering)
    )


def _of_promotion(
    entities: Mapping[Key, Entity], entity: Entity, contract: IngestionContract
) -> Lineage:
    columns: dict[str, Origin] = {}
    reads: set[ColumnRef] = set()
    filters: set[ColumnRef] = set()
    for source, own in zip(entity.inputs, contract.by_source, strict=False):
        lineage = _of_source(_relation(entities, source.key), entity, own)
        columns |= {
            name: columns[name] | origin if name in columns else origin
            for name, origin in lineage.columns.items()
        }
        reads |= lineage.reads
        filters |= lineage.filters
    reshapes = bool(contract.explode) or len(entity.inputs) > 1
    return Lineage(columns, frozenset(reads), reshapes, frozenset(filters))


def _of_source(source: Relation, entity: Entity, contract: IngestionContract) -> Lineage:
    tracer = Tracer(lambda _: source)
    selected = {name.lower(): text for name, text in contract.select.items()}

    def computed(text: str) -> Origin | None:
        try:
            return tracer.trace_expression(parse_expression(text), source)
        except BadSql:
            return None  # already a mistake of the contract

    def named(name: str) -> Origin | None:
        return (
            computed(selected[name.lower()])
            if name.lower() in selected
            else source.find(name.lower())
        )

    arrays = {name.lower(): computed(text) or Origin() for name, text in contract.explode.items()}
    # An element shows what its array does, through whatever function made that.
    source.columns += [
        (name, Origin(array.sources, array.sources, copies=in_part(array.copies)))
        for name, array in arrays.items()
    ]
    filled = technical_columns(entity.table, contract)
    columns = {
        column.name: origin
        for column in entity.table.columns
        if column.name not in filled
        and (origin := named(column.name) or named(column.renamed_from or column.name))
    }
    steering = [*(named(name) for name in contract.watermarks), *arrays.values()]
    if contract.cdc or contract.traits.expects_operations:
        steering.append(named((contract.cdc or Cdc()).op_col))
    condition = computed(contract.filter) if contract.filter else None
    steering.append(condition)
    reads = frozenset(
        ref for origin in (*columns.values(), *steering) if origin for ref in origin.sources
    )
    return Lineage(columns, reads, filters=condition.sources if condition else frozenset())
