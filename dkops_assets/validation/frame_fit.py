"""Fits a frame to a table contract: matches their columns, and plans the casts and defaults.

Silver does so for its events, and Gold and Python writers for their results. What is wrong with a
whole column, such as a missing one, is a *problem*, and stops the write. What can be wrong with
single values becomes a rule, by which the rows are judged. A *bare* type is a STRUCT, ARRAY or MAP
that is declared without its contents. `hidden` always holds the lower-case names of the columns
whose values no message may show.

VOID is the type of a column that is a bare NULL, and so does not show what it is meant to hold.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import simplify_name
from dkops_assets.contracts.types.spark_types import VOID, Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.sql import null_of, parenthesize
from dkops_assets.errors import SchemaError, did_you_mean
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.casts import Cast, Caster, Incompatible, as_partition_value
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import (
    Action,
    Rule,
    build_check_rules,
    count_verdicts,
    judge_by_rules,
    rejected_condition,
)
from dkops_assets.validation.verdict import (
    build_check_results,
    check_unique_keys,
    enforce_checks,
    wrong_shape_error,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The types of the columns that the table has, or None if the table does not exist.
StoredTypes = dict[str, Type] | None
REQUIRED = "is null, but is required"
MEND_ADVICE = "Mend the data, or change the contract."
_CLOCK_CHANGE = (
    "a local time that the clocks repeat or skip: declare it as TIMESTAMP_NTZ, "
    "or cast it to TIMESTAMP yourself"
)
# How similar two names must be, from 0 to 1, for one to count as a misspelling of the other.
_MISSPELLING_SIMILARITY = 0.8


@dataclass
class Fit:
    """How to compute a table's columns from a frame, and what can go wrong on the way.

    Attributes:
        types: The type of each column that will be computed.
        values: SQL for each column that is filled from the frame.
        helpers: SQL for the helper columns that the rules read.
        defaults: The contract's SQL for each column that the frame lacks.
        rules: By column, the rules that its values must meet.
        problems: Why the frame cannot be written at all.
        partitions: The table's partition columns, in lower case.
    """

    types: dict[str, Type] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    helpers: list[str] = field(default_factory=list)
    defaults: dict[str, str] = field(default_factory=dict)
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    partitions: frozenset[str] = frozenset()

    @property
    def all_rules(self) -> list[Rule]:
        rules = []
        for column_rules in self.rules.values():
            rules += column_rules
        return rules

    def apply(self, frame: DataFrame, *also: str) -> DataFrame:
        """Return a frame with the table's columns, and the helper columns that the rules read.

        Args:
            also: SQL for more columns to select from the frame.
        """
        values = [f"{sql} AS {quote_name(name)}" for name, sql in self.values.items()]
        fitted = frame.selectExpr(*values, *self.helpers, *also)
        # One by one, since a default may read the columns before it.
        for name, sql in self.defaults.items():
            kind = self.types[name]
            value = self.as_stored(name, f"CAST({parenthesize(sql)} AS {kind.sql})", kind)
            fitted = fitted.selectExpr("*", f"{value} AS {quote_name(name)}")
        return fitted

    def as_stored(self, name: str, value: str, kind: Type) -> str:
        """Return SQL for a column's value as Delta stores it: an empty partition value is null."""
        if name.lower() in self.partitions:
            return as_partition_value(value, kind)
        return value

    def add_column(
        self, name: str, source_name: str, target: Type, cast: Cast, action: Action, is_hidden: bool
    ) -> str:
        """Fill the column `name` by a cast of the frame's column `source_name`.

        If some values may not fit the type `target`, this also adds a rule for them, with `action`.
        With `is_hidden`, that rule's messages show no value.

        Returns:
            SQL that is true where the value does not fit.
        """
        self.types[name] = target
        self.values[name] = self.as_stored(name, cast.value, target)
        if cast.undeclared:
            self.warnings.append(
                f"{name}: has fields that the contract does not declare, which are not written."
            )
        if not cast.misfit:
            return "false"
        misfit_column = f"__bad{len(self.helpers)}"
        text_column = f"__raw{len(self.helpers)}"
        self.helpers.append(f"coalesce({cast.misfit}, false) AS {misfit_column}")
        self.helpers.append(f"CAST({quote_name(source_name)} AS STRING) AS {text_column}")
        sample = None if is_hidden else text_column
        complaint = f"does not fit {target}"
        if cast.applies_zone and target.is_nested:
            complaint += f", or has {_CLOCK_CHANGE}"
        elif cast.applies_zone:
            complaint = f"is {_CLOCK_CHANGE}"
        rule = Rule(SCHEMA, name, complaint, action, misfit_column, sample)
        self.rules.setdefault(name, []).append(rule)
        return misfit_column


def resolve_declared_types(table: TableKeys, stored: StoredTypes) -> dict[str, Type]:
    """Return the type of each declared column. A bare type is completed from the stored table."""
    types = {}
    for column in table.columns:
        kind = column.data_type
        if kind.is_bare:
            stored_column = _find_stored_column(stored, column.name)
            if stored_column:
                _, kind = stored_column
        types[column.name] = kind
    return types


def fit_columns(
    table: TableKeys,
    offered: dict[str, Type],
    stored: StoredTypes = None,
    action: Action = "fail",
    hidden: Container[str] = (),
    skip: Collection[str] = (),
) -> Fit:
    """Plan how a frame fills a contract's declared columns. Problems are listed, and not raised.

    Args:
        offered: The frame's columns, with their types.
        action: What happens to a row whose value does not fit.
        skip: The columns that the caller fills itself, in lower case.
    """
    fit = Fit(partitions=frozenset(name.lower() for name in table.partitions))
    offered_names = {name.lower(): name for name in offered}
    declared_types = resolve_declared_types(table, stored)
    for column in table.columns:
        name = column.name
        if name.lower() in skip:
            continue
        target = declared_types[name]
        old_name = column.renamed_from or ""
        source_name = offered_names.get(name.lower()) or offered_names.get(old_name.lower())
        fit.rules[name] = []

        if source_name is None:
            if column.default is None:
                fit.problems.append(_describe_missing_column(table, name, offered))
                continue
            fit.types[name] = target
            fit.defaults[name] = column.default
            is_misfit = "false"
        else:
            source = offered[source_name]
            if target.is_bare and source == VOID:
                continue  # nothing shows its contents yet
            if target.is_bare and source.kind == target.kind:
                target = source
            try:
                cast = Caster().cast(quote_name(source_name), source, target)
            except Incompatible:
                fit.problems.append(f"{name}: is {source}, which cannot fill {target}. Cast it.")
                continue
            fit.problems += _find_misspelt_fields(name, source, target)
            is_hidden = name.lower() in hidden or source_name.lower() in hidden
            is_misfit = fit.add_column(name, source_name, target, cast, action, is_hidden)

        if not column.nullable:
            # A value that does not fit may be cast to null, and is not to be reported twice.
            is_missing = f"{quote_name(name)} IS NULL AND NOT {is_misfit}"
            fit.rules[name].append(Rule(SCHEMA, name, REQUIRED, action, is_missing))
    return fit


def fit_frame(
    frame: DataFrame,
    table: TableKeys,
    label: str,
    stored: StoredTypes = None,
    hidden: Container[str] = (),
    sync_command: str | None = None,
) -> Fit:
    """Plan how a frame fills a table: its declared columns, and with `merge_schema` the rest.

    Args:
        label: The table's name, for the error.
        sync_command: The command that declares the frame's columns, if it is a flow's result.

    Raises:
        SchemaError: If a column is missing, misspelt, repeated, or of a type that cannot be cast.
    """
    try:
        offered = read_column_types(frame)
    except SchemaError as error:
        raise wrong_shape_error(label, [str(error)], MEND_ADVICE) from error
    fit = fit_columns(table, offered, stored, hidden=hidden)

    old_names = {(column.renamed_from or "").lower() for column in table.columns}
    undeclared = {
        name: kind
        for name, kind in offered.items()
        if not table.column(name) and name.lower() not in old_names
    }
    if undeclared and table.is_flag_set("merge_schema"):
        _fit_undeclared_columns(fit, undeclared, stored, hidden)
    elif undeclared:
        fit.problems += _find_misspellings("", fit.defaults, undeclared)
        declare = f"Declare with {sync_command}" if sync_command else "Declare"
        fit.warnings.append(
            f"{', '.join(undeclared)}: not in the contract, so not written. "
            f'{declare}, or set "merge_schema".'
        )
    if fit.problems:
        advice = MEND_ADVICE
        if sync_command:
            advice += f" {sync_command} declares the columns that the flow gives."
        raise wrong_shape_error(label, fit.problems + _describe_invalid_values(frame, fit), advice)
    return fit


def validate_frame(frame: DataFrame, table: TableKeys, label: str) -> DataFrame:
    """Validate a frame against a contract without writing it, and return it with the table's types.

    Args:
        label: The table's name, for errors.

    Returns:
        The rows that the table would get. Those that a check would quarantine are left out.

    Raises:
        SchemaError: If the frame's columns cannot fill the table's.
        DataError: If a value does not fit, a primary key repeats, or a check fails.
    """
    fit = fit_frame(frame, table, label, hidden=table.masked)
    rules = fit.all_rules + build_check_rules(table, table.primary_key, table.masked)
    judged = judge_by_rules(fit.apply(frame), rules)
    counted = count_verdicts(judged, rules)
    accepted = select_accepted_rows(judged, rules, fit.types)
    counted.breaches += find_aggregate_breaches(table, accepted)
    results = build_check_results(table, counted)
    if table.primary_key:
        results.append(check_unique_keys(accepted, table.primary_key, table.masked))
    enforce_checks(label, counted, results, MEND_ADVICE)
    return accepted


def select_accepted_rows(
    judged: DataFrame, rules: Sequence[Rule], columns: Collection[str]
) -> DataFrame:
    """Return some columns of the rows that no rule rejects, from a frame judged by those rules."""
    return judged.where(f"NOT {rejected_condition(rules)}").selectExpr(*map(quote_name, columns))


def align_to_table(frame: DataFrame, types: dict[str, Type]) -> DataFrame:
    """Return a frame with exactly a table's columns, in the table's order.

    Args:
        types: The table's columns. One that the frame lacks, since the table gained it from another
            write, is null.
    """
    present = {name.lower() for name in frame.columns}
    columns = []
    for name, kind in types.items():
        value = quote_name(name) if name.lower() in present else null_of(kind)
        columns.append(f"{value} AS {quote_name(name)}")
    return frame.selectExpr(*columns)


def _fit_undeclared_columns(
    fit: Fit, undeclared: dict[str, Type], stored: StoredTypes, hidden: Container[str]
) -> None:
    """Add the columns that `merge_schema` lets in. One that is stored keeps its name and type."""
    for name, kind in undeclared.items():
        stored_column = _find_stored_column(stored, name)
        if not stored_column and kind == VOID:
            continue  # nothing shows its type yet
        stored_name, target = stored_column or (name, kind)
        try:
            cast = Caster().cast(quote_name(name), kind, target)
        except Incompatible:
            fit.problems.append(f"{name}: is {kind}, but the table holds {target}. Cast it.")
            continue
        fit.add_column(stored_name, name, target, cast, "fail", name.lower() in hidden)


def _find_stored_column(stored: StoredTypes, name: str) -> tuple[str, Type] | None:
    """Return the name and type under which the table stores a column, whatever its case."""
    for stored_name, kind in (stored or {}).items():
        if stored_name.lower() == name.lower():
            return stored_name, kind
    return None


def _describe_missing_column(table: TableKeys, name: str, offered: Iterable[str]) -> str:
    """Say that a declared column is missing, and suggest an undeclared one with a similar name."""
    problem = f"{name}: is missing, and has no default."
    hint = did_you_mean(name, [other for other in offered if not table.column(other)])
    is_suggestion = "mean" in hint  # and not just a list of all the names
    return problem + hint if is_suggestion else problem


def _find_misspellings(
    prefix: str, unfilled: Iterable[str], dropped: Iterable[str]
) -> Iterator[str]:
    """Describe each declared name that the frame seems to have under a misspelt name.

    Args:
        prefix: The path of the enclosing column, such as "address.", or "" for a top-level name.
        unfilled: The declared names that the frame lacks.
        dropped: The frame's names that the contract lacks, whose values would not be written.
    """
    by_loose_name = {simplify_name(name): name for name in dropped}
    for name in unfilled:
        similar = get_close_matches(
            simplify_name(name), by_loose_name, n=1, cutoff=_MISSPELLING_SIMILARITY
        )
        if similar:
            yield (
                f'{prefix}{name}: is missing, and "{by_loose_name[similar[0]]}" would be dropped. '
                "Rename that, or leave it out."
            )


def _find_misspelt_fields(path: str, source: Type, target: Type) -> Iterator[str]:
    """Describe the likely misspellings among the fields of a nested column, at any depth."""
    source_fields = {name.lower(): kind for name, kind in source.fields}
    target_fields = {name.lower(): kind for name, kind in target.fields}
    unfilled = [name for name, _ in target.fields if name.lower() not in source_fields]
    dropped = [name for name, _ in source.fields if name.lower() not in target_fields]
    yield from _find_misspellings(f"{path}.", unfilled, dropped)
    for name, kind in target_fields.items():
        if name in source_fields:
            yield from _find_misspelt_fields(f"{path}.{name}", source_fields[name], kind)


def _describe_invalid_values(frame: DataFrame, fit: Fit) -> list[str]:
    """Describe the bad values in the columns that could be cast, for an error about the others.

    One error then says everything. This empties `fit.defaults`, so the fit is of no use afterwards.
    """
    rules: list[Rule] = []
    for name in fit.values:
        rules += fit.rules.get(name, [])
    if not rules or frame.isStreaming:
        return []
    fit.defaults.clear()  # a default may read one of the columns that do not fit
    counted = count_verdicts(judge_by_rules(fit.apply(frame), rules), rules)
    return [str(breach) for breach in counted.breaches]
