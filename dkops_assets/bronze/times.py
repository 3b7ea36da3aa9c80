"""Reads dates and times from the text `__t`, in SQL that gives null for what it cannot read."""

import re
import string
from collections.abc import Iterator, Sequence

from dkops_assets.contracts.table import EPOCH_MICROS
from dkops_assets.contracts.types import Type
from dkops_assets.engine.sql import let, literal

DAY_FIRST, MONTH_FIRST, UNKNOWN = "d", "m", "?"  # what is known of a date's order

_LOCAL_DATE = literal(r"^([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?=\z|[ T,])")
_ISO_DATE = literal(r"^([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?=\z|[ T,])")
_COMPACT_DATE = literal(r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})(?=\z|[ T])")
_BETWEEN, _MONTH_NAME = r"(?: (?i:del?) |[-/ ])", r"([A-Za-z]{3,10})\.?"
_DAY_THEN_NAME = literal(rf"^([0-9]{{1,2}}){_BETWEEN}{_MONTH_NAME}{_BETWEEN}([0-9]{{4}}|[0-9]{{2}})(?![0-9])")
_NAME_THEN_DAY = literal(rf"^{_MONTH_NAME} ([0-9]{{1,2}}),?(?: de)? ([0-9]{{4}})(?![0-9])")
_ZONE = r"Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?"
_TIME = literal(
    rf"(?i)^,?[ T]+([0-9]{{1,2}})(:[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?)\h*(?:([AP])\.?\h?M\.?)?\h*({_ZONE})?\z"
)
_MONTHS = {
    "january": "enero",
    "february": "febrero",
    "march": "marzo",
    "april": "abril",
    "may": "mayo",
    "june": "junio",
    "july": "julio",
    "august": "agosto",
    "september": "septiembre setiembre sept",
    "october": "octubre",
    "november": "noviembre",
    "december": "diciembre",
}
_SPELLINGS = {
    month: sorted({form for name in (month, *others.split()) for form in (name, name[:3])})
    for month, others in _MONTHS.items()
}
_NUMBER = literal(r"^-?[0-9]+([.][0-9]+)?([eE][+-]?[0-9]{1,2})?\z")
_FIRST_MICROSECOND, _LAST_MICROSECOND = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1  # of the years 1 to 9999
_CENTURY_DAYS = 36_525  # back from any day of 2069 to 2099
_ZONE_LETTERS, _QUOTED = "[XxZzVO]", "'[^']*'"


def local_part(text: str, group: int) -> str:
    """The first (1) or second (3) number of a date like 25/03/2026, or null."""
    # A failed try_cast builds an exception in the JVM, at a great cost for each row, so it never gets empty text.
    return f"try_cast(nullif(regexp_extract({text}, {_LOCAL_DATE}, {group}), '') AS INT)"


def time_value(target: Type, patterns: Sequence[str], order: str, time_zone: str | None) -> str:
    """By the patterns, else in one of the usual forms. `order` is SQL that gives one of the codes above."""
    first, second = local_part("__t", 1), local_part("__t", 3)
    year = _full_year(f"regexp_extract(__t, {_LOCAL_DATE}, 4)")
    day_first = f"{order} = '{DAY_FIRST}' OR {order} = '{UNKNOWN}' AND ({first} > 12 OR {first} = {second})"
    month_first = f"{order} = '{MONTH_FIRST}' OR {order} = '{UNKNOWN}' AND {second} > 12"
    local = (
        f"CASE WHEN {day_first} THEN concat({year}, regexp_replace(__t, {_LOCAL_DATE}, '-$3-$1')) "
        f"WHEN {month_first} THEN concat({year}, regexp_replace(__t, {_LOCAL_DATE}, '-$1-$3')) END"
    )
    canonical = (
        f"CASE WHEN __t RLIKE {_ISO_DATE} THEN regexp_replace(__t, {_ISO_DATE}, '$1-$3-$4') "
        + ("" if patterns else f"WHEN __t RLIKE {_LOCAL_DATE} THEN {local} ")
        + f"WHEN __t RLIKE {_COMPACT_DATE} THEN regexp_replace(__t, {_COMPACT_DATE}, '$1-$2-$3') "
        f"{_named_date(_DAY_THEN_NAME, day=1, month=2)} {_named_date(_NAME_THEN_DAY, day=2, month=1)} END"
    )
    split = "named_struct('day', regexp_extract(__c, '^[0-9-]+', 0), 'time', regexp_replace(__c, '^[0-9-]+', ''))"
    usual = let("__c", canonical, let("__p", split, _moment(target, time_zone)))
    return f"coalesce({', '.join([*(sql for p in patterns for sql in _by_format(p, target, time_zone)), usual])})"


def _moment(target: Type, time_zone: str | None) -> str:
    hour, rest, half, zone = (f"regexp_extract(__p.time, {_TIME}, {group})" for group in (1, 2, 3, 4))
    on_the_clock = f"CAST({hour} AS INT)"
    hours = (
        f"CASE WHEN {half} = '' THEN {on_the_clock} WHEN {on_the_clock} BETWEEN 1 AND 12 "
        f"THEN {on_the_clock} % 12 + if({half} IN ('P', 'p'), 12, 0) END"
    )
    clock = f"rpad(replace({rest}, ',', '.'), greatest(length({rest}), 6), ':00')"
    moment = f"concat(__p.day, ' ', CAST({hours} AS STRING), {clock})"
    default_zone = literal(time_zone or "") if target.kind == "TIMESTAMP" else "''"
    if target.kind == "DATE":
        timed = f"CAST(try_cast({moment} AS TIMESTAMP_NTZ) AS DATE)"
    else:
        zoned = f"concat({moment}, ' ', coalesce(nullif(translate({zone}, 'zutcgm', 'ZUTCGM'), ''), {default_zone}))"
        exact = f"NOT {rest} RLIKE '[.,][0-9]{{6,}}[1-9]'" + ("" if target.kind == "TIMESTAMP" else f" AND {zone} = ''")
        timed = f"CASE WHEN {exact} THEN try_cast({zoned} AS {target.sql}) END"
    midnight = "__p.day" if target.kind == "DATE" else f"concat(__p.day, ' 00:00:00 ', {default_zone})"
    return (
        f"CASE WHEN __p.time = '' THEN try_cast({midnight} AS {target.sql}) "
        f"WHEN __p.time RLIKE {_TIME} THEN {timed} END"
    )


def _full_year(year: str) -> str:
    """Two digits mean 1969 to 2068, as in POSIX."""
    return let("__y", year, "concat(CASE WHEN length(__y) = 4 THEN '' WHEN __y < '69' THEN '20' ELSE '19' END, __y)")


def _named_date(form: str, day: int, month: int) -> str:
    numbers = ",".join(f"{name}:{number}" for number, names in enumerate(_SPELLINGS.values(), 1) for name in names)
    name = f"translate(regexp_extract(__t, {form}, {month}), '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
    year, number = _full_year(f"regexp_extract(__t, {form}, 3)"), f"try_element_at(str_to_map('{numbers}'), {name})"
    return f"WHEN __t RLIKE {form} THEN concat({year}, '-', {number}, regexp_replace(__t, {form}, '-${day}'))"


def _by_format(pattern: str, target: Type, time_zone: str | None) -> Iterator[str]:
    """What to try, in order."""
    if pattern in EPOCH_MICROS:
        yield _from_epoch(EPOCH_MICROS[pattern], target)
        return
    without_zone = re.sub(rf"\[[ ]?{_ZONE_LETTERS}+\]", "", pattern)
    for form in dict.fromkeys((without_zone, pattern)):
        yield _by_pattern("__t", form, target, time_zone)
    if month := re.search(r"[ML]{3,}(\.)?", re.sub(_QUOTED, "", pattern)):
        english = _in_english(is_short=len(month[0].rstrip(".")) == 3, keeps_dot=bool(month[1]))
        for form in dict.fromkeys((without_zone, pattern)):
            yield let("__e", english, _by_pattern("__e", form, target, time_zone))


def _in_english(is_short: bool, keeps_dot: bool) -> str:
    text = "__t"
    for month, names in _SPELLINGS.items():
        word = rf"(?i)(?<![a-z])(?:{'|'.join(names)})(?![a-z])" + ("" if keeps_dot else r"(?:\.(?![0-9]))?")
        text = f"regexp_replace({text}, {literal(word)}, '{(month[:3] if is_short else month).title()}')"
    return text


def _by_pattern(text: str, pattern: str, target: Type, time_zone: str | None) -> str:
    """As without a pattern, a DATE is the day as written, and a TIMESTAMP_NTZ takes no value with a zone."""
    letters = re.sub(_QUOTED, "", pattern)
    has_zone, has_short_year = bool(re.search(_ZONE_LETTERS, letters)), bool(re.search("(?<!y)yy(?!y)", letters))
    says_utc = bool(re.search(r"' ?(Z|UTC|GMT)'$", pattern))
    if target.kind == "TIMESTAMP_NTZ" and has_zone:
        return "CAST(NULL AS TIMESTAMP_NTZ)"
    instant = f"try_to_timestamp({text}, {literal(pattern)})"
    local = f"CASE WHEN {instant} IS NOT NULL THEN to_timestamp_ntz({text}, {literal(pattern)}) END"
    days_back = f"if(year({local}) > 2068, {_CENTURY_DAYS}, 0)"
    if target.kind == "TIMESTAMP" and has_zone:
        shifted = f"timestamp_micros(unix_micros({instant}) - {days_back} * {EPOCH_MICROS['epoch_days']}L)"
        return shifted if has_short_year else instant
    local = f"timestampadd(DAY, -{days_back}, {local})" if has_short_year else local
    if target.kind == "TIMESTAMP" and (zone := "UTC" if says_utc else time_zone):
        return f"try_cast(concat(CAST({local} AS STRING), ' ', {literal(zone)}) AS TIMESTAMP)"
    return f"CAST({local} AS {target.sql})"


def _from_epoch(unit: int, target: Type) -> str:
    """A day, or a time with no zone, is the one in UTC. Beyond the year 9999, the unit is surely wrong."""
    is_days = unit == EPOCH_MICROS["epoch_days"]
    fits = f"__n >= {_FIRST_MICROSECOND // unit} AND __n < {_LAST_MICROSECOND // unit + 1}"
    micros = f"CAST(round(__n * {unit}) AS LONG)"
    if is_days:
        fits, value = f"{fits} AND __n % 1 = 0", "date_from_unix_date(CAST(__n AS INT))"
    elif target.kind == "TIMESTAMP":
        value = f"timestamp_micros({micros})"
    else:
        value = f"timestampadd(MICROSECOND, {micros}, TIMESTAMP_NTZ '1970-01-01 00:00:00')"
    number = f"CASE WHEN __t RLIKE {_NUMBER} THEN try_cast(__t AS DECIMAL(28,9)) END"
    return let("__n", number, f"CASE WHEN {fits} THEN CAST({value} AS {target.sql}) END")
