"""Parses the `CREATE FUNCTION` statement in a function's file."""

import re
from dataclasses import dataclass

from sqlglot.tokens import TokenType

from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.graph.functions.built_in import BARE_FUNCTIONS, is_built_in
from dkops_assets.graph.functions.sql_text import SqlText
from dkops_assets.graph.sql.parser import BadSql

_FORM = "CREATE FUNCTION name(x TYPE) RETURNS TYPE RETURN expression"
_OTHER_FILES = "If the file is for something else, such as a mask, move it out of functions/."
_OPENING = re.compile(r"create (or replace )?(temp(orary)? )?function (if not exists )?")
# What Spark allows between the result's type and RETURN. None of it changes the result.
_TRAITS = re.compile(
    r"((language sql|(not )?deterministic|contains sql|reads sql data|comment( <text>)+) )*"
)
_TRAIT_STARTS = ("language", "not", "deterministic", "contains", "reads", "comment")
# In a body, each of these words would have SQL's meaning, and not the argument's value.
_SQL_WORDS = {
    *BARE_FUNCTIONS,
    *("null", "true", "false", "interval", "not", "all", "any", "as", "distinct"),
}


@dataclass(frozen=True)
class Fragment:
    """An expression in a function's file, as it is written, and the line on which it starts."""

    text: str
    line: int


@dataclass(frozen=True)
class Parameter:
    """A function's parameter. Its name is in lower case, and its type as it is written."""

    name: str
    type: str
    default: Fragment | None


@dataclass(frozen=True)
class Statement:
    """The parts of a `CREATE FUNCTION`. The name is in lower case."""

    name: str
    parameters: tuple[Parameter, ...]
    result_type: str
    body: Fragment


def parse_statement(text: str, file_stem: str) -> Statement:
    """Parse the text of a function's file, or raise BadSql.

    Args:
        file_stem: The file's name without `.sql`, which must be the function's name.
    """
    sql = SqlText(text)
    opening = _OPENING.match(" ".join(sql.words) + " ")
    if not opening:
        raise BadSql(f"must hold one statement: {_FORM}. {_OTHER_FILES}", sql.line(0))
    name_index = len(opening[0].split())
    if sql.word(name_index + 1) != "(":
        message = f"must give a plain name, and parameters in brackets: {_FORM}. {_OTHER_FILES}"
        raise BadSql(message, sql.line(name_index))
    _check_name(sql, name_index, file_stem)

    closing = sql.find_closing(name_index + 1)
    parameters: list[Parameter] = []
    for span in sql.split_at_commas(range(name_index + 2, closing)):
        parameter = _parse_parameter(sql, span)
        if any(parameter.name == earlier.name for earlier in parameters):
            message = f'has two parameters called "{parameter.name}". Rename one.'
            raise BadSql(message, sql.line(span.start))
        parameters.append(parameter)

    end = len(sql.tokens)
    return_index = _find_word(sql, range(closing, end), ("return",))
    if sql.word(closing + 1) != "returns" or return_index == end:
        raise BadSql(f"needs both RETURNS and RETURN: {_FORM}.", sql.line(closing + 1))
    result_type = _parse_result(sql, range(closing + 2, return_index))
    body_end = _find_word(sql, range(return_index, end), (";",))
    if any(word != ";" for word in sql.words[body_end:]):
        message = "must hold one statement. Give each function a file of its own."
        raise BadSql(message, sql.line(body_end + 1))
    body = _cut_fragment(sql, range(return_index + 1, body_end))
    return Statement(sql.name(name_index), tuple(parameters), result_type, body)


def _check_name(sql: SqlText, index: int, file_stem: str) -> None:
    """Raise BadSql unless the function has its file's name, and Spark has no such function."""
    name = sql.name(index)
    line = sql.line(index)
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise BadSql(f'"{name}" is no name for a function. Use letters, digits and "_".', line)
    if name != file_stem.lower():
        message = f'defines "{name}". Call the file {name}.sql, or the function {file_stem}.'
        raise BadSql(message, line)
    if is_built_in(name) or SqlText(name).tokens[0].token_type != TokenType.VAR:
        message = (
            f'"{name}" is a function or a keyword of Spark or Databricks. Choose another name.'
        )
        raise BadSql(message, line)


def _parse_parameter(sql: SqlText, span: range) -> Parameter:
    """Parse `name TYPE [DEFAULT expression] [COMMENT 'text']`."""
    if len(span) < 2:
        message = "needs a name and a type for each parameter, as in (delay BIGINT)."
        raise BadSql(message, sql.line(span.start))
    name = sql.name(span.start)
    if name in _SQL_WORDS:
        message = f'has a parameter "{name}", which is a word of SQL. Choose another name.'
        raise BadSql(message, sql.line(span.start))
    after_name = span[1:]
    comment = _find_word(sql, after_name, ("comment",))
    default = _find_word(sql, range(after_name.start, comment), ("default",))
    parameter_type = _parse_type(sql, range(after_name.start, default))
    if default == comment:
        return Parameter(name, parameter_type, None)
    fragment = _cut_fragment(sql, range(default + 1, comment))
    return Parameter(name, parameter_type, fragment)


def _parse_result(sql: SqlText, span: range) -> str:
    """Return the type in the tokens between RETURNS and RETURN."""
    if sql.word(span.start) == "table":
        message = 'must return one value. For rows, write a flow with "mode: view".'
        raise BadSql(message, sql.line(span.start))
    traits = range(_find_word(sql, span, _TRAIT_STARTS), span.stop)
    words = ""
    for index in traits:
        is_text = sql.tokens[index].token_type == TokenType.STRING
        words += "<text> " if is_text else f"{sql.word(index)} "
    if not _TRAITS.fullmatch(words):
        message = f'cannot take "{sql.join(traits)}". Write the function in SQL: {_FORM}.'
        raise BadSql(message, sql.line(traits.start))
    return _parse_type(sql, range(span.start, traits.start))


def _parse_type(sql: SqlText, span: range) -> str:
    """Return a type as it is written, so that it means what it does in Spark, or raise BadSql."""
    text = sql.join(span)
    if sql.word(span.start) == "interval":  # a value may be one, though no column can
        return text
    try:
        data_type = parse_type(text)
    except ValueError as error:
        raise BadSql(str(error), sql.line(span.start)) from error
    if data_type.is_bare:
        message = f'"{text}" needs its inner types, as in ARRAY<STRING>.'
        raise BadSql(message, sql.line(span.start))
    return text


def _find_word(sql: SqlText, span: range, words: tuple[str, ...]) -> int:
    """Return the first of some words outside the brackets in a span, or else the span's end."""
    for index in span:
        if sql.words[index] in words and sql.depths[index] == sql.depths[span.start]:
            return index
    return span.stop


def _cut_fragment(sql: SqlText, span: range) -> Fragment:
    return Fragment(sql.cut(span), sql.line(span.start))
