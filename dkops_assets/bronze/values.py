"""Reads numbers, dates and booleans from text as people write them, in SQL that never raises or guesses."""

import re
import unicodedata
from dataclasses import dataclass

from dkops_assets.contracts.ingestion import Source
from dkops_assets.contracts.names import loose, unaccented
from dkops_assets.contracts.types import FLOATS, STRING, TIMES, VARIANT, Type, array_of, map_of
from dkops_assets.engine.sql import any_of, is_one_of, json_of, literal, null_of
from dkops_assets.files.grammar import unmistakable
from dkops_assets.validation.casts import Cast, Caster, Incompatible, json_value, struct_of

# What is known of a value's decimal mark, and of its date order.
DOT, COMMA, UNKNOWN = ".", ",", "?"
LIKELY_DOT = "l"  # nothing shows a decimal comma, and the file is not of the kind that has them
NATIVE = "n"  # it was a number, not text
DAY_FIRST, MONTH_FIRST = "d", "m"

_PADDING = literal(" \t\r\n\u00a0\u202f\ufeff")
_SPACES = " '\u00a0\u202f\u2019"
_EXPONENT = r"([eE][+-]?[0-9]{1,4})?"


def _number_form(mark: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(([{group}][0-9]{{3}})+|([{_SPACES}][0-9]{{3}})+)([{mark}][0-9]*)?"
    return rf"^[+-]?({grouped}|([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT})\z"


DOT_FORM, COMMA_FORM = literal(_number_form(".", ",")), literal(_number_form(",", "."))
EITHER_FORM = literal(r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\z")
_WHOLE_FORM, _NOT_ALPHANUMERIC = literal(r"^[+-]?[0-9]+\z"), literal(r"[^\p{L}\p{N}]")
_NEGATIVE = literal(r"^(?:\(([0-9][^()]*)\)|([0-9].*)-|[\u2212\u2013]([0-9].*))\z")
_END = r"\z"
_LOCAL_DATE = literal(r"^([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?=\z|[ T,])")
_ISO_DATE = literal(r"^([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?=\z|[ T,])")
_COMPACT_DATE = literal(r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})(?=\z|[ T])")
_NAMED_DATE = literal(r"^([0-9]{1,2}[- ][A-Za-z]{3,9}[- ]([0-9]{4}|[0-9]{2})|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})")
_ZONE = r"Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?"
_TIME = literal(
    rf"(?i)^,?[ T]+([0-9]{{1,2}})(:[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?)\h*(?:([AP])\.?\h?M\.?)?\h*({_ZONE})?\z"
)
_TRUE, _FALSE = ("true", "t", "yes", "y", "sí", "si", "1", "verdadero"), ("false", "f", "no", "n", "0", "falso")
_ACCENTED = "".join(c for c in map(chr, range(0xE0, 0x180)) if len(unaccented(c)) == 1 and unicodedata.decomposition(c))
VARIANT_FIELDS = map_of(STRING, VARIANT)


def let(name: str, value: str, body: str) -> str:
    """Computes a value once, however often the body uses it."""
    return f"transform(array({value}), {name} -> {body})[0]"


def text_of(expression: str, kind: Type) -> str:
    if kind == VARIANT:
        return f"try_cast({expression} AS STRING)"
    return json_of(expression) if kind.is_nested else f"CAST({expression} AS STRING)"


def trimmed(expression: str, kind: Type) -> str:
    return f"nullif(btrim({text_of(expression, kind)}, {_PADDING}), '')"


def signed(text: str) -> str:
    """Accountants write a negative number as (5) or 5-, and word processors with a longer dash."""
    return f"regexp_replace({text}, {_NEGATIVE}, '-$1$2$3')"


def is_text(expression: str, kind: Type) -> str:
    return f"schema_of_variant({expression}) = 'STRING'" if kind == VARIANT else str(kind.kind == "STRING").lower()


def local_part(text: str, group: int) -> str:
    """The first (1) or second (3) number of a date like 25/03/2026, or null."""
    # A failed try_cast builds an exception in the JVM, at a great cost for each row, so it never gets empty text.
    return f"try_cast(nullif(regexp_extract({text}, {_LOCAL_DATE}, {group}), '') AS INT)"


@dataclass
class TextCaster(Caster):
    """The rules for Landing: any value may fill any type that its text fits exactly."""

    source: Source
    mark: str  # SQL that gives one of the codes above
    order: str
    formats: tuple[str, ...] = ()

    def cast(self, expression: str, source: Type, target: Type, depth: int = 0) -> Cast:
        if source == target:
            return Cast(expression)
        present = f"{trimmed(expression, source)} IS NOT NULL"
        if source.kind == "STRING" and (target.is_nested or target == VARIANT):
            parsed = f"try_parse_json({expression})"
            inner = self.cast(parsed, VARIANT, target, depth)
            return Cast(inner.value, any_of([f"{present} AND {parsed} IS NULL", inner.bad]), inner.extra)
        if source == VARIANT and target.is_nested:
            shape = array_of(VARIANT) if target.kind == "ARRAY" else VARIANT_FIELDS
            opened = f"try_cast({expression} AS {shape.sql})"
            is_struct = target.kind == "STRUCT"
            inner = self._object(opened, target, depth) if is_struct else self.cast(opened, shape, target, depth)
            return Cast(inner.value, any_of([f"{present} AND {opened} IS NULL", inner.bad]), inner.extra)
        if source.is_nested and (target == VARIANT or (target.is_nested and target.kind != source.kind)):
            return self.cast(json_of(expression), STRING, target, depth)
        try:
            return super().cast(expression, source, target, depth)
        except Incompatible:
            return Cast(null_of(target), f"{expression} IS NOT NULL")

    def scalar(self, expression: str, source: Type, target: Type) -> Cast:
        if source.kind in TIMES and target.kind in TIMES:
            return super().scalar(expression, source, target)
        if target.kind == "STRING":
            garbled = f"NOT is_valid_utf8({text_of(expression, source)})" if source.kind == "BINARY" else None
            cast = super().scalar(text_of(expression, source), STRING, target)
            return Cast(cast.value, any_of([cast.bad, garbled]))
        if target == VARIANT:
            return Cast(f"try_parse_json({json_value(expression, source)})")
        if target.kind == "BINARY" and source != VARIANT:
            return Cast(f"CAST({text_of(expression, source)} AS BINARY)")
        if target.is_number:
            mark = f"CASE WHEN {is_text(expression, source)} THEN {self.mark} ELSE '{NATIVE}' END"
            body = let("__m", mark, self._number(target))
        elif target.kind in TIMES:
            body = self._time(target)
        elif target.kind == "BINARY":
            body = "try_to_binary(__t, 'base64')"
        else:
            body = f"CASE WHEN {is_one_of('__t', _TRUE)} THEN true WHEN {is_one_of('__t', _FALSE)} THEN false END"
        text = trimmed(expression, source)
        value = let("__t", signed(text) if target.is_number else text, body)
        if shortcut := self._shortcut(expression, source, target):
            value = f"CASE {shortcut} ELSE {value} END"
        return Cast(value, f"{value} IS NULL AND {text} IS NOT NULL")

    def _shortcut(self, expression: str, source: Type, target: Type) -> str | None:
        """Most values of an untidy file are tidy. They need one match and a cast, which Spark compiles."""
        if target.kind in TIMES and (self.patterns(target) or self.source.option("timeZone")):
            return None
        if source.kind not in ("STRING", "VARIANT") or not (form := unmistakable(target, self.source.decimal)):
            return None
        text = text_of(expression, source)
        # Under a decimal comma a point is never a decimal mark.
        has_point = target.is_number and r"\." in form
        guard = f" AND {self.mark} != '{COMMA}'" if has_point else ""
        shortcut = f"WHEN {text} RLIKE {literal(rf'^{form}{_END}')}{guard} THEN try_cast({text} AS {target.sql})"
        if target.is_number and r"\." in (dotted := unmistakable(target, ".") or "") and source.kind == "STRING":
            with_comma = literal("^" + dotted.replace(r"\.", ",") + _END)
            number = f"try_cast(replace({text}, ',', '.') AS {target.sql})"
            shortcut += f" WHEN {self.mark} = '{COMMA}' AND {text} RLIKE {with_comma} THEN {number}"
        return shortcut

    def ambiguous(self, expression: str, source: Type, target: Type) -> str | None:
        """For a value that could not be read: whether a setting would settle it."""
        text = signed(trimmed(expression, source)) if target.is_number else trimmed(expression, source)
        if source.kind not in ("STRING", "VARIANT"):
            return None
        if target.is_number and not self.source.decimal:
            unsure = f"{self.mark} IN ('{UNKNOWN}', '{LIKELY_DOT}')"
            return f"{is_text(expression, source)} AND {unsure} AND {text} RLIKE {EITHER_FORM}"
        if target.kind in TIMES and not self.source.date_order and not self.patterns(target):
            first, second = local_part(text, 1), local_part(text, 3)
            return f"{self.order} = '{UNKNOWN}' AND {first} BETWEEN 1 AND 12 AND {second} BETWEEN 1 AND 12"
        return None

    def patterns(self, target: Type) -> tuple[str, ...]:
        option = {"DATE": "dateFormat", "TIMESTAMP": "timestampFormat"}.get(target.kind, "timestampNTZFormat")
        return self.formats or tuple(filter(None, [self.source.option(option)]))

    def pair_fields(self, given: list[str], wanted: list[str]) -> dict[str, str]:
        exact = super().pair_fields(given, wanted)
        spare = {loose(name): name for name in given if name not in exact.values()}
        return {name: spare[loose(name)] for name in wanted if loose(name) in spare} | exact

    def _object(self, fields: str, target: Type, depth: int) -> Cast:
        """A JSON object as a STRUCT. A key is looked for as declared, then loosely."""
        key, item = f"__key{depth}", f"__item{depth}"
        plain = f"translate(lower({key}), {literal(_ACCENTED)}, {literal(unaccented(_ACCENTED))})"
        loosened = f"regexp_replace({plain}, {_NOT_ALPHANUMERIC}, '')"
        declared = ", ".join(literal(name) for name, _ in target.fields)
        others = f"map_filter({fields}, ({key}, {item}) -> {key} NOT IN ({declared}))"
        casts, taken = {}, []
        for name, kind in target.fields:
            similar = f"try_element_at(filter(map_keys({others}), {key} -> {loosened} = {literal(loose(name))}), 1)"
            chosen = f"CASE WHEN map_contains_key({fields}, {literal(name)}) THEN {literal(name)} ELSE {similar} END"
            inner = self.cast(item, VARIANT, kind, depth + 1)
            value = f"try_element_at({fields}, {chosen})"
            bad, extra = (sql and let(item, value, sql) for sql in (inner.bad, inner.extra))
            casts[name] = Cast(let(item, value, inner.value), bad, extra)
            taken.append(f"coalesce({chosen}, {literal(name)})")
        whole = struct_of(f"{fields} IS NOT NULL", casts, [])
        left = f"map_filter({others}, (__left, {item}) -> __left NOT IN ({', '.join(taken)}))"
        return Cast(whole.value, whole.bad, joined_objects(f"nullif({json_of(left)}, '{{}}')", whole.extra))

    def _number(self, target: Type) -> str:
        either = f"__m = '{UNKNOWN}'" + ("" if target.kind in (*FLOATS, "DECIMAL") else f" OR __m = '{LIKELY_DOT}'")
        canonical = (
            f"CASE WHEN __t RLIKE {_WHOLE_FORM} THEN __t "
            f"WHEN __t RLIKE {EITHER_FORM} AND ({either} OR __m = '{LIKELY_DOT}' AND contains(__t, ',')) THEN NULL "
            f"WHEN __m != '{COMMA}' AND __t RLIKE {DOT_FORM} THEN translate(__t, {literal(',' + _SPACES)}, '') "
            f"WHEN __m != '{DOT}' AND __t RLIKE {COMMA_FORM} THEN translate(__t, {literal(',.' + _SPACES)}, '.') END"
        )
        if target.kind in FLOATS:
            whole = "try_cast(__n AS DECIMAL(38,0))"
            exact = (
                f"abs(__v) < CAST('Infinity' AS DOUBLE) AND (__v != 0 OR NOT __n RLIKE '^[^eE]*[1-9]') "
                f"AND (length(__n) < 8 OR __n RLIKE '[.eE]' OR {whole} IS NULL "
                f"OR try_cast(CAST(__v AS STRING) AS DECIMAL(38,0)) = {whole})"
            )
            read = let("__v", f"try_cast(__n AS {target.sql})", f"CASE WHEN {exact} THEN __v END")
            return f"coalesce({let('__n', canonical, read)}, {self._not_finite(target)})"
        scale = target.size[1] if target.kind == "DECIMAL" else 0
        exactly = f"try_cast(__n AS {target.sql if target.kind == 'DECIMAL' else 'DECIMAL(38,0)'})"
        # A spreadsheet writes a long code as 1.23457E+11, having dropped its last digits.
        may_scale = "true" if scale else f"__m = '{NATIVE}'"
        fits = (
            f"CASE WHEN __n RLIKE '[eE]' THEN {may_scale} AND CAST({exactly} AS DOUBLE) = try_cast(__n AS DOUBLE) "
            f"ELSE NOT __n RLIKE '[.][0-9]{{{scale},}}[1-9]' END"
        )
        return let("__n", canonical, f"CASE WHEN {fits} THEN try_cast({exactly} AS {target.sql}) END")

    def _not_finite(self, target: Type) -> str:
        words = {"nanValue": "NaN", "positiveInf": "Infinity", "negativeInf": "-Infinity"}
        cases = " ".join(
            f"WHEN __t IN ({literal(self.source.option(option) or word.replace('inity', ''))}, '{word}') "
            f"THEN CAST('{word}' AS {target.sql})"
            for option, word in words.items()
        )
        return f"CASE {cases} END"

    def _time(self, target: Type) -> str:
        patterns = self.patterns(target)
        first, second = local_part("__t", 1), local_part("__t", 3)
        year = let("__y", f"regexp_extract(__t, {_LOCAL_DATE}, 4)", _full_year("__y"))
        day_first = (
            f"{self.order} = '{DAY_FIRST}' OR {self.order} = '{UNKNOWN}' AND ({first} > 12 OR {first} = {second})"
        )
        month_first = f"{self.order} = '{MONTH_FIRST}' OR {self.order} = '{UNKNOWN}' AND {second} > 12"
        local = (
            f"CASE WHEN {day_first} THEN concat({year}, regexp_replace(__t, {_LOCAL_DATE}, '-$3-$1')) "
            f"WHEN {month_first} THEN concat({year}, regexp_replace(__t, {_LOCAL_DATE}, '-$1-$3')) END"
        )
        canonical = (
            f"CASE WHEN __t RLIKE {_ISO_DATE} THEN regexp_replace(__t, {_ISO_DATE}, '$1-$3-$4') "
            + ("" if patterns else f"WHEN __t RLIKE {_LOCAL_DATE} THEN {local} ")
            + f"WHEN __t RLIKE {_COMPACT_DATE} THEN regexp_replace(__t, {_COMPACT_DATE}, '$1-$2-$3') "
            f"WHEN __t RLIKE {_NAMED_DATE} THEN concat({_named_date()}, regexp_replace(__t, {_NAMED_DATE}, '')) END"
        )
        split = "named_struct('day', regexp_extract(__c, '^[0-9-]+', 0), 'time', regexp_replace(__c, '^[0-9-]+', ''))"
        usual = let("__c", canonical, let("__p", split, self._moment(target)))
        return f"coalesce({', '.join([*(self._patterned(pattern, target) for pattern in patterns), usual])})"

    def _moment(self, target: Type) -> str:
        hour, rest, half, zone = (f"regexp_extract(__p.time, {_TIME}, {group})" for group in (1, 2, 3, 4))
        on_the_clock = f"CAST({hour} AS INT)"
        hours = (
            f"CASE WHEN {half} = '' THEN {on_the_clock} WHEN {on_the_clock} BETWEEN 1 AND 12 "
            f"THEN {on_the_clock} % 12 + if({half} IN ('P', 'p'), 12, 0) END"
        )
        clock = f"rpad(replace({rest}, ',', '.'), greatest(length({rest}), 6), ':00')"
        moment = f"concat(__p.day, ' ', CAST({hours} AS STRING), {clock})"
        default_zone = literal(self.source.option("timeZone") or "") if target.kind == "TIMESTAMP" else "''"
        if target.kind == "DATE":
            timed = f"CAST(try_cast({moment} AS TIMESTAMP_NTZ) AS DATE)"
        else:
            zoned = (
                f"concat({moment}, ' ', coalesce(nullif(translate({zone}, 'zutcgm', 'ZUTCGM'), ''), {default_zone}))"
            )
            exact = f"NOT {rest} RLIKE '[.,][0-9]{{6,}}[1-9]'" + (
                "" if target.kind == "TIMESTAMP" else f" AND {zone} = ''"
            )
            timed = f"CASE WHEN {exact} THEN try_cast({zoned} AS {target.sql}) END"
        midnight = "__p.day" if target.kind == "DATE" else f"concat(__p.day, ' 00:00:00 ', {default_zone})"
        return (
            f"CASE WHEN __p.time = '' THEN try_cast({midnight} AS {target.sql}) "
            f"WHEN __p.time RLIKE {_TIME} THEN {timed} END"
        )

    def _patterned(self, pattern: str, target: Type) -> str:
        parsed = f"try_to_timestamp(__t, {literal(pattern)})"
        zone = self.source.option("timeZone")
        if zone and target.kind == "TIMESTAMP" and not re.search("[XxZzVO]", re.sub("'[^']*'", "", pattern)):
            return f"try_to_timestamp(concat(__t, ' ', {literal(zone)}), {literal(f'{pattern} VV')})"
        return f"CAST({parsed} AS {target.sql})"


def joined_objects(*objects: str | None) -> str | None:
    """One JSON object with the members of all; null if there are none."""
    given = [text for text in objects if text]
    if len(given) < 2:
        return given[0] if given else None
    members = ", ".join(f"regexp_replace({text}, '^.|.$', '')" for text in given)
    return f"nullif(concat('{{', concat_ws(',', {members}), '}}'), '{{}}')"


def _full_year(year: str) -> str:
    """Two digits mean 1969 to 2068, as in POSIX."""
    return f"concat(CASE WHEN length({year}) = 4 THEN '' WHEN {year} < '69' THEN '20' ELSE '19' END, {year})"


def _named_date() -> str:
    words = f"split(regexp_extract(__t, {_NAMED_DATE}, 0), '[-, ]+')"
    text = f"concat_ws(' ', __w[0], __w[1], {_full_year('__w[2]')})"
    tries = ", ".join(f"try_to_date({text}, '{p} yyyy')" for p in ("d MMM", "d MMMM", "MMM d", "MMMM d"))
    return let("__w", words, f"CAST(coalesce({tries}) AS STRING)")
