"""Keeps the result of each part of a query with an id for each row, and walks back through them.

A result is staged before anything reads it. So the rows that a trace follows back are the very ones
that were read, even where a second run would break a tie or round a sum in another way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import VOID, Type, quote_name
from dkops_assets.engine.frames import create_temporary_view, read_column_types, union_of
from dkops_assets.engine.sql import all_of, json_of, make_comparable
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_OWN_PREFIX = "__dkops_"
ROW_ID = f"{_OWN_PREFIX}row"
# Some rows of a relation, as a frame of their ids.
Origin = tuple["Relation", "DataFrame"]
# Takes some rows of a relation's frame, and returns the rows that they were made from.
Follow = Callable[["DataFrame"], list[Origin]]


@dataclass(eq=False)
class Relation:
    """The rows of an input, or of a part of the query.

    Attributes:
        frame: The rows: the values in `columns`, then `ROW_ID` and whatever `follow` needs.
        names: The columns' names in the query, which may repeat.
        follow: Leads from rows to those that they were made from. An input has none.
    """

    frame: DataFrame
    names: Sequence[str]
    follow: Follow | None = None

    @property
    def columns(self) -> list[str]:
        """The names in `frame` of the columns that the query sees."""
        return name_by_position(len(self.names))

    def select_named(self, id_name: str, names: Sequence[str] = ()) -> DataFrame:
        """Return the rows with the query's names, or else `names`, and their id as `id_name`."""
        return self.frame.select(*self.columns, ROW_ID).toDF(*(names or self.names), id_name)


class Workspace:
    """Holds the relations of one query, and the temporary views through which SQL reads them.

    Attributes:
        has_tie: Whether a followed row ties with one that LIMIT or OFFSET left out.
    """

    def __init__(self, spark: SparkSession, staging: Staging, views: ExitStack) -> None:
        self.spark = spark
        self.has_tie = False
        self._staging = staging
        self._views = views
        self._relations: list[Relation] = []  # each after those that it was made from
        self._numbers = count()

    def make_name(self) -> str:
        """Return a new name for a column of the trace's own."""
        return f"{_OWN_PREFIX}{next(self._numbers)}"

    def create_view(self, frame: DataFrame) -> str:
        return self._views.enter_context(create_temporary_view(frame))

    def keep(self, frame: DataFrame) -> DataFrame:
        """Stage a frame. Parquet cannot hold a column that is a bare NULL, so that is put back."""
        types = read_column_types(frame)
        nulls = [name for name, kind in types.items() if kind == VOID]
        if not nulls:
            return self._staging.keep(frame)
        kept = self._staging.keep(frame.drop(*nulls))
        values = ["NULL" if name in nulls else quote_name(name) for name in types]
        return kept.selectExpr(*values).toDF(*types)

    def add_input(self, frame: DataFrame) -> Relation:
        """Add an input without copying it. A row's id is a hash of its values."""
        renamed = frame.toDF(*name_by_position(len(frame.columns)))
        row_id = hash_values(read_column_types(renamed))
        return Relation(renamed.selectExpr("*", f"{row_id} AS {ROW_ID}"), frame.columns)

    def add_result(self, frame: DataFrame, own_columns: Sequence[str], follow: Follow) -> Relation:
        """Stage the result of a part of the query, which ends in `own_columns` for `follow`."""
        names = frame.columns[: len(frame.columns) - len(own_columns)]
        if any(name.startswith(_OWN_PREFIX) for name in names):
            raise UntraceableError("has a * whose table cannot be told")
        renamed = frame.toDF(*name_by_position(len(names)), *own_columns)
        numbered = renamed.selectExpr("*", f"monotonically_increasing_id() AS {ROW_ID}")
        relation = Relation(self.keep(numbered), names, follow)
        self._relations.append(relation)
        return relation

    def add_distinct_result(self, frame: DataFrame, members: Relation) -> Relation:
        """Stage a result in which each row is made from the rows of `members` that equal it."""

        def follow(rows: DataFrame) -> list[Origin]:
            equal_rows = self.keep(keep_matching(members.frame, rows, members.columns))
            if not keep_matching(rows, equal_rows, members.columns, "left_anti").isEmpty():
                raise UntraceableError("gives other rows each time that it is run")
            return [(members, equal_rows.select(ROW_ID))]

        return self.add_result(frame, [], follow)

    def find_input_rows(self, result: Relation, ids: DataFrame) -> dict[Relation, DataFrame]:
        """Return the rows of each input that the result's rows with these ids were made from."""
        wanted: dict[Relation, list[DataFrame]] = defaultdict(list, {result: [ids]})
        for relation in reversed(self._relations):
            if relation not in wanted:
                continue
            assert relation.follow
            rows = keep_matching(relation.frame, union_of(wanted.pop(relation)), [ROW_ID])
            for source, source_ids in relation.follow(self.keep(rows)):
                wanted[source].append(source_ids)
        found = {}
        for source, id_frames in wanted.items():
            rows = keep_matching(source.frame, union_of(id_frames), [ROW_ID])
            found[source] = self.keep(rows.select(*source.columns)).toDF(*source.names)
        return found


def name_by_position(width: int) -> list[str]:
    return [f"c{position}" for position in range(width)]


def list_origins(rows: DataFrame, sources: Mapping[str, Relation]) -> list[Origin]:
    """Return the rows of relations whose ids `rows` holds, given the column with each one's ids."""
    return [
        (relation, rows.where(f"{column} IS NOT NULL").selectExpr(f"{column} AS {ROW_ID}"))
        for column, relation in sources.items()
    ]


def keep_matching(
    rows: DataFrame, others: DataFrame, columns: Iterable[str], how: str = "left_semi"
) -> DataFrame:
    """Return the rows that equal one of `others` in some columns, where null equals null.

    With no columns, any of `others` matches. With `how` as "left_anti", the rest is returned.
    """
    from pyspark.sql.functions import expr

    types = read_column_types(rows)
    comparisons = []
    other_values = []
    for position, name in enumerate(columns):
        value = make_comparable(quote_name(name), types[name])
        other_values.append(f"{value} AS __dkops_other{position}")
        comparisons.append(f"{value} <=> __dkops_other{position}")
    if not comparisons:
        return rows.join(others.limit(1).selectExpr("1 AS __dkops_other"), expr("true"), how)
    return rows.join(others.selectExpr(*other_values), expr(str(all_of(comparisons))), how)


def hash_values(types: Mapping[str, Type]) -> str:
    """Return SQL for a hash of these columns, of 128 bits so that no two rows share one."""
    arguments = []
    for name, kind in types.items():
        value = quote_name(name)
        if kind.is_nested or kind.kind == "VARIANT":  # Spark's hash skips the nulls within them.
            value = json_of(f"array({value})")
        arguments.append(f"{value}, {value} IS NULL")
    listed = ", ".join(arguments)
    return f"named_struct('high', xxhash64(1, {listed}), 'low', xxhash64(2, {listed}))"
