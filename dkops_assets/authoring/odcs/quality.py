"""The standard's rules of quality, bounds and relationships, as checks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import literal

Element = dict[str, Any]
_OPERATORS = {
    "mustBe": "=",
    "mustNotBe": "<>",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
}
_OPERATORS |= {"mustBeLessThan": "<", "mustBeLessOrEqualTo": "<="}
_BOUNDS = {
    "minimum": "{} >=",
    "maximum": "{} <=",
    "exclusiveMinimum": "{} >",
    "exclusiveMaximum": "{} <",
}
_BOUNDS |= {"minLength": "length({}) >=", "maxLength": "length({}) <=", "pattern": "{} RLIKE"}
_BOUNDS |= {"minItems": "size({}) >=", "maxItems": "size({}) <="}


def bounds(column: str, options: Element, is_text: bool) -> Iterator[tuple[str, Element | None]]:
    """For each option, its check. None if it has no equivalent."""
    for key, value in options.items():
        is_in_own_format = (
            key != "pattern" and isinstance(value, str) and not re.match(r"\d{4}-\d\d-\d\d", value)
        )
        if key in _BOUNDS and not isinstance(value, bool) and not is_in_own_format:
            operand = _compared(
                column, [value], is_text and key.lower().endswith(("minimum", "maximum"))
            )
            yield (
                key,
                {
                    "name": f"{column}_{key}",
                    "expr": f"{_BOUNDS[key].format(operand)} {_sql(value)}",
                },
            )
        elif key == "timezone":
            continue  # it is in the type
        elif (
            key != "format" or not isinstance(value, str) or not value[1:].isdigit()
        ):  # as i32, which is in the type
            yield key, None


def quality_check(
    rule: Element, column: str | None, judges_whole_table: bool, is_text: bool
) -> Element | None:
    """None if it has no equivalent. In Bronze an aggregate is about one load, so a rule on the table has none."""
    metric, arguments, name = (
        rule.get("metric"),
        rule.get("arguments", {}),
        quote_name(column or ""),
    )
    failing = {"nullValues": f"{name} IS NULL"} if column else {}
    if not isinstance(listed := arguments.get("validValues", []), list):
        return None
    values = ", ".join(_sql(value) for value in listed if value is not None)
    invalid = [f"{_compared(column or '', listed, is_text)} NOT IN ({values})"] if values else []
    invalid += [f"{name} NOT RLIKE {_sql(arguments['pattern'])}"] if "pattern" in arguments else []
    failing |= {"invalidValues": " OR ".join(invalid)} if column and invalid else {}
    measures = {key: f"count_if({sql})" for key, sql in failing.items()}
    measures |= (
        {"duplicateValues": f"count({name}) - count(DISTINCT {name})"}
        if column
        else {"rowCount": "count(*)"}
    )
    check = {"name": rule.get("name") or "_".join(filter(None, (column, metric)))}
    check |= {"on_failure": "fail"} if rule.get("severity") == "error" else {}
    if metric in failing and rule.get("mustBe") == 0:
        return check | {"expr": f"NOT ({failing[metric]})"}
    if metric not in measures or not judges_whole_table or not (comparison := _comparison(rule)):
        return None
    measure = (
        f"try_divide(100 * ({measures[metric]}), count(*))"
        if rule.get("unit") == "percent"
        else measures[metric]
    )
    return check | {"aggregate": comparison.format(measure)}


def reference_check(
    columns: list[str], targets: list[str], known: Mapping[str, tuple[str, str]]
) -> Element | None:
    """`known` gives the entity and column of each `object.property` in the file."""
    found = [known[target] for target in targets if target in known]
    if len(found) != len(columns) or len({entity for entity, _ in found}) != 1:
        return None
    parent = f"{found[0][0]}({', '.join(column for _, column in found)})"
    return {"name": f"{'_'.join(columns)}_exists", "columns": columns, "references": parent}


def _comparison(rule: Element) -> str | None:
    """Return a rule's condition, with `{0}` for what it measures. The standard's "between" leaves out both ends."""
    for key, condition in (
        ("mustBeBetween", "{0} > %s AND {0} < %s"),
        ("mustNotBeBetween", "{0} <= %s OR {0} >= %s"),
    ):
        if key in rule:
            return condition % (min(rule[key]), max(rule[key]))
    numbers = (
        f"{{0}} {sign} {rule[key]}"
        for key, sign in _OPERATORS.items()
        if type(rule.get(key)) in (int, float)
    )
    return next(numbers, None)


def _compared(column: str, values: list[Any], is_text: bool) -> str:
    """Return a column as SQL to compare with these values. Spark would fail on text such as 1.5 beside an integer."""
    are_numbers = all(type(value) in (int, float) for value in values if value is not None)
    return (
        f"try_cast({quote_name(column)} AS DOUBLE)"
        if is_text and are_numbers
        else quote_name(column)
    )


def _sql(value: object) -> str:
    return str(value).lower() if isinstance(value, int | float) else literal(str(value))
