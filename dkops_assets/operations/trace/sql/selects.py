"""Runs one SELECT with some more columns, and follows them back to the rows of its tables.

Those columns are the ids of the joined rows or, if the SELECT groups, each group's keys and size.
The partition keys of its windows are added too, since a window reads its whole partition.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.engine.frames import union_of
from dkops_assets.operations.trace.sql.clauses import (
    ALL_CLAUSES,
    list_aliased_projections,
    list_group_keys,
    list_window_keys,
    split_select,
)
from dkops_assets.operations.trace.sql.from_clause import Scope, bind_from_clause
from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.operations.trace.sql.relations import (
    ROW_ID,
    Origin,
    Relation,
    keep_matching,
    list_origins,
)
from dkops_assets.operations.trace.sql.subqueries import bind_subqueries
from dkops_assets.operations.trace.sql.ties import watch_for_ties

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_GROUP_SIZE = "__dkops_size"
_BEFORE_WINDOWS = ("FROM", "WHERE", "GROUP BY", "HAVING", "WINDOW")
_BEFORE_SORTING = (*_BEFORE_WINDOWS, "QUALIFY")


def run_select(span: Span, scope: Scope) -> Relation:
    """Run a SELECT that has no WITH, and return its result."""
    return _Select(span, scope).run()


class _Select:
    """One SELECT. Its own columns are kept as mappings from a column's name to its SQL."""

    def __init__(self, span: Span, scope: Scope) -> None:
        self._workspace = scope.workspace
        self._text = split_select(span)
        self._from = bind_from_clause(self._text, scope)
        self._subqueries = bind_subqueries(self._text, self._from, scope)
        self._ids = {name: name for name in self._from.sources}
        self._group_keys = self._name_keys(list_group_keys(self._text))
        self._partitions = [self._name_keys(keys) for keys in list_window_keys(self._text)]
        # The columns that lead from a row of the result to rows of the FROM clause.
        self._links = self._ids
        if self._text.is_grouped:
            self._links = {**self._group_keys, _GROUP_SIZE: "count(*)"}

    def run(self) -> Relation:
        text = self._text
        own_columns = dict(self._links)
        for partition_keys in self._partitions:
            own_columns |= partition_keys
        if text.tree.args.get("distinct"):
            return self._remove_duplicates(self._stage(own_columns, *_BEFORE_SORTING))
        result = self._stage(own_columns, *ALL_CLAUSES)
        unsorted_sql = self._format([text.projections], own_columns, *_BEFORE_SORTING)
        identity = {name: name for name in self._links}
        watch_for_ties(self._workspace, result, unsorted_sql, text.clauses, identity)
        return result

    def _stage(self, own_columns: Mapping[str, str], *clauses: str) -> Relation:
        """Run the SELECT with some of its clauses and more columns, and keep the result."""
        frame = self._evaluate([self._text.projections], own_columns, *clauses)
        return self._workspace.add_result(frame, list(own_columns), self._follow)

    def _remove_duplicates(self, members: Relation) -> Relation:
        """Return the result of a SELECT DISTINCT, given its rows before DISTINCT and LIMIT."""
        text = self._text
        if not text.has("LIMIT", "OFFSET"):
            distinct = members.frame.select(*members.columns).distinct().toDF(*members.names)
            return self._workspace.add_distinct_result(distinct, members)
        limited = self._workspace.spark.sql(str(text.span))
        result = self._workspace.add_distinct_result(limited, members)
        unsorted_sql = f"SELECT DISTINCT {text.projections} {text.format_clauses(*_BEFORE_SORTING)}"
        identity = dict(zip(result.columns, result.names, strict=True))
        watch_for_ties(self._workspace, result, unsorted_sql, text.clauses, identity)
        return result

    def _name_keys(self, keys: list[Span]) -> dict[str, str]:
        named = {}
        for key in keys:
            is_star = key.parse().is_star
            named[self._workspace.make_name()] = f"struct({key})" if is_star else f"({key})"
        return named

    def _evaluate(
        self, projections: list[Span], own_columns: Mapping[str, str], *clauses: str
    ) -> DataFrame:
        """Return the result of some of the SELECT's projections and clauses, with more columns."""
        return self._workspace.spark.sql(self._format(projections, own_columns, *clauses))

    def _format(
        self, projections: list[Span], own_columns: Mapping[str, str], *clauses: str
    ) -> str:
        columns = [*map(str, projections), *(f"{sql} AS {n}" for n, sql in own_columns.items())]
        return f"SELECT {', '.join(columns)} {self._text.format_clauses(*clauses)}"

    def _follow(self, rows: DataFrame) -> list[Origin]:
        """Return the rows of tables and subqueries that some rows of the result came from."""
        origins = []
        for constant in self._subqueries.constants:
            origins.append((constant, keep_matching(constant.frame, rows, []).select(ROW_ID)))
        if not self._ids:
            return origins
        joined = self._add_window_partitions(rows)
        if self._text.is_grouped:
            joined = self._find_group_members(joined)
        origins += list_origins(joined, self._from.sources)
        for matches in (*self._from.semi_joins, *self._subqueries.matches):
            pairs = keep_matching(matches.pairs, joined, matches.outer_ids)
            origins += list_origins(pairs, matches.sources)
        return origins

    def _add_window_partitions(self, rows: DataFrame) -> DataFrame:
        """Return the links of these rows, and of all that share a window's partition with one."""
        found = [rows.select(*self._links)]
        for keys in self._partitions:
            own_columns = {**self._links, **keys}
            candidates = self._evaluate([self._text.projections], own_columns, *_BEFORE_WINDOWS)
            peers = keep_matching(candidates.select(*own_columns), rows, keys)
            found.append(peers.select(*self._links))
        if not self._partitions:
            return found[0]
        return self._workspace.keep(union_of(found))

    def _find_group_members(self, groups: DataFrame) -> DataFrame:
        """Return the ids of the joined rows in these groups, and prove that their number is right.

        The SELECT's aliases are defined before the keys, so Spark reads a key as GROUP BY does.
        """
        own_columns = {**self._group_keys, **self._ids}
        aliased = list_aliased_projections(self._text)
        candidates = self._evaluate(aliased, own_columns, "FROM", "WHERE").select(*own_columns)
        members = keep_matching(candidates, groups, self._group_keys)
        members = self._workspace.keep(members.select(*self._ids))
        [(expected,)] = groups.distinct().selectExpr(f"coalesce(sum({_GROUP_SIZE}), 0)").collect()
        if members.count() != expected:
            raise UntraceableError("has groups whose rows cannot be found again by their keys")
        return members
