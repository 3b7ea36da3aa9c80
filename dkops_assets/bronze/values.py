"""Reads numbers, dates and booleans from text as people write them, in SQL that never raises or guesses."""

import unicodedata
from dataclasses import dataclass

from dkops_assets.bronze.avro_values import is_union, unwrapped
from dkops_assets.bronze.times import UNKNOWN, local_part, time_value
from dkops_assets.contracts.names import UNSIGNED, loose, signs, unaccented
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import FLOATS, STRING, TIMES, VARIANT, Type, array_of, map_of
from dkops_assets.engine.sql import any_of, is_one_of, json_of, let, literal, null_of, without_idle_zeros
from dkops_assets.formats.grammar import unmistakable
from dkops_assets.formats.matching import match_names
from dkops_assets.validation.casts import Cast, Caster, Incompatible, json_value, struct_of

# What is known of a value's decimal mark, besides UNKNOWN.
DOT, COMMA = ".", ","
LIKELY_DOT = "l"  # nothing shows a decimal comma, and the file is not of the kind that has them
NATIVE = "n"  # it was a number, not text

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
_ENDS = (literal(r"^[^\p{L}\p{N}]*"), literal(r"[^\p{L}\p{N}]*\z"))
_TRUE, _FALSE = ("true", "t", "yes", "y", "sí", "si", "1", "verdadero"), ("false", "f", "no", "n", "0", "falso")
_ACCENTED = "".join(c for c in map(chr, range(0xC0, 0x180)) if len(unaccented(c)) == 1 and unicodedata.decomposition(c))
VARIANT_FIELDS = map_of(STRING, VARIANT)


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
        if self.source.format == "avro" and (meant := unwrapped(expression, source)):
            return self.cast(*meant, target, depth)
        if self.source.format == "avro" and is_union(source) and not is_union(target):
            members = [self.cast(f"({expression}).{name}", kind, target, depth) for name, kind in source.fields]
            value = f"coalesce({', '.join(member.value for member in members)})"
            return Cast(value, any_of(member.bad for member in members), joined_objects(*(m.extra for m in members)))
        if source == VARIANT and self.source.null_values:
            nulls = ", ".join(map(literal, self.source.null_values))
            expression = f"CASE WHEN {text_of(expression, source)} NOT IN ({nulls}) THEN {expression} END"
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
            text = _float_text(expression) if source.kind in FLOATS else text_of(expression, source)
            cast = super().scalar(text, STRING, target)
            return Cast(cast.value, any_of([cast.bad, garbled]))
        if target == VARIANT:
            return Cast(f"try_parse_json({json_value(expression, source)})")
        if target.kind == "BINARY" and source != VARIANT:
            return Cast(f"CAST({text_of(expression, source)} AS BINARY)")
        if target.is_number:
            mark = f"CASE WHEN {is_text(expression, source)} THEN {self.mark} ELSE '{NATIVE}' END"
            body = let("__m", mark, self._number(target))
        elif target.kind in TIMES:
            body = time_value(target, self.patterns(target), self.order, self.source.option("timeZone"))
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
        matched = match_names(given, [Column.model_construct(name=name, type="STRING") for name in wanted])
        return {name: found[0] for name, found in matched.items()}

    def _object(self, fields: str, target: Type, depth: int) -> Cast:
        """A JSON object as a STRUCT. A key is looked for as declared, then loosely."""
        item = f"__item{depth}"
        names = [name for name, _ in target.fields]
        others = _undeclared(fields, names, depth)
        casts, taken = {}, []
        for name, kind in target.fields:
            chosen = key_for(fields, name, names, depth)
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


def _float_text(number: str) -> str:
    """12345678, and not 1.2345678E7: pandas turns a column of ids into floats as soon as one is missing."""
    text = f"CAST({number} AS STRING)"
    in_full = f"CAST(CAST({text} AS DECIMAL(38,12)) AS STRING)"
    written = f"CASE WHEN abs({number}) >= 1e7 AND abs({number}) < 1e25 THEN {in_full} ELSE {text} END"
    return without_idle_zeros(written)


def key_for(fields: str, name: str, declared: list[str], depth: int) -> str:
    """The key of a JSON object that fills one of the declared names; null if none does."""
    key, others = f"__key{depth}", _undeclared(fields, declared, depth)
    similar = f"try_element_at(filter(map_keys({others}), {key} -> {_spells(key, name, declared, fields)}), 1)"
    return f"CASE WHEN map_contains_key({fields}, {literal(name)}) THEN {literal(name)} ELSE {similar} END"


def _undeclared(fields: str, declared: list[str], depth: int) -> str:
    key, names = f"__key{depth}", ", ".join(map(literal, declared))
    return f"map_filter({fields}, ({key}, __item{depth}) -> {key} NOT IN ({names}))"


def _spells(key: str, name: str, declared: list[str], fields: str) -> str:
    """`match_names` for the keys of one JSON object, which only Spark sees."""

    def is_alike(text: str) -> str:
        plain = f"translate({text}, {literal(_ACCENTED)}, {literal(unaccented(_ACCENTED))})"
        return is_one_of(f"regexp_replace({plain}, {_NOT_ALPHANUMERIC}, '')", [loose(name)])

    def has(wanted: tuple[str, str]) -> str:
        ends = zip(_ENDS, ("[^-+%#_]", "[^-+%#]"), wanted, strict=True)
        return " AND ".join(f"regexp_replace(regexp_extract({key}, {e}, 0), '{o}', '') = '{s}'" for e, o, s in ends)

    signed = has(signs(name))
    if sum(loose(other) == loose(name) for other in declared) == 1:
        is_alone = f"size(filter(map_keys({fields}), __rival -> {is_alike('__rival')})) = 1"
        signed += f" OR {'true' if signs(name) == UNSIGNED else has(UNSIGNED)} AND {is_alone}"
    return f"{is_alike(key)} AND ({signed})"


def joined_objects(*objects: str | None) -> str | None:
    """One JSON object with the members of all; null if there are none."""
    given = [text for text in objects if text]
    if len(given) < 2:
        return given[0] if given else None
    members = ", ".join(f"regexp_replace({text}, '^.|.$', '')" for text in given)
    return f"nullif(concat('{{', concat_ws(',', {members}), '}}'), '{{}}')"
