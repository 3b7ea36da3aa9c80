"""Names the files of an export whose `path` holds `{column.NAME}`, and so has a file per value.

The values come from a table's rows, so they cannot be trusted to make safe or distinct names.
"""

from collections.abc import Iterable, Mapping
from urllib.parse import quote

from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.errors import DataError

MOST_FILES = 10_000  # The limit for one export.
_LONGEST_NAME = 255  # In bytes, on common disks.


def file_path(template: str, values: Mapping[str, str | None]) -> str:
    """Return the path of the file for one set of values.

    Args:
        template: The export's path, such as `site/{column.region}.json`.
        values: The value, as text, of each column in the template.

    Raises:
        DataError: The name of the file, or of a folder, would be too long for a disk.
    """
    # PATH_COLUMN matches `{column.NAME}`, and captures the name.
    path = PATH_COLUMN.sub(lambda match: _encode_value(values[match[1]]), template)
    if any(len(name.encode()) > _LONGEST_NAME for name in path.split("/")):
        raise DataError(
            f"nothing was written. A name in {template} is longer than {_LONGEST_NAME} bytes.\n"
            'Use a column with shorter values in the export\'s "path".'
        )
    return path


def require_distinct_paths(paths: Iterable[str]) -> None:
    """Check that a consumer's files all have different paths, even on a disk that ignores case.

    Raises:
        DataError: Two would be the same file.
    """
    seen: dict[str, str] = {}
    for path in paths:
        earlier = seen.get(path.casefold())
        if earlier is None:
            seen[path.casefold()] = path
            continue
        if earlier == path:
            clash = f"Two values would share {path}"
        else:
            clash = f"{earlier} and {path} differ only in case"
        raise DataError(
            f'nothing was written. {clash}.\nMend the values, or change the export\'s "path".'
        )


def _encode_value(value: str | None) -> str:
    """Return a value as part of a file's name, with unsafe characters in percent codes.

    It then has no slash and no leading dot, so it can neither leave its folder nor hide the file.

    For example, "../a b" gives "%2E%2E%2Fa%20b". Null and empty text get names of their own.
    """
    if value is None:
        return "__null__"
    if not value:
        return "__empty__"
    after_dots = value.lstrip(".")
    dot_count = len(value) - len(after_dots)
    return "%2E" * dot_count + quote(after_dots, safe="")
