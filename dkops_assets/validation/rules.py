"""Conditions on rows, all counted in one pass."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import LONG, quote_name
from dkops_assets.engine.sql import any_of, enclosed, lookup, null_of, row_json
from dkops_assets.graph.sql.parser import columns_in, names_read, parse_expression
from dkops_assets.graph.technical_columns import QUARANTINE_COLUMNS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Action = Literal["fail", "quarantine", "rescue", "warn"]
BROKEN = "__broken"  # the rules that a row breaks, as (rule, value); null for a good row
ERASED = "__erased"  # true for the row of an erased subject, which is not kept either
BROKEN_TYPE = "ARRAY<STRUCT<rule: INT, value: STRING>>"
NONE_BROKEN = f"CAST(NULL AS {BROKEN_TYPE})"
MOST_SAMPLES, _SAMPLE_LENGTH = 5, 300


@dataclass(frozen=True)
class Rule:
    check: str  # the asset check that reports it
    subject: str  # a column or a check
    complaint: str  # reads on after a sample value
    action: Action
    broken: str = "false"
    sample: str | None = None
    about: str = ""  # what the complaint is about, where no sample is shown

    @property
    def rejects(self) -> bool:
        """Whether a row that breaks the rule stays out of the table."""
        return self.action in ("fail", "quarantine")

    def explain(self, value: str | None) -> str:
        """Return the reason that quarantine gives for a row with this sample. `quarantine_rows` says it in SQL."""
        if not self.complaint:
            return f"{self.subject}: {value}"
        if value is None:
            return f"{self.subject}: {self.complaint}"
        return f'{self.subject}: "{value}" {self.complaint}'


@dataclass(frozen=True)
class RowPlace:
    """Where a row is in its file, as SQL over a judged frame."""

    text: str  # such as "record 3"
    order: str  # rises through the file


@dataclass(frozen=True)
class Breach:
    rule: Rule
    count: int
    samples: tuple[str, ...]
    files: tuple[str, ...]
    example: str = ""
    places: tuple[
        str, ...
    ] = ()  # each file with its first such record, where no value may say which row it is

    def __str__(self) -> str:
        if not self.rule.complaint:  # each sample says what is wrong
            return f"{self.rule.subject}: {'; '.join(self.samples[:3])} ({rows(self.count)})"
        shown = ", ".join(
            sample if sample.startswith("{") else f'"{sample}"' for sample in self.samples[:3]
        )
        shown = shown or self.rule.about
        return f"{self.rule.subject}: {shown}{' ' if shown else ''}{self.rule.complaint} ({rows(self.count)})"


@dataclass
class Tally:
    total: int
    filtered: int = 0
    rejected: int = 0  # break a rule that fails or quarantines
    flagged: int = 0  # meet the caller's own condition
    erased: int = 0
    breaches: list[Breach] = field(default_factory=list)

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            *(
                mine + theirs
                for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )


def rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def check_rules(
    table: TableKeys, keys: Sequence[str], hidden: Container[str], only_if: str = "true"
) -> list[Rule]:
    """The contract's checks on single rows."""
    return [check_rule(check, keys, hidden, only_if) for check in table.row_checks]


def check_rule(
    check: Check, keys: Sequence[str], hidden: Container[str], only_if: str = "true"
) -> Rule:
    """A failing row is shown by its key, or else by what the check reads."""
    sql = check.condition
    shown = [
        name
        for name in keys or sorted(columns_in(parse_expression(sql)))
        if name.lower() not in hidden
    ]
    sample = row_json(shown) if shown else None
    return Rule(
        check.name,
        check.name,
        f"fails {sql.strip()}",
        check.on_failure,
        f"{only_if} AND NOT {enclosed(sql)}",
        sample,
    )


def row_context(
    table: TableKeys, keys: Sequence[str], judged: DataFrame, hidden: Container[str]
) -> str:
    """A row's key, and the columns that the checks read."""
    read = (name for check in table.row_checks for name in sorted(names_read(check.condition)))
    present = {name.lower(): name for name in judged.columns if name.lower() not in hidden}
    shown = dict.fromkeys(
        present[name] for name in (*map(str.lower, keys), *read) if name in present
    )
    return f"substring({row_json(shown)}, 1, {_SAMPLE_LENGTH})" if shown else "NULL"


def breaks(conditions: Sequence[tuple[int, str, str | None]]) -> str:
    """The value of BROKEN, given each rule's number, condition and sample."""
    if not conditions:
        return NONE_BROKEN
    entries = ", ".join(
        f"CASE WHEN {broken} THEN named_struct('rule', {number}, 'value', "
        f"substring(CAST({sample or 'NULL'} AS STRING), 1, {_SAMPLE_LENGTH})) END"
        for number, broken, sample in conditions
    )
    return f"CASE WHEN {any_of(broken for _, broken, _ in conditions)} THEN array_compact(array({entries})) END"


def judge(frame: DataFrame, rules: Sequence[Rule]) -> DataFrame:
    conditions = [(number, rule.broken, rule.sample) for number, rule in enumerate(rules)]
    return frame.selectExpr("*", f"{breaks(conditions)} AS {BROKEN}")


def judge_further(judged: DataFrame, rules: Sequence[Rule], first: int) -> DataFrame:
    """Adds to a frame's verdicts those of more rules, which are numbered from `first`."""
    more = breaks([(number, rule.broken, rule.sample) for number, rule in enumerate(rules, first)])
    others = [quote_name(name) for name in judged.columns if name != BROKEN]
    both = f"coalesce(concat({BROKEN}, __more), {BROKEN}, __more) AS {BROKEN}"
    return judged.selectExpr("*", f"{more} AS __more").selectExpr(*others, both)


def broke(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return (
        f"coalesce(exists({BROKEN}, __b -> __b.rule IN ({listed})), false)" if numbers else "false"
    )


def is_rejected(rules: Sequence[Rule]) -> str:
    return broke([number for number, rule in enumerate(rules) if rule.rejects])


def tally(
    judged: DataFrame,
    rules: Sequence[Rule],
    file: str = "NULL",
    kept: str = "true",
    flagged: str = "false",
    context: str = "NULL",
    place: RowPlace | None = None,
) -> Tally:
    """Count a frame's verdicts in one pass, with a second only if a row breaks something.

    `context` is SQL that tells a person which row it is. `place` does so where the row's values are hidden.
    """
    erased = ERASED if ERASED in judged.columns else "false"
    counts = judged.selectExpr(
        "count(*)",
        f"count_if(NOT {kept} AND NOT {erased})",
        f"count_if({kept} AND {is_rejected(rules)})",
        f"count_if({kept} AND NOT {is_rejected(rules)} AND {flagged})",
        f"count_if({erased})",
        f"count_if({kept} AND {BROKEN} IS NOT NULL)",
    ).collect()[0]
    result = Tally(*counts[:5])
    if not counts[5]:
        return result
    from pyspark.sql.functions import expr

    place = place or RowPlace("CAST(NULL AS STRING)", "0")
    placed = judged.selectExpr("*", f"{place.text} AS __where", f"{place.order} AS __order")
    each = placed.where(kept).selectExpr(
        f"CAST({file} AS STRING) AS file",
        f"{context} AS context",
        "__where",
        "__order",
        f"inline({BROKEN})",
    )
    value = """CASE WHEN NOT startswith(value, '{') THEN concat('value "', value, '"') END"""
    by_file = each.groupBy("rule", "file").agg(
        expr("count(*) AS n"),
        expr("array(min(value), first(value), max(value)) AS samples"),
        expr(
            f"min(struct(__order, concat_ws(', ', file, context, {value}) AS text)).text AS example"
        ),
        expr("min_by(__where, __order) AS first_place"),
    )
    samples_by_file = "sort_array(collect_list(struct(file, samples))).samples"
    by_rule = by_file.groupBy("rule").agg(
        expr("sum(n)"),
        expr(
            f"slice(array_distinct(array_compact(flatten({samples_by_file}))), 1, {MOST_SAMPLES})"
        ),
        expr(f"slice(sort_array(collect_list(file)), 1, {MOST_SAMPLES + 1})"),
        expr("min(example)"),
        expr(
            f"slice(sort_array(collect_list(concat(file, ' (first at ', first_place, ')'))), 1, {MOST_SAMPLES + 1})"
        ),
    )
    for number, count, samples, files, example, places in sorted(by_rule.collect()):
        result.breaches.append(
            Breach(rules[number], count, tuple(samples), tuple(files), example, tuple(places))
        )
    return result


def quarantine_rows(judged: DataFrame, rules: Sequence[Rule], known: dict[str, str]) -> DataFrame:
    """The rejected rows, in quarantine's shape. `known` gives the SQL of `_record` and of where a row came from.

    Any other column in it is a number of bookkeeping.
    """
    subject = lookup([rule.subject for rule in rules], "string", "__b.rule")
    complaint = lookup([rule.complaint for rule in rules], "string", "__b.rule")
    counts = lookup([rule.action != "warn" for rule in rules], "boolean", "__b.rule")
    explained = f"""concat(coalesce(concat('"', __b.value, '" '), ''), {complaint})"""
    reason = (
        f"concat({subject}, ': ', CASE WHEN {complaint} = '' THEN __b.value ELSE {explained} END)"
    )
    values = known | {
        "_reason": f"array_join(transform(filter({BROKEN}, __b -> {counts}), __b -> {reason}), '; ')",
        "_quarantined_at": "current_timestamp()",
    }
    return judged.where(is_rejected(rules)).selectExpr(
        *(
            f"CAST({values.get(name, null_of(kind))} AS {kind.sql}) AS {quote_name(name)}"
            for name, kind in (
                QUARANTINE_COLUMNS | {n: LONG for n in known if n not in QUARANTINE_COLUMNS}
            ).items()
        )
    )
