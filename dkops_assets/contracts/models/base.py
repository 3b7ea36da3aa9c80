"""The base class of all contract models, and the field types that they share.

The private functions are pydantic validators. Each returns the value to keep, or raises a
ValueError whose message the user sees after the key's name.
"""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

# Keys that may stand anywhere in a contract, and mean nothing to us.
IGNORED_KEYS = ("_doc", "$schema")
DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Model(BaseModel):
    """A part of a contract. It cannot be changed, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as `30m` or `7d`, or raise ValueError."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*([smhdw])\s*", text.lower())
    if not match:
        raise ValueError(f'"{text}" is not a duration. Write it like 30m, 24h or 7d.')
    amount, unit = match.groups()
    return timedelta(**{DURATION_UNITS[unit]: int(amount)})


def _validate_duration(text: str) -> str:
    """Return a duration as it is written, or raise ValueError if it cannot be parsed."""
    parse_duration(text)
    return text


def _convert_boolean_to_text(value: Any) -> Any:
    """Return a boolean as "true" or "false", so that a text field accepts it without quotes."""
    if isinstance(value, bool):
        return str(value).lower()
    return value


def _convert_to_lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().lower()
    return value


def _convert_to_upper_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().upper()
    return value


def _wrap_single_name(value: Any) -> Any:
    """Return a single name as a list of one, since a user may write either."""
    if isinstance(value, str):
        return [value]
    return value


def _wrap_single_text(value: Any) -> Any:
    """Return a single value as a list of one. Refuse a null, which the user meant as text."""
    values = value if isinstance(value, list | tuple) else [value]
    if None in values:
        raise ValueError(
            'YAML reads a bare NULL, null or ~ as no text at all. Quote it, as in ["NULL"].'
        )
    return values


def _validate_name(text: str) -> str:
    """Return a name without the spaces around it, and refuse an empty one."""
    name = text.strip()
    if not name:
        raise ValueError("must not be empty.")
    return name


def _validate_segment(text: str) -> str:
    """Return a name without the spaces around it, and refuse one that cannot name a folder."""
    name = _validate_name(text)
    # Refuses path separators, glob and URL characters, control characters and a leading dot.
    if re.search(r"[/\\:*?\[\]{}%#`\x00-\x1f]|^\.", name):
        raise ValueError(f'"{text}" becomes a folder\'s name: use letters, digits, "_" and "-".')
    return name


def _validate_cron(text: str) -> str:
    if not _is_dagster_cron(text):
        raise ValueError(f'"{text}" is not a cron schedule. Write five fields, like "0 6 * * *".')
    return text


def _is_dagster_cron(text: str) -> bool:
    """Tell whether Dagster will accept a cron schedule every time that it loads the project.

    A schedule that Dagster refuses stops its whole code location, so it must be caught here.
    Dagster validates with an older copy of croniter than ours, and has a few rules on top.
    """
    from croniter import croniter  # most projects have no schedule

    # croniter draws a new random value for an R at each reading, so Dagster may refuse it any day.
    if re.search(r"\bR\b", text, re.IGNORECASE):
        return False
    if not croniter.is_valid(text):
        return False
    fields = croniter.expand(text)[0]
    if len(fields) != 5:  # croniter also takes seconds and years
        return False
    days, months = fields[2], fields[3]
    # February 30 and 31 never come.
    if months == [2] and days in ([30], [31]):
        return False
    # Dagster's copy lacks "the nearest weekday", as in 15W, and the nth of a range, as in 1-3#2.
    return not re.search(r"\dw|w\d|-\w+#", text, re.IGNORECASE)


Lower = BeforeValidator(_convert_to_lower_case)
Upper = BeforeValidator(_convert_to_upper_case)
# Any scalar, kept as text.
Text = Annotated[
    str,
    BeforeValidator(_convert_boolean_to_text),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Name = Annotated[str, AfterValidator(_validate_name)]
# A name that becomes one segment of a path.
Segment = Annotated[str, AfterValidator(_validate_segment)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(_wrap_single_name),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_wrap_single_text),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": ["string", "number"]}}),
]
Duration = Annotated[str, AfterValidator(_validate_duration)]
Cron = Annotated[str, AfterValidator(_validate_cron)]
