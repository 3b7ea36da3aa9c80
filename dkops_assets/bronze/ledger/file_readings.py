"""Sums up what each file of a batch showed, for the ledger to remember once the file has left Landing."""

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import VARIANT, quote_name
from dkops_assets.engine.sql import comparable, enclosed
from dkops_assets.formats.columns.name_matches import undeclared_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedMember
from dkops_assets.formats.values.model import COMMA, DAY_FIRST, DOT, MONTH_FIRST
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.readings import FileReading

# A reading holds its file's signs as a sum of these.
MARK_BITS = {DOT: 1, COMMA: 2}
ORDER_BITS = {DAY_FIRST: 1, MONTH_FIRST: 2}


def reading_of(member: StagedMember, plan: ReadingPlan) -> FileReading:
    """Return what the ledger remembers of one file, or of one member of an archive."""
    if not member.records:
        return FileReading(())
    own = {name: summary for name, summary in member.fields.items() if not summary.from_path}
    undeclared = [name for name in undeclared_names(member.fields, plan.columns) if name in own]
    return FileReading(
        names=tuple(name for name, summary in own.items() if summary.count == member.readable),
        types=tuple((name, own[name].kind.sql) for name in undeclared if own[name].kind != VARIANT),
        marks=sum(MARK_BITS[mark] for mark in member.marks),
        orders=sum(ORDER_BITS[order] for order in member.orders),
        likely_dot=member.likely_dot,
        decimal=plan.source.decimal,
        date_order=plan.source.date_order,
    )


def holds_own_value(column: Column) -> str:
    """Return SQL that is true where a stored row's value in this column came from its file, not from a default."""
    name = quote_name(column.name)
    if column.default is None:
        return f"{name} IS NOT NULL"
    default = f"CAST({enclosed(column.default)} AS {column.data_type.sql})"
    is_default = f"{comparable(name, column.data_type)} <=> {comparable(default, column.data_type)}"
    return f"({name} IS NOT NULL AND NOT {is_default})"


def rescued_keys() -> str:
    """Return a SQL aggregate that gives all the keys that some rows have in `_rescued_data`."""
    return f"array_distinct(flatten(sort_array(collect_set(json_object_keys({RESCUED})))))"
