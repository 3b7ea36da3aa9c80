"""The values that a file's path gives to all of its records.

They come from folders named `key=value`, as Spark and Hive write them, and from the named groups
of the pattern in `source.columns_from_path`.
"""

import re
from urllib.parse import unquote

from dkops_assets.contracts.models.source import Source

_NULL_FOLDER_VALUES = ("", "__HIVE_DEFAULT_PARTITION__")


def capture_path_values(name: str, source: Source) -> dict[str, str | None] | None:
    """Return the values that `source.columns_from_path` captures from a file's path, by column.

    Args:
        name: The file's path below the source's.
        source: The contract's source.

    Returns:
        None if the path does not match the pattern, and no values if the source has no pattern.
    """
    if not source.path_columns:
        return {}
    match = re.search(str(source.columns_from_path), name)
    if not match:
        return None
    return {column: value or None for column, value in match.groupdict().items()}


def parse_folder_values(name: str) -> dict[str, str | None]:
    """Return the values of the `key=value` folders in a file's path, by key.

    For example, `day=1/shop=/a.csv` gives `{"day": "1", "shop": None}`. Escapes such as `%20` are
    decoded, and Hive's name for a null value gives None too.
    """
    values = {}
    for folder in name.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value in _NULL_FOLDER_VALUES else unquote(value)
    return values
