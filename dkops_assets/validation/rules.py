"""Judges the rows of a frame by a list of rules, and counts all failures in one pass.

Every tier validates in the same steps:

    judged = judge_by_rules(frame, rules)      # adds the column BROKEN
    counted = count_verdicts(judged, rules)    # counts the failures, and takes samples
    rejected = select_quarantine_rows(judged, rules, {"_record": "to_json(struct(id, name))"})

A *judged* frame is one with the column BROKEN. That refers to a rule by its position in the list,
so each step must get the same list. `hidden` always holds the lower-case names of the columns whose
values no message may show.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import LONG, quote_name
from dkops_assets.engine.sql import any_of, build_array_lookup, null_of, parenthesize, row_json
from dkops_assets.errors import LONGEST_SAMPLE
from dkops_assets.graph.sql.parser import find_column_names, find_columns, parse_expression
from dkops_assets.graph.technical_columns import QUARANTINE_COLUMNS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Action = Literal["fail", "quarantine", "rescue", "warn"]
BROKEN = "__broken"  # the number and sample of each rule that a row breaks; null for a good row
BROKEN_TYPE = "ARRAY<STRUCT<rule: INT, value: STRING>>"
ERASED = "__erased"  # true for the row of an erased subject, which is left out of the table
MOST_SAMPLES = 5


@dataclass(frozen=True)
class Rule:
    """A condition on single rows, and what to say and do about a row that fails it.

    Attributes:
        check: The name of the asset check that reports it.
        subject: The column or check that a message starts with.
        complaint: What follows the sample in a message, such as "is not an INTEGER". If it is
            empty, the sample itself says what is wrong.
        action: What happens to a row that breaks the rule.
        broken: SQL that is true for such a row.
        sample: SQL for the value to show of such a row. None shows nothing.
        about: What a message says in place of the samples, if there are none.
    """

    check: str
    subject: str
    complaint: str
    action: Action
    broken: str = "false"
    sample: str | None = None
    about: str = ""

    @property
    def rejects(self) -> bool:
        """Whether a row that breaks the rule stays out of the table."""
        return self.action in ("fail", "quarantine")

    def explain(self, value: str | None) -> str:
        """Return the reason that the quarantine gives for a row with this sample value.

        `_reason_sql` builds the same text in SQL.
        """
        if not self.complaint:
            return f"{self.subject}: {value}"
        if value is None:
            return f"{self.subject}: {self.complaint}"
        return f'{self.subject}: "{value}" {self.complaint}'


@dataclass(frozen=True)
class RowPlace:
    """Where a row is in its file, as SQL over a judged frame.

    Attributes:
        text: Gives the place for a message, such as "record 3".
        order: Gives a value that rises through the file.
    """

    text: str
    order: str


@dataclass(frozen=True)
class Breach:
    """All the rows that break one rule. `str` gives its line in a message.

    Attributes:
        count: The number of rows.
        samples: A few of their values.
        files: A few of the files that they came from.
        example: A description of one row: its file, key and value.
        places: Those files, each with the place of its first such row. They are given only where no
            value may be shown to say which row it is.
        counts_by_file: The number of rows in each of all the files.
    """

    rule: Rule
    count: int
    samples: tuple[str, ...]
    files: tuple[str, ...]
    example: str = ""
    places: tuple[str, ...] = ()
    counts_by_file: Mapping[str, int] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        rule = self.rule
        samples = self.samples[:3]
        if not rule.complaint:  # each sample says what is wrong
            return f"{rule.subject}: {'; '.join(samples)} ({format_row_count(self.count)})"
        shown = ", ".join(_quote_unless_json(sample) for sample in samples) or rule.about
        if not shown:
            return f"{rule.subject}: {rule.complaint} ({format_row_count(self.count)})"
        return f"{rule.subject}: {shown} {rule.complaint} ({format_row_count(self.count)})"


@dataclass
class Tally:
    """The counts of a judged frame.

    Attributes:
        total: All its rows.
        filtered: The rows that a filter drops.
        rejected: The rows that break a rule which fails or quarantines.
        flagged: The accepted rows that meet a condition of the caller's own.
        erased: The rows of erased subjects.
        breaches: One for each rule that a row breaks.
        invalid: The rows that are rejected, or have a value rescued because it breaks a rule.
        by_file: The counts of each file apart, by its position in the batch, if asked for. A file
            in which no row is filtered or invalid may be left out.
    """

    total: int
    filtered: int = 0
    rejected: int = 0
    flagged: int = 0
    erased: int = 0
    breaches: list[Breach] = field(default_factory=list)
    invalid: int = 0
    by_file: dict[int, Tally] = field(default_factory=dict)

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            total=self.total + other.total,
            filtered=self.filtered + other.filtered,
            rejected=self.rejected + other.rejected,
            flagged=self.flagged + other.flagged,
            erased=self.erased + other.erased,
            breaches=self.breaches + other.breaches,
            invalid=self.invalid + other.invalid,
        )


def format_row_count(count: int) -> str:
    """Return a number of rows for a message: "1 row", or "1,204 rows"."""
    noun = "row" if count == 1 else "rows"
    return f"{count:,} {noun}"


def build_check_rules(
    table: TableKeys, keys: Sequence[str], hidden: Container[str], only_if: str = "true"
) -> list[Rule]:
    """Return the rule of `build_check_rule` for each of a contract's checks on single rows."""
    return [build_check_rule(check, keys, hidden, only_if) for check in table.row_checks]


def build_check_rule(
    check: Check, keys: Sequence[str], hidden: Container[str], only_if: str = "true"
) -> Rule:
    """Return the rule for one of a contract's checks on single rows. A null result passes.

    Args:
        keys: The columns by which a message shows a failing row. If there are none, it shows the
            columns that the check reads.
        only_if: SQL that is true for the rows to which the check applies.
    """
    condition = check.condition
    columns = keys or sorted(find_columns(parse_expression(condition)))
    shown = [name for name in columns if name.lower() not in hidden]
    return Rule(
        check=check.name,
        subject=check.name,
        complaint=f"fails {check.written_condition.strip()}",
        action=check.on_failure,
        broken=f"{only_if} AND NOT {parenthesize(condition)}",
        sample=row_json(shown) if shown else None,
    )


def row_context_sql(
    table: TableKeys, keys: Sequence[str], judged: DataFrame, hidden: Container[str]
) -> str:
    """Return SQL for JSON that tells a person which row failed: its key, and what checks read.

    Args:
        judged: The frame that the SQL is for. Columns that it lacks are left out.
    """
    wanted = [key.lower() for key in keys]
    for check in table.row_checks:
        wanted += sorted(find_column_names(check.condition))
    showable = {name.lower(): name for name in judged.columns if name.lower() not in hidden}
    shown = dict.fromkeys(showable[name] for name in wanted if name in showable)
    if not shown:
        return "NULL"
    return f"substring({row_json(shown)}, 1, {LONGEST_SAMPLE})"


def broken_rules_sql(rules: Sequence[Rule], first_number: int = 0) -> str:
    """Return SQL for the column BROKEN, such as [{rule: 2, value: "n/a"}], or null for a good row.

    Args:
        first_number: The number of the first rule.
    """
    if not rules:
        return f"CAST(NULL AS {BROKEN_TYPE})"
    entries = []
    for number, rule in enumerate(rules, first_number):
        sample = f"substring(CAST({rule.sample or 'NULL'} AS STRING), 1, {LONGEST_SAMPLE})"
        entry = f"named_struct('rule', {number}, 'value', {sample})"
        entries.append(f"CASE WHEN {rule.broken} THEN {entry} END")
    breaks_any = any_of(rule.broken for rule in rules)
    return f"CASE WHEN {breaks_any} THEN array_compact(array({', '.join(entries)})) END"


def judge_by_rules(frame: DataFrame, rules: Sequence[Rule]) -> DataFrame:
    """Add the column BROKEN to a frame, with the rules that each row breaks."""
    return frame.selectExpr("*", f"{broken_rules_sql(rules)} AS {BROKEN}")


def judge_by_more_rules(judged: DataFrame, rules: Sequence[Rule], first: int) -> DataFrame:
    """Judge a judged frame by more rules, and add those that a row breaks to its column BROKEN.

    Args:
        first: The number of the first of these rules, which is the count of the earlier ones.
    """
    more = broken_rules_sql(rules, first)
    others = [quote_name(name) for name in judged.columns if name != BROKEN]
    # `concat` is null if either array is, and the other array is then taken alone.
    both = f"coalesce(concat({BROKEN}, __more), {BROKEN}, __more) AS {BROKEN}"
    return judged.selectExpr("*", f"{more} AS __more").selectExpr(*others, both)


def broke_any_condition(numbers: Sequence[int]) -> str:
    """Return SQL that is true for a judged row that breaks a rule with one of these numbers."""
    if not numbers:
        return "false"
    number_list = ", ".join(map(str, numbers))
    return f"coalesce(exists({BROKEN}, __b -> __b.rule IN ({number_list})), false)"


def rejected_condition(rules: Sequence[Rule]) -> str:
    """Return SQL that is true for a judged row that breaks a rule which fails or quarantines."""
    return broke_any_condition([number for number, rule in enumerate(rules) if rule.rejects])


def count_verdicts(
    judged: DataFrame,
    rules: Sequence[Rule],
    file: str = "NULL",
    kept: str = "true",
    flagged: str = "false",
    context: str = "NULL",
    place: RowPlace | None = None,
    file_index: str | None = None,
) -> Tally:
    """Count a judged frame's verdicts in one pass, with a second only if a row breaks a rule.

    Args:
        file: SQL for the name of the file that a row came from.
        kept: SQL that is false for a filtered or erased row, whose verdicts are ignored.
        flagged: SQL for any other condition by which to count the accepted rows.
        context: SQL for a text that tells a person which row it is.
        place: Where a row is in its file, to point to a row whose values are hidden.
        file_index: The column with the position of a row's file, to fill the result's `by_file`.
    """
    from pyspark.sql.functions import expr

    is_erased = ERASED if ERASED in judged.columns else "false"
    invalidating = [number for number, rule in enumerate(rules) if rule.action != "warn"]
    counts = [
        "count(*) AS total",
        f"count_if(NOT {kept} AND NOT {is_erased}) AS filtered",
        f"count_if({kept} AND {rejected_condition(rules)}) AS rejected",
        f"count_if({kept} AND NOT {rejected_condition(rules)} AND {flagged}) AS flagged",
        f"count_if({is_erased}) AS erased",
        f"count_if({kept} AND {broke_any_condition(invalidating)}) AS invalid",
        f"count_if({kept} AND {BROKEN} IS NOT NULL) AS breaking",
    ]
    if file_index:
        groups = judged.groupBy(file_index).agg(*map(expr, counts)).collect()
    else:
        groups = judged.selectExpr(*counts).collect()
    tallies = [
        Tally(row.total, row.filtered, row.rejected, row.flagged, row.erased, invalid=row.invalid)
        for row in groups
    ]
    counted = sum(tallies, Tally(0))
    if file_index:
        counted.by_file = dict(zip((row[file_index] for row in groups), tallies, strict=True))
    if not any(row.breaking for row in groups):
        return counted

    place = place or RowPlace("CAST(NULL AS STRING)", "0")
    placed = judged.selectExpr("*", f"{place.text} AS __where", f"{place.order} AS __order")
    failures = placed.where(kept).selectExpr(
        f"CAST({file} AS STRING) AS file",
        f"{context} AS context",
        "__where",
        "__order",
        # This gives a row for each broken rule, with the columns `rule` and `value`.
        f"inline({BROKEN})",
    )
    counted.breaches = _collect_breaches(failures, rules)
    return counted


def select_quarantine_rows(
    judged: DataFrame, rules: Sequence[Rule], known: dict[str, str]
) -> DataFrame:
    """Return the rejected rows of a judged frame, with the columns of a quarantine table.

    Args:
        known: SQL by column, for `_record` and for the columns that say where a row came from.
            A standard column of a quarantine that is not given is null. Any other name that is
            given becomes an extra column of type LONG.
    """
    values = known | {"_reason": _reason_sql(rules), "_quarantined_at": "current_timestamp()"}
    extra_types = {name: LONG for name in known if name not in QUARANTINE_COLUMNS}
    columns = [
        f"CAST({values.get(name, null_of(kind))} AS {kind.sql}) AS {quote_name(name)}"
        for name, kind in (QUARANTINE_COLUMNS | extra_types).items()
    ]
    return judged.where(rejected_condition(rules)).selectExpr(*columns)


def _collect_breaches(failures: DataFrame, rules: Sequence[Rule]) -> list[Breach]:
    """Return a breach for each broken rule, from a frame with a row for each single failure.

    Args:
        failures: Has the columns `rule` (its number), `value` (the sample), `file`, `context`
            (which row it is), and `__where` and `__order` (the parts of a `RowPlace`).
    """
    from pyspark.sql.functions import expr

    # The example reads like `a.csv, {"id":7}, value "n/a"`. A sample that is JSON is left out.
    quoted_value = """CASE WHEN NOT startswith(value, '{') THEN concat('value "', value, '"') END"""
    description = f"concat_ws(', ', file, context, {quoted_value})"
    by_file = failures.groupBy("rule", "file").agg(
        expr("count(*) AS n"),
        expr("array(min(value), first(value), max(value)) AS samples"),
        # The description of the file's first failing row.
        expr(f"min(struct(__order, {description} AS text)).text AS example"),
        expr("min_by(__where, __order) AS first_place"),
    )

    # The samples of all files in one array, in the order of the files' names.
    all_samples = "flatten(sort_array(collect_list(struct(file, samples))).samples)"
    file_and_place = "concat(file, ' (first at ', first_place, ')')"
    most_files = MOST_SAMPLES + 1  # one more than a message names, so that it can say "and more"
    by_rule = by_file.groupBy("rule").agg(
        expr("sum(n)"),
        expr(f"slice(array_distinct(array_compact({all_samples})), 1, {MOST_SAMPLES})"),
        expr(f"slice(sort_array(collect_list(file)), 1, {most_files})"),
        expr("min(example)"),
        expr(f"slice(sort_array(collect_list({file_and_place})), 1, {most_files})"),
        expr("collect_list(struct(file, n))"),
    )
    return [
        Breach(
            rules[number], count, tuple(samples), tuple(files), example, tuple(places), dict(counts)
        )
        for number, count, samples, files, example, places, counts in sorted(by_rule.collect())
    ]


def _reason_sql(rules: Sequence[Rule]) -> str:
    """Return SQL for why a row is quarantined, such as `age: "n/a" is not an INTEGER`.

    It gives the text of `Rule.explain` for each rule that the row breaks, joined by "; ". Rules
    that only warn are left out.
    """
    # `__b` is one entry of BROKEN, and its `rule` picks that rule's item from each list.
    subject = build_array_lookup([rule.subject for rule in rules], "string", "__b.rule")
    complaint = build_array_lookup([rule.complaint for rule in rules], "string", "__b.rule")
    is_reason = build_array_lookup([rule.action != "warn" for rule in rules], "boolean", "__b.rule")
    value_and_complaint = f"""concat(coalesce(concat('"', __b.value, '" '), ''), {complaint})"""
    explanation = f"CASE WHEN {complaint} = '' THEN __b.value ELSE {value_and_complaint} END"
    reason = f"concat({subject}, ': ', {explanation})"
    return f"array_join(transform(filter({BROKEN}, __b -> {is_reason}), __b -> {reason}), '; ')"


def _quote_unless_json(sample: str) -> str:
    return sample if sample.startswith("{") else f'"{sample}"'
