"""`explode`: gives the table a row for each element of an array, such as each line of an order.

The source row is a *document*, and each element is one of its *lines*. Lines are selected and
judged one by one, but a strategy must choose among whole documents. So the rows change shape three
times:

    spread_lines       one row for each line, to be selected and judged
    gather_lines       one event for each document, with its lines in the array column LINES
    unpack_lines       one table row for each line of the documents that the strategy chose
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.sql import quote_names
from dkops_assets.silver.strategies.model import DELETE
from dkops_assets.validation.rules import BROKEN
from dkops_assets.validation.verdict import wrong_shape_error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LINES = "__lines"
_DOCUMENT = "__document"  # a number that the lines of one document share
_POSITION = "__position"  # of the line in its array
_LEFT_OUT = "__no_array"  # true if a partial update left the array out
LINE_HELPERS = (_DOCUMENT, _POSITION, _LEFT_OUT)
IS_LINE = f"{_POSITION} IS NOT NULL"  # false for the one row of a document that has no lines


def spread_lines(
    entity_name: str,
    rows: DataFrame,
    line_name: str,
    array: str,
    record_column: str,
    left_out_condition: Callable[[str, Type], str],
) -> DataFrame:
    """Return a row for each element of an array, and one row for a document without elements.

    Args:
        line_name: The column that gets the element.
        array: SQL for the array.
        record_column: The column with the whole source row as JSON. Only a document's first row
            keeps it, since it is large.
        left_out_condition: Given the array's column and type, returns SQL that is true where a
            partial update left the array out. Such a document has no lines.

    Raises:
        SchemaError: If `array` is not an ARRAY.
    """
    document_number = f"monotonically_increasing_id() AS {_DOCUMENT}"
    documents = rows.selectExpr("*", f"{array} AS __array", document_number)
    kind = read_column_types(documents)["__array"]
    if kind.kind != "ARRAY":
        problem = f"explode.{line_name}: is {kind}, not an ARRAY."
        raise wrong_shape_error(entity_name, [problem], "Write SQL that gives one.")

    documents = documents.selectExpr("*", f"{left_out_condition('__array', kind)} AS {_LEFT_OUT}")
    elements = f"posexplode_outer(CASE WHEN NOT {_LEFT_OUT} THEN __array END)"
    lines = documents.selectExpr("*", f"{elements} AS ({_POSITION}, {quote_name(line_name)})")
    others = [quote_name(name) for name in lines.columns if name != record_column]
    record = f"CASE WHEN coalesce({_POSITION}, 0) = 0 THEN {record_column} END AS {record_column}"
    return lines.selectExpr(*others, record)


def discard_lines(lines: DataFrame, condition: str) -> DataFrame:
    """Make the lines that meet a SQL condition count as no line.

    Their rows stay, because a document needs at least one row.
    """
    from pyspark.sql.functions import expr

    return lines.withColumn(_POSITION, expr(f"CASE WHEN NOT {condition} THEN {_POSITION} END"))


def nest_line_types(types: dict[str, Type], line_columns: Collection[str]) -> dict[str, Type]:
    """Return the types of a document's event: the table's, with a line's moved into LINES."""
    line_fields = tuple((name, kind) for name, kind in types.items() if name in line_columns)
    line_type = Type("STRUCT", fields=line_fields)
    document_types = {name: kind for name, kind in types.items() if name not in line_columns}
    return document_types | {LINES: Type("ARRAY", fields=(("element", line_type),))}


def gather_lines(
    judged: DataFrame,
    keys: Sequence[str],
    line_columns: Sequence[str],
    parent_columns: Sequence[str],
    may_be_left_out: bool,
) -> DataFrame:
    """Join judged lines into one event for each document. It breaks every rule that a line breaks.

    For example:

        order=1  sku=A
        order=1  sku=B    ->    order=1  __lines=[{A}, {B}]

    Args:
        line_columns: The columns that belong to a line. The others are the document's.
        parent_columns: The arrays of parent keys, which are united over a document's lines.
        may_be_left_out: Give null lines to a document that left its array out, so that they can be
            filled in later. A delete always has null lines.
    """
    from pyspark.sql.functions import expr

    united = [BROKEN, *parent_columns]
    handled = (*keys, *line_columns, *united, _DOCUMENT, _POSITION)
    document_columns = [name for name in judged.columns if name not in handled]

    numbered_line = f"struct({_POSITION}, struct({quote_names(line_columns) or _POSITION}) AS line)"
    all_lines = f"collect_list(CASE WHEN {IS_LINE} THEN {numbered_line} END)"
    by_position = f"(__a, __b) -> __a.{_POSITION} - __b.{_POSITION}"
    aggregates = [f"array_sort({all_lines}, {by_position}).line AS {LINES}"]
    for name in document_columns:
        aggregates.append(f"first({quote_name(name)}, true) AS {quote_name(name)}")
    for name in united:
        aggregates.append(f"sort_array(array_distinct(flatten(collect_list({name})))) AS {name}")
    # Grouping by the keys too lets Spark drop those that a run does not touch before it shuffles.
    documents = judged.groupBy(_DOCUMENT, *map(quote_name, keys)).agg(*map(expr, aggregates))

    is_left_out = _LEFT_OUT if may_be_left_out else "false"
    values = [quote_name(name) for name in (*keys, *document_columns)]
    values.append(f"CASE WHEN NOT ({DELETE} OR {is_left_out}) THEN {LINES} END AS {LINES}")
    values += [f"CASE WHEN size({name}) > 0 THEN {name} END AS {name}" for name in united]
    return documents.selectExpr(*values)


def unpack_lines(documents: DataFrame) -> DataFrame:
    """Return a table row for each line, with the document's columns repeated in each."""
    document_columns = [quote_name(name) for name in documents.columns if name != LINES]
    return documents.selectExpr(*document_columns, f"inline({LINES})").drop(_POSITION)
