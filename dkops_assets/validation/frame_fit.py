"""Fits a frame to a table contract."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.types.spark_types import VOID, Type, quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.sql import enclosed, null_of
from dkops_assets.errors import SchemaError, did_you_mean
from dkops_assets.validation.aggregates import aggregate_breaches
from dkops_assets.validation.casts import Cast, Caster, Incompatible, as_partition_value
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Action, Rule, check_rules, is_rejected, judge, tally
from dkops_assets.validation.verdict import enforce, repeated_keys, results_of, wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

StoredTypes = dict[str, Type] | None  # of the columns that the table has, if it exists
REQUIRED = "is null, but is required"
MEND = "Mend the data, or change the contract."
_ALIKE = (
    0.8  # how similar two names are, from 0 to 1, if one is taken for a misspelling of the other
)


@dataclass
class Fit:
    """How to compute a table's columns from a frame, and what can go wrong on the way."""

    types: dict[str, Type] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    helpers: list[str] = field(default_factory=list)  # columns that the rules read
    defaults: dict[str, str] = field(default_factory=dict)
    rules: dict[str, list[Rule]] = field(default_factory=dict)  # by column
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    partitions: frozenset[str] = frozenset()  # in lower case

    @property
    def all_rules(self) -> list[Rule]:
        return [rule for rules in self.rules.values() for rule in rules]

    def apply(self, frame: DataFrame, *also: str) -> DataFrame:
        given = (f"{sql} AS {quote_name(name)}" for name, sql in self.values.items())
        fitted = frame.selectExpr(*given, *self.helpers, *also)
        for name, sql in self.defaults.items():
            value = self.as_stored(
                name, f"CAST({enclosed(sql)} AS {self.types[name].sql})", self.types[name]
            )
            fitted = fitted.selectExpr("*", f"{value} AS {quote_name(name)}")
        return fitted

    def as_stored(self, name: str, value: str, kind: Type) -> str:
        return as_partition_value(value, kind) if name.lower() in self.partitions else value


def target_types(table: TableKeys, stored: StoredTypes) -> dict[str, Type]:
    """The declared columns' types, with bare ones as the table has them."""
    types = {}
    for column in table.columns:
        kept = _stored_column(stored, column.name) if column.data_type.is_bare else None
        types[column.name] = kept[1] if kept else column.data_type
    return types


def _stored_column(stored: StoredTypes, name: str) -> tuple[str, Type] | None:
    return next(
        (column for column in (stored or {}).items() if column[0].lower() == name.lower()), None
    )


def fit_columns(
    table: TableKeys,
    offered: dict[str, Type],
    stored: StoredTypes = None,
    action: Action = "fail",
    hidden: Container[str] = (),
    skip: Collection[str] = (),
) -> Fit:
    """The declared columns, but for those in `skip`, which the caller fills."""
    fit = Fit(partitions=frozenset(map(str.lower, table.partitions)))
    by_lower = {name.lower(): name for name in offered}
    for column, (name, target) in zip(
        table.columns, target_types(table, stored).items(), strict=True
    ):
        if name.lower() in skip:
            continue
        given = by_lower.get(name.lower()) or by_lower.get((column.renamed_from or "").lower())
        fit.rules[name], is_bad = [], "false"
        if given is None and column.default is not None:
            fit.types[name], fit.defaults[name] = target, column.default
        elif given is None:
            hint = did_you_mean(name, [other for other in offered if not table.column(other)])
            fit.problems.append(
                f"{name}: is missing, and has no default.{hint if 'mean' in hint else ''}"
            )
            continue
        elif target.is_bare and offered[given] == VOID:
            continue  # nothing shows its shape yet
        else:
            source = offered[given]
            target = source if target.is_bare and source.kind == target.kind else target
            try:
                cast = Caster().cast(quote_name(given), source, target)
            except Incompatible:
                fit.problems.append(f"{name}: is {source}, which cannot fill {target}. Cast it.")
                continue
            fit.problems += _misspelt_fields(name, source, target)
            is_hidden = name.lower() in hidden or given.lower() in hidden
            is_bad = _add(fit, name, given, target, cast, action, is_hidden)
        if not column.nullable:
            missing = f"{quote_name(name)} IS NULL AND NOT {is_bad}"
            fit.rules[name].append(Rule(SCHEMA, name, REQUIRED, action, missing))
    return fit


def fit_frame(
    frame: DataFrame,
    table: TableKeys,
    label: str,
    stored: StoredTypes = None,
    hidden: Container[str] = (),
) -> Fit:
    """Declared columns first, then the others as `merge_schema` says. Raises if the shape is wrong."""
    try:
        offered = types_of(frame)
    except SchemaError as error:
        raise wrong_shape(label, [str(error)], MEND) from error
    fit = fit_columns(table, offered, stored, hidden=hidden)
    renamed = {(column.renamed_from or "").lower() for column in table.columns}
    others = {
        name: kind
        for name, kind in offered.items()
        if not table.column(name) and name.lower() not in renamed
    }
    if others and not table.flag("merge_schema"):
        fit.problems += _misspellings("", fit.defaults, others)
        fit.warnings.append(
            f'{", ".join(others)}: not in the contract, so not written. Declare, or set "merge_schema".'
        )
        others = {}
    for name, kind in others.items():
        kept = _stored_column(stored, name)
        written, target = kept or (name, kind)
        try:
            if kept or kind != VOID:
                cast = Caster().cast(quote_name(name), kind, target)
                _add(fit, written, name, target, cast, "fail", name.lower() in hidden)
        except Incompatible:
            fit.problems.append(f"{name}: is {kind}, but the table holds {target}. Cast it.")
    if fit.problems:
        raise wrong_shape(label, fit.problems + _row_problems(frame, fit), MEND)
    return fit


def conform(frame: DataFrame, table: TableKeys, label: str) -> DataFrame:
    """Validates a frame without writing it, and returns it typed."""
    fit = fit_frame(frame, table, label, hidden=table.masked)
    rules = fit.all_rules + check_rules(table, table.primary_key, table.masked)
    judged = judge(fit.apply(frame), rules)
    counted = tally(judged, rules)
    typed = passing(judged, rules, fit.types)
    counted.breaches += aggregate_breaches(table, typed)
    keys = [repeated_keys(typed, table.primary_key, table.masked)] if table.primary_key else []
    enforce(label, counted, results_of(table, counted) + keys, MEND)
    return typed


def passing(judged: DataFrame, rules: Sequence[Rule], columns: Collection[str]) -> DataFrame:
    return judged.where(f"NOT {is_rejected(rules)}").selectExpr(*map(quote_name, columns))


def with_all_columns(frame: DataFrame, types: dict[str, Type]) -> DataFrame:
    """In the table's order, with null for a column that the table gained from another write."""
    present = {name.lower() for name in frame.columns}
    return frame.selectExpr(
        *(
            f"{quote_name(n) if n.lower() in present else null_of(kind)} AS {quote_name(n)}"
            for n, kind in types.items()
        )
    )


def _add(
    fit: Fit, name: str, given: str, target: Type, cast: Cast, action: Action, secret: bool
) -> str:
    """Returns the condition under which the value does not fit."""
    fit.types[name], fit.values[name] = target, fit.as_stored(name, cast.value, target)
    if cast.extra:
        fit.warnings.append(
            f"{name}: has fields that the contract does not declare, which are not written."
        )
    if not cast.bad:
        return "false"
    bad, raw = f"__bad{len(fit.helpers)}", f"__raw{len(fit.helpers)}"
    fit.helpers += [
        f"coalesce({cast.bad}, false) AS {bad}",
        f"CAST({quote_name(given)} AS STRING) AS {raw}",
    ]
    rule = Rule(SCHEMA, name, f"does not fit {target}", action, bad, None if secret else raw)
    fit.rules.setdefault(name, []).append(rule)
    return bad


def _misspellings(prefix: str, lacking: Iterable[str], dropped: Iterable[str]) -> Iterator[str]:
    """Find a declared name that would get no value, while the values under a name like it would be dropped."""
    by_loose_name = {loose(name): name for name in dropped}
    for name in lacking:
        for alike in get_close_matches(loose(name), by_loose_name, n=1, cutoff=_ALIKE):
            given = by_loose_name[alike]
            yield f'{prefix}{name}: is missing, and "{given}" would be dropped. Rename that, or leave it out.'


def _misspelt_fields(path: str, source: Type, target: Type) -> Iterator[str]:
    """Find `_misspellings` among the fields of a nested column, at any depth."""
    given = {name.lower(): kind for name, kind in source.fields}
    wanted = {name.lower(): kind for name, kind in target.fields}
    lacking = [name for name, _ in target.fields if name.lower() not in given]
    yield from _misspellings(
        f"{path}.", lacking, (name for name, _ in source.fields if name.lower() not in wanted)
    )
    for name, kind in wanted.items():
        if name in given:
            yield from _misspelt_fields(f"{path}.{name}", given[name], kind)


def _row_problems(frame: DataFrame, fit: Fit) -> list[str]:
    """What is wrong with the columns that do fit, so that one message holds everything."""
    rules = [rule for name in fit.values for rule in fit.rules.get(name, ())]
    if not rules or frame.isStreaming:
        return []
    fit.defaults.clear()
    return [str(breach) for breach in tally(judge(fit.apply(frame), rules), rules).breaches]
