"""The values that a file's path gives its records: by `key=value` folders, and by `source.columns_from_path`."""

import re
from urllib.parse import unquote

from dkops_assets.contracts.models.source import Source

_NULL_FOLDERS = ("", "__HIVE_DEFAULT_PARTITION__")


def captured_values(name: str, source: Source) -> dict[str, str | None] | None:
    """Return the values that `columns_from_path` gives, by column. None if the file's name does not match it."""
    if not source.path_columns:
        return {}
    found = re.search(str(source.columns_from_path), name)
    if not found:
        return None
    return {group: value or None for group, value in found.groupdict().items()}


def folder_values(name: str) -> dict[str, str | None]:
    """Return the values that `key=value` folders give, by key."""
    values = {}
    for folder in name.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value in _NULL_FOLDERS else unquote(value)
    return values
