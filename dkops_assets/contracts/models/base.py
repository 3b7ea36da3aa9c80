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


def _cron(text: str) -> str:
    if text in ("@hourly", "@daily", "@weekly", "@monthly"):
        return text
    fields = text.split()
    item = r"(\*|L|(\d+|[A-Za-z]{3})(-(\d+|[A-Za-z]{3}))?(#\d)?)(/[1-9]\d*)?"
    bounds = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
    if len(fields) != len(bounds) or not all(
        re.fullmatch(rf"{item}(,{item})*", field)
        and all(low <= int(number) <= high for number in re.findall(r"(?<![/#\d])\d+", field))
        for field, (low, high) in zip(fields, bounds, strict=True)
    ):
        raise ValueError(f'"{text}" is not a cron schedule. Write five fields, like "0 6 * * *".')
    return text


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
Cron = Annotated[str, AfterValidator(_cron)]
