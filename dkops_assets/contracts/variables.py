"""Loads the `vars` of the project file, each with the type that its spelling shows.

All other keys are read as text and have their placeholders filled. A variable's type is its own
and its text stays text, so the file is read a second time here.
"""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from dkops_assets.contracts.documents import UnreadableDocument, parse_typed_document
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.base import IGNORED_KEYS
from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import did_you_mean

Value = str | bool | int | Decimal | date | datetime | list[Any] | None
NAME = re.compile(r"[^\W\d]\w*")
_MAX_DIGITS = 38  # of Spark's widest DECIMAL


def load_variables(loader: Loader, settings: Settings) -> dict[str, Value]:
    """Return the chosen environment's variables, and report the mistakes in any environment's."""
    project = settings.project
    sections = [project, *project.environments.values()]
    if not any("vars" in section.model_fields_set for section in sections):
        return {}
    try:
        document = parse_typed_document(loader.read_text(settings.file), settings.file)
    except UnreadableDocument as error:
        loader.report(settings.file, str(error), error.line)
        return {}

    shared = _read_section(loader, settings, document, "vars")
    own = {}
    for name in project.environments:
        # An environment's name, such as 2027, has been given a type too.
        section = {str(key): keys for key, keys in document["environments"].items()}.get(name)
        own[name] = _read_section(loader, settings, section, f"environments.{name}.vars")
    for environment, variables in own.items():
        for name in variables:
            # A misspelt name would otherwise leave the shared value in force.
            if name not in shared and not all(name in others for others in own.values()):
                mistake = (
                    f"environments.{environment}.vars.{name}: overrides no variable."
                    f'{did_you_mean(name, shared)} Set it under the top-level "vars" too, or in '
                    "every environment."
                )
                loader.report_all(settings.file, [mistake])
    return shared | own.get(settings.env, {})


def _read_section(loader: Loader, settings: Settings, section: Any, field: str) -> dict[str, Value]:
    """Return the valid entries under the `vars` of the file or of one environment."""
    entries = section.get("vars") if isinstance(section, dict) else None
    if not isinstance(entries, dict):
        return {}  # the model has reported anything but a missing key
    zone = ZoneInfo(settings.project.timezone)
    variables = {}
    for name, value in entries.items():
        if name in IGNORED_KEYS:
            continue
        try:
            if not isinstance(name, str) or not NAME.fullmatch(name):
                raise ValueError('is no name for a variable. Use letters, digits and "_".')
            variables[name] = _convert_value(value, zone)
        except ValueError as error:
            loader.report_all(settings.file, [f"{field}.{name}: {error}"])
    return variables


def _convert_value(value: Any, zone: ZoneInfo) -> Value:
    """Return a variable's value, with a time zone for each time, or raise ValueError."""
    if not isinstance(value, list):
        return _convert_scalar(value, zone)
    items = [_convert_scalar(item, zone) for item in value]
    types = {Decimal if type(item) is int else type(item) for item in items if item is not None}
    if len(types) > 1:
        raise ValueError(
            "has items of several types. If they are all text, put quotes around each."
        )
    return items


def _convert_scalar(value: Any, zone: ZoneInfo) -> Value:
    if isinstance(value, datetime) and not value.tzinfo:
        return value.replace(tzinfo=zone)
    if isinstance(value, int | Decimal):
        _, digits, exponent = Decimal(value).as_tuple()
        if max(len(digits) + max(int(exponent), 0), -int(exponent)) > _MAX_DIGITS:
            raise ValueError(f"has over {_MAX_DIGITS} digits. If it is text, put quotes around it.")
    if value is None or isinstance(value, str | int | Decimal | date):
        return value
    raise ValueError(
        "must be text, a number, a date, a time, true, false, null, or a list of one of these."
    )
