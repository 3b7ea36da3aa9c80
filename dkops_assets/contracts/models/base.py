"""What all contract models share."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

IGNORED_KEYS = ("_doc", "$schema")
DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )


def duration(text: str) -> timedelta:
    if not (match := re.fullmatch(r"\s*(\d{1,6})\s*([smhdw])\s*", text.lower())):
        raise ValueError(f'"{text}" is not a duration. Write it like 30m, 24h or 7d.')
    return timedelta(**{DURATION_UNITS[match[2]]: int(match[1])})


def _checked_duration(text: str) -> str:
    duration(text)
    return text


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    if None in values:
        raise ValueError(
            'YAML reads a bare NULL, null or ~ as no text at all. Quote it, as in ["NULL"].'
        )
    return values


def _name(text: str) -> str:
    if not (name := text.strip()):
        raise ValueError("must not be empty.")
    return name


def _segment(text: str) -> str:
    if re.search(r"[/\\:*?\[\]{}%#`\x00-\x1f]|^\.", name := _name(text)):
        raise ValueError(f'"{text}" becomes a folder\'s name: use letters, digits, "_" and "-".')
    return name


def _validate_cron(text: str) -> str:
    if not _is_dagster_cron(text):
        raise ValueError(f'"{text}" is not a cron schedule. Write five fields, like "0 6 * * *".')
    return text


def _is_dagster_cron(text: str) -> bool:
    """Tell whether Dagster accepts a cron schedule. One that it refuses stops its code location.

    Dagster asks its own, older copy of croniter, and then refuses a little more.
    """
    from croniter import croniter  # most projects have no schedule

    if not croniter.is_valid(text):
        return False
    fields = croniter.expand(text)[0]
    if len(fields) != 5:  # croniter also takes seconds and years
        return False
    days, months = fields[2], fields[3]
    if months == [2] and days in ([30], [31]):
        return False
    # Dagster's copy lacks "the nearest weekday", as in 15W, and the nth of a range, as in 1-3#2.
    return not re.search(r"\dw|w\d|-\w+#", text, re.IGNORECASE)


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
Text = Annotated[
    str, BeforeValidator(_as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Name = Annotated[str, AfterValidator(_name)]
Segment = Annotated[str, AfterValidator(_segment)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(_as_texts),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": ["string", "number"]}}),
]
Duration = Annotated[str, AfterValidator(_checked_duration)]
Cron = Annotated[str, AfterValidator(_validate_cron)]
