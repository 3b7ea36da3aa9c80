"""Replaces each `:name` in SQL by the literal of that variable."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal

from dkops_assets.contracts.variables import NAME, Value
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.functions.sql_text import Edit, SqlText, apply_edits, quote_on_one_line
from dkops_assets.graph.sql.parser import BadSql

# The words after which a value is due. After any other, a colon starts a path, as in `doc:total`.
_BEFORE_A_VALUE = {"select", "where", "having", "and", "or", "not", "when", "then", "else"}
# The same, but these are also names of columns. So a space must follow: `offset :n`.
_BEFORE_A_SPACED_VALUE = {
    *("case", "between", "like", "ilike", "rlike", "distinct", "by"),
    *("in", "on", "from", "for", "all", "div", "regexp", "escape", "interval", "qualify"),
    *("limit", "offset", "values", "rows", "range", "both", "leading", "trailing", "placing"),
}
# The last word of what can stand before a key of GROUP BY or ORDER BY, or before its brackets.
_BEFORE_A_KEY = {"by", ",", "(", "rollup", "cube", "sets"}
# The first word of what can follow such a key. "" is the end of the text.
_AFTER_A_KEY = {
    *("", ",", ")", ";", "|>", "asc", "desc", "nulls", "with", "having", "qualify", "window"),
    *("order", "sort", "cluster", "distribute", "limit", "offset", "grouping"),
    *("union", "except", "intersect", "minus"),
}


def replace_variables(sql: SqlText, variables: Mapping[str, Value]) -> str:
    """Return the text with a literal for each `:name`, or raise BadSql for an unknown name."""
    edits = []
    for index, word in enumerate(sql.words):
        if word != ":" or not _is_value_due(sql, index):
            continue
        colon = sql.tokens[index].start
        name = NAME.match(sql.text, colon + 1)
        if not name:
            continue
        if name[0] not in variables:
            raise BadSql(
                f'uses ":{name[0]}", which is no variable.{did_you_mean(name[0], variables)} '
                'Variables are set under "vars" in dkops.yaml.',
                sql.line(index),
            )
        literal = _write_value(sql, index, variables[name[0]])
        if sql.text[colon - 1 : colon].isalpha():
            literal = f" {literal}"
        edits.append(Edit(colon, name.end(), literal))
    return apply_edits(sql.text, edits)


def _is_value_due(sql: SqlText, colon: int) -> bool:
    """Tell whether a colon stands where a value starts, and not after a column or a field."""
    if colon == 0:
        return True
    if colon in sql.in_types:
        return False
    before = _last_word(sql, colon - 1)
    if not re.search(r"[\w)\]`'\"]", before):  # an operator, a comma or an opening bracket
        return True
    if sql.word(colon - 2) in (".", ":"):  # the word is the name of a field
        return False
    is_spaced = sql.tokens[colon].start > sql.tokens[colon - 1].end + 1
    return before in _BEFORE_A_VALUE or (is_spaced and before in _BEFORE_A_SPACED_VALUE)


def _write_value(sql: SqlText, colon: int, value: Value) -> str:
    """Return a variable's value as the SQL that fits at a colon.

    A list is an array, except after IN, where it gives its items.
    """
    before = sql.word(colon - 1)
    is_in_brackets = (sql.word(colon - 2), before, sql.word(colon + 2)) == ("in", "(", ")")
    if isinstance(value, list) and (is_in_brackets or before == "in"):
        if not value:
            name = sql.tokens[colon + 1].text
            raise BadSql(
                f'has IN before the empty list ":{name}". Write array_contains(:{name}, value).',
                sql.line(colon),
            )
        items = ", ".join(map(_write_literal, value))
        return items if is_in_brackets else f"({items})"
    literal = _write_literal(value)
    if re.fullmatch(r"-?\d+", literal) and _is_key(sql, colon):
        return f"({literal} + 0)"  # Spark would take a bare number for a column's position
    if literal.startswith("-") and before != "interval":
        return f"({literal})"  # after a minus, a second one would start a comment
    return literal


def _is_key(sql: SqlText, colon: int) -> bool:
    """Tell whether a variable is by itself an item of a clause such as GROUP BY or ORDER BY."""
    after = re.split(r"\s", sql.word(colon + 2))[0]
    if _last_word(sql, colon - 1) not in _BEFORE_A_KEY or after not in _AFTER_A_KEY:
        return False
    depth = sql.depths[colon]
    for index in reversed(range(colon)):
        if sql.depths[index] < depth:  # the bracket around the variable
            if _last_word(sql, index - 1) not in _BEFORE_A_KEY:
                return False
            depth = sql.depths[index]
        elif sql.depths[index] == depth and _last_word(sql, index) in ("by", "select"):
            return sql.word(index) != "select"
    return False


def _last_word(sql: SqlText, index: int) -> str:
    """Return a token's last word, since a keyword such as GROUP BY is one token."""
    return re.split(r"\s", sql.word(index))[-1]


def _write_literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, list):
        return f"array({', '.join(map(_write_literal, value))})"
    return quote_on_one_line(value)
