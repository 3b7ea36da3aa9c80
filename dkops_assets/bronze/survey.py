"""Finds what each file shows of its decimal mark and date order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from dkops_assets.bronze import times, values
from dkops_assets.bronze.raw import Field, Raw
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import TIMES
from dkops_assets.engine.sql import let, lookup
from dkops_assets.formats.parts import FILE_INDEX
from dkops_assets.state.readings import FileReading

# A sign is one bit, so that the signs of many values can be put together.
SHOWS_DOT = 1
_MARKS = {SHOWS_DOT: values.DOT, 2: values.COMMA}
_ORDERS = {1: times.DAY_FIRST, 2: times.MONTH_FIRST}


@dataclass
class Conventions:
    """SQL that gives each column's code. A column's own values decide; where they are silent, the file's do."""

    mark: str
    order: str
    own: dict[str, str] = field(default_factory=dict)
    dated_by_file: dict[str, list[int]] = field(default_factory=dict)  # the files, by the order that they show

    def of(self, column: Column) -> tuple[str, str]:
        if column.data_type.is_number:
            return self.own.get(column.name, self.mark), self.order
        return self.mark, self.own.get(column.name, self.order)


def stated(source: Source, likely_dot: bool) -> Conventions:
    mark = source.decimal or (values.LIKELY_DOT if likely_dot else values.UNKNOWN)
    return Conventions(f"'{mark}'", f"'{source.date_order[0] if source.date_order else values.UNKNOWN}'")


def source_for(reading: FileReading, source: Source) -> Source:
    """Return the settings for a file that was loaded earlier. Today's count only where that file left a doubt."""
    decimal, date_order = reading.decimal, reading.date_order
    if not decimal and reading.marks not in _MARKS:
        decimal = source.decimal
    if not date_order and reading.orders not in _ORDERS:
        date_order = source.date_order
    return source.model_copy(update={"decimal": decimal, "date_order": date_order})


def survey(raw: Raw, read: Sequence[tuple[Column, Field]], source: Source) -> Conventions:
    """Work out each file's conventions, and add the signs that its values show to `raw.signs`."""
    from pyspark.sql.functions import expr

    conventions = stated(source, raw.likely_dot)
    caster = values.TextCaster(source, conventions.mark, conventions.order)
    texts = [(column, given) for column, given in read if given.type.kind in ("STRING", "VARIANT")]
    numbers = [pair for pair in texts if pair[0].data_type.is_number and not source.decimal]
    dates = [
        (column, given)
        for column, given in texts
        if column.data_type.kind in TIMES
        and not (source.date_order or column.format or caster.patterns(column.data_type))
    ]
    if not numbers and not dates:
        return conventions
    signs = [_signs(given, _NUMBER_SIGNS, "'[.,]'") for _, given in numbers]
    signs += [_signs(given, _DATE_SIGNS, "'^[^0-9]*[0-9]{1,2}[-/.]'") for _, given in dates]
    found = {row[0]: row[1:] for row in raw.frame.groupBy(FILE_INDEX).agg(*map(expr, signs)).collect()}
    silent_mark = values.LIKELY_DOT if raw.likely_dot else values.UNKNOWN
    codes = [""] * (max(raw.files) + 1)
    for file, shown in found.items():
        by_number, by_date = shown[: len(numbers)], shown[len(numbers) :]
        marks_before, orders_before = raw.signs.get(file, (0, 0))
        all_marks, all_orders = reduce(or_, by_number, marks_before), reduce(or_, by_date, orders_before)
        raw.signs[file] = (all_marks, all_orders)
        marks = _codes(all_marks, by_number, _MARKS, silent_mark)
        orders = _codes(all_orders, by_date, _ORDERS, values.UNKNOWN)
        codes[file] = marks[0] + orders[0] + marks[1:] + orders[1:]
        for order in set(orders) - {values.UNKNOWN}:
            conventions.dated_by_file.setdefault("dmy" if order == times.DAY_FIRST else "mdy", []).append(file)
    raw.frame = raw.frame.selectExpr("*", f"{lookup(codes, 'string', FILE_INDEX)} AS __codes")
    conventions.mark = "substr(__codes, 1, 1)" if numbers else conventions.mark
    conventions.order = "substr(__codes, 2, 1)" if dates else conventions.order
    conventions.own = {c.name: f"substr(__codes, {at}, 1)" for at, (c, _) in enumerate([*numbers, *dates], 3)}
    return conventions


_DOT, _COMMA = f"__t RLIKE {values.DOT_FORM}", f"__t RLIKE {values.COMMA_FORM}"
_NUMBER_SIGNS = f"CASE WHEN NOT __t RLIKE '[.,]' THEN 0 WHEN {_DOT} THEN if({_COMMA}, 0, 1) WHEN {_COMMA} THEN 2 END"
_FIRST, _SECOND = times.local_part("__t", 1), times.local_part("__t", 3)
_DATE_SIGNS = (
    f"CASE WHEN {_FIRST} BETWEEN 13 AND 31 AND {_SECOND} BETWEEN 1 AND 12 THEN 1 "
    f"WHEN {_SECOND} BETWEEN 13 AND 31 AND {_FIRST} BETWEEN 1 AND 12 THEN 2 END"
)


def _signs(given: Field, signs: str, hint: str) -> str:
    """`hint` is a cheap pattern that spares most values the costly ones."""
    shown = let("__t", values.signed(values.trimmed(given.sql, given.type)), signs)
    may_show = f"{values.is_text(given.sql, given.type)} AND {values.text_of(given.sql, given.type)} RLIKE {hint}"
    return f"coalesce(bit_or(CASE WHEN {may_show} THEN {shown} END), 0)"


def _codes(together: int, shown: Sequence[int], meanings: dict[int, str], silent: str) -> str:
    """The file's code, then each column's. Signs of both kinds settle nothing."""
    whole = meanings.get(together, values.UNKNOWN) if together else silent
    return whole + "".join(meanings.get(signs, values.UNKNOWN) if signs else whole for signs in shown)
