"""Converts the quality rules, bounds and relationships of ODCS to checks, for the importer.

A check is an entry of a table contract's `checks`. It has an `expr` (a condition on each row), an
`aggregate` (a condition on all rows together) or `references` (a foreign key).
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import quote_literal

Element = dict[str, Any]  # a mapping in an ODCS document or in a contract

_OPERATORS = {
    "mustBe": "=",
    "mustNotBe": "<>",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
    "mustBeLessThan": "<",
    "mustBeLessOrEqualTo": "<=",
}
_BOUND_CONDITIONS = {
    "minimum": "{column} >= {bound}",
    "maximum": "{column} <= {bound}",
    "exclusiveMinimum": "{column} > {bound}",
    "exclusiveMaximum": "{column} < {bound}",
    "minLength": "length({column}) >= {bound}",
    "maxLength": "length({column}) <= {bound}",
    "pattern": "{column} RLIKE {bound}",
    "minItems": "size({column}) >= {bound}",
    "maxItems": "size({column}) <= {bound}",
}


def convert_bounds(
    column: str, options: Element, is_text: bool
) -> Iterator[tuple[str, Element | None]]:
    """Yield each of a property's `logicalTypeOptions` by name, with its check or None.

    None means that the option has no equivalent. Options that the column's type already expresses
    are skipped.

    Args:
        is_text: Whether the column is a STRING.
    """
    for option, value in options.items():
        if _is_checkable_bound(option, value):
            limits_the_value = option.lower().endswith(("minimum", "maximum"))
            operand = _comparable_column(column, [value], is_text and limits_the_value)
            condition = _BOUND_CONDITIONS[option].format(column=operand, bound=_to_sql(value))
            yield option, {"name": f"{column}_{option}", "expr": condition}
        elif not _is_part_of_type(option, value):
            yield option, None


def convert_quality_rule(
    rule: Element, column: str | None, sees_whole_table: bool, is_text: bool
) -> Element | None:
    """Return the check for an ODCS quality rule, or None if it has no equivalent.

    A rule that no row may break becomes an `expr`. Any other becomes an `aggregate`.

    Args:
        column: The column that has the rule, or None if the table has it.
        sees_whole_table: False in Bronze. There an aggregate is about one load, so it cannot
            stand for a rule about the table.
        is_text: Whether the column is a STRING.
    """
    metric = rule.get("metric")
    arguments = rule.get("arguments", {})
    if not isinstance(arguments.get("validValues", []), list):
        return None
    default_name = "_".join(part for part in (column, metric) if part)
    check = {"name": rule.get("name") or default_name}
    if rule.get("severity") == "error":
        check["on_failure"] = "fail"

    bad_row = _bad_row_condition(metric, arguments, column, is_text)
    if bad_row and rule.get("mustBe") == 0:
        return check | {"expr": f"NOT ({bad_row})"}

    measure = _measure_metric(metric, column, bad_row)
    if not measure or not sees_whole_table:
        return None
    if rule.get("unit") == "percent":
        measure = f"try_divide(100 * ({measure}), count(*))"
    condition = _compare_measure(measure, rule)
    if not condition:
        return None
    return check | {"aggregate": condition}


def convert_relationship(
    columns: list[str], targets: list[str], columns_by_reference: Mapping[str, tuple[str, str]]
) -> Element | None:
    """Return the `references` check for a foreign key, or None if it has no equivalent.

    It has none unless the document holds a target for every column, all in the same table.

    Args:
        columns: The child table's columns.
        targets: References to the parent's columns, such as "customers.id".
        columns_by_reference: The entity and column of each reference into the document.
    """
    parents = [columns_by_reference[target] for target in targets if target in columns_by_reference]
    parent_entities = {entity for entity, _ in parents}
    if len(parents) != len(columns) or len(parent_entities) != 1:
        return None
    [parent_entity] = parent_entities
    parent_columns = ", ".join(column for _, column in parents)
    return {
        "name": f"{'_'.join(columns)}_exists",
        "columns": columns,
        "references": f"{parent_entity}({parent_columns})",
    }


def _is_checkable_bound(option: str, value: Any) -> bool:
    """Tell whether an option is a bound that SQL can compare with.

    A bound that is text must be an ISO date or time. Other text is in the property's own date
    format, which SQL could misread. A `pattern` is always taken.
    """
    if option not in _BOUND_CONDITIONS or isinstance(value, bool):
        return False
    if isinstance(value, str) and option != "pattern":
        return re.match(r"\d{4}-\d\d-\d\d", value) is not None
    return True


def _is_part_of_type(option: str, value: Any) -> bool:
    """Tell whether an option only helps to choose the type, as `timezone` and `format: i32` do."""
    # A number's format is a letter and its bits, such as "i32", "u8" or "f64".
    is_number_format = option == "format" and isinstance(value, str) and value[1:].isdigit()
    return option == "timezone" or is_number_format


def _bad_row_condition(
    metric: str | None, arguments: Element, column: str | None, is_text: bool
) -> str | None:
    """Return SQL that is true for each row that a metric counts, or None if there is no such SQL.

    Only `nullValues` and `invalidValues` of a column can be told from one row alone.
    """
    if not column:
        return None
    if metric == "nullValues":
        return f"{quote_name(column)} IS NULL"
    if metric != "invalidValues":
        return None
    conditions = []
    valid_values = [value for value in arguments.get("validValues", []) if value is not None]
    if valid_values:
        operand = _comparable_column(column, valid_values, is_text)
        conditions.append(f"{operand} NOT IN ({', '.join(map(_to_sql, valid_values))})")
    if "pattern" in arguments:
        conditions.append(f"{quote_name(column)} NOT RLIKE {_to_sql(arguments['pattern'])}")
    return " OR ".join(conditions) or None


def _measure_metric(metric: str | None, column: str | None, bad_row: str | None) -> str | None:
    """Return the SQL aggregate that computes a metric, or None if the metric is not supported.

    Args:
        bad_row: The condition on the rows that the metric counts, if it has one.
    """
    if bad_row:
        return f"count_if({bad_row})"
    if column and metric == "duplicateValues":
        return f"count({quote_name(column)}) - count(DISTINCT {quote_name(column)})"
    if not column and metric == "rowCount":
        return "count(*)"
    return None


def _compare_measure(measure: str, rule: Element) -> str | None:
    """Return SQL that compares a measure with a rule's limit, or None if the rule has no number.

    The standard's "between" leaves out both ends.

    For `count(*)` and the rule `mustBeGreaterThan: 10`, that is `count(*) > 10`.
    """
    if "mustBeBetween" in rule:
        ends = rule["mustBeBetween"]
        return f"{measure} > {min(ends)} AND {measure} < {max(ends)}"
    if "mustNotBeBetween" in rule:
        ends = rule["mustNotBeBetween"]
        return f"{measure} <= {min(ends)} OR {measure} >= {max(ends)}"
    for key, operator in _OPERATORS.items():
        if _is_number(rule.get(key)):
            return f"{measure} {operator} {rule[key]}"
    return None


def _comparable_column(column: str, values: list[Any], is_text: bool) -> str:
    """Return a column as SQL that can be compared with these values.

    A text column is cast if the values are numbers. Beside an integer, Spark would otherwise cast
    the text to an integer, and fail on text such as "1.5".
    """
    are_numbers = all(_is_number(value) for value in values if value is not None)
    if is_text and are_numbers:
        return f"try_cast({quote_name(column)} AS DOUBLE)"
    return quote_name(column)


def _is_number(value: object) -> bool:
    """Tell whether a value is an int or a float, and not a bool."""
    return type(value) in (int, float)


def _to_sql(value: object) -> str:
    """Return a number or a boolean as SQL, and anything else as a quoted string."""
    if isinstance(value, int | float):
        return str(value).lower()
    return quote_literal(str(value))
