"""Sums up how a file was read, for the ledger to remember once the file has left Landing.

A *reading* has the file's column names and types, its decimal mark and its order of day and month.
With it, a column that is declared later is filled by the file's own conventions, and a column that
the sender renames is noticed. The SQL here asks stored rows the same, where no reading is left.
"""

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import VARIANT, quote_name
from dkops_assets.engine.sql import make_comparable, parenthesize
from dkops_assets.formats.columns.name_matches import list_undeclared_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedMember
from dkops_assets.formats.values.model import COMMA, DAY_FIRST, DOT, MONTH_FIRST
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.readings import FileReading

# A file may show both decimal marks, or both orders. A reading stores each set as a sum of these.
MARK_BITS = {DOT: 1, COMMA: 2}
ORDER_BITS = {DAY_FIRST: 1, MONTH_FIRST: 2}


def summarize_file_reading(member: StagedMember, plan: ReadingPlan) -> FileReading:
    """Return what the ledger remembers of how one file was read.

    Args:
        member: What staging found in the file, or in one member of an archive.
        plan: The columns and the source's settings by which it was read.
    """
    if not member.records:
        return FileReading(())
    fields = {name: summary for name, summary in member.fields.items() if not summary.from_path}
    in_every_record = [name for name, summary in fields.items() if summary.count == member.readable]
    undeclared_types = []
    for name in list_undeclared_names(member.fields, plan.columns):
        if name in fields and fields[name].kind != VARIANT:
            undeclared_types.append((name, fields[name].kind.sql))
    return FileReading(
        names=tuple(in_every_record),
        types=tuple(undeclared_types),
        marks=sum(MARK_BITS[mark] for mark in member.marks),
        orders=sum(ORDER_BITS[order] for order in member.orders),
        likely_dot=member.likely_dot,
        decimal=plan.source.decimal,
        date_order=plan.source.date_order,
    )


def has_value_from_file_sql(column: Column) -> str:
    """Return SQL that is true where a stored row has this column from its file, not by default.

    A stored value that equals the column's default is taken to be the default.
    """
    name = quote_name(column.name)
    if column.default is None:
        return f"{name} IS NOT NULL"
    default = f"CAST({parenthesize(column.default)} AS {column.data_type.sql})"
    comparable_value = make_comparable(name, column.data_type)
    comparable_default = make_comparable(default, column.data_type)
    is_default = f"{comparable_value} <=> {comparable_default}"
    return f"({name} IS NOT NULL AND NOT {is_default})"


def rescued_keys_sql() -> str:
    """Return a SQL aggregate that gives all the keys that some rows have in `_rescued_data`."""
    return f"array_distinct(flatten(sort_array(collect_set(json_object_keys({RESCUED})))))"
