"""Types raw records by the contract, noting what does not fit instead of dropping it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dkops_assets.bronze.raw import Field, Raw
from dkops_assets.bronze.rescued_values import fill_column
from dkops_assets.bronze.survey import stated, survey
from dkops_assets.bronze.values import TextCaster, text_of
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import VARIANT, quote_name
from dkops_assets.engine.sql import any_of, enclosed, json_object, literal, null_of
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.parts import FILE_INDEX
from dkops_assets.graph.technical import RESCUED
from dkops_assets.validation.casts import as_partition_value, can_be_empty, json_value, same_shape
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import BROKEN, Action, Rule, breaks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

RECORD, PLACE = "__record", "__place"
_UNREADABLE = 0  # the first rule
_Check = tuple[int, str, str | None]  # a rule's number, the condition that breaks it, and the value to show


@dataclass
class Conversion:
    """Gives every part of a delivery the same columns, and numbers its rules alike."""

    contract: IngestionContract
    columns: Sequence[Column]
    hidden: Container[str]
    rules: list[Rule] = field(default_factory=list)
    may_break: bool = False
    undeclared: dict[str, set[int]] = field(default_factory=dict)  # the files, by name
    absent: dict[str, set[int]] = field(default_factory=dict)
    dated_by_file: dict[str, list[int]] = field(default_factory=dict)
    partitions: Sequence[str] = ()  # the table's partition columns

    def __post_init__(self) -> None:
        self.rules.append(Rule(SCHEMA, "record", "", self._action(rescuable=False)))

    def rules_of(self, names: set[str]) -> list[int]:
        """The rules that leave one of these lower-case columns without its true value."""
        return [_UNREADABLE, *(number for number, rule in enumerate(self.rules) if rule.subject.lower() in names)]

    def convert(self, raw: Raw, by_file: bool, source: Source | None = None) -> DataFrame:
        """Return the typed records, each with its rescued values and the rules that it breaks.

        `by_file` is false for a stream, which has no file to show a convention, or to lack a column. `source` stands in
        for the contract's, for rows that were loaded under other settings.
        """
        source = source or self.contract.source
        matched = match_names(raw.fields, self.columns)
        read = {c.name: _first_of([raw.fields[n] for n in matched[c.name]]) for c in self.columns if c.name in matched}
        pairs = [(column, read[column.name]) for column in self.columns if column.name in read]
        conventions = survey(raw, pairs, source) if by_file else stated(source, raw.likely_dot)
        for order, files in conventions.dated_by_file.items():
            self.dated_by_file.setdefault(order, []).extend(files)

        # In steps, so that the plan names each costly value once.
        error = self._error(raw, read, by_file)
        first = [f"{given.sql} AS __raw{n}" for n, given in enumerate(read.values())]
        checks: list[_Check] = [(_UNREADABLE, "__why IS NOT NULL", self._shown_error())] if error else []
        rescued = self._undeclared(raw, matched)
        early = [(key, f"__extra{n}") for n, (key, _) in enumerate(rescued)]
        flags: list[str] = []
        values, defaults = [], {}
        for column in self.columns:
            name, target = quote_name(column.name), column.data_type
            given, is_bad, proven = read.get(column.name), "false", False
            if given is None:
                values.append(f"{null_of(target)} AS {name}")
            else:
                text = f"__raw{list(read).index(column.name)}"
                caster = TextCaster(source, *conventions.of(column), column.format)
                proven = raw.proven and given.files is None and same_shape(given.type, target)
                if given.stored:
                    cast = fill_column(caster, given.stored, text, target)
                else:
                    cast = caster.cast(text, target if proven else given.type, target)
                values.append(f"{cast.value} AS {name}")
                kept = cast.extra
                if cast.bad:
                    is_bad = f"__bad{len(flags)}"
                    flags.append(f"coalesce({cast.bad.replace(cast.value, name)}, false) AS {is_bad}")
                    checks += self._value_checks(
                        column, is_bad, caster.ambiguous(text, given.type, target), text, given
                    )
                    as_it_was = given.stored.sql if given.stored else "NULL"
                    defaults[column.name] = f"CASE WHEN NOT {is_bad} THEN {name} ELSE {as_it_was} END"
                    kept = f"CASE WHEN {is_bad} THEN {json_value(text, given.type)} ELSE {kept or 'NULL'} END"
                rescued += [(column.name, kept)] if kept else []
            if column.default is not None and (given is None or given.present != "true"):
                fallback = f"CAST({enclosed(column.default)} AS {target.sql})"
                own = defaults.get(column.name, name)
                defaults[column.name] = (
                    f"CASE WHEN {given.present if given else 'false'} THEN {own} ELSE {fallback} END"
                )
            elif column.nullable and by_file:
                self._note_absence(column, given, raw, read)
            if can_be_empty(target) and column.name.lower() in map(str.lower, self.partitions):
                defaults[column.name], proven = as_partition_value(defaults.get(column.name, name), target), False
            if not column.nullable and not proven:
                rule = self._number(
                    Rule(SCHEMA, column.name, "is null or absent, but is required", self._action(False))
                )
                is_null = f"({defaults.get(column.name, name)}) IS NULL AND NOT {is_bad}"
                checks.append((rule, f"{is_null} AND __why IS NULL", None))
        self.may_break |= bool(checks)

        # The source's own columns are left behind here, so none can be taken for a declared one of the same name.
        kept_helpers = [name for name in raw.frame.columns if name in ("__codes", "__fields")]
        frame = raw.frame.selectExpr(
            *(FILE_INDEX, "__row", *raw.carried, *kept_helpers, *first),
            *(f"{sql} AS {alias}" for (_, sql), (_, alias) in zip(rescued, early, strict=False)),
            f"{raw.record} AS {RECORD}",
            f"CAST({raw.place} AS STRING) AS {PLACE}",
            f"CAST({error or 'NULL'} AS STRING) AS __why",
        )
        frame = frame.selectExpr("*", *values).selectExpr("*", *flags)
        return frame.selectExpr(
            *(f"{defaults.get(c.name, quote_name(c.name))} AS {quote_name(c.name)}" for c in self.columns),
            *(FILE_INDEX, "__row", RECORD, PLACE, *raw.carried),
            f"CAST({json_object(early + rescued[len(early) :]) or 'NULL'} AS STRING) AS {RESCUED}",
            f"{breaks(checks)} AS {BROKEN}",
        )

    def _action(self, rescuable: bool) -> Action:
        action = self.contract.invalid_action
        return "quarantine" if action == "rescue" and not rescuable else action

    def _number(self, rule: Rule) -> int:
        if rule not in self.rules:
            self.rules.append(rule)
        return self.rules.index(rule)

    def _shown_error(self) -> str:
        """Without the record's text if it may hold a hidden value."""
        return "__why" if self.hidden else f"concat(__why, coalesce(concat(': ', substring({RECORD}, 1, 80)), ''))"

    def _value_checks(
        self, column: Column, is_bad: str, ambiguous: str | None, text: str, given: Field
    ) -> list[_Check]:
        target, action = column.data_type, self._action(column.nullable)
        sample = None if column.name.lower() in self.hidden else text_of(text, given.type)
        article = "an" if target.kind[0] in "AI" else "a"
        misfit = self._number(Rule(SCHEMA, column.name, f"is not {article} {target}", action))
        if not ambiguous:
            return [(misfit, is_bad, sample)]
        setting = 'source.decimal to "." or ","' if target.is_number else 'source.date_order to "dmy" or "mdy"'
        if given.stored and not given.stored.knows_conventions and action == "quarantine":
            action = "fail"  # the file may well have shown how to read the value, so its row may be valid
        unsure = self._number(Rule(SCHEMA, column.name, f"can be read in two ways: set {setting}", action))
        # Spark computes a repeated expression for every row, unless it stands in a branch.
        is_unsure = f"CASE WHEN {is_bad} THEN coalesce({ambiguous}, false) END"
        return [(misfit, f"{is_bad} AND NOT {is_unsure}", sample), (unsure, f"{is_bad} AND {is_unsure}", sample)]

    def _error(self, raw: Raw, read: dict[str, Field], by_file: bool) -> str | None:
        own = [given for given in read.values() if not given.from_path]
        if any(given.stored for given in own):
            return None  # a row of the table has already been read once
        if by_file:
            lacking = set(raw.files).difference(*(raw.files if g.files is None else g.files for g in own))
            condition = f"{FILE_INDEX} IN ({', '.join(map(str, lacking))})" if lacking else None
        else:
            condition = (
                None if any(g.present == "true" for g in own) else f"NOT {any_of(g.present for g in own) or 'false'}"
            )
        if not condition or not self.columns:
            return raw.error
        expected = ", ".join(column.name for column in self.columns[:8])
        unknown = f"CASE WHEN {condition} THEN {literal(f'has none of the declared columns ({expected})')} END"
        return f"coalesce({raw.error}, {unknown})" if raw.error else unknown

    def _undeclared(self, raw: Raw, matched: dict[str, list[str]]) -> list[tuple[str, str]]:
        """What no column takes, as JSON: other names, and a second spelling beside the first."""
        taken = {name for names in matched.values() for name in names}
        entries = []
        for name, given in raw.fields.items():
            if name not in taken:
                self.undeclared.setdefault(name, set()).update(given.files or raw.files)
                entries.append((name, f"nullif({json_value(given.sql, given.type)}, 'null')"))
        for names in matched.values():
            for position, name in enumerate(names[1:], 1):
                given, better = raw.fields[name], any_of(raw.fields[other].present for other in names[:position])
                if not given.from_path:
                    entries.append((name, f"CASE WHEN {better} THEN {json_value(given.sql, given.type)} END"))
        return entries

    def _note_absence(self, column: Column, given: Field | None, raw: Raw, read: dict[str, Field]) -> None:
        readable = set().union(*(raw.files if other.files is None else other.files for other in read.values()))
        having = set() if given is None else readable if given.files is None else given.files
        if lacking := readable - having:
            self.absent.setdefault(column.name, set()).update(lacking)


def _first_of(fields: list[Field]) -> Field:
    """JSON records may spell one key in several ways."""
    spellings = [given for given in fields if given.type == VARIANT]
    if len(spellings) < 2 or fields[0].type != VARIANT:
        return fields[0]
    value = f"CASE {' '.join(f'WHEN {given.present} THEN {given.sql}' for given in spellings)} END"
    files = frozenset().union(*(given.files or () for given in spellings))
    return Field(value, VARIANT, files, str(any_of(given.present for given in spellings)))
